"""Turns noisy local measurements of a displacement into a smooth field."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tilerestore.window import Shape

_STIFFNESSES = 10.0 ** np.arange(-1.5, 4)


class Measured(NamedTuple):
    """At each node, the normal equations ``sureness @ displacement = pull``."""

    sureness: np.ndarray
    pull: np.ndarray

    def only(self, nodes: np.ndarray) -> Measured:
        return Measured(self.sureness * nodes[..., None, None], self.pull * nodes[..., None])

    def misfit(self, field: np.ndarray) -> float:
        """Return the weighted squared error of `field`, up to a constant."""
        return float(np.sum(field * (np.einsum("yxij,yxj->yxi", self.sureness, field) - 2 * self.pull)))


def _bending(shape: Shape) -> sparse.sparray:
    def differences(size: int, order: int) -> sparse.sparray:
        return sparse.csr_array(np.diff(np.eye(size), order, axis=0))

    parts = [(sparse.kron(differences(shape[0], a), differences(shape[1], 2 - a)), 1 + (a == 1)) for a in range(3)]
    return sparse.kron(sum(weight * part.T @ part for part, weight in parts), np.eye(2))


def smooth_field(measured: Measured, stiffness: float) -> np.ndarray:
    """Return the field that best trades the measurements, whose mean sureness is about 1, against bending."""
    shape, count = measured.pull.shape[:2], measured.pull.size // 2
    data = sparse.bsr_array(
        (measured.sureness.reshape(-1, 2, 2) + 1e-7 * np.eye(2), np.arange(count), np.arange(count + 1))
    )
    system = sparse.csc_array(data + stiffness * _bending(shape))
    factors = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve(measured.pull.ravel()).reshape(*shape, 2)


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
