"""What PNG and JPEG share. Neither can be read by window, so both are for pictures that fit in memory."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Exif

from tilerestore.errors import InputError
from tilerestore.io.catalogue import catalogue_tags, read_catalogue
from tilerestore.io.metadata import Metadata, from_json, from_profile, from_resolution, to_json, without
from tilerestore.io.orientation import upright
from tilerestore.io.raster import ArrayRaster, Layout, Raster

MOST_VALUES = 10**9
_ORIENTATION = 274


def check_claim(path: Path, picture: Any, pixels_a_byte: int) -> None:
    """Refuse, from the header alone, more pixels than the limit or than the file could hold."""
    width, height = picture.size
    if width * height > pixels_a_byte * path.stat().st_size:
        raise InputError(
            f"{path} claims {width:,} x {height:,} px, which it is too short to hold. It is damaged or cut off."
        )
    if width * height * len(picture.getbands()) > MOST_VALUES:
        raise InputError(
            f"{path} has over {MOST_VALUES:,} values, the limit for {picture.format}. Save it as a tiled TIFF."
        )


def as_raster(path: Path, pixels: np.ndarray, picture: Any, ours: str | None, found: Metadata) -> Raster:
    metadata = from_json(json.loads(ours or "{}")) | found | from_profile(picture.info.get("icc_profile"))
    if "dpi" in picture.info and "pixel_size" not in metadata:
        metadata |= from_resolution(picture.info["dpi"][0], picture.info["dpi"][1], "inch")
    exif = Exif()
    exif.load(picture.info.get("exif", b""))
    metadata = read_catalogue(exif.get) | metadata
    raster = ArrayRaster(pixels, ("y", "x", "c")[: pixels.ndim], metadata, path)
    return upright(raster.in_standard_order(), exif.get(_ORIENTATION, 1))


def check_fits(layout: Layout, name: str, dtypes: tuple[str, ...], longest: int) -> None:
    colours = layout.channels - bool(layout.metadata.get("alpha"))
    if layout.dtype.name not in dtypes:
        raise InputError(
            f"{name} holds {' or '.join(dtypes)}, not {layout.dtype}. "
            f"Write a .tif, or give --dtype {dtypes[-1]} --rescale."
        )
    if np.prod(layout.shape[:-2]) != layout.channels or colours not in (1, 3):
        raise InputError(
            f"{name} holds one grey or RGB picture, but this image is {layout.sizes}. Write a .tif or .zarr."
        )
    if layout.nbytes > MOST_VALUES * layout.dtype.itemsize or max(layout.shape) > longest:
        raise InputError(f"An image of {layout.shape} is too large for {name}. Write a .tif or .zarr.")


def whole_picture(raster: Raster) -> np.ndarray:
    return np.ascontiguousarray(raster.transposed(("y", "x", "c")[: 2 + (raster.layout.channels > 1)]).read())


def exif_of(metadata: Metadata) -> bytes:
    exif = Exif()
    exif.update(catalogue_tags(metadata))
    return exif.tobytes() if exif else b""


def note(metadata: Metadata) -> str:
    """Return the metadata that these formats have no place of their own for."""
    return json.dumps(to_json(without(metadata, "icc_profile", "alpha", "premultiplied")))
