"""Fits a lens's distortion and colour fringes to points whose places on a flat target are known."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilerestore.correction.camera.surfaces import fit_surface, grid_over
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.registration.matching import fit_homography, project
from tilerestore.errors import InputError
from tilerestore.targets.grids import Crossings
from tilerestore.window import Shape

_MOST_POINTS, _NODES = 5000, 200
_LEAST_FRINGE = 0.03  # In pixels. Under this, one warp does for all channels.


class Geometry(NamedTuple):
    """For each pixel of the straightened frame, its (y, x) in the capture: one pair, or one for each channel."""

    warp: Mesh
    facts: dict[str, str]


def fit_geometry(crossings: Crossings, frame: Shape, faces_the_target: bool) -> Geometry:
    """The middle of the frame keeps its place, scale and direction, so nothing is ever turned or mirrored.

    Perspective is removed only if the result `faces_the_target`, as when originals will lie where it lay.
    """
    some = np.random.default_rng(0).permutation(len(crossings.flat))[:_MOST_POINTS]
    flat, channels = crossings.flat[some], crossings.seen[:, some]
    seen, middle = channels[len(channels) // 2], (np.array(frame) - 1) / 2
    homography, lens = _radial_fit(flat, seen, middle)
    placing = _tangent(homography, middle) if faces_the_target else homography
    points = project(placing, flat)

    def modelled(at: np.ndarray) -> np.ndarray:
        return _bent(project(homography @ np.linalg.inv(placing), at), lens, middle)

    near = np.all(np.abs(points - middle) < 1.1 * middle, axis=1)
    rest = fit_surface(points[near], (seen - modelled(points))[near], frame, range(1, 11))
    grid = grid_over(frame, _NODES)
    nodes = grid.nodes()
    warp = modelled(nodes) + rest(nodes)
    if np.any(np.linalg.det(np.stack(np.gradient(warp, axis=(0, 1)), -1)) <= 0):
        raise InputError("The target covers too little of the frame to tell the distortion beyond it. Fill the frame.")
    before, after = (_usual(each - seen[near]) for each in (points[near], (modelled(points) + rest(points))[near]))
    facts = {"geometry": f"{len(crossings.flat):,} points, {before:.2f} px from straight before and {after:.2f} after"}
    fringes = [_fringe(points[near], (each - seen)[near], frame, nodes) for each in channels]
    if faces_the_target:  # A lens has no fringe in the middle, so what is there is the printer's.
        fringes = [each - Mesh(grid, each).at(middle) for each in fringes]
    if (widest := float(np.linalg.norm(fringes, axis=-1).max())) > _LEAST_FRINGE:
        warp, facts["fringes"] = np.concatenate([warp + each for each in fringes], -1), f"up to {widest:.2f} px"
    return Geometry(Mesh(grid, warp), facts)


def _fringe(points: np.ndarray, shifts: np.ndarray, frame: Shape, nodes: np.ndarray) -> np.ndarray:
    """A fringe grows outwards, but not faster than the distance from the middle does."""
    surface, middle = fit_surface(points, shifts, frame, (1, 3)), np.divide(frame, 2)
    beyond = np.linalg.norm(nodes - middle, axis=-1, keepdims=True) / np.linalg.norm(points - middle, axis=1).max()
    most = np.abs(surface(points)).max() * np.maximum(beyond, 1)
    return np.clip(surface(nodes), -most, most)


def _usual(offsets: np.ndarray) -> float:
    """Return the root mean square of all but the worst twentieth."""
    squares = np.sort(np.square(offsets).sum(1))
    return float(np.sqrt(squares[: int(0.95 * len(squares))].mean()))


def _bent(points: np.ndarray, lens: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """Distort by two radial terms about a centre. All four numbers count in half diagonals."""
    unit = np.linalg.norm(middle)
    offsets = points - (middle + unit * lens[:2])
    squares = np.square(offsets / unit).sum(-1, keepdims=True)
    return points + offsets * (1 / (1 + lens[2] * squares + lens[3] * squares**2) - 1)


def _radial_fit(flat: np.ndarray, seen: np.ndarray, middle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tell the lens from the target's pose. A radial model also extrapolates to the corners as a lens does."""
    from scipy.optimize import least_squares

    unit = np.linalg.norm(middle)
    first, scaling = fit_homography(flat, seen), np.array([[unit, 0, middle[0]], [0, unit, middle[1]], [0, 0, 1]])

    def homography(numbers: np.ndarray) -> np.ndarray:
        return scaling @ (np.eye(3) + np.append(numbers[:8], 0).reshape(3, 3)) @ np.linalg.inv(scaling) @ first

    def misses(numbers: np.ndarray) -> np.ndarray:
        left = _bent(project(homography(numbers), flat), numbers[8:], middle) - seen
        # With little distortion its centre could be anywhere, and the second term anything.
        return np.append(left.ravel() / np.sqrt(len(flat)), numbers[8:] * [2, 2, 0, 4])

    found = least_squares(misses, np.zeros(12), x_scale="jac").x
    return homography(found), found[8:]


def _tangent(homography: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """Return the affine map that agrees with a homography where that reaches `middle`."""
    at = project(np.linalg.inv(homography), middle)
    slopes = np.column_stack(
        [(project(homography, at + step) - project(homography, at - step)) / 2 for step in np.eye(2)]
    )
    return np.vstack([np.column_stack([slopes, middle - slopes @ at]), [0, 0, 1]])
