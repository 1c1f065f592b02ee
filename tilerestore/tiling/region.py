"""Runs a job on a part of its output only."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from tilerestore.errors import InputError
from tilerestore.io.metadata import resampled
from tilerestore.tiling.copying import Copy, copy_job
from tilerestore.tiling.operation import Arrays, Job, TileOperation
from tilerestore.window import Shape, Window

_SIDE = 2048


class Cropped(TileOperation):
    """Computes the whole blocks under a region, so that its pixels are the whole run's. A scan starts afresh."""

    def __init__(self, job: Job, region: Window) -> None:
        self._whole, self._layouts, self._region = job.operation, job.outputs, region
        self.name, self.block = job.operation.name, (*job.operation.block[:-2], _SIDE, _SIDE)
        self.working_bytes = (
            job.operation.working_bytes + 4 * len(job.outputs) * job.outputs[0].channels * (_SIDE + 1024) ** 2
        )

    def _blocks(self, window: Window) -> Window:
        cells = [cell for _, cell in window.shift(self._region.start).cells(self._whole.block)]
        return Window.around(cells).clip(self._layouts[0].shape)

    def needs(self, window: Window) -> list[Window]:
        return self._whole.needs(self._blocks(window))

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        for _, cell in window.cells(self.block):
            part = cell & window
            blocks = self._blocks(part)
            pixels = [
                each[needed.within(held)] for each, needed, held in zip(inputs, self.needs(part), self.needs(window))
            ]
            results = [np.empty(blocks.shape, layout.dtype) for layout in self._layouts]
            self._whole.step(blocks, pixels, results, None)
            for output, result in zip(outputs, results):
                output[part.within(window)] = result[part.shift(self._region.start).within(blocks)]


def parse_region(text: str, shape: Shape, name: str = "region") -> Window:
    if not (match := re.fullmatch(r"\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*[,xX]\s*(\d+)\s*", text)):
        raise InputError(f"The {name} must be X,Y,WIDTH,HEIGHT in whole pixels, not {text!r}.")
    x, y, width, height = map(int, match.groups())
    region = Window.whole(shape[:-2]) + Window((y, x), (y + height, x + width))
    if 0 in region.shape or region.clip(shape) != region:
        raise InputError(f"The {name} {text} is empty, or reaches outside the image of {shape[-1]} x {shape[-2]} px.")
    return region


def in_region(job: Job, text: str | None) -> Job:
    """Return the job for the region ``X,Y,WIDTH,HEIGHT`` of its output, or the whole job if there is none."""
    if text is None:
        return job
    region = parse_region(text, job.outputs[0].shape)
    (y, x), (height, width) = region.start[-2:], region.shape[-2:]
    settings = job.settings | {"region": [x, y, width, height]}
    if isinstance(job.operation, Copy):
        return replace(copy_job(job.sources[0].cropped(region)), settings=settings)
    layouts = [
        replace(
            out, shape=region.shape, metadata=resampled(out.metadata, {"y": y, "x": x}, {}, {"y": height, "x": width})
        )
        for out in job.outputs
    ]
    return replace(job, operation=Cropped(job, region), outputs=layouts, settings=settings)
