"""FITS, through astropy. Rows keep the file's order, so that the header's coordinates stay true."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import itertools
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tilerestore.errors import InputError, require
from tilerestore.io.axes import named
from tilerestore.io.meaning import Meaning
from tilerestore.io.metadata import LEFT_OUT, Metadata, from_json, to_json, without
from tilerestore.io.raster import ArrayRaster, Layout, Raster, check_length
from tilerestore.window import Window

fits = require("astropy.io.fits", "fits")

_OURS, _ADDED = "TILEREST", "from the image's attributes"
# These describe how one file stores its pixels, and would be untrue of another.
_STORAGE = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|CHECKSUM|DATA(SUM|MIN|MAX)|INHERIT|" + _OURS
)
# These point to distortion tables in other HDUs. Without those, astropy could not read the coordinates.
_TABLES = re.compile(r"(CPDIS|CPERR|DP|D2IMDIS|D2IMERR|D2IM)\d(\..*)?|AXISCORR|D2IM(EXT|ERR)|NPOLEXT")
_LARGEST_PACKED = 2**31
_BAND_BYTES = 2**25
_BLOCK = 2880


class FitsRaster(Raster):
    """One image HDU."""

    def __init__(self, path: Path, layout: Layout, number: int) -> None:
        super().__init__(layout, path, (*(1,) * (len(layout.shape) - 1), layout.shape[-1]))  # Rows are read whole.
        self._number = number

    def _read(self, window: Window) -> np.ndarray:
        with fits.open(self.name, memmap=False) as units:
            rows = units[self._number].section[window[:-1].slices]
            return np.array(rows[..., window.slices[-1]])


@contextlib.contextmanager
def _lenient() -> Iterator[None]:
    """Old plates' headers break the standard in small ways that astropy mends. The length is checked here."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def read(path: Path) -> Raster:
    unpacked = _unpacked(path)
    with _lenient(), fits.open(io.BytesIO(unpacked) if unpacked else path, memmap=False) as units:
        images = [
            (n, unit) for n, unit in enumerate(units) if unit.is_image and len(unit.shape) > 1 and all(unit.shape)
        ]
        if not images:
            raise InputError(f"{path} holds no image, only tables or headers.")
        (number, unit), *others = images
        place, header = unit.fileinfo(), unit.header.copy()
        if not unpacked:
            size = place["datSpan"] - _BLOCK if isinstance(unit, fits.CompImageHDU) else unit.size
            check_length(path, place["datLoc"] + size)
        if number and header.get("INHERIT"):
            header.extend(units[0].header, unique=True)
        ours = json.loads(header.get(_OURS, "{}"))
        dims = ours.get("dims", ())
        if len(dims) != len(unit.shape):  # Another program has saved a part of our image, with its header.
            dims, ours = ("c", "y", "x") if unit.shape[:-2] == (3,) else named([None] * len(unit.shape)), {}
        dtype = unit.section[(slice(0, 1),) * len(unit.shape)].dtype
        metadata = from_json(without(ours, "dims")) | _described(header, dtype)
        metadata |= {LEFT_OUT: [f"HDU {n} {other.name}".strip() for n, other in others]} if others else {}
        layout = Layout(tuple(dims), unit.shape, dtype, metadata)
        return ArrayRaster(unit.data, layout.dims, metadata, path) if unpacked else FitsRaster(path, layout, number)


