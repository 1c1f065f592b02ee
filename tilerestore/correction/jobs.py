"""Turns a corrector and an image into the job that corrects it, on the reference's grid or on the capture's."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilerestore.correction.camera.model import Camera
from tilerestore.correction.chain import Chain
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.operation import Correct, mesh_sources
from tilerestore.errors import InputError
from tilerestore.io.identity import digest
from tilerestore.io.metadata import COLOUR, GEOMETRY, RECORD, UNITS, from_json, without
from tilerestore.io.planes import planes_of
from tilerestore.io.raster import Layout, Raster
from tilerestore.tiling.containers import Image
from tilerestore.tiling.operation import Job

if TYPE_CHECKING:
    from tilerestore.correction.corrector import Corrector

_FLOAT = np.dtype(np.float32)
_CHANGED = 0.08  # Filters that change a response by less than this share are not said to undo it.


def undone(chain: Chain) -> str:
    """Name what a chain really changes."""
    sharpens = any(np.quantile(np.abs(each.boost - _resampling(chain)), 0.9) > _CHANGED for each in chain.filters)
    mixes = any(np.abs(each.colour_matrix - np.eye(each.channels)).max() > _CHANGED for each in chain.filters)
    steps: dict[str, Any] = {"distortion": chain.warp, "offset": chain.offset, "blur": sharpens, "shading": chain.flat}
    steps["colour" if chain.filters[0].channels > 1 else "levels"] = mixes and not chain.keeps_colour
    steps |= {"tone curve": chain.tone and not chain.keeps_colour, "non-linear colour": chain.colour}
    return ", ".join(name for name, step in steps.items() if step) or "nothing"


def _resampling(chain: Chain) -> float:
    """Return the boost at a quarter of a cycle a pixel that only undoes our own resampling."""
    return 1.5 if chain.warp else 1.0


def camera_job(corrector: Corrector, raster: Raster, parts: Collection[str], on_reference: bool) -> Job:
    calibration, layout = corrector.calibration, raster.layout
    if calibration is None:
        raise InputError(
            "This corrector has only the reference's grid, and all its parts together. "
            "Fit it again, on 2-D pairs with registration, for the rest."
        )
    _check_frame(corrector, raster)
    channels = layout.meaning.measured
    if channels != corrector.channels and corrector.channels > 1:
        raise InputError(
            f"{raster.name} has {channels} channel(s), but the corrector was fitted to {corrector.channels}."
        )
    white = layout.full_scale or (1.0 if np.dtype(corrector.dtypes[1]).kind == "f" else corrector.record["white"])
    camera = calibration.camera_for(layout, white).only(
        set(parts) - {"sharpness"} if channels > corrector.channels else parts
    )
    metadata = without(raster.metadata, RECORD, "nodata", *(("geotiff", "fits_header") if camera.warp else ()))
    if on_reference:
        camera = _onto_sheet(corrector, camera)
        reference = from_json(corrector.record["reference"])
        metadata = without(metadata, *GEOMETRY) | {key: value for key, value in reference.items() if key in GEOMETRY}
    if not camera.parts:
        has = ", ".join(calibration.camera.parts)
        raise InputError(f"The corrector has none of {', '.join(parts)} for this image. It has {has}.")
    metadata |= {"nodata": np.nan} if "nodata" in raster.metadata or camera.has_gaps else {}
    result = Layout(raster.dims, (*raster.shape[:-2], *camera.shape), _FLOAT, metadata)
    operation = Correct(camera, result, channels, raster.metadata.get("nodata"))
    stages = [camera.colour and vars(camera.colour), camera.encodings, [mesh.grid for mesh in camera.meshes]]
    settings = {"corrector": digest(stages), "only": camera.parts, "grid": "reference" if on_reference else "capture"}
    used = {"undoes": ", ".join(camera.parts)}
    return Job(operation, [raster, *mesh_sources(camera)], [result], settings, used, regrids=on_reference)


def _onto_sheet(corrector: Corrector, camera: Camera) -> Camera:
    """Warp onto the chart's own grid, with the fringes that the camera has there."""
    assert corrector.calibration
    if (sheet := corrector.calibration.sheet) is None:
        raise InputError("This corrector was fitted with no chart, so it has only the capture's grid.")
    middle = camera.moving().warp
    fringes = [warp.at(sheet.values) - middle.at(sheet.values) for warp in camera.warps] if middle else [0]
    warp = Mesh(sheet.grid, np.concatenate([sheet.values + each for each in fringes], -1))
    binning = max(int(corrector.record["scale"] / 1.25), 1)
    return replace(camera, shape=corrector.calibration.sheet_shape, warp=warp, binning=binning)


