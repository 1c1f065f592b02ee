"""The guided scan's kernel: a causal square-root particle filter, on a vector of lanes at once.

Particles carry the picture's departure from the guide, as a mean and each particle's offset from it. They lie as
[row, column, particle, lane], in a ring of the last few rows. Each row is predicted from the rows above. Each recorded
pixel is then assimilated by moving the particles near it, so that none is ever resampled away.
"""

from collections.abc import Sequence

import numpy as np

from tilerestore.kernels.jit import Floats1, Floats2, Floats3, Floats4, RowStack, helper, kernel
from tilerestore.kernels.simd import (
    LANES,
    Vector,
    add_scaled,
    load,
    load_many,
    repeater,
    scratch,
    splat,
    sqrt,
    store,
    store_many,
    unrolled,
)
from tilerestore.restoration.lanes import from_lanes, to_lanes

GROUP = 8  # Particles are handled eight at a time, in registers.
BAND = 16  # Rows that share one sample of a changing PSF.
SUPPORT = ((0, 1), (1, 1), (1, 0), (1, -1))  # The prior's pixels: rows up, and columns to the left.
INNOVATION, RESIDUAL, VARIANCE = range(3)  # The planes of a scan's input.
_group_of = repeater(GROUP)


@unrolled
def _dot(a: Sequence[Vector], b: Sequence[Vector]) -> Vector:
    sums = [x * y for x, y in zip(a[:4], b[:4])]
    sums = [total + x * y for total, x, y in zip(sums, a[4:], b[4:])]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


@helper
def _predict(
    above: np.ndarray, row: np.ndarray, prior: np.ndarray, model: np.ndarray, basis: np.ndarray, phase: int
) -> None:
    last, b, c, d = len(row) - 1, splat(prior[1]), splat(prior[2]), splat(prior[3])
    for x in range(len(row)):
        left, right = max(x - 1, 0), min(x + 1, last)
        a, innovation = splat(prior[0] if x else 0), load(model, (INNOVATION, x))
        pattern = basis[(x + phase) % len(basis)]
        for n in range(row.shape[1]):
            value = b * load(above, (left, n)) + c * load(above, (x, n)) + d * load(above, (right, n))
            if n < len(pattern):  # The mean, which comes last, has no innovation.
                value += innovation * load(pattern, (n,))
            store(row, (x, n), value + a * load(row, (left, n)))


@helper
def _foresee(ring: np.ndarray, slots: np.ndarray, x: int, taps: np.ndarray, foreseen: np.ndarray) -> Vector:
    """Blur each particle's offsets into `foreseen`, and return the blurred mean."""
    mean = splat(0.0)
    count, left = len(foreseen), x - taps.shape[1] // 2
    for n in range(0, count, GROUP):
        sums, mean = _group_of(0.0), splat(0.0)
        for i in range(taps.shape[0]):
            for j in range(taps.shape[1]):
                tap = load(taps, (i, j))
                sums = add_scaled(sums, load_many(ring, (slots[i], left + j, n), LANES, GROUP), tap)
                mean += tap * load(ring, (slots[i], left + j, count))
        store_many(foreseen, (n,), LANES, sums)
    return mean


@helper
def _move(
    ring: np.ndarray, slot: int, x: int, foreseen: np.ndarray, taper: float, shift: Vector, shrink: Vector
) -> None:
    """Move one pixel's particles by their covariance with the foreseen value."""
    count = len(foreseen)
    covariance = splat(0.0)
    for n in range(0, count, GROUP):
        covariance += _dot(load_many(ring, (slot, x, n), LANES, GROUP), load_many(foreseen, (n,), LANES, GROUP))
    covariance *= taper
    store(ring, (slot, x, count), load(ring, (slot, x, count)) + covariance * shift)
    for n in range(0, count, GROUP):
        offsets = load_many(ring, (slot, x, n), LANES, GROUP)
        moved = add_scaled(offsets, load_many(foreseen, (n,), LANES, GROUP), covariance * shrink)
        store_many(ring, (slot, x, n), LANES, moved)


@kernel
def scan_rows(
    planes: RowStack,
    first: int,
    prior: Floats1,
    taps: Floats4,
    taper: Floats2,
    basis: Floats3,
    stride: int,
    width: int,
    ring: Floats4,
    out: RowStack,
) -> None:
    """Advance the particles in `ring` by one step for each row of `out`.

    With r the radius of `taps`, step k predicts row ``first + k``, assimilates the row r above it, and writes the
    row 2 r above it to ``out[:, k]``: its mean, its variance, and as many particles' offsets as there is room for.
    Row k of each plane holds what that step needs. `taps` is [band, y, x, lane], and `basis` [pattern, particle, lane].
    """
    side, reach = taps.shape[1], len(taper) // 2
    radius, columns, count = side // 2, ring.shape[1], ring.shape[2] - 1
    loaded = -(-columns // LANES) * LANES
    model = scratch(len(planes) * loaded).reshape(len(planes), loaded, LANES)
    foreseen, finished = scratch(count), scratch(width)
    margin = (columns - width) // 2
    slots = np.empty(side, np.int64)
    for k in range(out.shape[1]):
        row = first + k
        for plane in range(len(planes)):
            to_lanes(planes[plane], k, width, model[plane])
        for i in range(side):
            slots[i] = (row - 2 * radius + i) % len(ring)
        _predict(ring[(row - 1) % len(ring)], ring[row % len(ring)], prior, model, basis, row * stride)
        band = taps[row // BAND - first // BAND]
        for x in range(radius, columns - radius):
            mean = _foresee(ring, slots, x, band, foreseen)
            noise = total = load(model, (VARIANCE, x))
            for n in range(0, count, GROUP):
                total += _dot(load_many(foreseen, (n,), LANES, GROUP), load_many(foreseen, (n,), LANES, GROUP))
            shift = (load(model, (RESIDUAL, x)) - mean) / total
            shrink = -1 / (total + sqrt(noise) * sqrt(total))
            for i in range(len(taper)):
                for j in range(len(taper)):
                    if taper[i, j] > 0:
                        _move(ring, slots[radius - reach + i], x - reach + j, foreseen, taper[i, j], shift, shrink)
        for plane in range(len(out)):
            for x in range(width):
                value = load(ring, (slots[0], margin + x, plane - 2 if plane > 1 else count))
                if plane == 1:
                    value = splat(0.0)
                    for n in range(0, count, GROUP):
                        offsets = load_many(ring, (slots[0], margin + x, n), LANES, GROUP)
                        value += _dot(offsets, offsets)
                store(finished, (x,), value)
            from_lanes(finished, out[plane], k, width)
