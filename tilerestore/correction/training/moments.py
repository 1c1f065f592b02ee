"""Each cell's normal equations: the sums of products of a neighbourhood's pixels and the reference's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilerestore.arrays import total
from tilerestore.correction.training.pairs import HELD_SIDE, held_out
from tilerestore.correction.training.products import Stack
from tilerestore.kernels.simd import LANES
from tilerestore.window import Shape, Window

_RIDGE = 5e-6  # Just above the rounding of float32 sums, which would otherwise decide the finest weights.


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
        weights = flat[(2 * self.channels + 1) * strides[1] :]
        # Stacks line up with the held-out squares. What they cannot take is left for single pixels.
        tall, single = (Stack.of(features, 2 * self.channels * strides[1], n, strides[-2]) for n in (HELD_SIDE, 1))
        pixels = pairs * math.prod(cell)
        stacks = [tall, single] if tall.cost(pixels) < single.cost(pixels) else [single]
        out = np.zeros((*cells.shape, len(features), len(features)), np.float32)
        for index in np.ndindex(cells.shape):
            start = np.add(index, cells.start) * cell
            box = (Window.whole(cell).shift(start) & interior).shift([-a for a in held.start])
            for stack in stacks:
                if 0 not in box.shape and planes[:, -1][..., *box.slices].any():
                    *rows, y, x = map(np.arange, (0, 0, *box.start), (pairs, 1, *box.stop))
                    y = y[((y + held.start[-2]) % stack.height == 0) & (y + stack.height <= box.stop[-2])]
                    starts = total(at * stride for at, stride in zip(np.ix_(*rows, y, x[:1]), strides)).ravel()
                    stack.add(flat, weights, starts, len(x), out[index])
        return out

    def _features(self, strides: np.ndarray) -> np.ndarray:
        """Return, for each feature, the two offsets from a pixel whose values it is the difference of."""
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
    diagonal += _RIDGE * diagonal + 1e-12 * diagonal[..., -1:] + 1e-30
    return np.linalg.solve(gram, moments[..., :unknowns, unknowns:])


def squared_error(moments: np.ndarray, solutions: np.ndarray) -> np.ndarray:
    """Return the summed squared error of solutions on the pixels that `moments` came from."""
    outputs = solutions.shape[-1]
    misses = np.concatenate(
        [solutions, np.broadcast_to(-np.eye(outputs), (*solutions.shape[:-2], outputs, outputs))], -2
    )
    return np.sum(misses * (moments @ misses), axis=(-2, -1))
