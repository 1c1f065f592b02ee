"""Turns noisy local measurements of a displacement into a smooth field."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse.linalg import LinearOperator, cg

from tilerestore.errors import InputError
from tilerestore.window import Shape

_STIFFNESSES = 10.0 ** np.arange(-1.5, 4)
_CLOSE_ENOUGH = 1e-6  # The share of the pull that may be left unbalanced.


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
def _bending(shape: Shape) -> tuple[sparse.csr_array, sparse.coo_array]:
    """Return the bending energy's matrix, and its lower triangle."""

    def differences(size: int, order: int) -> sparse.sparray:
        return sparse.csr_array(np.diff(np.eye(size), order, axis=0))

    parts = [
        (sparse.kron(differences(shape[0], a), differences(shape[1], 2 - a), "csr"), 1 + (a == 1)) for a in range(3)
    ]
    energy = sum(weight * part.T @ part for part, weight in parts)
    return sparse.csr_array(energy), sparse.tril(energy)


def smooth_field(measured: Measured, stiffness: float) -> np.ndarray:
    """Return the field that best trades the measurements, whose mean precision is about 1, against bending.

    Each axis alone takes an eighth of the work of both, so those are solved exactly, and conjugate gradients join them.
    """
    shape = measured.pull.shape[:2]
    if shape[1] > shape[0]:  # The matrix's band is as wide as two rows of nodes.
        return smooth_field(Measured(*(each.swapaxes(0, 1) for each in measured)), stiffness).swapaxes(0, 1)
    (bending, lower), precision = _bending(shape), measured.precision.reshape(-1, 2, 2)
    own, shared = 1.000001 * precision[:, [0, 1], [0, 1]].T + 1e-7, precision[:, 1, 0]
    factors = []
    for diagonal in own:
        band = np.zeros((2 * shape[1] + 1, len(diagonal)), order="F")
        band[lower.row - lower.col, lower.col] = stiffness * lower.data
        band[0] += diagonal
        factors.append((cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False), True))

    def product(field: np.ndarray) -> np.ndarray:
        axes = field.reshape(2, -1)
        return (stiffness * (bending @ axes.T).T + own * axes + shared * axes[::-1]).ravel()

    def apart(pull: np.ndarray) -> np.ndarray:
        return np.ravel([cho_solve_banded(*each, check_finite=False) for each in zip(factors, pull.reshape(2, -1))])

    matrix, inverse = (LinearOperator((own.size,) * 2, each, dtype=float) for each in (product, apart))
    field, unfinished = cg(matrix, measured.pull.reshape(-1, 2).T.ravel(), rtol=_CLOSE_ENOUGH, M=inverse)
    if unfinished:
        raise InputError("The capture could not be registered: no smooth warp fits it. Use a chart with more detail.")
    return field.reshape(2, -1).T.reshape(*shape, 2)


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
