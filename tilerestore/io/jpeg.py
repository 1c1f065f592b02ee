"""JPEG, through Pillow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin

from tilerestore.errors import InputError
from tilerestore.io import small
from tilerestore.io.metadata import RECORD, Metadata, resolution, without
from tilerestore.io.raster import Layout, Raster

_BEST_RATIO = 1024  # Even a blank block of 64 pixels takes a bit.
_MARK = f"{RECORD} ".encode()
_LONGEST_COMMENT = 65000


def read(path: Path) -> Raster:
    with JpegImagePlugin.JpegImageFile(path) as picture:
        if picture.mode not in ("L", "RGB"):
            raise InputError(
                f"{path} is in {picture.mode}, where blur does not act as it does on light. Convert it to RGB first."
            )
        small.check_claim(path, picture, _BEST_RATIO)
        pixels = np.asarray(picture)
    comment = picture.info.get("comment", b"")
    ours = comment.removeprefix(_MARK).decode() if comment.startswith(_MARK) else None
    return small.as_raster(path, pixels, picture, small.read_note(ours) | {"colour_space": "srgb"})


def check(layout: Layout) -> None:
    small.check_fits(layout, "JPEG", ("uint8",), 65500)
    if layout.meaning.has_alpha:
        raise InputError("JPEG cannot hold this image's alpha or mask. Write a .png or .tif.")


def holds(layout: Layout) -> set[str]:
    return {"icc_profile", "pixel_size", "catalogue"}


def write(path: Path, levels: Sequence[Raster], metadata: Metadata, workers: int) -> None:
    # JPEG changes values slightly, so none of them can mean "no data".
    note = small.note(without(metadata, "nodata", "fits_header", "xmp"))
    note = note if len(note) < _LONGEST_COMMENT else small.note({RECORD: without(metadata[RECORD], "earlier")})
    options = {"icc_profile": metadata.get("icc_profile"), "comment": _MARK + note.encode()}
    options |= {"exif": small.exif_of(metadata)}
    if (dots := resolution(metadata, "inch")) and max(dots) < 2**16:
        options["dpi"] = dots
    Image.fromarray(small.whole_picture(levels[0])).save(path, "JPEG", quality=95, subsampling=0, **options)
