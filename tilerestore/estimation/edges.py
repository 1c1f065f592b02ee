"""Measures the blur across a slanted edge."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilerestore.estimation.fitting import fit_shapes, patches_at, peaks

_MOST, _FEWEST = 900, 6
_ALIKE = 0.12  # Edges whose widths' quartiles lie this close, relatively, are all one sharp edge.


class Edges(NamedTuple):
    """Where clean straight steps are, as rows (window, y, x), and the sigma across each."""

    points: np.ndarray
    sigmas: np.ndarray

    @property
    def alike(self) -> bool:
        return bool(np.ptp(np.quantile(self.sigmas, [0.25, 0.75])) < _ALIKE * np.median(self.sigmas))

    @property
    def sigma(self) -> float:
        return float(np.median(self.sigmas))


def _fit(exposure: np.ndarray, calm: np.ndarray, noises: np.ndarray, sigma: float) -> Edges:
    from scipy import ndimage, special

    radius = max(math.ceil(3.2 * sigma), 4)
    down, across = (ndimage.gaussian_filter(calm, (0, sigma, sigma), order) for order in ((0, 1, 0), (0, 0, 1)))
    points = peaks(np.hypot(down, across) / noises, 1 / sigma, 5, radius, _MOST)
    values, y, x = patches_at(exposure, points, radius)
    points, values = (each[np.isfinite(values).all(1)] for each in (points, values))

    def step(parameters: np.ndarray) -> np.ndarray:
        angle, offset, log_sigma, bend = parameters.T[..., None]
        beyond, along = y * np.sin(angle) + x * np.cos(angle), y * np.cos(angle) - x * np.sin(angle)
        return special.ndtr((beyond - offset + bend * along**2 / radius**2) / np.exp(log_sigma.clip(-2, 4)))

    start = np.zeros((len(points), 4))
    start[:, 0], start[:, 2] = np.arctan2(down[tuple(points.T)], across[tuple(points.T)]), math.log(sigma)
    parameters, heights, left = fit_shapes(values, step, start)
    noise = noises[tuple(points.T)]
    unexplained = np.sqrt(np.maximum(left**2 - noise**2, 0))
    good = (
        (heights > 8 * noise) & (np.abs(parameters[:, 1]) < 0.3 * radius) & (parameters[:, 2] < math.log(radius / 1.5))
    )
    good &= unexplained < 0.045 * heights
    return Edges(points[good], np.exp(parameters[good, 2]))


def find_edges(exposure: np.ndarray, calm: np.ndarray, noises: np.ndarray) -> Edges | None:
    """Search as `find_stars` does, given each pixel's noise. The patches grow until they hold the whole step."""
    for sigma in (1.5, 3.0, 6.0):
        if len((edges := _fit(exposure, calm, noises, sigma)).points) >= _FEWEST:
            break
    else:
        return None
    for _ in range(2):
        edges = _fit(exposure, calm, noises, max(edges.sigma, 0.8))
        if len(edges.points) < _FEWEST:
            return None
    return edges
