"""Finds a scan's PSF from whatever it shows: stars, one edge, or an ordinary picture."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilerestore.errors import InputError
from tilerestore.estimation.edges import find_edges
from tilerestore.estimation.noise import measure_noise
from tilerestore.estimation.sampling import colour_channels, read_sample, sample_windows
from tilerestore.estimation.sky import has_sky
from tilerestore.estimation.spectrum import widest_blur
from tilerestore.estimation.stars import Stars, find_stars, widths
from tilerestore.io.raster import Raster
from tilerestore.model.psf import PSF, EllipticalPSF, GaussianPSF
from tilerestore.model.sensors import Sensor
from tilerestore.model.smoothing import fill_holes, smooth

_SIDE, _COUNT = 256, 16
_GRID, _STARS_FOR_A_GRID = 5, 40


@dataclass(frozen=True)
class Blurring:
    """The PSF, and how it was found."""

    psf: PSF
    how: str
    points: np.ndarray
    """Where it was measured, as rows (y, x)."""
    sigmas: np.ndarray
    soft_saturation: list[float] | None = None
    """For each channel, the recorded value above which stars swell."""


def measure_blur(raster: Raster, sensors: list[Sensor]) -> Blurring:
    """Measure the channels' mean exposure, weighted against their noise. Give one sensor, or one for each."""
    windows = sample_windows(raster, _SIDE, _COUNT)
    sample = read_sample(raster, windows)
    sample, top = sample[: colour_channels(raster, sample)], raster.layout.full_scale
    sensors = [sensors[c % len(sensors)] for c in range(len(sample))]
    highest = np.fmax.reduce(sample, None)
    if top is None and np.sum(sample == highest) > 8:  # Floats show that they were clipped only by a plateau.
        top = float(highest)
    light, variances, peak = [], [], 1.0
    for values, sensor in zip(sample, sensors):
        filled = np.array([fill_holes(window, np.isfinite(window), 0) for window in values])
        usual = np.array([smooth(window, 2.0) for window in filled], float)
        noise = measure_noise(values, top)
        peak = max(peak, noise.grain.peak if noise.grain else 1)
        spread = np.maximum(np.sqrt(noise.variance(usual)), max(1e-4 * float(usual.std()), 1e-30))
        light.append(sensor.expose(filled.astype(float)))
        variances.append(np.broadcast_to(np.square(sensor.tangent(usual, spread)[1] * spread), usual.shape))
    weights = 1 / np.median(variances, axis=(1, 2, 3))
    weights /= weights.sum()
    calm, noises = np.tensordot(weights, light, 1), np.sqrt(np.tensordot(weights**2, variances, 1))
    level = float(np.median(noises))
    exposure = np.where((sample < (top or np.inf)).all(0), calm, np.nan)
    corners = np.array([window.start[-2:] for window in windows])
    if has_sky(calm, level) and (stars := find_stars(exposure, calm, level)):
        points, soft = corners[stars.points[:, 0]] + stars.points[:, 1:], stars.soft_saturation
        levels = None if soft is None else [float(sensor.record(np.array(soft))) for sensor in sensors]
        psf = _star_psf(stars, points / raster.shape[-2:])
        return Blurring(psf, f"{len(points)} isolated, unsaturated stars", points, widths(stars.covariances), levels)
    if edges := find_edges(exposure, calm, noises):
        how = "places along a sharp edge" if edges.alike else "edges in the picture (a guess, so check the result)"
        points = corners[edges.points[:, 0]] + edges.points[:, 1:]
        sigma = min(edges.sigma, widest_blur(calm, peak * float(np.mean(noises**2))))  # A subject may itself be soft.
        return Blurring(GaussianPSF(float(f"{sigma:.4g}")), f"{len(points)} {how}", points, edges.sigmas)
    raise InputError(
        f"{raster.name} shows no isolated stars or clean edges, so its blur cannot be told. "
        "Give it with --psf, such as --psf sigma:1.2, or estimate it from another scan of the roll."
    )


def _star_psf(stars: Stars, places: np.ndarray) -> PSF:
    """Return a grid if a smooth change predicts held-out stars, and an ellipse if the stars are clearly not round."""
    covariances = stars.covariances
    usual = np.median(covariances, axis=0)
    if len(places) >= _STARS_FOR_A_GRID and np.ptp(places, axis=0).min() > 0.5:
        terms, half = _quadratic(places), np.arange(len(places)) % 2 == 0
        left = [
            covariances[~side] - terms[~side] @ np.linalg.lstsq(terms[side], covariances[side])[0]
            for side in (half, ~half)
        ]
        centres = (np.moveaxis(np.indices((_GRID, _GRID)), 0, -1) + 0.5) / _GRID
        grid = _quadratic(centres) @ np.linalg.lstsq(terms, covariances)[0]
        grid = grid.clip(*np.quantile(covariances, [0.02, 0.98], axis=0))
        explains = np.median(np.abs(np.concatenate(left))[:, ::2]) < 0.7 * np.median(
            np.abs(covariances - usual)[:, ::2]
        )
        if (
            explains
            and np.ptp(grid, axis=(0, 1)).max() > 0.2 * usual.max()
            and np.all(grid[..., 1] ** 2 < grid[..., 0] * grid[..., 2])
        ):
            return EllipticalPSF(grid.round(4))
    least, most = np.linalg.eigvalsh(usual[[[0, 1], [1, 2]]])
    return EllipticalPSF([[usual.round(4)]]) if most > 1.3 * least else GaussianPSF(float(f"{widths(usual):.4g}"))


def _quadratic(places: np.ndarray) -> np.ndarray:
    y, x = np.moveaxis(places - 0.5, -1, 0)
    return np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], -1)
