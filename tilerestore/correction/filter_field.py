"""A linear filter that couples all channels and changes smoothly from place to place."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilerestore.arrays import total
from tilerestore.correction.mesh import Mesh
from tilerestore.kernels import simd
from tilerestore.kernels.jit import Floats1, Floats3, Ints1, Ints2, RowStack, helper, kernel
from tilerestore.kernels.simd import (
    LANES,
    Vector,
    Vectors,
    load,
    load_many,
    prefetch,
    scratch,
    store,
    store_many,
    unrolled,
)
from tilerestore.window import Shape, Window

# These are computed together, so that each load of pixels or weights feeds several sums. They fill the registers.
_OUTPUTS, _ROWS = 3, simd.REGISTERS // 4
_SHARING, _SHARED_FROM = 8, 32  # In cells this tall, eight rows share a filter and differ only in its static part.
_CRAMPED = _ROWS < _SHARING  # Then weights are blended beforehand, since no registers are left to do it in.


@unrolled
def _add_tap(totals: Vectors, rows: Vectors, weights: Vectors) -> tuple[Vector, ...]:
    sums = list(totals)
    for y, row in enumerate(rows):  # Row by row, so that each is done with at once and the sums stay in registers.
        for output, weight in enumerate(weights):
            sums[output * _ROWS + y] += weight * row
    sums[0].fence()
    return tuple(sums)


@unrolled
def _by_output(totals: Vectors) -> tuple[Vectors, ...]:
    return tuple(totals[first : first + _ROWS] for first in range(0, len(totals), _ROWS))


@unrolled
def _in_every_row(weights: Vectors) -> tuple[Vector, ...]:
    return tuple(weight for weight in weights for _ in range(_ROWS))


@unrolled
def _ramped(rates: Vectors, middle: Any, offsets: Vectors) -> tuple[Vector, ...]:
    return tuple(rate * (n % _ROWS - middle) + offsets[n // _ROWS] for n, rate in enumerate(rates))


@unrolled
def _blend(left: Vectors, slope: Vectors, past: Vector) -> tuple[Vector, ...]:
    return tuple(a + b * past for a, b in zip(left, slope))


@helper
def _three(weights: np.ndarray, tap: int) -> Any:
    at = np.uint64(_OUTPUTS * tap)  # Unsigned, so that no index is tested for being negative.
    return weights[at], weights[at + np.uint64(1)], weights[at + np.uint64(2)]


@helper
def _weights(left: np.ndarray, slope: np.ndarray, past: Vector, blended: np.ndarray, tap: int) -> Any:
    if _CRAMPED:
        return load_many(blended, (_OUTPUTS * tap,), LANES, _OUTPUTS)
    return _blend(_three(left, tap), _three(slope, tap), past)


@helper
def _mix_rows(
    nodes: np.ndarray, row: int, column: int, upper: float, lower: float, left: np.ndarray, slope: np.ndarray
) -> None:
    """Mix a row of nodes with the next, at one column into `left`, and the change to the next column into `slope`."""
    below, beside = min(row + 1, len(nodes) - 1), min(column + 1, nodes.shape[1] - 1)
    for at in range(0, nodes.shape[2], LANES):
        a = upper * load(nodes, (row, column, at)) + lower * load(nodes, (below, column, at))
        b = upper * load(nodes, (row, beside, at)) + lower * load(nodes, (below, beside, at))
        store(left, (at,), a)
        store(slope, (at,), b - a)


@kernel
def _filter(
    planes: Floats1,
    pitch: int,
    offsets: Ints1,
    centres: Ints1,
    weights: Floats3,
    statics: Floats3,
    step: int,
    above: Ints1,
    down: Floats1,
    rate: Floats1,
    spans: Ints2,
    across: Floats1,
    out: RowStack,
) -> None:
    """Filter each span (start, stop, node) of columns with weights blended from the four nodes around it.

    `weights` is [node row, node column, tap * 3 + output], with the offset as a last tap. They are blended once for
    each `step` rows, `down` of the way from the node row `above`. That grows by `rate` a row, which is allowed for in
    `statics`: the filter's action on flat colours, as weights for the pixels at `centres`, and the offset.
    """
    taps, tilts, length = len(offsets), weights.shape[2] // _OUTPUTS, weights.shape[2] + statics.shape[2]
    left, slope, blended = scratch(length // LANES).ravel(), scratch(length // LANES).ravel(), scratch(length)
    tilt, tilt_slope = left[weights.shape[2] :], slope[weights.shape[2] :]
    corner = offsets[-1] - centres[-1]
    for group in range(len(above)):
        for span in range(len(spans)):
            _mix_rows(weights, above[group], spans[span, 2], 1 - down[group], down[group], left, slope)
            _mix_rows(statics, above[group], spans[span, 2], -rate[group], rate[group], tilt, tilt_slope)
            for x in range(spans[span, 0], spans[span, 1], LANES):  # The next span writes over what overruns this one.
                past = load(across, (x,))
                for tap in range(tilts + len(centres) + 1 if _CRAMPED else 0):
                    store_many(blended, (_OUTPUTS * tap,), LANES, _blend(_three(left, tap), _three(slope, tap), past))
                for y in range(group * step, (group + 1) * step, _ROWS):
                    first, middle = y * pitch + x, (group + 0.5) * step - 0.5 - y
                    totals = _in_every_row(_weights(left, slope, past, blended, tilts + len(centres)))
                    for c in range(len(centres)):
                        rows = load_many(planes, (first + centres[c],), pitch, _ROWS)
                        totals = _add_tap(totals, rows, _weights(left, slope, past, blended, tilts + c))
                    totals = _ramped(totals, middle, _weights(left, slope, past, blended, taps))
                    for row in range(y + _ROWS, y + 2 * _ROWS):  # These are more streams than the CPU follows.
                        for centre in centres:
                            prefetch(planes, (row * pitch + x + centre + corner,))
                        for output in range(_OUTPUTS):
                            prefetch(out, (output, row - _ROWS, x + LANES))
                    for tap in range(taps):
                        rows = load_many(planes, (first + offsets[tap],), pitch, _ROWS)
                        totals = _add_tap(totals, rows, _weights(left, slope, past, blended, tap))
                    one, two, three = _by_output(totals)
                    store_many(out, (0, y, x), out.strides[1] // 4, one)
                    store_many(out, (1, y, x), out.strides[1] // 4, two)
                    store_many(out, (2, y, x), out.strides[1] // 4, three)


@dataclass(frozen=True)
class FilterField:
    """At each node of `mesh` and for each output channel: a weight for each input channel and tap, then an offset.

    The weights are a correlation's: the first tap multiplies the pixel above and to the left.
    """

    mesh: Mesh
    size: Shape

    @property
    def channels(self) -> int:
        return self.mesh.values.shape[-2]

    @property
    def radius(self) -> Shape:
        return tuple(side // 2 for side in self.size)

    @property
    def weights(self) -> np.ndarray:
        """Shape (*cells, output channel, input channel, *size)."""
        return self.mesh.values[..., :-1].reshape(*self.mesh.values.shape[:-1], self.channels, *self.size)

    @property
    def offsets(self) -> np.ndarray:
        """Shape (*cells, channel)."""
        return self.mesh.values[..., -1]

    @functools.cached_property
    def colour_matrix(self) -> np.ndarray:
        """What the filter does to flat colours: the paper's static transform, (*cells, output, input)."""
        return self.weights.sum(tuple(range(-len(self.size), 0)), dtype=float)

    @functools.cached_property
    def boost(self) -> np.ndarray:
        """Shape (*cells, axis): how much grey waves with a period of four pixels are raised, along each long axis."""
        grey = self.neutral().weights.mean(-len(self.size) - 2).sum(-len(self.size) - 1)
        axes = [axis for axis, side in enumerate(self.size) if side > 1] or [0]
        waves = np.exp(0.5j * np.pi * np.indices(self.size)[axes]).reshape(len(axes), -1)
        return np.abs(grey.reshape(*grey.shape[: -len(self.size)], -1) @ waves.T)

    def mesh_of(self, values: np.ndarray) -> Mesh:
        """Return other values on the same cells."""
        return replace(self.mesh, values=values)

    def neutral(self) -> FilterField:
        """Return the filter that leaves flat colours alone: the paper's equation 8, which is linear in equation 6."""
        values = np.linalg.pinv(self.colour_matrix) @ self.mesh.values
        values[..., -1] = 0
        return FilterField(self.mesh_of(values.astype(np.float32)), self.size)

    def apply(self, planes: np.ndarray, window: Window) -> np.ndarray:
        """Filter `planes`, which come from `simd.empty` and are (channel, ...) over `window` grown by the radius."""
        assert planes.shape == (self.channels, *window.grow(*self.radius).shape)
        if len(self.size) == 2:
            return _apply_plane(self.mesh, planes, self.size, window)
        depths = enumerate(range(window.start[0], window.stop[0]))
        found = [_apply_plane(self.mesh.plane(z), planes[:, k:], self.size, window[1:]) for k, z in depths]
        return simd.filled(np.stack(found, 1))


