"""Numbers the points of a grid that a lens has bent, by growing outwards from its middle."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilerestore.errors import InputError

FEWEST = 36
_NEAR = 0.25  # How far, as a share of a step, a point may lie from where its neighbour expects it.
_SEEDS = 5
_STEPS = ((0, 1), (0, -1), (1, 1), (1, -1))


def lattice(points: np.ndarray, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Return which of `points` lie on one grid, and each one's row and column there. `what` names them in errors."""
    from scipy.spatial import KDTree

    if len(points) < FEWEST:
        raise InputError(f"Only {len(points)} {what} were found, and a grid needs {FEWEST}. Check the target's kind.")
    tree = KDTree(points)
    seeds = tree.query(np.median(points, axis=0), 4 * _SEEDS)[1][::4]
    places = max((_grown(points, tree, int(seed)) for seed in seeds), key=len)
    numbers = np.array(list(places.values()))
    if len(places) < max(FEWEST, len(points) / 2) or np.ptp(numbers, axis=0).min() < 4:
        raise InputError(
            f"Of the {len(points)} {what} that were found, only {len(places)} lie on one grid. "
            "Capture one flat target, in focus, so that it fills most of the frame."
        )
    return np.array(list(places)), numbers.astype(float)


def _grown(points: np.ndarray, tree: Any, seed: int) -> dict[int, tuple[int, int]]:
    around = points[tree.query(points[seed], 9)[1][1:]] - points[seed]
    cosines = np.abs(around @ around[0]) / np.linalg.norm(around, axis=1) / np.linalg.norm(around[0])
    places, taken = {seed: (0, 0)}, {(0, 0)}
    waiting = [(seed, np.array([around[0], around[np.argmax(cosines < 0.7)]]))]
    for point, steps in waiting:
        expected = [points[point] + sign * steps[axis] for axis, sign in _STEPS]
        for (axis, sign), distance, other in zip(_STEPS, *tree.query(expected)):
            place = (places[point][0] + sign * (axis == 0), places[point][1] + sign * (axis == 1))
            if distance < _NEAR * np.linalg.norm(steps, axis=1).min() and other not in places and place not in taken:
                own = steps.copy()
                own[axis] = sign * (points[other] - points[point])
                places[other] = place
                taken.add(place)
                waiting.append((other, own))
    return places
