"""Fits a camera's colours to the patches of a chart."""

from __future__ import annotations

import numpy as np

from tilerestore.correction.camera.model import Matrix
from tilerestore.errors import InputError
from tilerestore.io.raster import Layout
from tilerestore.targets.colour_chart import lab

_FEWEST = 12
_WORTHWHILE = 0.9


def fit_matrix(light: np.ndarray, true: np.ndarray, layout: Layout) -> tuple[Matrix, str]:
    """Fit patches' colours (24, 3), which are NaN where clipped, to their L*a*b*. Say how well it does on others.

    A matrix makes no blotches, and keeps hues when the exposure changes. A power comes first only if the camera has a
    tone curve of its own.
    """
    from skimage.color import deltaE_ciede2000

    used = np.isfinite(light).all(1) & np.isfinite(true).all(1)
    if used.sum() < _FEWEST:
        raise InputError(f"Only {used.sum()} of the chart's patches can be used. The rest are clipped: expose it less.")
    light, true, errors = light[used], true[used], []
    for has_power in (False, True):
        others = [_fit(np.delete(light, n, 0), np.delete(true, n, 0), layout, has_power) for n in range(len(light))]
        foreseen = np.array([each.apply(patch) for each, patch in zip(others, light)])
        errors.append(deltaE_ciede2000(lab(foreseen, layout), true).mean())
    has_power, before = errors[1] < _WORTHWHILE * errors[0], deltaE_ciede2000(lab(light, layout), true).mean()
    said = f"{len(light)} patches, dE00 {before:.1f} before and {errors[int(has_power)]:.1f} on patches left out"
    return _fit(light, true, layout, bool(has_power)), said


def _fit(light: np.ndarray, true: np.ndarray, layout: Layout, has_power: bool) -> Matrix:
    from scipy.optimize import least_squares

    def matrix(numbers: np.ndarray) -> Matrix:
        return Matrix(np.exp(numbers[9:]) if has_power else np.ones(3), numbers[:9].reshape(3, 3))

    def misses(numbers: np.ndarray) -> np.ndarray:
        return (lab(matrix(numbers).apply(light.T).T, layout) - true).ravel()

    gains = np.mean(((true[:, 0] + 16) / 116) ** 3) / light.mean(0)
    return matrix(least_squares(misses, np.append(np.diag(gains), np.zeros(3 * has_power))).x)
