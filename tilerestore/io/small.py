"""What PNG and JPEG share. Neither can be read by window, so both are for pictures that fit in memory."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Exif

from tilerestore.errors import InputError
from tilerestore.io.catalogue import UNKEPT, catalogue_tags, read_catalogue
from tilerestore.io.metadata import ALPHA, LEFT_OUT, Metadata, from_json, from_resolution, resolution, to_json, without
from tilerestore.io.orientation import upright
from tilerestore.io.profiles import with_profile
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


def as_raster(path: Path, pixels: np.ndarray, picture: Any, found: Metadata) -> Raster:
    """Add what the standard tags say to `found`. They win, since other programs edit only those."""
    metadata = with_profile(found, picture.info.get("icc_profile"))
    ours, dots = resolution(metadata, "inch"), picture.info.get("dpi")
    if dots and (ours is None or np.abs(np.subtract(ours, dots)).max() > 1):  # Ours are not rounded.
        metadata |= from_resolution(dots[0], dots[1], "inch")
    exif = Exif()
    exif.load(picture.info.get("exif", b""))
    metadata |= read_catalogue(lambda code: _as_written(exif.get(code)))
    unkept = [words for code, words in UNKEPT.items() if code in exif]
    unkept += [words for key, words in (("photoshop", "IPTC tags"), ("xmp", "XMP")) if key in picture.info]
    metadata |= {LEFT_OUT: unkept} if unkept else {}
    raster = ArrayRaster(pixels, ("y", "x", "c")[: pixels.ndim], metadata, path)
    return upright(raster.in_standard_order(), exif.get(_ORIENTATION, 1))


def _as_written(value: Any) -> Any:
    """Pillow takes Exif's text for Latin-1, but programs write UTF-8."""
    return value.encode("latin-1").decode(errors="replace") if isinstance(value, str) else value


def check_fits(layout: Layout, name: str, dtypes: tuple[str, ...], longest: int) -> None:
    colours = layout.meaning.measured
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
    return json.dumps(to_json(without(metadata, "icc_profile", *ALPHA)))


def read_note(text: str | None) -> Metadata:
    return from_json(json.loads(text or "{}"))
