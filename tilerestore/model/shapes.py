"""The taps of the named kinds of blur. Each has odd sides, is centred and sums to 1.

Angles are in degrees, anticlockwise from the x axis as the picture is shown. `aspect` stretches a shape along its
angle and keeps its area.
"""

import math

import numpy as np

_MOFFAT_LOST = 0.004  # The share of a Moffat profile's light that may lie beyond its taps.


def _along_and_across(reach: int, angle: float) -> tuple[np.ndarray, np.ndarray]:
    down, right = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return right * cosine - down * sine, right * sine + down * cosine


def _distances(reach: float, aspect: float, angle: float) -> np.ndarray:
    along, across = _along_and_across(int(reach * math.sqrt(max(aspect, 1 / aspect)) + 0.5), angle)
    return np.sqrt(along**2 / aspect + across**2 * aspect)


def gaussian(sigma: float, aspect: float = 1, angle: float = 0) -> np.ndarray:
    """Return a sampled Gaussian, cut at four standard deviations as SciPy cuts it."""
    taps = np.exp(-0.5 * np.square(_distances(4 * sigma, aspect, angle) / max(sigma, 1e-6)))
    return taps / taps.sum()


def disc(radius: float, aspect: float = 1, angle: float = 0) -> np.ndarray:
    """Return a defocus disc. A pixel on its rim has the share that the disc covers."""
    taps = np.clip(radius + 0.5 - _distances(radius + 0.5, aspect, angle), 0, 1)
    return taps / taps.sum()


def moffat(fwhm: float, beta: float, aspect: float = 1, angle: float = 0, most: int = 64) -> np.ndarray:
    """Return Moffat's profile of a star, cut where little light is left, or else at a radius of `most`."""
    core = max(fwhm, 1e-6) / (2 * math.sqrt(2 ** (1 / beta) - 1))
    reach = core * math.sqrt(_MOFFAT_LOST ** (-1 / max(beta - 1, 0.1)) - 1)
    distances = _distances(min(reach, most / math.sqrt(max(aspect, 1 / aspect))), aspect, angle)
    taps = (1 + np.square(distances / core)) ** -beta
    return taps / taps.sum()


def motion(length: float, angle: float) -> np.ndarray:
    """Return a straight streak, one pixel wide."""
    along, across = _along_and_across(int(length / 2 + 1), angle)
    taps = np.clip(max(length, 1) / 2 + 0.5 - np.abs(along), 0, 1) * np.clip(1 - np.abs(across), 0, 1)
    return taps / taps.sum()


def falling(squares: np.ndarray, beta: float | None) -> np.ndarray:
    """Return a star's height at these squared distances, in its core's sigmas. With no `beta` it is Gaussian."""
    return (1 + squares / (2 * beta)) ** -beta if beta else np.exp(-0.5 * squares)
