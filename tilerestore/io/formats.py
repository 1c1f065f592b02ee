"""Picks a format's module: by content for reading, by name for writing."""

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from tilerestore.errors import InputError
from tilerestore.io.paths import PathLike, as_path, is_remote
from tilerestore.io.raster import Layout, Raster, reading


class Format(NamedTuple):
    """How a format is recognised, and the modules that read and write it."""

    name: str
    signatures: tuple[bytes, ...]
    reader: str
    suffixes: tuple[str, ...] = ()
    writer: str = ""
    pyramid_above: int | None = None
    """Outputs with a longer side than this get a pyramid."""

    def module(self, writing: bool = False) -> Any:
        """Import the module only now, so that a run pays for no other format's libraries."""
        return importlib.import_module(f"tilerestore.io.{(writing and self.writer) or self.reader}")

    def check(self, layout: Layout) -> None:
        """Refuse an image that this format cannot hold."""
        ZARR.module(writing=True).check(layout)  # Every output is first written as Zarr.
        if check := getattr(self.module(writing=True), "check", None):
            check(layout)


ZARR = Format("Zarr", (), "zarr_reader", (".zarr",), "zarr_writer", 1024)
_FORMATS = (
    ZARR,
    Format("TIFF", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "tiff_reader", (".tif", ".tiff"), "tiff_writer", 4096),
    Format("FITS", (b"SIMPLE  =",), "fits", (".fits", ".fit", ".fts")),
    Format("PNG", (b"\x89PNG",), "png", (".png",)),
    Format("JPEG", (b"\xff\xd8\xff",), "jpeg", (".jpg", ".jpeg")),
    Format("NPY", (b"\x93NUMPY",), "npy"),
)


def input_format(path: Path) -> Format:
    with reading(path):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.is_dir():
            return ZARR
        if is_remote(path):
            raise InputError(f"{path} is not a Zarr folder. Only Zarr is read from S3; download other files first.")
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
        raster: Raster = module.read(path)
    if len(raster.dims) > 1 and not {"y", "x"} <= set(raster.dims):
        raise InputError(f"{path} has the axes {raster.dims}, but an image needs y and x.")
    return raster.in_standard_order()
