"""Smooth surfaces over a frame, through scattered and noisy measurements."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tilerestore.correction.mesh import Grid
from tilerestore.window import Shape

Surface = Callable[[np.ndarray], np.ndarray]
_FOLDS, _WORTHWHILE = 4, 0.96
_ANCHORS, _ANCHOR_WEIGHT = 24, 0.003


def grid_over(frame: Shape, nodes: int) -> Grid:
    """Return a grid with about this many nodes along a frame's longer side, and one beyond each edge."""
    return Grid.of_cells(frame, (-(-max(frame) // nodes),) * 2, rim=1)


def fit_surface(points: np.ndarray, values: np.ndarray, frame: Shape, degrees: Iterable[int]) -> Surface:
    """Fit `values` (point, value) with the polynomial whose degree best predicts points that were left out.

    A polynomial runs wild beyond its points, so there it is held lightly to the nearest values.
    """
    from scipy.spatial import KDTree

    tree, anchors = KDTree(points), grid_over(frame, _ANCHORS).nodes().reshape(-1, 2)
    distances, nearest = tree.query(anchors, min(6, len(points)))
    far = distances[:, 0] > 2 * max(np.median(tree.query(points, 2)[0][:, 1]), max(frame) / _ANCHORS)
    anchors, held = anchors[far], np.median(values[nearest[far]], axis=1)
    pull = np.sqrt(_ANCHOR_WEIGHT * len(points) / _ANCHORS**2)

    def terms(at: np.ndarray, degree: int) -> np.ndarray:
        y, x = np.moveaxis(2 * (at + 0.5) / frame - 1, -1, 0)
        down, across = (np.polynomial.legendre.legvander(each, degree) for each in (y, x))
        return np.concatenate([down[..., [n]] * across[..., : degree + 1 - n] for n in range(degree + 1)], -1)

    def fitted(kept: np.ndarray, degree: int) -> np.ndarray:
        design = np.vstack([terms(points[kept], degree), pull * terms(anchors, degree)])
        return np.linalg.lstsq(design, np.vstack([values[kept], pull * held]))[0]

    folds, least = np.random.default_rng(0).permutation(len(points)) % _FOLDS, np.inf
    for degree in degrees:
        misses = np.empty(len(points))
        for fold in range(_FOLDS):
            out = folds == fold
            misses[out] = np.linalg.norm(terms(points[out], degree) @ fitted(~out, degree) - values[out], axis=1)
        if (error := np.minimum(misses, np.quantile(misses, 0.95)).mean()) < _WORTHWHILE * least:
            least, best, kept = error, degree, misses <= 5 * np.median(misses)
    coefficients = fitted(kept, best)
    return lambda at: terms(at, best) @ coefficients
