"""The orthonormal DCT-II of 2, 4, 8 or 16 vectors, in registers."""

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


def _forward(values: Sequence[Vector], scale: float) -> list[Vector]:
    size, half = len(values), len(values) // 2
    if size == 1:
        return [values[0] * (scale / math.sqrt(2))]
    even = _forward([values[i] + values[-1 - i] for i in range(half)], scale)
    differences = [values[i] - values[-1 - i] for i in range(half)]
    odd = [_dot(differences, [scale * _cosine(k, i, size) for i in range(half)]) for k in range(1, size, 2)]
    return [coefficient for pair in zip(even, odd) for coefficient in pair]


def _backward(coefficients: Sequence[Vector], scale: float) -> list[Vector]:
    size, half = len(coefficients), len(coefficients) // 2
    if size == 1:
        return [coefficients[0] * (scale / math.sqrt(2))]
    even = _backward(coefficients[::2], scale)
    odd = [_dot(coefficients[1::2], [scale * _cosine(k, i, size) for k in range(1, size, 2)]) for i in range(half)]
    return [a + b for a, b in zip(even, odd)] + [a - b for a, b in zip(even, odd)][::-1]


@unrolled
def dct(values: Sequence[Vector]) -> tuple[Vector, ...]:
    return tuple(_forward(values, math.sqrt(2 / len(values))))


@unrolled
def idct(coefficients: Sequence[Vector]) -> tuple[Vector, ...]:
    return tuple(_backward(coefficients, math.sqrt(2 / len(coefficients))))