def chain_job(corrector: Corrector, raster: Raster, keep: bool, realign: bool | Image, predistort: bool) -> Job:
    if (chain := corrector.chain) is None:
        raise InputError("Realigning and predistorting need a corrector that was fitted to an exact reference.")
    if (channels := raster.layout.meaning.measured) != corrector.channels:
        raise InputError(
            f"{raster.name} has {channels} channel(s), but the corrector was fitted to {corrector.channels}."
        )
    is_other_depth = raster.dtype.name != corrector.dtypes[1] and "f" not in (
        raster.dtype.kind,
        np.dtype(corrector.dtypes[1]).kind,
    )
    response = None
    if predistort and chain.warp and (is_other_depth or raster.shape[-2:] != chain.frame):
        from tilerestore.correction.projecting import in_lit_area, usual_response

        chain, response = in_lit_area(chain, raster.shape[-2:]), usual_response(corrector, raster.layout)
    else:
        _check_frame(corrector, raster)
        if is_other_depth:
            raise InputError(
                f"{raster.name} holds {raster.dtype}, but the capture held {corrector.dtypes[1]}. Use one bit depth."
            )
    if corrector.spatial_ndim == 1:
        chain = replace(chain, shape=raster.shape[-2:], frame=raster.shape[-2:])
    if realign is not False:
        chain = _realigned(corrector, chain, raster, realign)
    chain = chain.keeping_colour() if keep else chain
    # The output's geometry and colour are the reference's, wherever the chain changes them.
    taken = (*(GEOMETRY if chain.warp else ()), *(() if keep else (*COLOUR, *UNITS, "bit_depth")))
    metadata = without(raster.metadata, RECORD, "nodata", *taken)
    metadata |= {key: value for key, value in from_json(corrector.record["reference"]).items() if key in taken}
    metadata |= {"nodata": np.nan} if "nodata" in raster.metadata or (not predistort and chain.has_gaps) else {}
    layout = Layout(raster.dims, (*raster.shape[: -len(chain.shape)], *chain.shape), _FLOAT, metadata)
    limits = Layout((), (), np.dtype(corrector.dtypes[0])).value_range if predistort else None
    operation = Correct(chain, layout, channels, raster.metadata.get("nodata"), limits, response)
    stages: list = [chain.tone, chain.flat and chain.flat.black, chain.colour and vars(chain.colour)]
    stages += [[mesh.grid for mesh in chain.meshes], *([chain.offset] if chain.offset else [])]
    settings = {"corrector": digest(stages), "colour": "keep" if keep else "correct", "predistort": predistort}
    used = {"undoes": undone(chain)}
    return Job(operation, [raster, *mesh_sources(chain)], [layout], settings, used, regrids=chain.warp is not None)


def _check_frame(corrector: Corrector, raster: Raster) -> None:
    frame, expected = (each[-corrector.spatial_ndim :] for each in (raster.shape, corrector.frame))
    if frame != expected:
        raise InputError(
            f"{raster.name} has the shape {frame}, but the corrector was fitted to captures of {expected}. "
            "Capture the chart and the scans with the same frame and resolution."
        )


def _realigned(corrector: Corrector, chain: Chain, raster: Raster, sheet: bool | Image) -> Chain:
    from tilerestore.correction.realign import realigned, realigned_to_any

    scans = list(planes_of(raster, 2)) if corrector.spatial_ndim == 2 else []
    if len(scans) != 1 or corrector.thumbnail is None:
        raise InputError("Realigning needs one 2-D scan, and a corrector that was fitted with registration.")
    if not isinstance(sheet, Image):
        return realigned_to_any(chain, corrector.thumbnail, corrector.record["thumbnail_factor"], scans[0])
    (picture, *others) = planes_of(sheet.raster, 2)
    if others or picture.shape != (corrector.channels, *chain.shape):
        raise InputError(f"The picture to realign to must be shaped as the reference is, not {sheet.raster.shape}.")
    return realigned(chain, picture, 1, scans[0])
