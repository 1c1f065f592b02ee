"""The guide's prior: shrink overlapping DCT blocks of three sizes, and trust the sparsest blocks most."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.jit import Rows, helper, kernel
from tilerestore.restoration.dct import dct, idct
from tilerestore.restoration.lanes import add_from_lanes, to_lanes
from tilerestore.simd import (
    LANES,
    WIDEST,
    Vector,
    add_products,
    add_scaled,
    clear,
    load,
    load_many,
    scaled,
    scratch,
    splat,
    store,
    store_many,
    unrolled,
)

Vectors = Sequence[Vector]
_BAND, _TALLEST = 32, 16  # Rows are denoised a band at a time, so that all sizes work within the cache.
_OVERRUN = 2 * _TALLEST  # The last lane's blocks reach past the picture's right edge.
EVEN_TRUST = 0.2  # A block counts by t * (t + this), where t is its weight over the number of coefficients it keeps.


class Blocks(NamedTuple):
    """One size of block."""

    size: int
    down: int
    across: int
    """Blocks start this far apart, with every other row of them staggered."""
    threshold: float
    tilt: float
    """The threshold grows by this factor from the lowest frequency to the highest."""
    context: float
    """How much each of a coefficient's four neighbours counts towards its energy."""
    weight: float
    least_kept: float
    """Added to the count of kept coefficients, so that a flat block's trust is finite."""

    def sensitivities(self) -> np.ndarray:
        """Return what each coefficient's energy is multiplied by."""
        frequency = np.hypot(*np.indices((self.size, self.size))).ravel() / self.size
        return (1 - 4 * self.context) / (self.threshold * self.tilt ** (frequency - 0.5)) ** 2

    def window(self) -> np.ndarray:
        return (np.sqrt(np.sin(np.pi * (np.arange(self.size) + 0.5) / self.size))).astype(np.float32)


SIZES = (
    Blocks(4, down=2, across=2, threshold=2.55, tilt=1.2, context=0.055, weight=0.46, least_kept=1.35),
    Blocks(8, down=2, across=4, threshold=2.4, tilt=0.9, context=0.045, weight=1.0, least_kept=0.75),
    Blocks(16, down=4, across=8, threshold=3.1, tilt=4.6, context=0.19, weight=1.08, least_kept=1.85),
)


@unrolled
def _energies(coefficients: Vectors, scale: Vector) -> tuple[Vector, ...]:
    return tuple(c * c * scale for c in coefficients)


