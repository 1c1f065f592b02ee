"""Follows a sheet that has moved. The device's distortion, shading and blur stay where they were."""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.registration.dense import register
from tilerestore.correction.registration.matching import fit_homography, project
from tilerestore.errors import InputError
from tilerestore.io.raster import ArrayRaster, Raster
from tilerestore.tiling.binning import binned, overview

_MOST_DEGREES, _GLANCE = 15, 24


def realigned_to_any(chain: Chain, sheets: np.ndarray, factor: int, scan: Raster) -> Chain:
    """Find which of the references (count, channel, y, x) a scan shows, trying the likeliest first."""
    assert chain.warp
    step = math.ceil(max(sheets.shape[2:]) / _GLANCE)
    shown, small = binned(sheets.mean(1), step), math.ceil(max(scan.shape) / _GLANCE)
    places = chain.warp.at((np.moveaxis(np.indices(shown.shape[1:]), 0, -1) + 0.5) * step * factor) // small
    seen = np.nan_to_num(overview(scan, small).pixels.mean(0))
    seen = seen[*np.moveaxis(places.clip(0, np.subtract(seen.shape, 1)).astype(int), -1, 0)]
    likeness = [np.mean((each - each.mean()) * seen) / (each.std() + 1e-30) for each in shown]
    *others, last = (ArrayRaster(sheets[n], ("c", "y", "x")) for n in np.argsort(likeness)[::-1])
    for sheet in others:
        with contextlib.suppress(InputError):
            return realigned(chain, sheet, factor, scan)
    return realigned(chain, last, factor, scan)


def realigned(chain: Chain, sheet: Raster, factor: int, scan: Raster) -> Chain:
    """Return the chain for a `scan` of `sheet`, which is on the reference's grid binned by `factor`."""
    if chain.warp is None:
        raise InputError("Only a corrector that was fitted with registration can realign a scan.")
    found = register([sheet], [scan], may_mirror=True)  # A mirror is refused below, unless the chart had one too.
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
