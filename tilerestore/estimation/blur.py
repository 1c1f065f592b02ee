"""Finds a scan's PSF from whatever it shows: stars, one edge, or an ordinary picture. It never refuses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tilerestore.estimation import pictures
from tilerestore.estimation.edges import find_edges
from tilerestore.estimation.light import Light, light_of, some
from tilerestore.estimation.pictures import Guess, doubted
from tilerestore.estimation.sampling import colour_channels, find_picture
from tilerestore.estimation.sky import has_round_spots, has_sky
from tilerestore.estimation.star_psf import star_psfs
from tilerestore.estimation.stars import find_stars, widths
from tilerestore.estimation.width_map import map_widths
from tilerestore.io.raster import Raster
from tilerestore.model.psf import PSF, GaussianPSF
from tilerestore.model.sensors import Sensor

_SIDE, _COUNT = 256, 16
_MEASURED = 0.05  # The tolerance of a PSF that was measured from things whose true shape is known.
_LEAST_DISC = 1.1  # The disc that a narrower Gaussian stands for has no zeros to be told by.
_TWO_TONES = 0.9


@dataclass(frozen=True)
class Blurring:
    """Each channel's PSF, and how it was found."""

    psfs: list[PSF]
    how: str
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """Where stars or an edge were measured, as rows (y, x), and their widths."""
    sigmas: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def account(self) -> str:
        """What the summary says."""
        if not (fwhm := max(each.fwhm for each in self.psfs)):
            return self.how
        return f"FWHM {fwhm:.3g} px, give or take {self.psfs[0].tolerance:.0%}, from {self.how}"


def measure_blur(raster: Raster, sensors: Sequence[Sensor], exclude: Raster | None = None) -> Blurring:
    """Read a bounded sample, given a sensor for each channel."""
    light = _sample(raster, sensors, exclude, _SIDE)
    count, image = len(light.channels), raster.shape[-2:]
    if not np.isfinite(light.exposure).any():
        guess = pictures.smooth_blur(None)
        return Blurring([guess.psf] * count, guess.how)
    sky = has_sky(light.calm, light.noise, sensors)
    stars = sky and find_stars(light.exposure, light.calm, light.noise, light.corners)
    if stars and has_round_spots(light.calm, light.noise, float(np.median(widths(stars.covariances)))):
        points = light.corners[stars.points[:, 0]] + stars.points[:, 1:]
        psfs = [doubted(each, _MEASURED) for each in star_psfs(stars, points / image, light)]
        for psf, sensor in zip(psfs, sensors) if stars.soft_saturation else ():
            psf.soft_saturation = float(sensor.record(np.array(stars.soft_saturation)))
        return Blurring(psfs, f"{len(points)} isolated, unsaturated stars", points, widths(stars.covariances))
    if _has_two_tones(light) and (edges := find_edges(light.exposure, light.calm, light.noises)) and edges.alike:
        psf, points = doubted(GaussianPSF(round(edges.sigma, 3)), _MEASURED), light.corners[edges.points[:, 0]]
        return Blurring(
            [psf] * count, f"{len(points)} places along a sharp edge", points + edges.points[:, 1:], edges.sigmas
        )
    cells, verdict = pictures.judged(light.recorded, None)
    if verdict is not None and verdict.width > 2 * pictures.WIDEST and min(image) > _SIDE:
        light = _sample(raster, sensors, exclude, 2 * _SIDE)
        cells, verdict = pictures.judged(light.recorded, None)
    if verdict is not None and (found := pictures.with_zeros(verdict, light.calm)):
        return Blurring([found.psf] * count, found.how)
    local = None if verdict is None else map_widths(raster, exclude, light, cells, verdict)
    scales = (
        pictures.channel_scales([pictures.judged(some(each), None)[1] for each in light.channels])
        if count > 1
        else [1.0]
    )
    guesses = {each: local.guess(each) if local else pictures.smooth_blur(verdict, each) for each in scales}
    return Blurring([guesses[each].psf for each in scales], guesses[max(scales)].how)


def hidden_disc(psf: PSF, raster: Raster, sensors: Sequence[Sensor], exclude: Raster | None) -> Guess | None:
    """Return the defocus disc that a given Gaussian stands for, if the scan shows one. The Gaussian would ring."""
    if not isinstance(psf, GaussianPSF) or len(psf.kernels) > 1 or psf.is_estimated or psf.widths[0] < _LEAST_DISC:
        return None
    values = find_picture(raster, _SIDE, 4, exclude).values
    light = np.mean([sensor.expose(each) for sensor, each in zip(sensors, values)], axis=0)
    whole = light[np.isfinite(light).all((1, 2))]
    return pictures.disc_like(float(psf.widths[0]), whole) if len(whole) else None


def _sample(raster: Raster, sensors: Sequence[Sensor], exclude: Raster | None, side: int) -> Light:
    """Take a small image whole, so that its blur can be mapped."""
    image, budget = raster.shape[-2:], _COUNT * _SIDE**2
    side, count = (max(image), 1) if math.prod(image) <= budget else (side, budget // side**2)
    windows, values = find_picture(raster, side, count, exclude)
    values = values[: colour_channels(raster, values)]
    return light_of(values, sensors, raster.layout.full_scale, np.array([window.start[-2:] for window in windows]))


def _has_two_tones(light: Light) -> bool:
    """Tell whether the sample shows a test edge, whose two sides are even."""
    low, high = np.quantile(light.calm[:, ::2, ::2], [0.02, 0.98])
    between = np.abs(light.calm - (low + high) / 2) < 0.35 * (high - low)
    return bool(high - low > 16 * light.noise and between.mean() < 1 - _TWO_TONES)
