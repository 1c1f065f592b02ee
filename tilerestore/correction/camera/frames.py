"""Each pixel's offset and gain, from dark frames and white ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilerestore.correction.camera.model import Camera
from tilerestore.correction.mesh import Grid, Mesh
from tilerestore.errors import InputError
from tilerestore.io.raster import Raster
from tilerestore.window import Window

_DEAD = 0.02  # A pixel with less than this share of the usual light is left as it is.
_CLIPPED = 0.01
_ROWS = 256


def with_frames(camera: Camera, whites: Sequence[Raster], darks: Sequence[Raster]) -> Camera:
    """The middle of the frame keeps its level and its colour."""
    grid = Grid.of_cells(camera.frame, (1, 1))
    if darks:
        camera = replace(camera, dark=Mesh(grid, _mean(camera, darks)))
    if not whites:
        return camera
    light = _mean(camera, whites)
    usual = np.median(
        light[Window.whole(camera.frame).grow(*(-(side * 2 // 5) for side in camera.frame)).slices], (0, 1)
    )
    if not np.all(usual > 0):
        raise InputError("The white frames are no brighter than the dark ones, or than zero. Were they swapped?")
    is_lit = light > _DEAD * usual
    np.divide(usual, light, out=light, where=is_lit)
    light[~is_lit] = 1
    return replace(camera, gain=Mesh(grid, light))


def _mean(camera: Camera, frames: Sequence[Raster]) -> np.ndarray:
    """Return (y, x, channel)."""
    channels, whole = frames[0].shape[0], Window.whole(camera.frame)
    total = np.zeros((*camera.frame, channels), np.float32)
    for frame in frames:
        clipped = 0
        for band in (band & whole for _, band in whole.cells((_ROWS, camera.frame[1]))):
            pixels = frame.read(Window.whole([channels]) + band)
            clipped += int(np.sum(pixels == frame.layout.full_scale))
            total[band.slices] += np.moveaxis(np.nan_to_num(camera.evened(pixels, band)), 0, -1) / len(frames)
        if clipped > _CLIPPED * total.size:
            raise InputError(
                f"{clipped / total.size:.0%} of {frame.name} is clipped, so it hides the gain. Expose it less."
            )
    return total
