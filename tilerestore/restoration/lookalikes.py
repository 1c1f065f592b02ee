"""Predicts each pixel from the nearby pixels whose surroundings look like its own."""

from collections.abc import Sequence

import numpy as np

from tilerestore import simd
from tilerestore.jit import Ints2, Rows, kernel
from tilerestore.simd import LANES, Vector, clear, load, load_many, scratch, store, store_many, unrolled

_ROWS = 8
_PATCH = 5
_BAND = _ROWS + _PATCH - 1
_STRIP = 128  # Columns at a time, so that every offset finds its pixels in the first-level cache.


@unrolled
def _patch_sum(values: Sequence[Vector]) -> Vector:
    return (values[0] + values[4]) + 3 * (values[1] + values[3]) + 4 * values[2]


@unrolled
def _column_distances(ours: Sequence[Vector], theirs: Sequence[Vector]) -> tuple[Vector, ...]:
    squares = [(a - b) * (a - b) for a, b in zip(ours, theirs)]
    return tuple(_patch_sum(squares[row : row + _PATCH]) for row in range(_ROWS))


@kernel
def _average(guide: Rows, values: Rows, sharpness: Rows, offsets: Ints2, margin: int, own: float, out: Rows) -> None:
    pitch, span = guide.strides[0] // 4, _STRIP + LANES
    distances = scratch(_ROWS * span // LANES).reshape(_ROWS, span)
    sums = scratch(2 * _ROWS * _STRIP // LANES).reshape(2, _ROWS, _STRIP)
    for top in range(0, out.shape[0], _ROWS):
        for left in range(0, out.shape[1], _STRIP):
            width, y0, x0 = min(_STRIP, out.shape[1] - left), top + margin, left + margin
            clear(sums)
            for n in range(len(offsets)):
                y1, x1 = y0 + offsets[n, 0], x0 + offsets[n, 1]
                for x in range(0, width + _PATCH - 1, LANES):
                    ours = load_many(guide, (y0 - 2, x0 + x - 2), pitch, _BAND)
                    theirs = load_many(guide, (y1 - 2, x1 + x - 2), pitch, _BAND)
                    store_many(distances, (0, x), span, _column_distances(ours, theirs))
                for y in range(_ROWS):
                    for x in range(0, width, LANES):
                        distance = _patch_sum(load_many(distances, (y, x), 1, _PATCH)) * load(
                            sharpness, (top + y, left + x)
                        )
                        root = 1 / (1 + distance * distance)
                        weight = root * root
                        store(sums, (0, y, x), load(sums, (0, y, x)) + weight * load(values, (y1 + y, x1 + x)))
                        store(sums, (1, y, x), load(sums, (1, y, x)) + weight)
            for y in range(_ROWS):
                for x in range(0, width, LANES):
                    total = load(sums, (0, y, x)) + own * load(values, (y0 + y, x0 + x))
                    store(out, (top + y, left + x), total / (load(sums, (1, y, x)) + own))


def lookalike_mean(guide: np.ndarray, values: np.ndarray, tolerance: np.ndarray, radius: int, own: float) -> np.ndarray:
    """Average `values` within `radius`, weighting each by ``1 / (1 + (d / tolerance)**2)**2``.

    d is the mean squared difference of the two pixels' 5 x 5 patches in `guide`. A pixel itself has the weight `own`.
    """
    height, width = guide.shape
    margin, spare = radius + _PATCH // 2, -height % _ROWS
    padding = ((margin, margin + spare), (margin, margin + 2 * LANES))
    offsets = np.argwhere(np.hypot(*np.indices((2 * radius + 1,) * 2) - radius) <= radius + 0.5) - radius
    sharpness, out = simd.zeros(height + spare, width), simd.empty(height + spare, width)
    np.divide(1 / 144, tolerance, out=sharpness[:height])
    padded = [np.pad(plane, padding, "symmetric") for plane in (guide, values)]
    _average(padded[0], padded[1], sharpness, offsets[offsets.any(1)], margin, own, out)
    return out[:height]
