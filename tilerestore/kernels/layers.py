"""The layers of small convolutional networks.

A tensor is [row, column, channel], inside a border of zeros one pixel wide, and its channels fill whole vectors. Its
sides are multiples of four. 3 x 3 layers take Winograd's form F(4 x 4, 3 x 3), which needs a quarter of the products.
"""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.jit import Floats3, Rows, RowStack, helper, kernel
from tilerestore.kernels.simd import (
    LANES,
    Vector,
    Vectors,
    absolute,
    add_scaled,
    load,
    load_many,
    maximum,
    prefetch,
    scratch,
    splat_many,
    store,
    store_many,
    transpose,
    unrolled,
)

WEIGHTS = Path(__file__).parents[1] / "weights"
_TILES = 12  # Tiles, or pixels, whose products are summed together in registers.
_HELD = _TILES * LANES // 16  # As many as can be held with two vectors of outputs each.
_zeros, _held_zeros = simd.repeater(_TILES), simd.repeater(_HELD)
_SPREAD = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


@functools.cache
def trained(network: str) -> dict[str, np.ndarray]:
    """Return the shipped weights of a network, by the names that they have in training."""
    with np.load(WEIGHTS / f"{network}.npz", allow_pickle=False) as saved:
        return {name: values.astype(np.float32) for name, values in saved.items()}


def tensor(height: int, width: int, channels: int) -> np.ndarray:
    """Return a tensor whose border is zero, and whose inside is yet to be filled."""
    values = simd.empty(height + 2, width + 2, channels)
    values[:: height + 1] = values[:, :: width + 1] = 0
    return values


def inside(values: np.ndarray) -> np.ndarray:
    return values[1:-1, 1:-1]


def prepared(weights: np.ndarray) -> np.ndarray:
    """Lay weights [output, input, y, x] out for `convolve` or `mix`, as [position, input, output]."""
    weights = np.pad(weights, [(0, 0), (0, -weights.shape[1] % simd.WIDEST), (0, 0), (0, 0)])
    if weights.shape[2] == 3:
        weights = _SPREAD @ weights @ _SPREAD.T
    return simd.filled(weights.reshape(*weights.shape[:2], -1).T)


@unrolled
def _spread(d: Vectors) -> tuple[Vector, ...]:
    even, odd, near, far = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], d[3] - d[1]
    return near - 4 * (d[2] - d[0]), even + odd, even - odd, near + 2 * far, near - 2 * far, d[5] - d[3] - 4 * far


@unrolled
def _gathered(m: Vectors) -> tuple[Vector, ...]:
    plus, minus, far_plus, far_minus = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return m[0] + plus + far_plus, minus + 2 * far_minus, plus + 4 * far_plus, minus + 8 * far_minus + m[5]


@unrolled
def plus(a: Vectors, b: Vectors) -> tuple[Vector, ...]:
    return tuple(x + y for x, y in zip(a, b))


@unrolled
def _floored(values: Vectors, floor: float) -> tuple[Vector, ...]:
    return tuple(maximum(value, floor) for value in values)


@unrolled
def _add_to_both(first: Vectors, second: Vectors, values: Vectors, weights: Vectors) -> tuple[tuple[Vector, ...], ...]:
    """Each value is done with before the next is loaded, so that the sums stay in sixteen registers."""
    sums = [(a + value * weights[0], b + value * weights[1]) for a, b, value in zip(first, second, values)]
    sums[0][0].fence()
    return tuple(zip(*sums))


