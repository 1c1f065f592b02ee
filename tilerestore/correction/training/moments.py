"""Each cell's normal equations: the sums of products of a neighbourhood's pixels and the reference's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilerestore.arrays import total
from tilerestore.correction.training.pairs import held_out
from tilerestore.jit import Floats1, Floats2, Ints1, Ints2, helper, kernel
from tilerestore.simd import (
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
from tilerestore.window import Shape, Window

_CHUNK = 32  # Vectors of pixels whose features are laid out at once.
_SIDE = 4  # Products are summed in blocks of 4 x 4, which fill the registers.
_sixteen = repeater(_SIDE * _SIDE)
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
def _add_products(design: np.ndarray, filled: int, blocks: np.ndarray) -> None:
    count = len(design)
    for i in range(count):
        for j in range(i + 1):
            totals = _sixteen(0.0)
            for k in range(filled):
                totals = _add_outer(
                    totals, load_many(design, (i, k), LANES, _SIDE), load_many(design, (j, k), LANES, _SIDE)
                )
            store(blocks, (i * count + j,), load(blocks, (i * count + j,)) + _sum(transpose(totals)))


@kernel
def _accumulate(
    values: Floats1, weights: Floats1, features: Ints2, starts: Ints1, length: int, lanes: Floats1, out: Floats2
) -> None:
    """Sum the products of all features over runs of `length` pixels.

    A feature is the difference of the values at two offsets from a pixel, times the pixel's weight, 0 or 1.
    """
    count = -(-len(features) // _SIDE)
    design, blocks = scratch(count * _CHUNK * _SIDE).reshape(count, _CHUNK, _SIDE * LANES), scratch(count * count)
    filled = 0
    for start in starts:
        for x in range(0, length, LANES):
            weight = load(weights, (start + x,)) * minimum(maximum(length - x - load(lanes, (0,)), 0), 1)
            for n in range(len(features)):
                value = load(values, (start + x + features[n, 0],)) - load(values, (start + x + features[n, 1],))
                store(design, (n >> 2, filled, (n & 3) * LANES), weight * value)
            filled += 1
            if filled == _CHUNK:
                _add_products(design, filled, blocks)
                filled = 0
    _add_products(design, filled, blocks)
    for i in range(len(out)):
        for j in range(i + 1):
            out[i, j] = out[j, i] = blocks[(i >> 2) * count + (j >> 2), (i & 3) * _SIDE + (j & 3)]


@dataclass(frozen=True)
class Design:
    """The features of a filter's least-squares problem: its taps, a constant, and then the reference's channels.

    Values are centred and scaled, and each tap but the middle one is taken less the middle one. That changes no
    solution, and keeps the sums precise enough in float32.
    """

    size: Shape
    means: np.ndarray
    scales: np.ndarray
    """These two are (capture or reference, channel)."""

    @property
    def channels(self) -> int:
        return self.means.shape[1]

    @property
    def radius(self) -> Shape:
        return tuple(side // 2 for side in self.size)

    @property
    def unknowns(self) -> int:
        return self.channels * math.prod(self.size) + 1

    @property
    def static(self) -> np.ndarray:
        """The features that flat colours excite: each channel's middle tap, and the constant."""
        taps = math.prod(self.size)
        return np.append(np.arange(self.channels) * taps + taps // 2, self.unknowns - 1)

    def within(self, larger: Design) -> np.ndarray:
        """Return where this design's features lie among a larger one's."""
        middle = Window.whole(self.size).shift(np.subtract(larger.radius, self.radius)).slices
        taps = np.arange(larger.unknowns - 1).reshape(-1, *larger.size)[:, *middle]
        return np.concatenate([taps.ravel(), larger.unknowns - 1 + np.arange(self.channels + 1)])

    def weights(self, solutions: np.ndarray) -> np.ndarray:
        """Turn solutions (..., unknown, output) into a `FilterField`'s values (..., output, taps and offset)."""
        solutions = solutions.swapaxes(-1, -2) * self.scales[1][:, None]
        taps = solutions[..., :-1].reshape(*solutions.shape[:-1], self.channels, -1) / self.scales[0][:, None]
        middle = taps.shape[-1] // 2
        offsets = solutions[..., -1] + self.means[1] - taps[..., middle] @ self.means[0]
        taps[..., middle] -= taps.sum(-1) - taps[..., middle]
        return np.concatenate([taps.reshape(*offsets.shape, -1), offsets[..., None]], -1).astype(np.float32)

    def moments(
        self, both: np.ndarray, held: Window, cell: Shape, cells: Window, hold_out: bool, numbers: Sequence[int] = ()
    ) -> np.ndarray:
        """Return (*cells.shape, feature, feature), from `both`, which is what `Pairs.read` gives for `held`."""
        pairs, spare = len(both), (None,) * len(cell)
        # For each pair: the capture's channels, the reference's, zeros, and the pixels' weights.
        flat = np.zeros(pairs * (2 * self.channels + 2) * math.prod(held.shape) + LANES, np.float32)
        planes = flat[:-LANES].reshape(pairs, -1, *held.shape)
        for pair in range(pairs):
            values = planes[pair, :-2].reshape(both.shape[1:])
            np.subtract(both[pair], self.means[(..., *spare)].astype(np.float32), out=values)
            values *= (1 / self.scales[(..., *spare)]).astype(np.float32)
            finite = np.isfinite(values)
            usable = _whole_neighbourhoods(finite[0].all(0), self.radius) & finite[1].all(0)
            planes[pair, -1] = usable & ~held_out(held, numbers[pair] if numbers else pair) if hold_out else usable
            if not finite.all():
                values[~finite] = 0
        strides = np.array(planes.strides) // 4
        features, interior = self._features(strides[1:]), held.grow(*(-radius for radius in self.radius))
        out = np.zeros((*cells.shape, len(features), len(features)), np.float32)
        for index in np.ndindex(cells.shape):
            start = np.add(index, cells.start) * cell
            box = (Window.whole(cell).shift(start) & interior).shift([-a for a in held.start])
            if 0 not in box.shape:
                rows = np.ix_(*map(np.arange, (0, 0, *box.start), (pairs, 1, *box.stop[:-1], box.start[-1] + 1)))
                starts = total(row * stride for row, stride in zip(rows, strides)).ravel()
                weights = flat[(2 * self.channels + 1) * strides[1] :]
                _accumulate(flat, weights, features, starts, box.shape[-1], _LANE_NUMBERS, out[index])
        return out

    def _features(self, strides: np.ndarray) -> np.ndarray:
        plane, zero = strides[0], 2 * self.channels * strides[0]
        taps = np.tensordot(strides[1:], np.indices(self.size), 1).ravel() - np.dot(strides[1:], self.radius)
        features = [(c * plane + tap, c * plane if tap else zero) for c in range(self.channels) for tap in taps]
        return np.array(
            [*features, (zero + plane, zero), *(((self.channels + c) * plane, zero) for c in range(self.channels))]
        )


def _whole_neighbourhoods(known: np.ndarray, radius: Shape) -> np.ndarray:
    for axis, reach in enumerate(radius) if not known.all() else ():
        along = np.moveaxis(known, axis, 0)
        for _ in range(reach):
            along[1:] &= along[:-1].copy()
        for _ in range(reach):
            along[:-1] &= along[1:].copy()
    return known


def solve(moments: np.ndarray, unknowns: int) -> np.ndarray:
    """Return the least-squares solutions (..., unknown, output). A trace of ridge settles what the data leave free."""
    gram = moments[..., :unknowns, :unknowns].astype(float)
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += 1e-8 * diagonal + 1e-12 * diagonal[..., -1:] + 1e-30
    return np.linalg.solve(gram, moments[..., :unknowns, unknowns:])


def squared_error(moments: np.ndarray, solutions: np.ndarray) -> np.ndarray:
    """Return the summed squared error of solutions on the pixels that `moments` came from."""
    outputs = solutions.shape[-1]
    misses = np.concatenate(
        [solutions, np.broadcast_to(-np.eye(outputs), (*solutions.shape[:-2], outputs, outputs))], -2
    )
    return np.sum(misses * (moments @ misses), axis=(-2, -1))
