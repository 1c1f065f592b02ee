"""Convolution with one fixed kernel, by whichever of three routes is cheapest."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilerestore.kernels import fourier, simd
from tilerestore.kernels.jit import Floats1, Ints2, Rows, helper, kernel
from tilerestore.kernels.simd import (
    LANES,
    Vector,
    add_scaled,
    load,
    load_many,
    scratch,
    store_many,
    transpose,
    unrolled,
)
from tilerestore.window import Shape, Window

_ROWS = 8  # Accumulators: enough to hide the latency of a fused multiply-add.
_FFT_COST = 130  # The FFT costs as much as this many taps and runs.
_rows_of = simd.repeater(_ROWS)


@unrolled
def _slid(rows: Sequence[Vector], row: Vector) -> tuple[Vector, ...]:
    return (*rows[1:], row)


@helper
def _add_run(totals: Any, source: np.ndarray, y: int, x: int, weights: np.ndarray, first: int, length: int) -> Any:
    """Add a run of taps down a column. The rows stay in registers, so each tap after the first loads only one."""
    tap, pitch = np.uint64(first), source.strides[0] // 4
    rows = load_many(source, (y, x), pitch, _ROWS)
    totals = add_scaled(totals, rows, weights[tap])
    for row in range(y + 1, y + length):
        tap += np.uint64(1)
        rows = _slid(rows, load(source, (row + _ROWS - 1, x)))
        totals = add_scaled(totals, rows, weights[tap])
    return totals


@kernel
def _correlate(source: Rows, runs: Ints2, weights: Floats1, out: Rows) -> None:
    """Apply runs (y, x, length) of taps."""
    height, width = out.shape
    for top in range(0, height, _ROWS):
        y = min(top, height - _ROWS)  # A ragged edge is covered by overlapping the last block.
        for left in range(0, width, LANES):
            x, tap, totals = min(left, width - LANES), 0, _rows_of(0.0)
            for run in range(len(runs)):
                totals = _add_run(totals, source, y + runs[run, 0], x + runs[run, 1], weights, tap, runs[run, 2])
                tap += runs[run, 2]
            store_many(out, (y, x), out.strides[0] // 4, totals)


@helper
def _turned_square(source: np.ndarray, y: int, x: int, weights: np.ndarray, square: np.ndarray) -> Any:
    """Filter a square of pixels down its columns, and transpose it."""
    for row in range(0, LANES, _ROWS):
        store_many(square, (row,), LANES, _add_run(_rows_of(0.0), source, y + row, x, weights, 0, len(weights)))
    return transpose(load_many(square, (0,), LANES, LANES))


@kernel
def _correlate_separable(source: Rows, down: Floats1, across: Floats1, out: Rows) -> None:
    """Filter a band of rows at a time. Between the two passes it lies transposed, in the nearest cache."""
    height, width = out.shape
    band, square = scratch(source.shape[1]), scratch(LANES)
    for top in range(0, height, LANES):
        y = min(top, height - LANES)
        for left in range(0, len(band), LANES):
            x = min(left, len(band) - LANES)
            store_many(band, (x,), LANES, _turned_square(source, y, x, down, square))
        for left in range(0, width, LANES):
            x = min(left, width - LANES)
            store_many(out, (y, x), out.strides[0] // 4, _turned_square(band, x, 0, across, square))


def _runs(taps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs of non-zero taps down each column, and their weights."""
    steps = np.diff(np.pad(taps.T != 0, ((0, 0), (1, 1))).astype(int))
    (x, y), (_, ends) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    return np.column_stack([y, x, ends - y]), taps.T[taps.T != 0].astype(np.float32)


@functools.lru_cache(16)
def _response(owner: Filter, shape: Shape) -> np.ndarray:
    return fourier.response(owner.trimmed, shape)


def _by_fft(source: np.ndarray, owner: Filter, out: np.ndarray) -> None:
    plane = simd.zeros(*map(fourier.fast_length, source.shape))
    plane[Window.whole(source.shape).slices] = source
    fourier.filtered(plane, _response(owner, plane.shape), plane)
    out[...] = plane[Window.whole(out.shape).shift([(size - 1) // 2 for size in owner.trimmed.shape]).slices]


class Filter:
    """Convolves with `taps`, keeping only the pixels that the whole kernel covers. `cost` is in multiply-adds."""

    def __init__(self, taps: np.ndarray) -> None:
        self.taps = np.asarray(taps, np.float64)
        (top, bottom), (left, right) = (np.flatnonzero(self.taps.any(axis))[[0, -1]].tolist() for axis in (1, 0))
        taps = self.taps[top : bottom + 1, left : right + 1]
        self._used = np.s_[len(self.taps) - 1 - bottom : -top or None, self.taps.shape[1] - 1 - right : -left or None]
        row, column = np.unravel_index(np.abs(taps).argmax(), taps.shape)
        down, across = taps[:, column], taps[row] / taps[row, column]
        self._route: Any
        self.trimmed = taps
        if np.abs(np.outer(down, across) - taps).sum() <= 1e-6 * np.abs(taps).sum():
            self.cost = sum(taps.shape) + 12
            self._route = _correlate_separable, down[::-1].astype(np.float32), across[::-1].astype(np.float32)
            return
        runs, weights = _runs(taps[::-1, ::-1])
        self.cost = min(len(runs) + len(weights), _FFT_COST)
        self._route = (_correlate, runs, weights) if self.cost < _FFT_COST else (_by_fft, self)

    def __call__(self, source: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        height, width = (size - side + 1 for size, side in zip(source.shape, self.taps.shape))
        out = simd.empty(height, width) if out is None else out
        assert out.shape == (height, width)
        assert out.strides[1] == 4
        if source.dtype != np.float32 or source.strides[1] != 4 or not source.flags.writeable:
            source = simd.filled(source)
        if min(height, width) < LANES:
            out[...] = self(np.pad(source, (0, LANES)))[:height, :width]
        else:
            route, *arguments = self._route
            route(source[self._used], *arguments, out)
        return out


def gaussian_taps(sigma: float, reach: float = 4.0) -> np.ndarray:
    """Return a sampled Gaussian that sums to 1, cut at `reach` standard deviations as SciPy cuts it."""
    radius = int(reach * sigma + 0.5)
    line = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)
    return np.outer(line, line) / line.sum() ** 2


def transfer(taps: np.ndarray, shape: Shape) -> np.ndarray:
    """Return a centred kernel's response at each frequency of `numpy.fft.fft2`, even if it is wider than `shape`."""
    folded = np.zeros(shape)
    np.add.at(folded, np.ix_(*((np.arange(size) - size // 2) % side for size, side in zip(taps.shape, shape))), taps)
    return np.fft.fft2(folded)


def transfer_power(taps: np.ndarray, shape: Shape) -> np.ndarray:
    return np.abs(transfer(taps, shape)) ** 2
