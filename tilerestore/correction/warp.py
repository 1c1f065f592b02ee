"""Resamples a capture onto the reference's grid.

The kernel is the cubic B-spline with no prefilter. It blurs a little, but by the same amount at every sub-pixel phase,
so the fitted filters undo that along with the device's own blur. An interpolating kernel's blur changes with the
phase, and no filter could follow it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilerestore.correction.interleaving import copy_planes
from tilerestore.correction.mesh import Mesh
from tilerestore.kernels import simd
from tilerestore.kernels.jit import Floats1, RowStack, kernel
from tilerestore.kernels.simd import (
    LANES,
    WIDEST,
    Vector,
    load,
    load_many,
    maximum,
    minimum,
    prefetch,
    scratch,
    store,
    store_many,
    transpose,
    unrolled,
)
from tilerestore.tiling.binning import binned
from tilerestore.window import Shape, Window

_PLACES, _RUN = 5, 128  # What `_spline` returns, and how many pixels go through each step at a time.
_RIM, _AHEAD = 3, 3
_TOGETHER = 4  # Four pixels of up to four interleaved channels are 16 floats.


@unrolled
def _spline(position: Vector) -> tuple[Vector, ...]:
    """Return the weights of the four pixels around a position, then the first of those pixels."""
    whole = position.call("floor")
    past = position - whole
    before = 1 - past
    outer = [before * before * before * (1 / 6), past * past * past * (1 / 6)]
    inner = [2 / 3 + t * t * (0.5 * t - 1) for t in (past, before)]
    return outer[0], inner[0], inner[1], outer[1], whole - 1


@unrolled
def _by_tap(vectors: Sequence[Vector]) -> tuple[Vector, ...]:
    """Turn 16 floats for each pixel of a vector into 16 vectors."""
    parts = WIDEST // LANES
    return tuple(tap for part in range(parts) for tap in transpose(vectors[part::parts]))


@unrolled
def _across(taps: Sequence[Vector], weights: Sequence[Vector]) -> tuple[Vector, ...]:
    """Sum each channel's four taps, which are interleaved."""
    channels = len(taps) // 4
    return tuple(
        (taps[c] * weights[0] + taps[c + channels] * weights[1])
        + (taps[c + 2 * channels] * weights[2] + taps[c + 3 * channels] * weights[3])
        for c in range(channels)
    )


