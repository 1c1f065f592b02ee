"""Measures the blur from isolated stars or beads, and finds where a plate starts to saturate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilerestore.estimation.fitting import fit_shapes, patches_at, peaks
from tilerestore.model.shapes import falling

_MOST, _FEWEST = 1500, 5
_USED, _NEIGHBOURS = 200, 20
_FINEST = 0.02  # However bright a star is, its neighbours and its sampling leave this error in its width.
_STELLAR = 1.12  # How much wider than the narrow spots around it a star may be.


class Stars(NamedTuple):
    """Where the usable stars are, as rows (window, y, x), and each one's covariance (yy, yx, xx)."""

    points: np.ndarray
    covariances: np.ndarray
    weights: np.ndarray
    """How well each covariance is known."""
    soft_saturation: float | None
    """The exposure above which stars grow wider rather than brighter, if they do."""


def _covariances(parameters: np.ndarray) -> np.ndarray:
    down, across = np.exp(parameters[:, 2:4].clip(-2, 4)).T
    return np.stack([down**2, 0.95 * np.tanh(parameters[:, 4]) * down * across, across**2], 1)


class Fits(NamedTuple):
    """Each star's offset from its peak pixel, covariance and height, and the root mean square that is left."""

    offsets: np.ndarray
    covariances: np.ndarray
    heights: np.ndarray
    left: np.ndarray


def fit_stars(exposure: np.ndarray, points: np.ndarray, sigma: float, beta: float | None, radius: int = 0) -> Fits:
    """Fit Moffat's profile, or with no `beta` a Gaussian, starting from a width of `sigma`."""
    radius = radius or _radius(sigma)
    padded = np.pad(exposure, [(0, 0), (radius, radius), (radius, radius)], "reflect")
    values, y, x = patches_at(padded, points + [0, radius, radius], radius)

    def profile(parameters: np.ndarray) -> np.ndarray:
        dy, dx, (yy, yx, xx) = y - parameters[:, :1], x - parameters[:, 1:2], _covariances(parameters).T[..., None]
        return falling((xx * dy**2 - 2 * yx * dy * dx + yy * dx**2) / (yy * xx - yx**2), beta)

    start = np.tile([0, 0, math.log(sigma), math.log(sigma), 0], (len(values), 1))
    parameters, heights, left = fit_shapes(values, profile, start)
    return Fits(parameters[:, :2], _covariances(parameters), heights, left)


def _radius(sigma: float) -> int:
    return max(math.ceil(2.8 * sigma), 3)


def _isolated(exposure: np.ndarray, calm: np.ndarray, noise: float, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the peaks that one Gaussian of about this width fits well, and their covariances."""
    from scipy import ndimage

    radius = _radius(sigma)
    strength = ndimage.gaussian_filter(calm, (0, 0.7, 0.7)) - ndimage.uniform_filter(calm, (1, 4 * radius, 4 * radius))
    points = peaks(strength, 4 * noise, 2 * radius + 1, radius, _MOST)
    points = points[np.isfinite(patches_at(exposure, points, radius)[0]).all(1)]
    offsets, covariances, heights, left = fit_stars(calm, points, sigma, None)
    good = (heights > 8 * noise) & (left < 1.5 * noise + 0.06 * heights) & (np.abs(offsets).max(1) < 1.5)
    good &= covariances[:, ::2].min(1) > 0.4**2  # Narrower spots are hot pixels.
    good &= covariances[:, ::2].max(1) < radius**2
    return points[good], covariances[good]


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


def find_stars(exposure: np.ndarray, calm: np.ndarray, noise: float, corners: np.ndarray) -> Stars | None:
    """Search windows of exposure, which are NaN where clipped or missing. `calm` is the same with those filled."""
    sigma = 1.5
    for _ in range(2):
        points, covariances = _isolated(exposure, calm, noise, sigma)
        if len(points) < _FEWEST:
            return None
        sigma = float(np.quantile(widths(covariances), 0.2))
    ground = float(np.median(calm[:, ::4, ::4]))
    heights, sizes = calm[tuple(points.T)] - ground, widths(covariances)
    faint = heights < 0.6 * (calm.max() - ground)
    is_clipped = np.nanmax(exposure) < calm.max()
    level = (
        None if is_clipped or faint.sum() < _FEWEST else _soft_saturation(calm, ground, float(np.median(sizes[faint])))
    )
    used = np.flatnonzero(faint | (level is None))[:_USED]
    # Galaxies, knots and blends can only be wider than the stars beside them.
    places = corners[points[used, 0]] + points[used, 1:]
    nearest = np.argsort(np.square(places[:, None] - places).sum(-1), kind="stable")[:, :_NEIGHBOURS]
    narrow = np.quantile(sizes[used][nearest], 0.25, axis=1)
    kept = used[
        np.abs(np.log(sizes[used] / narrow)) < math.log(_STELLAR) + 2 * noise / np.maximum(heights[used], noise)
    ]
    weights = 1 / (np.square(noise / np.maximum(heights[kept], noise)) + _FINEST**2)
    return Stars(points[kept], covariances[kept], weights, level) if len(kept) >= _FEWEST else None