def _shrinker(blocks: Blocks) -> Callable:
    """Return the code for one size, which must be a constant for a row of a block to stay in registers."""
    size, down, across, _, _, context, weight, least_kept = blocks
    sensitivities, window = blocks.sensitivities().astype(np.float32), blocks.window()
    beside = context / (1 - 4 * context)

    def shrink_blocks(lanes: np.ndarray, rows: int, width: int, turn: int) -> None:
        """Add the blocks that start in the first `_BAND` of these `rows` to the totals and the weights."""
        noisy, variance, totals, weights = lanes[0], lanes[1], lanes[2], lanes[3]
        # Blocks start afresh in each sixteenth of the picture, however many of those a lane holds.
        left, stripe = turn // down % across, width * LANES // WIDEST
        columns, pitch, column = width + size - 1, noisy.shape[1] * LANES, size * LANES
        # A row of blocks shares its vertical transforms, both ways.
        band, band_totals, band_weights = scratch(columns * size), scratch(columns * size), scratch(columns)
        block, energy, spread = scratch(size * size), scratch(size * size), scratch(size)
        for k in range(size):
            store(spread, (k,), splat(window[k]))
        for y in range(turn % down, min(_BAND, rows - size + 1), down):
            for x in range(columns):
                store_many(band, (x * size,), LANES, dct(load_many(noisy, (y, x), pitch, size)))
            left = (left + across // 2) % across
            for x in range(width):
                if x % stripe % across != left:
                    continue
                scale = 1 / load(variance, (y + size // 2, x + size // 2))
                for k in range(size):
                    row = dct(load_many(band, (x * size + k,), column, size))
                    store_many(block, (k * size,), LANES, row)
                    store_many(energy, (k * size,), LANES, _energies(row, scale))
                # The mean is kept whole, and must not count as its neighbours' context.
                mean = load(block, (0,))
                store(energy, (0,), 0.5 * (load(energy, (1,)) + load(energy, (size,))))
                kept = splat(least_kept)
                for k in range(size):
                    above, at, below = abs(k - 1) * size, k * size, (size - 1 - abs(size - 2 - k)) * size
                    before, here = load(energy, (at + 1,)), load(energy, (at,))
                    for i in range(size):
                        after = load(energy, (at + size - 1 - abs(size - 2 - i),))
                        around = (load(energy, (above + i,)) + load(energy, (below + i,))) + (before + after)
                        strength = (here + around * beside) * sensitivities[np.uint64(at + i)]
                        gain = 1 - 1 / (strength * strength + 1)
                        store(block, (at + i,), load(block, (at + i,)) * gain)
                        before, here, kept = here, after, kept + gain * gain
                store(block, (0,), mean)
                trust = weight / kept
                shares = scaled(load_many(spread, (0,), LANES, size), trust * (trust + EVEN_TRUST))
                for k in range(size):
                    row, to = idct(load_many(block, (k * size,), LANES, size)), (x * size + k,)
                    store_many(
                        band_totals, to, column, add_products(load_many(band_totals, to, column, size), row, shares)
                    )
                store_many(band_weights, (x,), LANES, add_scaled(load_many(band_weights, (x,), LANES, size), shares, 1))
            shares = load_many(spread, (0,), LANES, size)
            for x in range(columns):
                pixels = idct(load_many(band_totals, (x * size,), LANES, size))
                store_many(totals, (y, x), pitch, add_products(load_many(totals, (y, x), pitch, size), pixels, shares))
                summed = add_scaled(load_many(weights, (y, x), pitch, size), shares, load(band_weights, (x,)))
                store_many(weights, (y, x), pitch, summed)
            clear(band_totals)
            clear(band_weights)

    return helper(shrink_blocks)


_SMALL, _MEDIUM, _LARGE = map(_shrinker, SIZES)


@helper
def _spread(picture: np.ndarray, y: int, row: np.ndarray, lanes: np.ndarray) -> None:
    """Lay one row out in lanes, mirrored past its end."""
    width = picture.shape[1]
    for x in range(0, width, LANES):
        store(row, (0, x), load(picture, (y, x)))
    for x in range(_OVERRUN):
        row[0, width + x] = picture[y, width - 1 - x]
    to_lanes(row, 0, width // LANES, lanes)


@helper
def _average(totals: np.ndarray, weights: np.ndarray, rows: np.ndarray, picture: np.ndarray, y: int) -> None:
    """Set one row to the blocks' weighted mean, wherever a block covers it."""
    width = picture.shape[1]
    clear(rows)
    add_from_lanes(totals, rows, 0, width // LANES)
    add_from_lanes(weights, rows, 1, width // LANES)
    for x in range(0, width, LANES):
        total, weight = load(rows, (0, x)) + 1e-12 * load(picture, (y, x)), load(rows, (1, x)) + 1e-12
        store(picture, (y, x), total / weight)


@kernel
def _denoise(picture: Rows, variance: Rows, turn: int) -> None:
    height, width = picture.shape
    # One more column keeps rows from lying a power of two apart, where they would share one set of the cache.
    columns = -(-(width // LANES + _TALLEST - 1) // LANES) * LANES + 1
    lanes = scratch(4 * (_BAND + _TALLEST) * columns).reshape(4, _BAND + _TALLEST, columns, LANES)
    rows = scratch(2 * (width + _OVERRUN) // LANES).reshape(2, -1)
    for top in range(0, height, _BAND):
        for y in range(_TALLEST if top else 0, min(_BAND + _TALLEST, height - top)):
            _spread(picture, top + y, rows, lanes[0, y])
            if (y - turn) % 2 == 0:  # The rows that blocks are centred on.
                _spread(variance, top + y, rows, lanes[1, y])
        _SMALL(lanes, height - top, width // LANES, turn)
        _MEDIUM(lanes, height - top, width // LANES, turn)
        _LARGE(lanes, height - top, width // LANES, turn)
        for y in range(min(_BAND, height - top)):
            _average(lanes[2, y], lanes[3, y], rows, picture, top + y)
        for plane in range(4):  # The rows below the band become the next band's first.
            for at in range(0, _TALLEST * columns * LANES, LANES):
                store(lanes, (plane, 0, 0, at), load(lanes, (plane, _BAND, 0, at)))
        clear(lanes[2, _TALLEST:])
        clear(lanes[3, _TALLEST:])


def denoise(picture: np.ndarray, variance: np.ndarray, turn: int) -> None:
    """Remove noise of this variance at each pixel, in place. The blocks lie differently on each `turn`."""
    assert picture.shape == variance.shape
    assert picture.shape[1] % WIDEST == 0
    assert picture.shape[1] >= _OVERRUN
    _denoise(picture, variance, turn)
