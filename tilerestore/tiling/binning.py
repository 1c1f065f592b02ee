"""Averages blocks of pixels, for overviews of images of any size."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilerestore.arrays import total
from tilerestore.io.raster import ArrayRaster, Raster
from tilerestore.tiling.running.schedulers import on_threads
from tilerestore.window import Window

_PIECE = 2048


def binned(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of `factor` along the last two axes, completing the last by repeating the edge."""
    if factor == 1:
        return pixels
    held = Window.whole(pixels.shape[-2:])
    whole = Window.whole([-(-size // factor) * factor for size in held.shape]).take(pixels, held, "edge")
    rows = whole.reshape(*whole.shape[:-2], -1, factor, whole.shape[-1]).sum(-2, dtype=np.float32)
    return total(rows[..., start::factor] for start in range(factor)) / np.float32(factor**2)


class Binned(Raster):
    """Another raster with its blocks of `factor` averaged."""

    def __init__(self, base: Raster, factor: int) -> None:
        shape = (*base.shape[:-2], *(-(-size // factor) for size in base.shape[-2:]))
        super().__init__(replace(base.layout, shape=shape, dtype=np.dtype(np.float32), metadata={}))
        self._base, self._factor = base, factor

    def _read(self, window: Window) -> np.ndarray:
        area = Window(*(tuple(self._factor * a for a in corner[-2:]) for corner in (window.start, window.stop)))
        pixels = self._base.read((window[:-2] + area).clip(self._base.shape))
        if (nodata := self._base.metadata.get("nodata")) is not None:
            pixels = np.where(pixels == nodata, np.float32(np.nan), pixels)
        return binned(pixels, self._factor)


def overview(raster: Raster, factor: int) -> ArrayRaster:
    """Read a whole image piece by piece into a copy that is `factor` times smaller."""
    small = Binned(raster, factor)
    pixels = np.empty(small.shape, np.float32)
    width = max(_PIECE, raster.unit[-1])
    piece = (*small.shape[:-2], max(max(_PIECE**2 // width, raster.unit[-2]) // factor, 1), -(-width // factor))

    def fill(window: Window) -> None:
        pixels[window.slices] = small.read(window)

    on_threads(fill, (window.clip(small.shape) for _, window in Window.whole(small.shape).cells(piece)))
    return ArrayRaster(pixels, raster.dims)
