"""Measures the blur from isolated stars or beads, and finds where a plate starts to saturate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilerestore.estimation.fitting import fit_shapes, patches_at, peaks

_MOST, _FEWEST = 1500, 5


class Stars(NamedTuple):
    """Where the usable stars are, as rows (window, y, x), and each one's covariance (yy, yx, xx)."""

    points: np.ndarray
    covariances: np.ndarray
    soft_saturation: float | None
    """The exposure above which stars grow wider rather than brighter, if they do."""


def _covariances(parameters: np.ndarray) -> np.ndarray:
    down, across = np.exp(parameters[:, 2:4].clip(-2, 4)).T
    return np.stack([down**2, 0.95 * np.tanh(parameters[:, 4]) * down * across, across**2], 1)


def _fit(exposure: np.ndarray, calm: np.ndarray, noise: float, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the peaks that one Gaussian of about this width fits well, and their covariances."""
    from scipy import ndimage

    radius = max(math.ceil(2.8 * sigma), 3)
    strength = ndimage.gaussian_filter(calm, (0, 0.7, 0.7)) - ndimage.uniform_filter(calm, (1, 4 * radius, 4 * radius))
    points = peaks(strength, 4 * noise, 2 * radius + 1, radius, _MOST)
    values, y, x = patches_at(exposure, points, radius)
    points, values = (each[np.isfinite(values).all(1)] for each in (points, values))

    def gaussian(parameters: np.ndarray) -> np.ndarray:
        dy, dx, (yy, yx, xx) = y - parameters[:, :1], x - parameters[:, 1:2], _covariances(parameters).T[..., None]
        return np.exp(-0.5 * (xx * dy**2 - 2 * yx * dy * dx + yy * dx**2) / (yy * xx - yx**2))

    parameters, heights, left = fit_shapes(
        values, gaussian, np.tile([0, 0, math.log(sigma), math.log(sigma), 0], (len(values), 1))
    )
    good = (heights > 8 * noise) & (left < 1.5 * noise + 0.06 * heights) & (np.abs(parameters[:, :2]).max(1) < 1.5)
    good &= parameters[:, 2:4].min(1) > math.log(0.4)  # Narrower spots are hot pixels.
    good &= parameters[:, 2:4].max(1) < math.log(radius)
    return points[good], _covariances(parameters[good])


def widths(covariances: np.ndarray) -> np.ndarray:
    """Return the sigma of the round Gaussian that has each one's area."""
    yy, yx, xx = np.moveaxis(covariances, -1, 0)
    return (yy * xx - yx**2) ** 0.25


def _soft_saturation(calm: np.ndarray, ground: float, sigma: float) -> float | None:
    """Return where the brightest stars stop growing taller, if many of them are much fuller than the PSF."""
    from scipy import ndimage

    wide = ndimage.gaussian_filter(calm, (0, sigma, sigma)) - ground
    points = tuple(peaks(wide, 0.3 * (calm.max() - ground), 2 * math.ceil(3 * sigma) + 1, 1, _MOST).T)
    tops = ndimage.maximum_filter(calm, (1, 3, 3))[points] - ground
    bright = tops > 0.6 * (calm.max() - ground)
    swollen = bright & (wide[points] > 0.65 * tops)  # Blurring a star by its own width halves its height.
    if swollen.sum() < max(_FEWEST, 0.25 * bright.sum()):
        return None
    return ground + 0.92 * float(np.quantile(tops[swollen], 0.05))


def find_stars(exposure: np.ndarray, calm: np.ndarray, noise: float) -> Stars | None:
    """Search windows of exposure, which are NaN where clipped or missing. `calm` is the same with those filled."""
    sigma = 1.5
    for _ in range(2):
        points, covariances = _fit(exposure, calm, noise, sigma)
        if len(points) < _FEWEST:
            return None
        sigma = float(np.quantile(widths(covariances), 0.3))
    tops, sizes, ground = calm[tuple(points.T)], widths(covariances), np.median(calm)
    faint = tops - ground < 0.6 * (np.max(calm) - ground)
    usual = np.median(sizes[faint] if faint.sum() >= _FEWEST else sizes)
    level = _soft_saturation(calm, float(ground), float(usual))
    kept = (np.abs(np.log(sizes / usual)) < 0.45) & (faint if level else True)
    return Stars(points[kept], covariances[kept], level) if kept.sum() >= _FEWEST else None