def _unpacked(path: Path) -> bytes | None:
    """Return the content of a gzip or bzip2 file, which cannot be read by window."""
    with path.open("rb") as file:
        library = {b"\x1f\x8b": gzip, b"BZ": bz2}.get(file.read(2))
    if library is None:
        return None
    with library.open(path) as file:
        if not (start := file.read(_BLOCK)).startswith(b"SIMPLE  ="):
            raise InputError(f"{path} is packed, and is not FITS. Unpack it first.")
        parts = [start, *itertools.islice(iter(lambda: file.read(_BAND_BYTES), b""), _LARGEST_PACKED // _BAND_BYTES)]
        if file.read(1):
            raise InputError(f"{path} unpacks to over {_LARGEST_PACKED >> 30} GB, the limit. Unpack it first.")
    return b"".join(parts)


def _described(header: Any, dtype: np.dtype) -> Metadata:
    cards = [card for card in header.cards if not (_STORAGE.fullmatch(card.keyword) or _TABLES.fullmatch(card.keyword))]
    if _OURS in header:
        cards = [card for card in cards if card.comment != _ADDED]
    for card in cards:
        card.verify("silentfix+ignore")
    metadata: Metadata = {"fits_header": fits.Header(cards).tostring(endcard=False, padding=False)} if cards else {}
    if "BLANK" in header and header["BITPIX"] > 0:
        metadata["nodata"] = np.nan if dtype.kind == "f" else float(header["BLANK"] + header.get("BZERO", 0))
    return metadata | ({"units": header["BUNIT"]} if header.get("BUNIT") else {})


def holds(layout: Layout) -> set[str]:
    calibration = {"scale_factor", "add_offset"} if _calibration(layout.meaning) else set()
    return {"fits_header", "nodata"} | calibration | ({"units"} if _unit(layout.metadata) else set())


def _calibration(meaning: Meaning) -> tuple[float, float] | None:
    """FITS has one scale and offset for all planes, and they would spoil an alpha."""
    return None if meaning.has_alpha else meaning.calibration


def _unit(metadata: Metadata) -> str | None:
    return unit if isinstance(unit := metadata.get("units"), str) and unit.isascii() and unit.isprintable() else None


def check(layout: Layout) -> None:
    if layout.dtype == np.float16:
        raise InputError("FITS cannot hold float16. Give --dtype float32.")


def write(path: Path, levels: Sequence[Raster], metadata: Metadata, workers: int) -> None:
    raster, dtype = levels[0], levels[0].dtype
    bits = 8 * dtype.itemsize
    # FITS has only unsigned bytes and signed words. The others are stored with their top bit flipped.
    flipped = dtype.kind == ("i" if bits == 8 else "u")
    header = fits.Header({"SIMPLE": True, "BITPIX": -bits if dtype.kind == "f" else bits, "NAXIS": len(raster.shape)})
    header.update({f"NAXIS{axis}": size for axis, size in enumerate(raster.shape[::-1], 1)})
    zero, meaning = (
        (-128 if bits == 8 else 2 ** (bits - 1)) * flipped,
        replace(raster.layout, metadata=metadata).meaning,
    )
    scale, offset = _calibration(meaning) or (1, 0)
    if zero or _calibration(meaning):
        header.update(BSCALE=scale, BZERO=offset + scale * zero)
    if meaning.nodata is not None and dtype.kind != "f":
        header["BLANK"] = int(meaning.nodata) - zero
    private = without(metadata, "fits_header", *(("scale_factor", "add_offset") if _calibration(meaning) else ()))
    if meaning.nodata is not None and dtype.kind == "f":
        private["nodata"] = np.nan
    with _lenient():
        header.extend(fits.Header.fromstring(metadata.get("fits_header", "")), strip=False, end=True)
        if "fits_header" not in metadata:
            header["ROWORDER"] = "TOP-DOWN", _ADDED
        if (unit := _unit(metadata)) and header.get("BUNIT") != unit:
            header["BUNIT"] = unit, _ADDED
        header[_OURS] = json.dumps(to_json(private) | {"dims": raster.dims})
        text = header.tostring()
    rows = max(_BAND_BYTES // (raster.shape[-1] * dtype.itemsize) // 256 * 256, 256)
    with path.open("wb") as file:
        file.write(text.encode("ascii", "replace"))
        for _, band in Window.whole(raster.shape).cells((*(1,) * (len(raster.shape) - 2), rows, raster.shape[-1])):
            pixels: Any = raster.read(band.clip(raster.shape))
            if dtype.kind == "f" and meaning.nodata is not None:
                pixels = np.where(meaning.is_nodata(pixels), dtype.type("nan"), pixels)
            pixels = pixels.view(f"u{dtype.itemsize}") ^ (1 << bits - 1) if flipped else pixels
            file.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).data)
        file.write(bytes(-file.tell() % _BLOCK))
