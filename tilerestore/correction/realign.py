"""Follows a sheet that has moved. The device's distortion, shading and blur stay where they were."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.registration.dense import register
from tilerestore.correction.registration.matching import fit_homography, project
from tilerestore.errors import InputError
from tilerestore.io.raster import Raster

_MOST_DEGREES = 15


def realigned(chain: Chain, sheet: Raster, factor: int, scan: Raster) -> Chain:
    """Return the chain for a `scan` of `sheet`, which is on the reference's grid binned by `factor`."""
    if chain.warp is None:
        raise InputError("Only a corrector that was fitted with registration can realign a scan.")
    found = register([sheet], [scan])
    measured = np.isfinite(found.residual.values[..., 0])
    on_sheet = (found.warp.grid.nodes()[measured] + 0.5) * factor - 0.5
    moved = fit_homography(on_sheet, _invert(chain.warp, found.warp.values[measured], on_sheet))
    linear = moved[:2, :2] / moved[2, 2]
    degrees = abs(math.degrees(math.atan2(linear[1, 0], linear[0, 0])))
    if degrees > _MOST_DEGREES or np.linalg.det(linear) < 0:
        raise InputError(
            f"The sheet has been flipped, or turned by {degrees:.0f} degrees. Beyond {_MOST_DEGREES}, the filters no "
            "longer hold: lay it as the chart lay, or fit again."
        )
    meshes = [
        replace(
            mesh, values=mesh.at(project(moved, mesh.grid.nodes()), extend=mesh is chain.warp).astype(mesh.values.dtype)
        )
        for mesh in chain.meshes
    ]
    return chain.with_meshes(meshes)


def _invert(warp: Mesh, targets: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Find by Newton's method the points that `warp` takes to `targets`."""
    for _ in range(8):
        here = warp.at(points, extend=True)
        slopes = np.stack([(warp.at(points + 8 * step, extend=True) - here) / 8 for step in np.eye(2)], -1)
        points = points + np.linalg.solve(slopes, (targets - here)[..., None])[..., 0]
    return points
