"""The forward model, from exposure to recorded values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from tilerestore.errors import InputError, checked_count
from tilerestore.estimation.encoding import stated
from tilerestore.io.metadata import COLOUR, RECORD, without
from tilerestore.io.paths import PathLike
from tilerestore.io.raster import Layout
from tilerestore.kernels.smoothing import fill_holes
from tilerestore.model.blur import Blur
from tilerestore.model.degradation import Degradation, Models, per_channel
from tilerestore.model.noise import Noise
from tilerestore.model.sensors import LinearSensor
from tilerestore.tiling.containers import Image, ImageLike, as_image
from tilerestore.tiling.operation import Arrays, Job, TileOperation, as_planes, plane_block, plane_number
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.run import run
from tilerestore.window import Window

_BLOCK = 512


@dataclass
class Degrade(TileOperation):
    """Degrades block by block. Each block has its own random stream, so the tiles change nothing."""

    layout: Layout
    models: Sequence[Degradation]
    seed: int

    name = "degrade"

    def __post_init__(self) -> None:
        self.block = plane_block(self.layout, _BLOCK)
        self._radius = np.max([model.psf.radius for model in self.models], axis=0).tolist()
        self.working_bytes = 4 * 32 * (_BLOCK + 2 * max(self._radius)) ** 2

    def needs(self, window: Window) -> list[Window]:
        return [window.grow(*self._radius).clip(self.layout.shape)]

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        area, held = window[-2:], self.needs(window)[0][-2:]
        pixels, results = as_planes(inputs[0]), as_planes(outputs[0])
        results[len(self.models) :] = pixels[len(self.models) :, *area.within(held)]
        for index, cell in area.cells((_BLOCK, _BLOCK)):
            block = cell & area
            for c, model in enumerate(self.models):
                random = np.random.default_rng([self.seed, plane_number(self.layout, window), c, *index])
                blur = Blur(model.psf, block, self.layout.shape[-2:])
                results[c][block.within(area)] = self._record(model, blur, blur.scene.take(pixels[c], held), random)

    def _record(self, model: Degradation, blur: Blur, scene: np.ndarray, random: np.random.Generator) -> np.ndarray:
        assert isinstance(model.noise, Noise)
        known = np.isfinite(scene) & ~self.layout.meaning.is_nodata(scene)
        filled = scene if known.all() else fill_holes(scene, known, 0)
        recorded = model.noise.add_to(model.sensor.record(blur.forward(filled)), random)
        if isinstance(model.saturation, float):
            recorded = np.minimum(recorded, model.saturation)
        inner = blur.window.within(blur.scene)
        return recorded if filled is scene else np.where(known[inner], recorded, scene[inner])


def degrade(
    image: ImageLike,
    model: Models,
    *,
    out: PathLike | None = None,
    channel_axis: int | str | None = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> Any:
    """Blur an exposure, send it through the sensor curve and add noise.

    The picture is mirrored beyond its border. The result is float32, so it saturates only where the model gives a
    level. Holes and alpha are kept as they are. The arguments are as for `restore`; the noise must be given.

    Examples
    --------
    >>> import tilerestore as tr
    >>> degrade(np.array([[0.0, 0, 8, 0, 0]]), tr.Degradation([[1, 2, 5]], noise=0))
    array([[0., 1., 2., 5., 0.]], dtype=float32)
    """
    source = as_image(image, channel_axis)
    return run(degrade_job(source, model, seed), source, [] if out is None else [out], options)


def degrade_job(image: Image, model: Models, seed: int = 0) -> Job:
    layout = image.raster.layout
    models = per_channel(model, layout.channels, layout.meaning.measured)
    if not all(isinstance(each.noise, Noise) for each in models):
        raise InputError("degrade cannot estimate the noise that it is to add. Give its level, or 0 for none.")
    if any(each.finds_psf for each in models):
        raise InputError("degrade cannot estimate the blur that it is to add. Give a PSF, or none.")
    plain = replace(layout, metadata={})  # A picture's values are taken as exposure, whatever its file says.
    models = [each.replace(sensor=stated(each.sensor, plain, 0)) for each in models]
    linear = all(isinstance(each.sensor, LinearSensor) for each in models)
    metadata = without(layout.metadata, RECORD, *(() if linear else COLOUR))
    operation = Degrade(layout, models, checked_count("seed", seed, 0, 2**53))
    settings = {"models": [each.settings() for each in models], "seed": operation.seed}
    used = {name: [str(getattr(each, name)) for each in models] for name in ("psf", "sensor", "noise")}
    return Job(
        operation, [image.raster], [replace(layout, dtype=np.dtype(np.float32), metadata=metadata)], settings, used
    )