def _apply_plane(mesh: Mesh, planes: np.ndarray, size: Shape, window: Window) -> np.ndarray:
    part, channels, (height, width) = mesh.part(window), len(planes), window.shape
    step = _SHARING if mesh.grid.spacing[0] >= _SHARED_FROM or mesh.grid.counts[0] == 1 else 1
    above, down = part.locate(0, np.arange(window.start[0], window.stop[0], step) + (step - 1) / 2)
    rate = (down > 0) / np.float32(mesh.grid.spacing[0])
    left, across = part.locate(1, np.arange(window.start[1], window.stop[1] + LANES))
    edges = np.searchsorted(left[:width], np.arange(left[0], left[width - 1] + 2))
    spans = np.stack([edges[:-1], edges[1:], left[0] + np.arange(len(edges) - 1)], 1)
    offsets = total(np.ix_(*(np.arange(n) * (stride // 4) for n, stride in zip((channels, *size), planes.strides))))
    centres = offsets.reshape(channels, -1)[:, offsets[0].size // 2].copy()
    flat, pitch = np.lib.stride_tricks.as_strided(planes, (1,), (4,)), planes.strides[-2] // 4
    out = simd.empty(-(-channels // _OUTPUTS) * _OUTPUTS, height + _SHARING, width + LANES)
    for first in range(0, channels, _OUTPUTS):
        values = part.values[:, :, first : first + _OUTPUTS]
        static = np.add.reduceat(values, np.arange(channels + 1) * (offsets.size // channels), axis=3)
        weights, statics = _by_tap(values), _by_tap(static)
        _filter(
            flat, pitch, offsets.ravel(), centres, weights, statics, step, above, down, rate, spans, across, out[first:]
        )
    return out[:channels, :height, :width]


def _by_tap(values: np.ndarray) -> np.ndarray:
    """Turn (row, column, output, tap) into the kernel's layout, in whole vectors."""
    laid = np.zeros((*values.shape[:2], simd.whole_vectors(values.shape[3]), _OUTPUTS), np.float32)
    for output in range(values.shape[2]):
        laid[:, :, : values.shape[3], output] = values[:, :, output]
    return laid.reshape(*values.shape[:2], -1)
