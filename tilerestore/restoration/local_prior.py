"""Fits a causal autoregressive model around every pixel of the guide."""

from collections.abc import Sequence

import numpy as np

from tilerestore import simd
from tilerestore.jit import Floats1, Floats2, Rows, RowStack, kernel
from tilerestore.model.filters import gaussian_taps
from tilerestore.simd import LANES, Vector, add_scaled, load, load_many, maximum, store_many, unrolled

SUPPORT = ((0, 1), (1, 1), (1, 0), (1, -1))  # Rows up, and columns to the left.
_TAPS = len(SUPPORT)
_PAIRS = [(i, j) for i in range(_TAPS + 1) for j in range(i + 1)]
_MOMENTS = len(_PAIRS)
_moments_of = simd.repeater(_MOMENTS)


@unrolled
def _products(values: Sequence[Vector]) -> tuple[Vector, ...]:
    return tuple(values[i] * values[j] for i, j in _PAIRS)


@unrolled
def _solve(moments: Sequence[Vector], ridge: Vector, usual: Sequence[Vector]) -> tuple[Vector, ...]:
    """Return the coefficients, pulled towards `usual` by the ridge, and their mean squared residual."""
    moment = dict(zip(_PAIRS, moments)) | {(j, i): value for (i, j), value in zip(_PAIRS, moments)}
    taps = range(_TAPS)
    rows = [
        [moment[i, j] + ridge if i == j else moment[i, j] for j in taps] + [moment[i, _TAPS] + ridge * usual[i]]
        for i in taps
    ]
    for i in taps:
        inverse = 1 / rows[i][i]
        rows[i] = [value * inverse for value in rows[i]]
        rows = [row if k == i else [a - row[i] * b for a, b in zip(row, rows[i])] for k, row in enumerate(rows)]
    weights = [row[-1] for row in rows]
    residual = moment[_TAPS, _TAPS]
    for i in taps:
        residual = residual - weights[i] * (moment[i, _TAPS] + ridge * (weights[i] - usual[i]))
    return (*weights, maximum(residual, 0.0))


@kernel
def _fit(
    detail: Rows, window: Floats1, ridge: Rows, share: float, usual: Floats1, band: Floats2, out: RowStack
) -> None:
    zeros, pitch = _moments_of(0.0), band.shape[1]
    for y in range(out.shape[1]):
        for x in range(0, out.shape[2] + len(window) - 1, LANES):
            sums = zeros
            for k in range(len(window)):
                up, here = load_many(detail, (y + k, x), 1, 3), load_many(detail, (y + k + 1, x), 1, 2)
                sums = add_scaled(sums, _products((here[0], up[0], up[1], up[2], here[1])), window[k])
            store_many(band, (0, x), pitch, sums)
        for x in range(0, out.shape[2], LANES):
            sums = zeros
            for k in range(len(window)):
                sums = add_scaled(sums, load_many(band, (0, x + k), pitch, _MOMENTS), window[k])
            pull = load(ridge, (y, x)) + share * sums[_MOMENTS - 1]
            store_many(
                out, (0, y, x), out.strides[0] // 4, _solve(sums, pull, (usual[0], usual[1], usual[2], usual[3]))
            )


def fit_local(detail: np.ndarray, sigma: float, ridge: np.ndarray, share: float, usual: np.ndarray) -> np.ndarray:
    """Return the four coefficients and the residual variance at each pixel, shape (5, y, x).

    Each is a least-squares fit in a Gaussian window. The ridge is `ridge` plus `share` of the local variance.
    """
    window = gaussian_taps(sigma, reach=2).sum(0).astype(np.float32)
    reach = len(window) // 2 + 1
    padded = np.pad(detail, ((reach, reach), (reach, reach + 2 * LANES)), "symmetric")
    out = simd.empty(_TAPS + 1, *detail.shape)
    band = simd.zeros(_MOMENTS, simd.whole_vectors(padded.shape[1]))
    _fit(padded, window, simd.filled(ridge, *detail.shape), share, usual.astype(np.float32), band, out)
    return out
