"""Finds the dots of a dot grid, or the corners of a chessboard, to a small share of a pixel in each channel."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

import numpy as np

from tilerestore.errors import InputError
from tilerestore.estimation.fitting import patches_at
from tilerestore.kernels.smoothing import smooth
from tilerestore.targets.lattice import lattice
from tilerestore.tiling.binning import binned

_GROUND_SIDE, _SEARCH_SIDE = 400, 1600
_MOST_POINTS = 40_000


class Crossings(NamedTuple):
    """Each point's (y, x) on the flat target, and in each channel of the capture: (point, 2), (channel, point, 2)."""

    flat: np.ndarray
    seen: np.ndarray


def find_dots(light: np.ndarray) -> Crossings:
    """Search a capture (channel, y, x) for dark dots, and failing that for bright ones."""
    try:
        return _dots(light, -1)
    except InputError:
        with contextlib.suppress(InputError):
            return _dots(light, 1)
        raise


def _dots(light: np.ndarray, sign: int) -> Crossings:
    from scipy import ndimage
    from skimage import filters, measure, transform

    grey = smooth(light.mean(0), 0.8)
    small = binned(sign * grey, math.ceil(max(grey.shape) / _GROUND_SIDE))
    ground = ndimage.uniform_filter(ndimage.grey_opening(small, 21), 21)
    ground = transform.resize(ground, grey.shape, order=1, anti_aliasing=False)
    # A dark dot takes a share of the light, whatever the shading. A bright one may have no light around it.
    height = (sign * grey - ground) / (np.abs(ground) + 1e-3 * np.abs(ground).max() + 1e-30 if sign < 0 else 1)
    level = filters.threshold_otsu(height[::2, ::2].clip(0, np.quantile(height[::2, ::2], 0.997)))
    names = ("centroid", "area", "eccentricity")
    spots = measure.regionprops_table(_largest(measure.label(height > level)), properties=names)
    points, areas = np.column_stack([spots["centroid-0"], spots["centroid-1"]]), spots["area"]
    usual = np.median(areas) if len(areas) else 1
    points = points[(np.abs(np.log(areas / usual)) < math.log(3)) & (spots["eccentricity"] < 0.9)]
    kept, flat = lattice(points, "dots")
    radius = min(math.ceil(1.3 * math.sqrt(usual / math.pi) + 2), math.floor(0.5 * _spacing(points[kept])))
    inside = _inside(points[kept], radius + 2, grey.shape)
    return Crossings(flat[inside], np.array([_centres(sign * plane, points[kept][inside], radius) for plane in light]))


def _largest(labels: np.ndarray) -> np.ndarray:
    """Drop specks of noise, of which there may be millions."""
    areas = np.bincount(labels.ravel())
    least = max(4, np.sort(areas)[-_MOST_POINTS:][0] + 1 if len(areas) > _MOST_POINTS else 0)
    return np.where(areas[labels] >= least, labels, 0)


def _spacing(points: np.ndarray) -> float:
    from scipy.spatial import KDTree

    return float(np.quantile(KDTree(points).query(points, 2)[0][:, 1], 0.1))


def _inside(points: np.ndarray, margin: float, shape: tuple[int, ...]) -> np.ndarray:
    return np.all((points >= margin) & (points < np.subtract(shape, margin + 1)), axis=1)


def _patches(plane: np.ndarray, points: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels round each point, and their offsets (point, pixel, 2) from it."""
    whole = np.rint(points).astype(int)
    values, y, x = patches_at(plane[None], np.column_stack([0 * whole[:, 0], whole]), radius)
    return values.astype(float), np.stack([y, x], -1).reshape(-1, 2) - (points - whole)[:, None]


def _centres(plane: np.ndarray, points: np.ndarray, radius: int) -> np.ndarray:
    """Return the centroid of what rises a fifth of the way above each dot's surroundings."""
    values, offsets = _patches(plane, points, radius)
    distance = np.linalg.norm(offsets, axis=-1)
    low, high = np.quantile(values, 0.2, axis=1, keepdims=True), values.max(1, keepdims=True)
    weights = np.maximum(values - low - 0.2 * (high - low), 0) * (distance < radius + 0.5) + 1e-30
    return points + np.einsum("np,npa->na", weights, offsets) / weights.sum(1, keepdims=True)


def find_corners(light: np.ndarray) -> Crossings:
    """Search a capture (channel, y, x) for the saddles where four squares meet. Part of a board will do."""
    from skimage import feature

    factor = math.ceil(max(light.shape[1:]) / _SEARCH_SIDE)
    grey = np.sqrt(np.maximum(binned(light.mean(0), factor), 0))
    down, across = np.gradient(smooth(grey, 2.0))
    (yy, yx), xx = np.gradient(down), np.gradient(across, axis=1)
    peaks = feature.peak_local_max(yx * yx - yy * xx, 4, threshold_rel=0.05, exclude_border=8, num_peaks=_MOST_POINTS)
    # Four squares look the same when turned half way round, and the corner of one does not.
    values = _patches(grey, peaks.astype(float), 5)[0]
    values -= values.mean(1, keepdims=True)
    points = (peaks[np.sum(values * values[:, ::-1], 1) > 0.5 * np.sum(values**2, 1)] + 0.5) * factor - 0.5
    kept, flat = lattice(points, "chessboard corners")
    radius = int(np.clip(_spacing(points[kept]) / 5, 3, 12))
    inside = _inside(points[kept], radius + 3 * factor + 2, light.shape[1:])
    return Crossings(flat[inside], np.array([_saddles(plane, points[kept][inside], radius) for plane in light]))


def _saddles(plane: np.ndarray, points: np.ndarray, radius: int) -> np.ndarray:
    """Move each point to the saddle of a quadratic that is fitted about it."""
    start = points
    for _ in range(4):
        values, offsets = _patches(plane, points, radius)
        y, x = np.moveaxis(offsets, -1, 0)
        terms = np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], -1)
        weighted = terms * np.square(np.maximum(1 - (y * y + x * x) / radius**2, 0))[..., None]
        fitted = np.linalg.solve(weighted.mT @ terms, weighted.mT @ values[..., None])[..., 0]
        curvature = fitted[:, [[3, 4], [4, 5]]] * (1 + np.eye(2))
        points = points - (np.linalg.pinv(curvature) @ fitted[:, 1:3, None])[..., 0]
        points = start + np.clip(points - start, -radius / 3 - 1, radius / 3 + 1)
    return points
