"""Restores a field of stars or beads, whose light must be measurable afterwards.

Richardson and Lucy's iteration runs on the light above a background. That light cannot go below zero, so no ring can
form. It moves slowly where it is faint, so the sky stays smooth. The result is then spread a little, so that stars
are well sampled.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilerestore.kernels.smoothing import doubled, halved, smooth
from tilerestore.model.blur import Blur
from tilerestore.restoration.observation import Observation

_ITERATIONS = 20
_DAMPING = 3.0  # Light this many times the noise moves at half speed.
_FAINTEST = 0.1  # In the noise's units, the least light above the background that a pixel starts with.
_SPREAD = 0.6  # The sigma in pixels that stars keep, at the least.
# Repeated simulations show that the sky keeps this share of its noise, and that a star's grows as its peak does.
_SKY_NOISE, _STAR_NOISE = 0.15, 1.2


class Points(NamedTuple):
    """Planes over the frame."""

    fitted: np.ndarray
    """The exposure that explains the scan."""
    shown: np.ndarray
    """The same, with its stars spread."""
    variance: np.ndarray
    noise_variance: np.ndarray


def reach(width: float) -> int:
    """Return how far the background looks, for a PSF of this sigma."""
    return 4 * math.ceil(1.25 * width + 1.5)


def solve(observation: Observation) -> Points:
    from scipy import ndimage

    psf, frame, scan = observation.channel.psf, observation.frame, observation.evidence.scan
    # Grain makes blobs as wide as stars, which must not grow as stars do.
    width, grain = float(psf.widths.max()), observation.channel.noise.grain
    noise = np.sqrt(observation.noise_variance * np.float32(grain.peak if grain else 1))
    calm = smooth(scan, 1.0)
    background = _background(calm, reach(width) // 2)
    light = np.maximum(calm - background, _FAINTEST * noise)
    back = Blur(psf.mirrored, observation.blur.window, observation.image)
    for _ in range(_ITERATIONS):
        residual = observation.misfit(background + light)
        ratio = residual / (np.maximum(scan - residual - background, 0) + _DAMPING * noise)
        light *= np.clip(1 + frame.take(back.forward(ratio), back.window, "edge"), 0.1, 3)
    # No light above the background can explain a galaxy's dust lanes, or a spot that is narrower than the PSF.
    rest = smooth(observation.misfit(background + light), 0.6)
    background += (
        rest * np.square(rest) / (np.square(rest) + 2 * np.square(noise) + np.square(smooth(light, width + 1)))
    )
    # An aperture a few PSFs wide must hold what it held in the scan, so stars keep their wings.
    wings = Blur(psf.wings, back.window, observation.image)
    in_wings = wings.blend(psf.wings.kernels.sum((1, 2)), *wings.lattice(1))
    core = (1 - in_wings) * smooth(light, min(max(_SPREAD, 0.3 * width), width))
    fitted, shown = background + light, background + core + frame.take(wings.forward(light), wings.window, "edge")
    seen = np.where(observation.evidence.known, scan - observation.residual(fitted) + observation.misfit(fitted), shown)
    offset = np.mean([ndimage.center_of_mass(each) for each in psf.kernels], 0) - psf.radius
    seen = ndimage.shift(seen, -offset, order=1, mode="nearest") if np.abs(offset).max() > 0.01 else seen
    shown += doubled(smooth(halved(smooth(seen - shown, 1.0)), max(1.5, round(1.2 * width, 1))), scan.shape)
    narrowing = core / (np.maximum(scan - background, 0) + _DAMPING * noise)
    # Bright stars have more noise than a sample of the sky shows: at most what the fit leaves, and at most what they
    # would have if all the sky's noise were its photons'.
    left = smooth(np.square(observation.misfit(fitted)), 1.5)
    of_sky = np.float32(observation.channel.noise_power / observation.channel.unit**2)
    of_photons = np.where(background > noise, of_sky * scan / np.maximum(background, noise), np.float32(np.inf))
    variance = np.maximum(observation.noise_variance, np.minimum(left, of_photons))
    return Points(fitted, shown, variance * np.square(_SKY_NOISE + _STAR_NOISE * narrowing), variance)


def _background(calm: np.ndarray, radius: int) -> np.ndarray:
    """Return a smooth level under everything that is narrower than `radius` at half size."""
    from scipy import ndimage

    ground = ndimage.grey_opening(smooth(halved(calm), 0.7), 2 * radius - 1)
    return doubled(smooth(ground, radius / 4), calm.shape)