@kernel
def _sample(pixels: Floats1, pitch: int, height: int, width: int, positions: RowStack, out: RowStack) -> None:
    channels = len(out)
    room = scratch(2 * _PLACES * _RUN // LANES).reshape(2 * _PLACES, _RUN)
    summed, firsts = scratch(_RUN * WIDEST // LANES).reshape(_RUN, WIDEST), np.empty(_RUN, np.int64)
    for y in range(out.shape[1]):
        for left in range(0, out.shape[2], _RUN):
            count = min(_RUN, out.shape[2] - left)
            for x in range(0, count, LANES):
                for axis, last in ((0, height - 3), (1, width - 3)):
                    spline = _spline(minimum(maximum(load(positions, (axis, y, left + x)), 1), last))
                    store_many(room, (axis * _PLACES, x), _RUN, spline)
            for at in range(np.uint64(count)):  # The compiler makes vectors of this loop.
                firsts[at] = np.int32(room[4, at]) * pitch + np.int32(room[9, at]) * channels
            # The path wanders from row to row, so the CPU cannot guess what the next rows will read.
            later = min(y + _AHEAD, out.shape[1] - 1)
            down, across = (
                positions[0, later, left] - positions[0, y, left],
                positions[1, later, left] - positions[1, y, left],
            )
            ahead = (int(down) + 3 * (down > 0)) * pitch + int(across) * channels
            for x in range(0, count, 4):
                prefetch(pixels, (firsts[x] + ahead,))
            for at in range(np.uint64(count)):
                above, upper, lower, below = room[0, at], room[1, at], room[2, at], room[3, at]
                for part in range(0, WIDEST, LANES):
                    a, b, c, d = load_many(pixels, (firsts[at] + part,), pitch, 4)
                    store(summed, (at, part), (a * above + b * upper) + (c * lower + d * below))
            for x in range(0, count, LANES):
                taps, weights = _by_tap(load_many(summed, (x,), LANES, WIDEST)), load_many(room, (_PLACES, x), _RUN, 4)
                at_out, plane = (0, y, left + x), out.strides[0] // 4
                if channels == 1:
                    store_many(out, at_out, plane, _across(taps[:4], weights))
                elif channels == 2:
                    store_many(out, at_out, plane, _across(taps[:8], weights))
                elif channels == 3:
                    store_many(out, at_out, plane, _across(taps[:12], weights))
                else:
                    store_many(out, at_out, plane, _across(taps, weights))


def _extremes(warp: Mesh) -> np.ndarray:
    y, x = warp.values[..., 0], warp.values[..., 1]
    return np.array([[y.min(), x.min()], [y.max(), x.max()]])


def footprint(warp: Mesh, window: Window, frame: Shape, binning: int) -> Window:
    """Return the capture's pixels that `window` of the reference's grid is sampled from: whole bins, and never none."""
    least, most = (_extremes(warp.part(window)) + 0.5) / binning - 0.5
    bins = -(-np.array(frame) // binning)
    start = np.clip(np.floor(least) - 2, 0, bins - 1)
    stop = np.clip(np.floor(most) + 4, start + 1, bins)
    return Window(tuple(int(a) * binning for a in start), tuple(int(b) * binning for b in stop)).clip(frame)


def resample(pixels: np.ndarray, held: Window, warp: Mesh, window: Window, binning: int) -> np.ndarray:
    """Sample `pixels`, which are (channel, y, x) over a `footprint`, after averaging blocks of `binning`."""
    pixels, part = binned(pixels, binning), warp.part(window)
    # Positions count from the footprint's corner, so that float32 is exact enough in any size of capture.
    part = replace(part, values=(part.values - np.subtract(held.start, 0.5)) / binning - 0.5)
    least, most = _extremes(part)
    inside = least.min() >= 1 and np.all(most < np.subtract(pixels.shape[1:], 3))
    out = simd.empty(len(pixels), *window.shape)
    for first in range(0, len(pixels), _TOGETHER):
        group, rim = pixels[first : first + _TOGETHER], 0
        if not (inside and _is_interleaved(group)):
            group, rim = _padded(group), _RIM
        flat, positions = (
            np.lib.stride_tricks.as_strided(group, (1,), (4,)),
            replace(part, values=part.values + rim).over(window),
        )
        _sample(flat, group.strides[1] // 4, group.shape[1], group.shape[2], positions, out[first : first + _TOGETHER])
    return out


def _is_interleaved(planes: np.ndarray) -> bool:
    packed = planes.strides[2] == 4 * len(planes) and (planes.strides[0] == 4 or len(planes) == 1)
    return packed and planes.dtype == np.float32 and planes.flags.writeable and planes.strides[1] >= 4 * WIDEST


def _padded(planes: np.ndarray) -> np.ndarray:
    """Return an interleaved float32 copy with its edges repeated, and room after it for a vector to overrun."""
    shape = (planes.shape[1] + 2 * _RIM, planes.shape[2] + 2 * _RIM, len(planes))
    padded = np.empty(math.prod(shape) + WIDEST, np.float32)[:-WIDEST].reshape(shape)
    rows = padded[_RIM:-_RIM]
    copy_planes(planes, np.moveaxis(rows[:, _RIM:-_RIM], -1, 0))
    rows[:, :_RIM], rows[:, -_RIM:] = rows[:, [_RIM]], rows[:, [-_RIM - 1]]
    padded[:_RIM], padded[-_RIM:] = rows[0], rows[-1]
    return np.moveaxis(padded, -1, 0)


def outside(warp: Mesh, window: Window, frame: Shape) -> np.ndarray | None:
    """Mark the pixels of `window` that fall outside the capture, or return None if there are none."""
    part, last = warp.part(window), np.subtract(frame, 0.5)
    least, most = _extremes(part)
    if least.min() >= -0.5 and np.all(most <= last):
        return None
    y, x = part.over(window)
    return (y < -0.5) | (x < -0.5) | (y > last[0]) | (x > last[1])


def has_gaps(warp: Mesh, shape: Shape, frame: Shape) -> bool:
    """Tell whether any of the border of an image of `shape` falls outside the capture."""
    y, x = (np.linspace(0, size - 1, 2 * count) for size, count in zip(shape, warp.grid.counts))
    rim = [np.stack(np.meshgrid(a, b), -1).reshape(-1, 2) for a, b in ((y, x[[0, -1]]), (y[[0, -1]], x))]
    positions = warp.at(np.concatenate(rim))
    return bool(np.any((positions < -0.5) | (positions > np.subtract(frame, 0.5))))
