"""Sums the products of all pairs of features over many pixels.

Pixels above one another share most of their neighbours. So a stack of them is multiplied out as one taller
neighbourhood, and each pixel's own products are then read from that. For a 7 x 7 filter, this halves the work.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.kernels.jit import Floats1, Floats2, Ints1, Ints2, helper, kernel
from tilerestore.kernels.simd import (
    LANES,
    Vector,
    load,
    load_many,
    maximum,
    minimum,
    repeater,
    scratch,
    store,
    transpose,
    unrolled,
)

_CHUNK = 32  # Vectors of pixels whose features are laid out at once.
_WIDE, _TALL = 4, LANES // 4  # A block of products has one for each lane, and fills half the registers.
_block_of = repeater(LANES)
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@unrolled
def _add_outer(totals: Sequence[Vector], rows: Sequence[Vector], columns: Sequence[Vector]) -> tuple[Vector, ...]:
    return tuple(total + a * b for total, (a, b) in zip(totals, ((a, b) for a in rows for b in columns)))


@unrolled
def _sum(vectors: Sequence[Vector]) -> Vector:
    while len(vectors) > 1:
        vectors = [a + b for a, b in zip(vectors[::2], vectors[1::2])]
    return vectors[0]


@helper
def _add_products(design: np.ndarray, filled: int, users: np.ndarray, blocks: np.ndarray) -> None:
    for i in range(len(design)):
        for j in range(i + 1):
            for row in range(0, _WIDE if users[i] & users[j] else 0, _TALL):
                totals, at = _block_of(0.0), (i, j, row * _WIDE)
                for k in range(filled):
                    rows = load_many(design, (i, k, row * LANES), LANES, _TALL)
                    totals = _add_outer(totals, rows, load_many(design, (j, k), LANES, _WIDE))
                store(blocks, at, load(blocks, at) + _sum(transpose(totals)))


@helper
def _add_each_pixel(blocks: np.ndarray, parts: np.ndarray, out: np.ndarray) -> None:
    """Add the products of features that are each one term less another."""
    count = len(blocks) * _WIDE
    whole, line = np.empty((count, count), np.float32), np.empty(count, np.float32)
    for i in range(len(blocks)):
        for j in range(i + 1):
            for a in range(_WIDE):
                for b in range(_WIDE):
                    y, x = np.uint64(i * _WIDE + a), np.uint64(j * _WIDE + b)
                    whole[y, x] = whole[x, y] = blocks[i, j, a * _WIDE + b]
    for first in range(0, len(parts), len(out)):
        own = parts[first:]
        for i in range(len(out)):
            plus, minus, row = whole[own[i, 0]], whole[own[i, 1]], out[i]
            for n in range(np.uint64(count)):
                line[n] = plus[n] - minus[n]
            for n in range(np.uint64(i + 1)):
                row[n] += line[np.uint64(own[n, 0])] - line[np.uint64(own[n, 1])]
    for i in range(len(out)):
        out[:i, i] = out[i, :i]


@kernel
def _accumulate(
    values: Floats1, weights: Floats1, terms: Ints2, parts: Ints2, starts: Ints1, length: int, pitch: int, out: Floats2
) -> None:
    """Add the products of the features, which are differences of `terms`, as `Stack.add` says."""
    count, height = -(-len(terms) // _WIDE), len(parts) // len(out)
    design = scratch(count * _CHUNK * _WIDE).reshape(count, _CHUNK, _WIDE * LANES)
    blocks, taken = scratch(count * count * _WIDE // _TALL).reshape(count, count, _WIDE * _WIDE), scratch(1)
    users, filled = np.zeros(count, np.int64), 0  # A bit for each pixel. Blocks with none in common are not needed.
    for n, term in enumerate(parts.ravel()):
        users[term // _WIDE] |= 1 << (n // (2 * len(out)))
    for start in starts:
        for at in range(start, start + length, LANES):
            weight = minimum(maximum(start + length - at - load(_LANE_NUMBERS, (0,)), 0), 1)
            for row in range(at, at + height * pitch, pitch):
                weight *= load(weights, (row,))
            store(taken, (0,), weight)
            if not taken.any():
                continue
            for n in range(len(terms)):
                value = load(values, (at + terms[n, 0],)) - load(values, (at + terms[n, 1],))
                store(design, (n >> 2, filled, (n & 3) * LANES), weight * value)
            for row in range(at, at + height * pitch, pitch):
                store(weights, (row,), load(weights, (row,)) - weight)
            filled += 1
            if filled == _CHUNK:
                _add_products(design, filled, users, blocks)
                filled = 0
    _add_products(design, filled, users, blocks)
    _add_each_pixel(blocks, parts, out)


class Stack(NamedTuple):
    """Some pixels above one another. Each term is the difference of the values at two offsets from the top one."""

    height: int
    pitch: int
    terms: np.ndarray
    parts: np.ndarray
    """For each pixel and each of its features, the two terms whose difference that is."""

    @classmethod
    def of(cls, features: np.ndarray, zero: int, height: int, pitch: int) -> Stack:
        """Share out `features`, a pixel's own terms. From the offset `zero` on, which holds 0, values are constants."""
        moved = np.where(features >= zero, features, features + pitch * np.arange(height)[:, None, None])
        # Terms are measured from the middle pixel of their channel, so that they stay small and precise.
        anchors = np.where(np.isin(features[:, 0], features[:, 1]), features[:, 0], features[:, 1])[:, None]
        anchors = np.where(anchors == zero, zero, anchors + pitch * (height // 2))
        # As complex numbers, pairs are sorted much faster than as rows.
        terms, parts = np.unique((moved + 1j * anchors).ravel(), return_inverse=True)
        return cls(height, pitch, np.column_stack([terms.real, terms.imag]).astype(np.int64), parts.reshape(-1, 2))

    def cost(self, pixels: int) -> float:
        """Return about twice the multiply-adds that a cell takes: the products, and reading out each pixel's."""
        return len(self.terms) ** 2 * pixels / self.height + 40 * len(self.parts) ** 2 / self.height

    def add(self, values: np.ndarray, weights: np.ndarray, starts: np.ndarray, length: int, out: np.ndarray) -> None:
        """Add the stacks along runs of `length` whose `weights` are all 1, and set those weights to 0."""
        _accumulate(values, weights, self.terms, self.parts, starts, length, self.pitch, out)
