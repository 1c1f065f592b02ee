"""A pyramid's next level."""

from dataclasses import replace

import numpy as np

from tilerestore.io.raster import Raster
from tilerestore.tiling.operation import Arrays, Job, TileOperation, plane_block
from tilerestore.window import Window

_SIDE = 256


class Halve(TileOperation):
    """Averages 2 x 2 pixels, leaving out those with no data."""

    name = "pyramid"

    def __init__(self, source: Raster) -> None:
        self.block, self._shape = plane_block(source.layout, _SIDE), source.shape
        self._nodata = source.metadata.get("nodata")

    def needs(self, window: Window) -> list[Window]:
        return [self._doubled(window).clip(self._shape)]

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        pixels = self._doubled(window).take(inputs[0], self.needs(window)[0])
        if self._nodata is None and pixels.dtype.kind != "f" and pixels.dtype.itemsize <= 2:
            wider = np.dtype(f"{pixels.dtype.kind}{2 * pixels.dtype.itemsize}")
            outputs[0][...] = (_sum_of_four(pixels, wider) + 2) >> 2
            return
        wider = np.result_type(pixels.dtype, np.float32)
        with np.errstate(all="ignore"):
            valid = np.isfinite(pixels) if self._nodata is None else np.isfinite(pixels) & (pixels != self._nodata)
            if valid.all():
                mean = _sum_of_four(pixels, wider) / 4
            else:
                count = _sum_of_four(valid, np.dtype(np.uint8))
                mean = _sum_of_four(np.where(valid, pixels, 0), wider) / count
                mean = np.where(count, mean, pixels[..., ::2, ::2])
            outputs[0][...] = mean if pixels.dtype.kind == "f" else np.rint(mean)

    @staticmethod
    def _doubled(window: Window) -> Window:
        area = window[-2:]
        return window[:-2] + Window(tuple(2 * a for a in area.start), tuple(2 * b for b in area.stop))


def _sum_of_four(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rows = np.add(pixels[..., ::2, :], pixels[..., 1::2, :], dtype=dtype)
    return rows[..., ::2] + rows[..., 1::2]


def halving_job(source: Raster) -> Job:
    shape = (*source.shape[:-2], *(-(-size // 2) for size in source.shape[-2:]))
    return Job(Halve(source), [source], [replace(source.layout, shape=shape)])
