"""Periodic convolution of a whole plane, by FFT.

SciPy's FFT takes several times as long, since it uses narrow vectors. Here a vector of columns is transformed at once,
and two real columns ride in one complex one.
"""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.jit import Floats2, Floats3, Floats4, Ints1, Rows, helper, kernel, routine
from tilerestore.kernels.simd import (
    LANES,
    Vector,
    Vectors,
    load,
    load_many,
    prefetch,
    scratch,
    splat_many,
    store,
    store_many,
    transpose,
    unrolled,
)
from tilerestore.window import Shape

_STEP = 2 * simd.WIDEST  # Every side is a multiple of this.
_PAIR = 2 * LANES  # A strip holds, for each position, a vector of real parts and then one of imaginary parts.

Complex = tuple[Vector, Vector]
Parts = tuple[tuple[Vector, ...], tuple[Vector, ...]]


def _rotated(value: Complex, turns: float) -> Complex:
    (a, b), turn = value, cmath.exp(-2j * math.pi * turns)
    if turns in (0, 0.25):
        return (b, -a) if turns else value
    return a * turn.real - b * turn.imag, a * turn.imag + b * turn.real


def _prime_dft(values: Sequence[Complex]) -> list[Complex]:
    count, (a, b) = len(values), values[0]
    if count == 2:
        return [(a + values[1][0], b + values[1][1]), (a - values[1][0], b - values[1][1])]
    pairs = [(values[j], values[-j]) for j in range(1, count // 2 + 1)]
    sums = [(p[0] + q[0], p[1] + q[1]) for p, q in pairs]
    differences = [(p[0] - q[0], p[1] - q[1]) for p, q in pairs]
    results = [(sum((each[0] for each in sums), a), sum((each[1] for each in sums), b))] * count
    for k in range(1, count // 2 + 1):
        angles = [2 * math.pi * k * j / count for j in range(1, len(pairs) + 1)]
        even = [sum((each[part] * math.cos(t) for each, t in zip(sums, angles)), values[0][part]) for part in (0, 1)]
        terms = [[each[part] * math.sin(t) for each, t in zip(differences, angles)] for part in (0, 1)]
        odd = [sum(rest, first) for first, *rest in terms]
        results[k], results[-k] = (even[0] + odd[1], even[1] - odd[0]), (even[0] - odd[1], even[1] + odd[0])
    return results


def _small_dft(values: Sequence[Complex]) -> list[Complex]:
    count = len(values)
    prime = next(factor for factor in (2, 3, 5) if count % factor == 0)
    if prime == count:
        return _prime_dft(values)
    parts = [_small_dft(values[start::prime]) for start in range(prime)]
    joined = [
        _prime_dft([_rotated(part[k], start * k / count) for start, part in enumerate(parts)])
        for k in range(count // prime)
    ]
    return [each[turn] for turn in range(prime) for each in joined]


@unrolled
def _dft(real: Vectors, imaginary: Vectors) -> Parts:
    """Transform a few complex vectors in registers."""
    results = _small_dft(list(zip(real, imaginary)))
    return tuple(part for part, _ in results), tuple(part for _, part in results)


@unrolled
def _turned(real: Vectors, imaginary: Vectors, cosines: Vectors, sines: Vectors) -> Parts:
    """Multiply all but the first by their twiddle factors."""
    rest = list(zip(real, imaginary, cosines, sines))[1:]
    return (real[0], *(a * c - b * s for a, b, c, s in rest)), (imaginary[0], *(a * s + b * c for a, b, c, s in rest))


def _pass(radix: int) -> Callable:
    """Return the code that splits each run of `length` positions, from `first` to `last`, into `radix` shorter ones."""

    def butterflies(strip: np.ndarray, first: int, last: int, length: int, turns: np.ndarray) -> None:
        span, pace = length // radix, 2 * (len(turns) // length)
        for start in range(first, last, length):
            for k in range(span):
                real = load_many(strip, (start + k, 0), span * _PAIR, radix)
                real, imaginary = _dft(real, load_many(strip, (start + k, LANES), span * _PAIR, radix))
                if k:
                    cosines = splat_many(turns, (0, 0), k * pace, radix)
                    real, imaginary = _turned(real, imaginary, cosines, splat_many(turns, (0, 1), k * pace, radix))
                store_many(strip, (start + k, 0), span * _PAIR, real)
                store_many(strip, (start + k, LANES), span * _PAIR, imaginary)

    return helper(butterflies)


_BY_3, _BY_4, _BY_5, _BY_8, _BY_9 = map(_pass, (3, 4, 5, 8, 9))


@routine
def _transform(strip: np.ndarray, radices: np.ndarray, turns: np.ndarray) -> None:
    """Transform in place, leaving the frequencies out of order.

    After the first pass, each part is finished on its own, in the nearest cache.
    """
    part = len(turns) // radices[0]
    for first in range(0, len(turns), part):
        for level in range(first > 0, len(radices)):
            length = len(turns)
            for earlier in range(level):
                length //= radices[earlier]
            last = first + max(length, part)
            if radices[level] == 8:
                _BY_8(strip, first, last, length, turns)
            elif radices[level] == 9:
                _BY_9(strip, first, last, length, turns)
            elif radices[level] == 4:
                _BY_4(strip, first, last, length, turns)
            elif radices[level] == 5:
                _BY_5(strip, first, last, length, turns)
            else:
                _BY_3(strip, first, last, length, turns)


@helper
def _fetch_pair(array: np.ndarray, at: tuple) -> None:
    """The processor does not foresee reads that go down a column."""
    prefetch(array, at)
    prefetch(array[..., LANES:], at)


@kernel
def _down_columns(plane: Rows, radices: Ints1, places: Ints1, turns: Floats2, lines: Floats3) -> None:
    """Fill `lines` [group of frequencies, column, part and lane] with twice each column's half spectrum."""
    height = len(plane)
    strip, squares = scratch(2 * height).reshape(height, _PAIR), scratch(4 * LANES)
    for x in range(0, plane.shape[1], _PAIR):
        for y in range(height):
            store_many(strip, (y,), LANES, load_many(plane, (y, x), LANES, 2))
        _transform(strip, radices, turns)
        for group in range(len(lines)):
            for lane in range(LANES):
                k = group * LANES + lane
                _fetch_pair(plane, (2 * k, x + _PAIR))
                _fetch_pair(plane, (2 * k + 1, x + _PAIR))
                a, b = load_many(strip, (places[k],), LANES, 2)
                c, d = load_many(strip, (places[height - k],), LANES, 2)
                store_many(squares, (lane,), LANES * LANES, (a + c, b - d, b + d, c - a))
            for n in range(4):
                square = transpose(load_many(squares, (n * LANES,), LANES, LANES))
                store_many(lines, (group, x + n // 2 * LANES, n % 2 * LANES), _PAIR, square)


@kernel
def _along_rows(
    lines: Floats3, radices: Ints1, places: Ints1, turns: Floats2, gain: Floats4, shift: float, filters: bool
) -> None:
    """Multiply each line's spectrum by `gain` [part, group, column, lane], or else set `gain` to that spectrum.

    A `gain` of one part divides, after `shift` is added to it.
    An inverse transform is a forward one whose real and imaginary parts change places before and after.
    """
    width = len(turns)
    product = scratch(2 * width).reshape(width, _PAIR)
    for group in range(len(lines)):
        line = lines[group]
        _transform(line, radices, turns)
        for x in range(width):
            _fetch_pair(lines, (group + 1, x))
            a, b = load_many(line, (places[x],), LANES, 2)
            if not filters:
                store_many(gain, (0, group, x), gain.strides[0] // 4, (a * 0.5, b * 0.5))
            elif len(gain) == 1:
                c = 1 / (load(gain, (0, group, x)) + shift)
                store_many(product, (x,), LANES, (b * c, a * c))
            else:
                c, d = load_many(gain, (0, group, x), gain.strides[0] // 4, 2)
                store_many(product, (x,), LANES, (a * d + b * c, a * c - b * d))
        if filters:
            _transform(product, radices, turns)
            for x in range(width):
                prefetch(gain, (0, group + 1, x))
                b, a = load_many(product, (places[x],), LANES, 2)
                store_many(line, (x,), LANES, (a, b))


@kernel
def _up_columns(lines: Floats3, radices: Ints1, places: Ints1, turns: Floats2, plane: Rows) -> None:
    height, scale = len(plane), 0.5 / plane.size
    strip, squares = scratch(2 * height + 2).reshape(height + 1, _PAIR), scratch(4 * LANES)
    for x in range(0, plane.shape[1], _PAIR):
        for group in range(len(lines)):
            for n in range(4):
                square = transpose(load_many(lines, (group, x + n // 2 * LANES, n % 2 * LANES), _PAIR, LANES))
                store_many(squares, (n * LANES,), LANES, square)
            for lane in range(min(LANES, height // 2 + 1 - group * LANES)):
                k = group * LANES + lane
                _fetch_pair(plane, (2 * k, x))
                _fetch_pair(plane, (2 * k + 1, x))
                a, b, c, d = load_many(squares, (lane,), LANES * LANES, 4)
                store_many(strip, (k,), LANES, (b + c, a - d))
                store_many(strip, (height - k,), LANES, (c - b, a + d))
        _transform(strip, radices, turns)
        for y in range(height):
            imaginary, real = load_many(strip, (places[y],), LANES, 2)
            store(plane, (y, x), real * scale)
            store(plane, (y, x + LANES), imaginary * scale)


class _Axis(NamedTuple):
    """The passes for one length, where they leave each frequency, and the twiddle factors."""

    radices: np.ndarray
    places: np.ndarray
    turns: np.ndarray


def _radices(length: int) -> list[int] | None:
    if length == 1:
        return []
    for radix in (9, 5, 3, 8, 4):
        if length % radix == 0 and (rest := _radices(length // radix)) is not None:
            return [radix, *rest]
    return None


@functools.cache
def _axis(length: int) -> _Axis:
    radices = _radices(length)
    assert radices
    assert length % _STEP == 0
    places = np.arange(length).reshape(radices).T.ravel()
    angles = -2 * np.pi * np.arange(length) / length
    turns = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
    return _Axis(np.array(radices), np.append(places, 0), turns)


def fast_length(least: int) -> int:
    """Return the shortest side of at least `least` that can be transformed."""
    length = -(-least // _STEP) * _STEP
    return length if _radices(length) else fast_length(length + 1)


def frequencies(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return the frequencies along y and x, in radians a pixel, laid out as one part of a spectrum is."""
    down = np.arange(shape[0] // 2 + LANES).reshape(-1, 1, LANES) * (2 * np.pi / shape[0])
    return down.astype(np.float32), (2 * np.pi * np.fft.fftfreq(shape[1])[:, None]).astype(np.float32)


def _lines(plane: np.ndarray) -> np.ndarray:
    assert plane.strides[1] == 4
    lines = simd.empty(len(plane) // _PAIR + 1, plane.shape[1] + 1, _PAIR)  # One more, to spread the cache.
    _down_columns(plane, *_axis(len(plane)), lines)
    return lines


def response(taps: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the real and imaginary parts of a centred kernel's spectrum, for planes of `shape`."""
    placed = simd.zeros(*shape)
    placed[np.ix_(*(np.arange(size) - size // 2 for size in taps.shape))] = taps
    lines = _lines(placed)
    spectrum = simd.empty(2, len(lines), shape[1], LANES)
    _along_rows(lines, *_axis(shape[1]), spectrum, 0, False)
    return spectrum


def filtered(plane: np.ndarray, gain: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Multiply a plane's spectrum by `gain`, which is laid out as a `response` is."""
    assert len(gain) == 2
    return _through_spectrum(plane, gain, 0, out)


def divided(plane: np.ndarray, power: np.ndarray, shift: float, out: np.ndarray | None = None) -> np.ndarray:
    """Divide a plane's spectrum by ``power + shift``. `power` is laid out as a `response` with only one part."""
    assert len(power) == 1
    return _through_spectrum(plane, power, shift, out)


def _through_spectrum(plane: np.ndarray, gain: np.ndarray, shift: float, out: np.ndarray | None) -> np.ndarray:
    lines = _lines(plane)
    assert gain.shape[1:] == (len(lines), plane.shape[1], LANES)
    _along_rows(lines, *_axis(plane.shape[1]), gain, shift, True)
    out = simd.empty(*plane.shape) if out is None else out
    _up_columns(lines, *_axis(len(plane)), out)
    return out
