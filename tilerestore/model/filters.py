"""Convolution with one fixed kernel, by whichever of three routes is cheapest."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilerestore import simd
from tilerestore.jit import Floats1, Ints2, Rows, kernel
from tilerestore.simd import LANES, Vector, add_scaled, load, load_many, splat, store_many, unrolled
from tilerestore.window import Shape

_ROWS = 8  # Accumulators: enough to hide the latency of a fused multiply-add.
_FFT_COST = 320  # A round trip through the FFT costs about as much as this many taps and runs of them.


@unrolled
def _slid(rows: Sequence[Vector], row: Vector) -> tuple[Vector, ...]:
    return (*rows[1:], row)


@kernel
def _correlate(source: Rows, runs: Ints2, weights: Floats1, out: Rows) -> None:
    """Apply runs (y, x, length) of taps down a column. Within a run, each tap needs only one new row of pixels."""
    zero, pitch = splat(0.0), source.strides[0] // 4
    height, width = out.shape
    for top in range(0, height, _ROWS):
        y = min(top, height - _ROWS)  # A ragged edge is covered by overlapping the last block.
        for left in range(0, width, LANES):
            x, tap = min(left, width - LANES), np.uint64(0)
            totals: Any = (zero, zero, zero, zero, zero, zero, zero, zero)
            for run in range(len(runs)):
                first, column = y + runs[run, 0], x + runs[run, 1]
                rows = load_many(source, (first, column), pitch, _ROWS)
                totals = add_scaled(totals, rows, weights[tap])
                for row in range(first + _ROWS, first + _ROWS - 1 + runs[run, 2]):
                    tap += np.uint64(1)
                    rows = _slid(rows, load(source, (row, column)))
                    totals = add_scaled(totals, rows, weights[tap])
                tap += np.uint64(1)
            store_many(out, (y, x), out.strides[0] // 4, totals)


def _runs(taps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs of non-zero taps down each column, and their weights."""
    steps = np.diff(np.pad(taps.T != 0, ((0, 0), (1, 1))).astype(int))
    (x, y), (_, ends) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    return np.column_stack([y, x, ends - y]), taps.T[taps.T != 0].astype(np.float32)


class Filter:
    """Convolves with `taps`, keeping only the pixels that the whole kernel covers."""

    def __init__(self, taps: np.ndarray) -> None:
        self.taps = taps = np.asarray(taps, np.float64)
        row, column = np.unravel_index(np.abs(taps).argmax(), taps.shape)
        down, across = taps[:, [column]], taps[[row]] / taps[row, column]
        separable = min(taps.shape) > 1 and np.abs(down * across - taps).sum() <= 1e-6 * np.abs(taps).sum()
        factors = [across, down] if separable else [taps]
        self._passes = [(factor.shape, *_runs(factor[::-1, ::-1])) for factor in factors]
        self.cost = min(sum(len(runs) + len(weights) for _, runs, weights in self._passes), _FFT_COST)
        self.needs_fft = self.cost == _FFT_COST
        self._spectrum: tuple[tuple[int, ...], np.ndarray] | None = None

    def __call__(self, source: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        height, width = shape = tuple(np.subtract(source.shape, self.taps.shape) + 1)
        out = simd.empty(*shape) if out is None else out
        assert out.shape == shape
        assert out.strides[1] == 4
        if source.dtype != np.float32 or source.strides[1] != 4 or not source.flags.writeable:
            source = simd.filled(source)
        if height < _ROWS or width < LANES:
            out[...] = self(np.pad(source, ((0, _ROWS), (0, LANES))))[:height, :width]
        elif self.needs_fft:
            out[...] = self._by_fft(source)
        else:
            for (rows, columns), runs, weights in self._passes[:-1]:
                between = simd.empty(source.shape[0] - rows + 1, source.shape[1] - columns + 1)
                _correlate(source, runs, weights, between)
                source = between
            _correlate(source, *self._passes[-1][1:], out)
        return out

    @functools.cached_property
    def mirrored(self) -> Filter:
        """The adjoint, for a source padded with zeros."""
        return Filter(self.taps[::-1, ::-1])

    @functools.cached_property
    def squared(self) -> Filter:
        """The adjoint and then the filter itself, as one filter."""
        shape = [2 * size - 1 for size in self.taps.shape]
        taps = np.fft.fftshift(np.fft.irfft2(np.abs(np.fft.rfft2(self.taps, shape)) ** 2, shape, (0, 1)))
        # Its outermost rows and columns are products of two tails, and cost time for nothing.
        rows, columns = (np.abs(taps).sum(axis) > 2e-6 for axis in (1, 0))
        return Filter(np.where(np.outer(rows, columns) & (np.abs(taps) > 1e-15), taps, 0))

    def _by_fft(self, source: np.ndarray) -> np.ndarray:
        from scipy import fft

        shape = tuple(fft.next_fast_len(size, real=True) for size in source.shape)
        known = self._spectrum
        if known is None or known[0] != shape:
            known = self._spectrum = shape, fft.rfft2(self.taps.astype(np.float32), shape)
        spectrum = fft.rfft2(source, shape)
        spectrum *= known[1]
        rows, columns = self.taps.shape
        return fft.irfft2(spectrum, shape, overwrite_x=True)[rows - 1 : source.shape[0], columns - 1 : source.shape[1]]


def gaussian_taps(sigma: float, reach: float = 4.0) -> np.ndarray:
    """Return a sampled Gaussian that sums to 1, cut at `reach` standard deviations as SciPy cuts it."""
    radius = int(reach * sigma + 0.5)
    line = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)
    return np.outer(line, line) / line.sum() ** 2


