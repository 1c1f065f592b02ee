"""Turns noisy local measurements of a displacement into a smooth field."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded

from tilerestore.window import Shape

_STIFFNESSES = 10.0 ** np.arange(-1.5, 4)


class Measured(NamedTuple):
    """At each node, the normal equations ``precision @ displacement = pull``."""

    precision: np.ndarray
    pull: np.ndarray

    def only(self, nodes: np.ndarray) -> Measured:
        return Measured(self.precision * nodes[..., None, None], self.pull * nodes[..., None])

    def misfit(self, field: np.ndarray) -> float:
        """Return the weighted squared error of `field`, up to a constant."""
        return float(np.sum(field * (np.einsum("yxij,yxj->yxi", self.precision, field) - 2 * self.pull)))


@functools.lru_cache(1)
def _bending(shape: Shape) -> sparse.coo_array:
    """Return the lower triangle of the bending energy's matrix."""

    def differences(size: int, order: int) -> sparse.sparray:
        return sparse.csr_array(np.diff(np.eye(size), order, axis=0))

    parts = [
        (sparse.kron(differences(shape[0], a), differences(shape[1], 2 - a), "csr"), 1 + (a == 1)) for a in range(3)
    ]
    energy = sum(weight * part.T @ part for part, weight in parts)
    return sparse.tril(sparse.kron(energy, sparse.eye_array(2), "csr"))


def smooth_field(measured: Measured, stiffness: float) -> np.ndarray:
    """Return the field that best trades the measurements, whose mean precision is about 1, against bending."""
    shape = measured.pull.shape[:2]
    if shape[1] > shape[0]:  # The matrix's band is as wide as two rows of nodes.
        return smooth_field(Measured(*(each.swapaxes(0, 1) for each in measured)), stiffness).swapaxes(0, 1)
    bending, band = _bending(shape), np.zeros((4 * shape[1] + 1, measured.pull.size), order="F")
    band[bending.row - bending.col, bending.col] = stiffness * bending.data
    band[0] += 1.000001 * measured.precision[..., [0, 1], [0, 1]].ravel() + 1e-7
    band[1, ::2] += measured.precision[..., 1, 0].ravel()
    return solveh_banded(band, measured.pull.ravel(), overwrite_ab=True, lower=True, check_finite=False).reshape(
        *shape, 2
    )


def best_stiffness(measured: Measured) -> float:
    """Return the stiffness with which half of the nodes best predict the others."""
    y, x = np.indices(measured.pull.shape[:2])
    used = (y // 2 + x // 2) % 2 == 0  # In pairs, since neighbouring nodes share some of their error.
    least, best = np.inf, _STIFFNESSES[-1]
    for stiffness in _STIFFNESSES[::-1]:
        if (misfit := measured.only(~used).misfit(smooth_field(measured.only(used), stiffness))) > least:
            break
        least, best = misfit, stiffness
    return float(best)
