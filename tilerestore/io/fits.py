"""FITS, through astropy. Rows keep the file's order, so that the header's coordinates stay true."""

from __future__ import annotations

import contextlib
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilerestore.errors import InputError, require
from tilerestore.io.axes import named
from tilerestore.io.metadata import LEFT_OUT, Metadata, from_json, to_json, without
from tilerestore.io.raster import Layout, Raster, check_length
from tilerestore.window import Window

fits = require("astropy.io.fits", "fits")

_OURS = "TILEREST"
# These describe how one file stores its pixels, and would be untrue of another.
_STORAGE = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|CHECKSUM|DATA(SUM|MIN|MAX)|" + _OURS
)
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
    with _lenient(), fits.open(path, memmap=False) as units:
        images = [
            (n, unit) for n, unit in enumerate(units) if unit.is_image and len(unit.shape) > 1 and all(unit.shape)
        ]
        if not images:
            raise InputError(f"{path} holds no image, only tables or headers.")
        (number, unit), *others = images
        place = unit.fileinfo()
        check_length(
            path, place["datLoc"] + (place["datSpan"] - _BLOCK if isinstance(unit, fits.CompImageHDU) else unit.size)
        )
        header = unit.header.copy()
        ours = json.loads(header.get(_OURS, "{}"))
        kept = fits.Header([card for card in header.cards if not _STORAGE.fullmatch(card.keyword)])
        for card in kept.cards:
            card.verify("silentfix+ignore")
        metadata = from_json(without(ours, "dims")) | (
            {"fits_header": kept.tostring(endcard=False, padding=False)} if kept else {}
        )
        metadata |= {LEFT_OUT: [f"HDU {n} {other.name}".strip() for n, other in others]} if others else {}
        dtype = unit.section[(slice(0, 1),) * len(unit.shape)].dtype
        if "BLANK" in header and header["BITPIX"] > 0:
            metadata["nodata"] = np.nan if dtype.kind == "f" else float(header["BLANK"] + header.get("BZERO", 0))
        dims = ours.get("dims") or (("c", "y", "x") if unit.shape[:-2] == (3,) else named([None] * len(unit.shape)))
        return FitsRaster(path, Layout(tuple(dims), unit.shape, dtype, metadata), number)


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
    if flipped:
        header.update(BSCALE=1, BZERO=-128 if bits == 8 else 2 ** (bits - 1))
    with _lenient():
        header.extend(fits.Header.fromstring(metadata.get("fits_header", "")), strip=False, end=True)
        header[_OURS] = json.dumps(to_json(without(metadata, "fits_header")) | {"dims": raster.dims})
        text = header.tostring()
    rows = max(_BAND_BYTES // (raster.shape[-1] * dtype.itemsize) // 256 * 256, 256)
    with path.open("wb") as file:
        file.write(text.encode("ascii", "replace"))
        for _, band in Window.whole(raster.shape).cells((*(1,) * (len(raster.shape) - 2), rows, raster.shape[-1])):
            pixels: Any = raster.read(band.clip(raster.shape))
            pixels = pixels.view(f"u{dtype.itemsize}") ^ (1 << bits - 1) if flipped else pixels
            file.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).data)
        file.write(bytes(-file.tell() % _BLOCK))
