"""Turns measured stars into a PSF for each channel: with wings if they have them, and a grid if they change."""

from __future__ import annotations

import math

import numpy as np

from tilerestore.estimation.light import Light
from tilerestore.estimation.stars import Stars, fit_stars, widths
from tilerestore.model.named import MoffatPSF
from tilerestore.model.psf import PSF, EllipticalPSF, GaussianPSF

_GRID, _STARS_FOR_A_GRID = 5, 40
_BETAS = (None, 8.0, 5.0, 3.5, 2.5, 2.0, 1.6)  # None is the Gaussian that Moffat's profile tends to.
_BRIGHTEST = 30
_WINGED = 0.9  # Wings must cut the misfit to this share of a Gaussian's.


def star_psfs(stars: Stars, places: np.ndarray, light: Light) -> list[PSF]:
    """`places` are the stars' positions, as shares of the image's sides."""
    sigma = float(np.median(widths(stars.covariances)))
    bright = stars.points[np.argsort(-light.calm[tuple(stars.points.T)], kind="stable")[:_BRIGHTEST]]
    fits = [fit_stars(light.calm, bright, sigma, beta, math.ceil(4.5 * sigma)) for beta in _BETAS]
    misfits = np.array([np.mean(np.log(each.left + 0.3 * light.noise)) for each in fits])
    beta = _BETAS[int(misfits.argmin())] if misfits.min() < misfits[0] + math.log(_WINGED) else None
    covariances = stars.covariances
    if beta:  # The Gaussians say how the width changes, and the brightest stars what core that stands for.
        core, gaussian = (widths(fit_stars(light.calm, bright, sigma, each).covariances) for each in (beta, None))
        covariances = covariances * np.median(core / gaussian) ** 2
    if len(light.channels) == 1:
        return [_psf(covariances, stars.weights, places, beta)]
    own = [widths(fit_stars(each, bright, sigma, None).covariances) for each in (light.calm, *light.channels)]
    return [_psf(covariances * np.median(each / own[0]) ** 2, stars.weights, places, beta) for each in own[1:]]


def _psf(covariances: np.ndarray, weights: np.ndarray, places: np.ndarray, beta: float | None) -> PSF:
    """Return a grid if a smooth change predicts held-out stars, and an ellipse if the stars are clearly not round."""
    usual = np.quantile(covariances, 0.5, axis=0, weights=weights, method="inverted_cdf")
    if len(places) >= _STARS_FOR_A_GRID and np.ptp(places, axis=0).min() > 0.5:
        terms, half = _quadratic(places), np.arange(len(places)) % 2 == 0
        left = [
            covariances[~side] - terms[~side] @ np.linalg.lstsq(terms[side], covariances[side])[0]
            for side in (half, ~half)
        ]
        centres = (np.moveaxis(np.indices((_GRID, _GRID)), 0, -1) + 0.5) / _GRID
        grid = _quadratic(centres) @ np.linalg.lstsq(terms, covariances)[0]
        grid = grid.clip(*np.quantile(covariances, [0.02, 0.98], axis=0))
        smooth, even = (np.median(np.abs(each)[:, ::2]) for each in (np.concatenate(left), covariances - usual))
        is_valid = np.all(grid[..., 1] ** 2 < grid[..., 0] * grid[..., 2])
        if smooth < 0.7 * even and np.ptp(grid, axis=(0, 1)).max() > 0.2 * usual.max() and is_valid:
            return EllipticalPSF(grid.round(4), beta)
    least, most = np.linalg.eigvalsh(usual[[[0, 1], [1, 2]]])
    if most > 1.3 * least > 0:
        return EllipticalPSF([[usual.round(4)]], beta)
    sigma = float(widths(usual))
    return (
        MoffatPSF(round(2 * sigma * math.sqrt(2 * beta * (2 ** (1 / beta) - 1)), 3), beta)
        if beta
        else GaussianPSF(round(sigma, 3))
    )


def _quadratic(places: np.ndarray) -> np.ndarray:
    y, x = np.moveaxis(places - 0.5, -1, 0)
    return np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], -1)