@helper
def _multiply(inputs: np.ndarray, start: int, weights: np.ndarray, outputs: np.ndarray, end: int) -> None:
    """Multiply `_TILES` pixels by a matrix. From `start` and `end`, both sides are [vector of channels, pixel]."""
    paired = weights.shape[1] // (2 * LANES) * 2 * LANES
    for output in range(0, paired, 2 * LANES):
        for tile in range(0, _TILES, _HELD):
            first = second = _held_zeros(0.0)
            for group in range(len(weights) // LANES):
                for lane in range(LANES):
                    pair = load_many(weights, (group * LANES + lane, output), LANES, 2)
                    values = splat_many(inputs, (start + group * _TILES + tile, lane), LANES, _HELD)
                    first, second = _add_to_both(first, second, values, pair)
            store_many(outputs, (end + output // LANES * _TILES + tile,), LANES, first)
            store_many(outputs, (end + (output // LANES + 1) * _TILES + tile,), LANES, second)
    if paired < weights.shape[1]:
        sums = _zeros(0.0)
        for group in range(len(weights) // LANES):
            for lane in range(LANES):
                each = splat_many(inputs, (start + group * _TILES, lane), LANES, _TILES)
                sums = add_scaled(sums, each, load(weights, (group * LANES + lane, paired)))
        store_many(outputs, (end + paired // LANES * _TILES,), LANES, sums)


@helper
def _fetch(values: np.ndarray, y: int, x: int) -> None:
    """Ask for two rows of four pixels."""
    for c in range(0, 4 * values.shape[2], simd.WIDEST):
        prefetch(values, (y, x, c))
        prefetch(values, (y + 1, x, c))


@kernel
def convolve(source: Floats3, weights: Floats3, before: float, floor: float, after: float, out: Floats3) -> None:
    """Set ``out = max(3 x 3 convolution + before * out, floor) + after * source``."""
    inputs, outputs, across = weights.shape[1], weights.shape[2], source.shape[1] // 4
    count, pitch = len(source) // 4 * across, source.strides[0] // 4
    read, made = inputs // LANES * _TILES + 1, outputs // LANES * _TILES + 1  # One more, to spread the cache.
    spread, products, half = scratch(36 * read), scratch(36 * made), scratch(36)
    for first in range(0, count, _TILES):
        for tile in range(min(_TILES, count - first)):
            y, x = (first + tile) // across * 4, (first + tile) % across * 4
            for c in range(0, inputs, LANES):
                for n in range(6):
                    store_many(half, (n,), 6 * LANES, _spread(load_many(source, (y, x + n, c), pitch, 6)))
                for n in range(6):
                    at = 6 * n * read + c // LANES * _TILES + tile
                    store_many(spread, (at,), read * LANES, _spread(load_many(half, (6 * n,), LANES, 6)))
        for position in range(36):
            # Memory is slower than the sums, so the next tiles are fetched meanwhile, two rows at a time.
            ahead, rows = first + _TILES + position // 3, position % 3 * 2
            y, x = ahead // across * 4 + rows, ahead % across * 4 + 1
            _fetch(source, y, x + 1)
            if rows:
                _fetch(out, y - 1, x)
            _multiply(spread, position * read, weights[position], products, position * made)
        for tile in range(min(_TILES, count - first)):
            y, x = (first + tile) // across * 4 + 1, (first + tile) % across * 4 + 1
            for c in range(0, outputs, LANES):
                for n in range(6):
                    at = n * made + c // LANES * _TILES + tile
                    store_many(half, (n,), 6 * LANES, _gathered(load_many(products, (at,), 6 * made * LANES, 6)))
                for n in range(4):
                    values = _gathered(load_many(half, (6 * n,), LANES, 6))
                    if before:
                        values = add_scaled(values, load_many(out, (y + n, x, c), outputs, 4), before)
                    values = _floored(values, floor)
                    if after:
                        values = plus(values, load_many(source, (y + n, x, c), outputs, 4))
                    store_many(out, (y + n, x, c), outputs, values)


@helper
def _take(source: np.ndarray, y: int, first: int, count: int, shrink: int, pixels: np.ndarray) -> None:
    """Lay pixels of a row out for `_multiply`. With a `shrink` of 2, each is the mean magnitude of 2 x 2."""
    for tile in range(count):
        top, left = shrink * y + 1, shrink * (first + tile) + 1
        for c in range(0, source.shape[2], LANES):
            value = load(source, (top, left, c))
            if shrink > 1:
                upper = absolute(value) + absolute(load(source, (top, left + 1, c)))
                below = load_many(source, (top + 1, left, c), source.shape[2], 2)
                value = 0.25 * (upper + absolute(below[0]) + absolute(below[1]))
            store(pixels, (c // LANES * _TILES + tile,), value)


@kernel
def mix(source: Floats3, weights: Floats3, before: float, floor: float, out: Floats3) -> None:
    """Set ``out = max(1 x 1 convolution + before * out, floor)``.

    Of a `source` of twice the size, magnitudes are averaged over 2 x 2 pixels. In one of half, each pixel serves four.
    """
    inputs, outputs = weights.shape[1], weights.shape[2]
    height, width = min(len(source), len(out)) - 2, min(source.shape[1], out.shape[1]) - 2
    shrink, grow = (len(source) - 2) // height, (len(out) - 2) // height
    pixels, products = scratch(inputs // LANES * _TILES), scratch(outputs // LANES * _TILES)
    for y in range(height):
        for first in range(0, width, _TILES):
            count = min(_TILES, width - first)
            _take(source, y, first, count, shrink, pixels)
            _multiply(pixels, 0, weights[0], products, 0)
            for row in range(grow * y + 1, grow * y + grow + 1):
                for column in range(grow * count):
                    for c in range(0, outputs, LANES):
                        value = load(products, (c // LANES * _TILES + (column >> grow - 1),))
                        if before:
                            value += before * load(out, (row, grow * first + column + 1, c))
                        store(out, (row, grow * first + column + 1, c), maximum(value, floor))


@kernel
def gate(source: Floats3, weights: Floats3, sizes: Rows, out: Floats3) -> None:
    """Scale and shift `out`, which is twice as large. A 1 x 1 convolution gives a gate g, and then the shift.

    The scale is ``0.5 + g / (|g| + size)``, with each pixel's size from `sizes`.
    """
    channels, width = out.shape[2], sizes.shape[1]
    pixels, products = scratch(weights.shape[1] // LANES * _TILES), scratch(2 * channels // LANES * _TILES)
    for y in range(len(sizes)):
        for first in range(0, width, _TILES):
            count = min(_TILES, width - first)
            _take(source, y, first, count, 1, pixels)
            _multiply(pixels, 0, weights[0], products, 0)
            for tile in range(count):
                for c in range(0, channels, LANES):
                    opening, shift = load_many(products, (c // LANES * _TILES + tile,), channels * _TILES, 2)
                    scale = 0.5 + opening / (absolute(opening) + sizes[y, first + tile])
                    for row in range(2 * y + 1, 2 * y + 3):
                        at = (row, 2 * (first + tile) + 1, c)
                        store_many(
                            out, at, channels, add_scaled((shift, shift), load_many(out, at, channels, 2), scale)
                        )


@unrolled
def _split(upper: Vectors, lower: Vectors) -> tuple[Vector, ...]:
    return tuple(a.shuffle(b, range(first, 2 * LANES, 2)) for a, b in (upper, lower) for first in (0, 1))


@unrolled
def interleaved(even: Vector, odd: Vector) -> tuple[Vector, ...]:
    lanes = [lane // 2 + LANES * (lane % 2) for lane in range(2 * LANES)]
    return even.shuffle(odd, lanes[:LANES]), even.shuffle(odd, lanes[LANES:])


@helper
def load_squares(plane: np.ndarray, y: int, x: int) -> tuple[Vector, ...]:
    """Return the four corners of a vector of 2 x 2 squares. `y` and `x` count squares."""
    return _split(load_many(plane, (2 * y, 2 * x), LANES, 2), load_many(plane, (2 * y + 1, 2 * x), LANES, 2))


@helper
def store_squares(plane: np.ndarray, y: int, x: int, corners: Vectors) -> None:
    store_many(plane, (2 * y, 2 * x), LANES, interleaved(corners[0], corners[1]))
    store_many(plane, (2 * y + 1, 2 * x), LANES, interleaved(corners[2], corners[3]))


@unrolled
def _by_pixel(a: Vectors, b: Vectors, c: Vectors, d: Vectors) -> tuple[Vector, ...]:
    channels = (*a, *b, *c, *d)
    squares = [transpose(channels[first : first + LANES]) for first in range(0, 16, LANES)]
    return tuple(vector for pixel in zip(*squares) for vector in pixel)


@unrolled
def _by_channel(vectors: Vectors) -> tuple[Vectors, ...]:
    channels = [vector for first in range(16 // LANES) for vector in transpose(vectors[first :: 16 // LANES])]
    return tuple(tuple(channels[first : first + 4]) for first in range(0, 16, 4))


@helper
def store_folded(values: np.ndarray, y: int, x: int, a: Vectors, b: Vectors, c: Vectors, d: Vectors) -> None:
    """Put squares of four planes in a tensor of 16 channels."""
    store_many(values, (y + 1, x + 1), LANES, _by_pixel(a, b, c, d))


@helper
def load_folded(values: np.ndarray, y: int, x: int) -> tuple[Vectors, ...]:
    return _by_channel(load_many(values, (y + 1, x + 1), LANES, 16))


@kernel
def fold(planes: RowStack, out: Floats3) -> None:
    """Put each 2 x 2 pixels of four planes in the 16 channels of one pixel."""
    for y in range(len(out) - 2):
        for x in range(0, out.shape[1] - 2, LANES):
            a, b = load_squares(planes[0], y, x), load_squares(planes[1], y, x)
            store_folded(out, y, x, a, b, load_squares(planes[2], y, x), load_squares(planes[3], y, x))
