"""Stretches a job's values from one type's range to another's, as for an 8-bit copy of a 16-bit scan."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tilerestore.errors import InputError
from tilerestore.io.metadata import without
from tilerestore.tiling.operation import Arrays, Job, State, Wrapper
from tilerestore.tiling.storing.casting import checked_dtype
from tilerestore.window import Window


class Rescaled(Wrapper):
    """Multiplies every output by `factor`. Holes become NaN."""

    def __init__(self, job: Job, factor: float) -> None:
        super().__init__(job)
        self._factor = np.float32(factor)

    def step(self, window: Window, inputs: Arrays, outputs: Arrays, state: State) -> State:
        results = self.blank_outputs(window)
        state = self.inner.step(window, inputs, results, state)
        for output, result, layout in zip(outputs, results, self.layouts):
            np.multiply(result, self._factor, out=output, casting="same_kind")
            output[layout.meaning.is_nodata(result)] = np.nan
        return state


def rescaled(job: Job, counted_in: DTypeLike, dtype: DTypeLike | None) -> Job:
    """Return the job whose white is the top of `dtype` rather than of `counted_in`. A float's white is 1."""
    if dtype is None:
        raise InputError("Rescaling needs the type to rescale to. Give it too, such as --dtype uint8.")
    if job.settings.get("domain") == "exposure":
        raise InputError("Exposure has no white to rescale by. Use --domain input or display.")
    layouts = [
        replace(out, dtype=np.dtype(np.float32), metadata=without(out.metadata, "bit_depth")) for out in job.outputs
    ]
    for layout in (each for each in layouts if "nodata" in each.metadata):
        layout.metadata["nodata"] = np.nan
    before = replace(job.outputs[0], dtype=np.dtype(counted_in)).full_scale or 1.0
    after = replace(layouts[0], dtype=checked_dtype(dtype)).full_scale or 1.0
    for layout in (each for each in layouts if {"scale_factor", "add_offset"} & set(each.metadata)):
        layout.metadata["scale_factor"] = (np.array(layout.metadata.get("scale_factor", 1)) * before / after).tolist()
    change = {"rescaled": f"{before:g} to {after:g}"}
    return replace(
        job,
        operation=Rescaled(job, after / before),
        outputs=layouts,
        settings=job.settings | change,
        used=job.used | change,
    )