@functools.lru_cache(16)
def _smoother(sigma: float) -> Filter:
    return Filter(gaussian_taps(sigma, reach=2.5))


def smooth(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return a Gaussian local mean of the same shape, mirroring the edges."""
    smoother = _smoother(sigma)
    return smoother(np.pad(image, len(smoother.taps) // 2, "symmetric"))


def total(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Add arrays, without the pass that `sum` spends on adding the first to zero."""
    return functools.reduce(np.add, arrays)


def look_up(table: np.ndarray, values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    """Interpolate a table whose entries lie evenly over `span`, many times faster than `numpy.interp` searches."""
    last = len(table) - 1
    steps = np.clip((values - span[0]) * (last / (span[1] - span[0])), 0, last)
    table, whole = table.astype(steps.dtype), np.fmin(np.floor(steps), last - 1)
    index = whole.astype(np.intp)
    return table.take(index) + (steps - whole) * np.diff(table).take(index)


def transfer_power(taps: np.ndarray, shape: Shape) -> np.ndarray:
    """Return a kernel's squared response at each frequency of `numpy.fft.fft2`, even if it is wider than `shape`."""
    folded = np.zeros(shape)
    np.add.at(folded, np.ix_(*(np.arange(size) % side for size, side in zip(taps.shape, shape))), taps)
    return np.abs(np.fft.fft2(folded)) ** 2


def halved(image: np.ndarray) -> np.ndarray:
    """Return the means of 2 x 2 pixels, repeating an odd last row or column."""
    if image.shape[0] % 2 or image.shape[1] % 2:
        image = np.pad(image, [(0, size % 2) for size in image.shape], "edge")
    rows = image[::2] + image[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) * np.float32(0.25)


def doubled(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Undo `halved`, smoothly."""
    return smooth(image.repeat(2, 0).repeat(2, 1)[: shape[0], : shape[1]], 1.0)


def widely(image: np.ndarray, sigma: float = 3.0) -> np.ndarray:
    """Return a local mean over four times `sigma`, computed at a quarter of the size."""
    half = halved(image)
    return doubled(doubled(smooth(halved(half), sigma), half.shape), image.shape)


def fill_holes(image: np.ndarray, known: np.ndarray, default: float) -> np.ndarray:
    """Replace the pixels that are not `known` by the mean of the nearest that are, or by `default` if none is."""
    if not known.any():
        return np.full(image.shape, default, np.float32)
    values = np.where(known, image, 0).astype(np.float32)
    if known.all():
        return values
    share = halved(known.astype(np.float32))
    coarse = fill_holes(halved(values) / np.maximum(share, 0.25), share > 0, default)
    return np.where(known, values, doubled(coarse, image.shape))
