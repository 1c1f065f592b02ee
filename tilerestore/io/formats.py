"""Picks a format's module: by content for reading, by name for writing."""

import importlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tilerestore.errors import InputError
from tilerestore.io.geo import read_world_file
from tilerestore.io.identity import Opened
from tilerestore.io.metadata import LEFT_OUT
from tilerestore.io.paths import PathLike, as_path, is_remote
from tilerestore.io.raster import Layout, Raster, View, reading

_WORDS = {
    "nodata": "the no-data value",
    "alpha": "which channel is the alpha or mask",
    "scale_factor": "the values' scale and offset",
    "add_offset": "the values' scale and offset",
    "units": "the values' unit",
    "white_is_zero": "that zero is white",
    "icc_profile": "the ICC profile",
    "pixel_size": "the pixel size",
    "geotiff": "the georeferencing",
    "gdal_tags": "GDAL's tags",
    "fits_header": "the FITS header, and that rows run upwards",
    "channel_names": "the channels' names",
    "channel_colours": "the channels' colours",
    "catalogue": "the catalogue's tags",
    "xmp": "the XMP",
}


class Format(NamedTuple):
    """How a format is recognised, and the modules that read and write it."""

    name: str
    signatures: tuple[bytes, ...]
    reader: str
    suffixes: tuple[str, ...] = ()
    writer: str = ""
    pyramid_above: int | None = None
    """Outputs with a longer side than this get a pyramid."""
    copies_held: int = 0
    """How many whole copies of the image its writer holds."""

    def module(self, writing: bool = False) -> Any:
        """Import the module only now, so that a run pays for no other format's libraries."""
        return importlib.import_module(f"tilerestore.io.{(writing and self.writer) or self.reader}")

    def check(self, layout: Layout) -> None:
        """Refuse an image that this format cannot hold."""
        ZARR.module(writing=True).check(layout)  # Every output is first written as Zarr.
        if check := getattr(self.module(writing=True), "check", None):
            check(layout)

    def drops(self, layout: Layout) -> list[str]:
        """Name what other programs will not find in such a file."""
        held = self.module(writing=True).holds(layout)
        return list(dict.fromkeys(words for key, words in _WORDS.items() if key in layout.metadata and key not in held))


ZARR = Format("Zarr", (), "zarr_reader", (".zarr",), "zarr_writer", 1024)
_FORMATS = (
    ZARR,
    Format("TIFF", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "tiff_reader", (".tif", ".tiff"), "tiff_writer", 4096),
    Format("FITS", (b"SIMPLE  =", b"\x1f\x8b", b"BZh"), "fits", (".fits", ".fit", ".fts")),
    Format("PNG", (b"\x89PNG",), "png", (".png",), copies_held=3),
    Format("JPEG", (b"\xff\xd8\xff",), "jpeg", (".jpg", ".jpeg"), copies_held=3),
    Format("NPY", (b"\x93NUMPY",), "npy"),
    RAW := Format("camera raw", (), "raw"),
)
# Most of these are TIFF inside, with a thumbnail first, so only their names tell them apart.
_RAW_SUFFIXES = ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .mef .mos .mrw .nef .nrw .orf .pef .raf .rw2 .rwl .sr2 .srw"


def input_format(path: Path) -> Format:
    with reading(path):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.is_dir():
            return ZARR
        if is_remote(path):
            raise InputError(f"{path} is not a Zarr folder. Only Zarr is read from S3; download other files first.")
        if path.suffix.lower() in _RAW_SUFFIXES.split():
            return RAW
        with path.open("rb") as file:
            start = file.read(16)
    for candidate in _FORMATS:
        if start.startswith(candidate.signatures):
            return candidate
    problem = "is not in a format that can be read" if start else "is empty"
    raise InputError(f"{path} {problem}. The formats are {', '.join(known.name for known in _FORMATS)}.")


def output_format(path: Path) -> Format:
    for candidate in (ZARR,) if is_remote(path) else _FORMATS:
        if path.suffix.lower() in candidate.suffixes:
            return candidate
    endings = ".zarr on S3" if is_remote(path) else ", ".join(f.suffixes[0] for f in _FORMATS if f.suffixes)
    raise InputError(f"The name {path} does not say which format to write. End it with {endings}.")


def open_raster(name: PathLike) -> Raster:
    """Open an image with its axes in the order (..., c, y, x), reading as few pixels as its format allows."""
    path = as_path(name)
    module = input_format(path).module()
    with reading(path):
        opened = None if path.is_dir() else Opened(path)
        raster: Raster = module.read(path)
        if opened:
            raster.root.opened = opened
            raster = _with_side_files(raster, path)
    if len(raster.dims) > 1 and not {"y", "x"} <= set(raster.dims):
        raise InputError(f"{path} has the axes {raster.dims}, but an image needs y and x.")
    return raster.in_standard_order()


def _with_side_files(raster: Raster, path: Path) -> Raster:
    """Take the georeferencing from a world file, and name the other files that GIS tools would have read."""
    found: dict[str, Any] = {}
    if "geotiff" not in raster.metadata and (tags := read_world_file(path)):
        found["geotiff"] = tags
    others = [path.with_suffix(".prj"), path.with_name(f"{path.name}.aux.xml")]
    if names := [other.name for other in others if os.path.isfile(other)]:
        found[LEFT_OUT] = [*raster.metadata.get(LEFT_OUT, ()), *names]
    return View(raster, replace(raster.layout, metadata=raster.metadata | found), raster.dims) if found else raster
