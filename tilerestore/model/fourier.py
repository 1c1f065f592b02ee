"""Convolution with a large kernel, by FFTs of tiles that fit in the cache.

SciPy's FFT takes several times as long, since it uses narrow vectors and passes over the whole picture. Here a vector
of columns is transformed at once, two real tiles ride in one complex one, and frequencies are never put in order.
"""

import cmath
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tilerestore import simd
from tilerestore.jit import Floats2, Floats3, Ints2, Rows, helper, kernel
from tilerestore.simd import LANES, Vector, load, load_many, scratch, store, store_many, transpose, unrolled
from tilerestore.window import Shape

_SIDES = (32, 64, 128, 256, 512)
_LONGEST = _SIDES[-1]
_PAIR = 2 * LANES  # A strip holds, for each position, a vector of real parts and then one of imaginary parts.

Vectors = Sequence[Vector]
Parts = tuple[tuple[Vector, ...], tuple[Vector, ...]]


@unrolled
def _dft(real: Vectors, imaginary: Vectors) -> Parts:
    """Transform a few complex vectors in registers."""
    count = len(real)
    if count == 1:
        return tuple(real), tuple(imaginary)
    evens, odds = (zip(*_dft(real[start::2], imaginary[start::2])) for start in (0, 1))
    low, high = [], []
    for k, ((a, b), (c, d)) in enumerate(zip(evens, odds)):
        turn = cmath.exp(-2j * math.pi * k / count)
        if k % max(count // 4, 1):
            c, d = c * turn.real - d * turn.imag, c * turn.imag + d * turn.real
        quarter = 4 * k == count
        low.append((a + d, b - c) if quarter else (a + c, b + d))
        high.append((a - d, b + c) if quarter else (a - c, b - d))
    return tuple(part for part, _ in low + high), tuple(part for _, part in low + high)


@unrolled
def _turned(real: Vectors, imaginary: Vectors, cosines: Vectors, sines: Vectors) -> Parts:
    """Multiply all but the first by their twiddle factors."""
    rest = list(zip(real, imaginary, cosines, sines))[1:]
    return (real[0], *(a * c - b * s for a, b, c, s in rest)), (imaginary[0], *(a * s + b * c for a, b, c, s in rest))


def _stage(radix: int, joins: bool) -> Callable:
    """Return the code for one pass over a strip, which splits each run of `length` by `radix`, or joins it."""

    def butterflies(strip: np.ndarray, length: int, turns: np.ndarray) -> None:
        span = length // radix
        for k in range(span):
            step = k * (_LONGEST // length) * _PAIR
            for at in range(k, len(strip), length):
                real = load_many(strip, (at, 0), span * _PAIR, radix)
                imaginary = load_many(strip, (at, LANES), span * _PAIR, radix)
                if not joins:
                    real, imaginary = _dft(real, imaginary)
                if k:
                    cosines, sines = load_many(turns, (0, 0), step, radix), load_many(turns, (0, LANES), step, radix)
                    real, imaginary = _turned(real, imaginary, cosines, sines)
                if joins:
                    real, imaginary = _dft(real, imaginary)
                store_many(strip, (at, 0), span * _PAIR, real)
                store_many(strip, (at, LANES), span * _PAIR, imaginary)

    return helper(butterflies)


_SPLIT_4, _JOIN_4, _SPLIT_8, _JOIN_8 = itertools.starmap(_stage, itertools.product((4, 8), (False, True)))


@helper
def _eights(length: int) -> int:
    """Return the part of a transform's length that is done in eights. The rest is done in fours."""
    return length if length in (64, 512) else length // (16 if length == 128 else 4)


@helper
def _forward(strip: np.ndarray, turns: np.ndarray) -> None:
    length = len(strip)
    while length > _eights(len(strip)):
        _SPLIT_4(strip, length, turns)
        length //= 4
    while length > 1:
        _SPLIT_8(strip, length, turns)
        length //= 8


@helper
def _backward(strip: np.ndarray, turns: np.ndarray) -> None:
    """Undo `_forward`, but for a factor, if real and imaginary parts change places before and after."""
    length = 1
    while length < _eights(len(strip)):
        length *= 8
        _JOIN_8(strip, length, turns)
    while length < len(strip):
        length *= 4
        _JOIN_4(strip, length, turns)


@kernel
def _convolve(
    source: Rows, corners: Ints2, spectrum: Floats3, turns: Floats2, height: int, width: int, out: Rows
) -> None:
    """Fill `height` x `width` pixels of `out` from each corner. Each row of `corners` is two tiles' (y, x).

    `spectrum` is [group of rows, column, lane]. With no `width`, it is instead set to the first tiles' own.
    """
    groups, columns = spectrum.shape[:2]
    strip = scratch(2 * groups * LANES).reshape(groups * LANES, _PAIR)
    across = scratch(2 * groups * (columns + 1)).reshape(groups, columns + 1, _PAIR)  # One more, to spread the cache.
    for pair in range(len(corners)):
        y0, x0, y1, x1 = corners[pair, 0], corners[pair, 1], corners[pair, 2], corners[pair, 3]
        for x in range(0, columns, LANES):
            for y in range(len(strip)):
                store(strip, (y, 0), load(source, (y0 + y, x0 + x)))
                store(strip, (y, LANES), load(source, (y1 + y, x1 + x)))
            _forward(strip, turns)
            for group in range(groups):
                for part in range(0, _PAIR, LANES):
                    square = transpose(load_many(strip, (group * LANES, part), _PAIR, LANES))
                    store_many(across, (group, x, part), _PAIR, square)
        for group in range(groups):
            line = across[group, :columns]
            _forward(line, turns)
            for x in range(columns):
                a, b = load_many(line, (x, 0), LANES, 2)
                if not width:
                    store_many(spectrum, (group, x, 0), LANES, (a, b))
                c, d = load_many(spectrum, (group, x, 0), LANES, 2)
                store_many(line, (x, 0), LANES, (a * d + b * c, a * c - b * d))
            _backward(line, turns)
        for left in range(0, width, LANES):
            x = min(left, width - LANES)
            for group in range(groups):
                for part in range(0, _PAIR, LANES):
                    square = transpose(load_many(across, (group, x, part), _PAIR, LANES))
                    store_many(strip, (group * LANES, part), _PAIR, square)
            _backward(strip, turns)
            for y in range(height):
                store(out, (y0 + y, x0 + x), load(strip, (y, LANES)))
                store(out, (y1 + y, x1 + x), load(strip, (y, 0)))


@functools.cache
def _turns() -> np.ndarray:
    angles = -2 * np.pi * np.arange(_LONGEST) / _LONGEST
    return simd.filled(np.stack([np.cos(angles), np.sin(angles)], 1).repeat(LANES, 1))


@functools.lru_cache(256)
def _tiling(taps: Shape, shape: Shape) -> tuple[Shape, Shape, np.ndarray]:
    """Return the cheapest tile for an output of `shape`, the part of it that is kept, and the pairs of corners."""

    def kept(tile: Shape) -> Shape:
        return tuple(side - size + 1 for side, size in zip(tile, taps))

    def cost(tile: Shape) -> float:
        count = math.prod(-(-size // step) for size, step in zip(shape, kept(tile)))
        return -(-count // 2) * math.prod(tile) ** 1.12  # Larger tiles take more passes, and leave the cache.

    tile = min((each for each in itertools.product(_SIDES, repeat=2) if min(kept(each)) >= LANES), key=cost)
    # A ragged edge is covered by overlapping the last tile.
    starts = [np.minimum(np.arange(0, size, step), max(size - step, 0)) for size, step in zip(shape, kept(tile))]
    corners = list(itertools.product(*starts))
    return tile, tuple(map(min, kept(tile), shape)), np.reshape(corners + corners[-1:] * (len(corners) % 2), (-1, 4))


class TiledFFT:
    """Convolves with `taps`, keeping only the pixels that the whole kernel covers: at least a vector across."""

    def __init__(self, taps: np.ndarray) -> None:
        self._taps = taps
        self._spectra: dict[Shape, np.ndarray] = {}

    def __call__(self, source: np.ndarray, out: np.ndarray) -> None:
        tile, (height, width), corners = _tiling(self._taps.shape, out.shape)
        if (missing := np.maximum(np.subtract(tile, source.shape), 0)).any():
            source = np.pad(source, [(0, size) for size in missing])
        _convolve(source, corners, self._spectrum(tile), _turns(), height, width, out)

    def _spectrum(self, tile: Shape) -> np.ndarray:
        if tile not in self._spectra:
            # The last tap lies at the origin, so that a tile's whole results come first. The imaginary part is zero.
            placed = np.zeros((2 * tile[0], tile[1]), np.float32)
            placed[np.ix_(*(np.arange(1 - size, 1) % side for size, side in zip(self._taps.shape, tile)))] = self._taps
            placed /= math.prod(tile)
            spectrum = simd.empty(tile[0] // LANES, tile[1], _PAIR)
            _convolve(placed, np.array([[0, 0, tile[0], 0]]), spectrum, _turns(), 0, 0, placed)
            self._spectra[tile] = spectrum
        return self._spectra[tile]
