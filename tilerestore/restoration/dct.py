"""The orthonormal DCT-II of 2, 4, 8 or 16 vectors, in registers."""

import cmath
import math
from collections.abc import Sequence

from tilerestore.simd import Vector, unrolled


def _cosine(frequency: int, position: int, size: int) -> float:
    return math.cos(math.pi * frequency * (2 * position + 1) / (2 * size))


def _dot(values: Sequence[Vector], weights: Sequence[float]) -> Vector:
    total = values[0] * weights[0]
    for value, weight in zip(values[1:], weights[1:]):
        total = total + value * weight
    return total


def _odd(values: Sequence[Vector], scale: float) -> list[Vector]:
    """Return the DCT-IV, which is its own transpose. A long one is split in two by rotations."""
    size, half = len(values), len(values) // 2
    if size < 8:
        return [_dot(values, [scale * _cosine(2 * k + 1, i, 2 * size) for i in range(size)]) for k in range(size)]
    turns = [cmath.rect(scale, math.pi * (2 * i + 1) / (4 * size)) for i in range(half)]
    a = _forward([_dot((values[i], values[-1 - i]), (t.real, t.imag)) for i, t in enumerate(turns)], 1, 1)
    turns = [turn * (-1) ** i for i, turn in enumerate(turns)]
    b = _forward([_dot((values[i], values[-1 - i]), (-t.imag, t.real)) for i, t in enumerate(turns)], 1, 1)
    return [a[0], *(each for k in range(1, half) for each in (a[k] - b[half - k], a[k] + b[half - k])), b[0] * -1]


def _forward(values: Sequence[Vector], scale: float, mean_scale: float) -> list[Vector]:
    half = len(values) // 2
    if not half:
        return [values[0] * mean_scale]
    even = _forward([values[i] + values[-1 - i] for i in range(half)], scale, mean_scale)
    odd = _odd([values[i] - values[-1 - i] for i in range(half)], scale)
    return [coefficient for pair in zip(even, odd) for coefficient in pair]


def _backward(coefficients: Sequence[Vector], scale: float) -> list[Vector]:
    if len(coefficients) == 1:
        return [coefficients[0] * (scale / math.sqrt(2))]
    even, odd = _backward(coefficients[::2], scale), _odd(coefficients[1::2], scale)
    return [a + b for a, b in zip(even, odd)] + [a - b for a, b in zip(even, odd)][::-1]


@unrolled
def dct(values: Sequence[Vector]) -> tuple[Vector, ...]:
    return tuple(_forward(values, math.sqrt(2 / len(values)), math.sqrt(1 / len(values))))


@unrolled
def idct(coefficients: Sequence[Vector]) -> tuple[Vector, ...]:
    return tuple(_backward(coefficients, math.sqrt(2 / len(coefficients))))
