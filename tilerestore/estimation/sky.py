"""Tells a field of stars or beads from other pictures."""

import math
from collections.abc import Sequence

import numpy as np

from tilerestore.estimation.fitting import peaks
from tilerestore.estimation.stars import fit_stars
from tilerestore.kernels.smoothing import halved
from tilerestore.model.film import ScannedFilm
from tilerestore.model.sensors import Sensor

_LOPSIDED = 30  # How many times the sum of the cubes above the ground exceeds that below it.
_EMPTY = 10  # On film, how many times as many pixels stand out above the ground as below it.
_BRIGHTEST = 24


def has_sky(windows: np.ndarray, noise: float, sensors: Sequence[Sensor]) -> bool:
    """Tell whether windows of exposure have spots far above their local ground, and nothing much below it."""
    from scipy import ndimage

    if min(windows.shape[1:]) < 32:
        return False
    small = np.stack([halved(window - window.mean()) for window in windows])
    ground = ndimage.median_filter(small[:, ::2, ::2], (1, 7, 7)).repeat(2, 1).repeat(2, 2)
    above = small - ground[:, : small.shape[1], : small.shape[2]]
    above -= np.median(above)
    # Dust on a negative looks like stars, and outshines any picture. Only the lack of a picture tells them apart.
    on_film = any(isinstance(each, ScannedFilm) for each in sensors)
    if on_film and np.sum(above > 3 * noise) < _EMPTY * np.sum(above < -3 * noise):
        return False
    bright, dark = (np.sum(np.maximum(side, 0).astype(float) ** 3) for side in (above, -above))
    return bool(above.max() > 3 * noise and bright > _LOPSIDED * dark)


def has_round_spots(windows: np.ndarray, noise: float, width: float) -> bool:
    """Tell whether the brightest spots are mostly round and about as wide as a PSF's sigma."""
    from scipy import ndimage

    sigma = max(width, 1.5)  # A plate swells its bright stars.
    strength = ndimage.gaussian_filter(windows, (0, 2, 2)) - ndimage.uniform_filter(windows, (1, 25, 25))
    if not len(points := peaks(strength, 1.5 * noise, 7, 3, _BRIGHTEST)):
        return False
    offsets, covariances, heights, left = fit_stars(windows, points, sigma, None, math.ceil(4 * sigma) + 1)
    least, most = np.linalg.eigvalsh(covariances[:, [[0, 1], [1, 2]]]).T
    is_star = (left < 1.5 * noise + 0.15 * heights) & (most < 4 * least) & (most < (3.5 * sigma) ** 2)
    return bool(np.mean(is_star & (np.abs(offsets).max(1) < 1.5)) >= 0.5)
