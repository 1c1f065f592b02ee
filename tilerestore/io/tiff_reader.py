"""Reads TIFF and its relatives by window. tifffile parses and decodes; this finds the segments and their meaning."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from cachetools import LRUCache, cached
from tifffile import COMPRESSION, PHOTOMETRIC

from tilerestore.errors import InputError
from tilerestore.io.axes import named
from tilerestore.io.metadata import LEFT_OUT, VALUES, Metadata, without
from tilerestore.io.orientation import upright
from tilerestore.io.raster import Layout, MappedRaster, Raster, check_length
from tilerestore.io.tiff_tags import read_metadata
from tilerestore.window import Window

LARGEST_SEGMENT = 2**32
_BEST_RATIO = 40_000  # Zstandard's limit, on a flat field. Bilevel codecs, which do better, are not held to it.
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_DECODED_TO_RGB = (*_JPEG, COMPRESSION.APERIO_JP2000_YCBC)
_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_SPACES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CFA: "a raw camera mosaic", PHOTOMETRIC.YCBCR: "raw YCbCr"}
# The halo of a task reaches into the segments that its neighbours decode, so the latest are kept.
_RECENT: LRUCache = LRUCache(48 * 2**20, lambda segment: segment.nbytes)


class Segments(Raster):
    """A series of pages, each cut into strips or tiles that decode on their own."""

    def __init__(self, path: Path, layout: Layout, series: Any) -> None:
        key = series.keyframe
        self._key = key.index
        self._planes, _, height, width, self._samples = key.shaped
        self._segment = (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, height), width)
        self._grid = (self._planes, -(-height // self._segment[0]), -(-width // self._segment[1]))
        self._y = layout.dims.index("y")
        super().__init__(layout, path, (*(1,) * self._y, *self._segment, *layout.shape[self._y + 2 :]))
        pages = list(series)
        if any(page is None or page.parent is not key.parent for page in pages):
            raise InputError(f"{path} keeps some of its planes in other files, or lacks them. Export it as one file.")
        self._offsets = np.concatenate([np.array(page.dataoffsets, np.int64) for page in pages])
        self._counts = np.concatenate([np.array(page.databytecounts, np.int64) for page in pages])
        self._check(math.prod(layout.shape[: self._y]) * math.prod(self._grid[1:]), key)
        self._fill = layout.metadata.get("nodata", 0)
        self._decoder: Any = None
        self._token = uuid.uuid4()

    def _check(self, expected: int, key: Any) -> None:
        assert self.path
        decoded = math.prod(self.unit) * self.dtype.itemsize
        if not len(self._offsets) == len(self._counts) == expected:
            raise InputError(f"{self.name} is damaged: its size of {self.shape} does not match the data that it holds.")
        check_length(self.path, int((self._offsets + self._counts).max()))
        if not self._counts.any() and not key.is_geotiff:
            raise InputError(f"{self.name} holds no pixels. It was probably not written to its end.")
        if decoded > LARGEST_SEGMENT or (
            key.bitspersample != 1 and decoded > _BEST_RATIO * max(self._counts.max(), 1e3)
        ):
            raise InputError(
                f"{self.name} claims {decoded:,} bytes in one compressed piece, which is more than it can hold "
                f"or than the limit of {LARGEST_SEGMENT:,}. If it is sound, save it as a tiled TIFF."
            )

    def __getstate__(self) -> dict:
        return vars(self) | {"_decoder": None}

    def _decode(self, data: bytes, index: int) -> np.ndarray:
        if self._decoder is None:
            with _opened(Path(self.name)) as file:
                key = file.series[0].keyframe
                self._decoder = key.decode, {"jpegtables": key.jpegtables, "jpegheader": key.jpegheader}
        decode, tables = self._decoder
        return decode(data, index, **tables)[0][0]

    @cached(_RECENT, key=lambda self, file, index: (self._token, index), condition=threading.Condition())
    def _segment_at(self, file: BinaryIO, index: int) -> np.ndarray:
        file.seek(self._offsets[index])
        return self._decode(file.read(self._counts[index]), index % math.prod(self._grid))

    def _read(self, window: Window) -> np.ndarray:
        leading, area = window[: self._y], window[self._y : self._y + 2]
        pixels = np.empty((*leading.shape, *area.shape, self._samples), self.dtype)
        with open(self.name, "rb") as file:
            for place in np.ndindex(leading.shape):
                plane = int(np.ravel_multi_index(np.add(place, leading.start), self.shape[: self._y])) if place else 0
                for (row, column), cell in area.cells(self._segment):
                    index = (plane * self._grid[1] + row) * self._grid[2] + column
                    part, value = cell & area, self._fill
                    if self._counts[index]:
                        value = self._segment_at(file, index)[part.within(cell)]
                    pixels[place + part.within(area)] = value
        return pixels[..., window.slices[-1]] if len(self.shape) > self._y + 2 else pixels[..., 0]


class Inverted(Raster):
    """MinIsWhite pixels, turned so that higher is brighter."""

    def __init__(self, base: Raster, white: int) -> None:
        super().__init__(base.layout, base.path, base.unit)
        self._base, self._white = base, white

    def _read(self, window: Window) -> np.ndarray:
        stored = self._base.read(window)
        pixels = self._white - stored
        if self.metadata.get("alpha") and window.stop[-3] == self.shape[-3]:
            pixels[..., -1, :, :] = stored[..., -1, :, :]
        return pixels


class Widened(Raster):
    """Pixels of fewer than 8 bits, spread over a byte as every viewer shows them."""

    def __init__(self, base: Raster, bits: int) -> None:
        super().__init__(replace(base.layout, metadata=without(base.metadata, "bit_depth")), base.path, base.unit)
        self._base, self._step = base, 255 // (2**bits - 1)

    def _read(self, window: Window) -> np.ndarray:
        return self._base.read(window) * self._step


class Palette(Raster):
    """Indices, looked up as RGB."""

    def __init__(self, base: Raster, colours: np.ndarray) -> None:
        if colours.max() > 255 and (np.all(colours % 257 == 0) or np.all(colours % 256 == 0)):
            colours = colours >> 8  # TIFF stores 8-bit palettes in 16 bits.
        self._base, self._colours = base, colours.astype(np.uint8 if colours.max() <= 255 else np.uint16)
        metadata = without(base.metadata, *VALUES)
        dims, shape, unit = ((*a[:-2], c, *a[-2:]) for a, c in ((base.dims, "c"), (base.shape, 3), (base.unit, 3)))
        super().__init__(Layout(dims, shape, self._colours.dtype, metadata), base.path, unit)  # type: ignore[arg-type]

    def _read(self, window: Window) -> np.ndarray:
        return np.moveaxis(self._colours[window.slices[-3]][:, self._base.read(window[:-3] + window[-2:])], 0, -3)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a file. tifffile only logs a broken chain of pages, and would give the pages before the break."""
    broken = []

    def note(record: logging.LogRecord) -> bool:
        words = ("invalid page offset", "invalid offset to first page", "corrupted", "invalid value offset")
        if record.thread == threading.get_ident() and any(word in record.getMessage() for word in words):
            broken.append(record)
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(note)
    try:
        with tifffile.TiffFile(path) as file:
            if not file.series or broken:
                raise InputError(f"{path} is cut off or damaged: part of its structure is missing. Copy it again.")
            yield file
    finally:
        logger.removeFilter(note)


def read(path: Path) -> Raster:
    with _opened(path) as file:
        series = _main_series(path, file)
        key = series.keyframe
        _check_encoding(path, key)
        metadata: Metadata = read_metadata(file, key)
        if others := [
            other.name or ("mask" if other.keyframe.is_mask else "a smaller image") for other in file.series[1:]
        ]:
            metadata[LEFT_OUT] = others
        layout = _layout(path, file, series, metadata)
        raster: Raster
        if series.dataoffset is not None and key.dtype != bool:
            stored = layout.dtype.newbyteorder(file.byteorder)
            raster = MappedRaster(path, replace(layout, dtype=stored), series.dataoffset)
        else:
            raster = Segments(path, layout, series)
        raster = raster.in_standard_order()
        if key.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej and not file.is_ome:
            raster = Palette(raster, key.colormap)  # In microscopy files, a palette is only a way to view the values.
        elif key.photometric == PHOTOMETRIC.MINISWHITE and raster.dtype.kind == "u":
            raster = Inverted(raster, 2**key.bitspersample - 1)
        if key.bitspersample in (1, 2, 4) and key.photometric != PHOTOMETRIC.PALETTE:
            raster = Widened(raster, key.bitspersample)
        return upright(raster, int(key.tags.valueof("Orientation", 1)))


def _main_series(path: Path, file: Any) -> Any:
    """Return the first image. Smaller ones are thumbnails or labels; another of a like size would be lost."""
    first, *others = file.series
    area = first.keyframe.imagelength * first.keyframe.imagewidth
    for other in others:
        page = other.keyframe
        if not (file.is_svs or page.is_reduced or page.is_mask) and page.imagelength * page.imagewidth > area / 3:
            raise InputError(f"{path} holds {len(file.series)} separate images. Save the one you want as its own file.")
    return first


def _check_encoding(path: Path, key: Any) -> None:
    if key.photometric not in _PLAIN and not (
        key.photometric == PHOTOMETRIC.YCBCR and key.compression in _DECODED_TO_RGB
    ):
        space = _SPACES.get(key.photometric, getattr(key.photometric, "name", key.photometric))
        raise InputError(f"{path} is in {space}, where blur does not act as it does on light. Convert it to RGB first.")
    if key.dtype is None or key.tiledepth > 1 or key.imagedepth > 1:
        raise InputError(f"{path} has a sample format or 3-D tiles that cannot be read. Save it as an ordinary TIFF.")
    if key.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise InputError(
            f"{path} uses the compression {key.compression!r}, which cannot be read. Save it with another."
        )


def _layout(path: Path, file: Any, series: Any, metadata: Metadata) -> Layout:
    """Name the axes in the order they are stored. The page says which are y, x and samples; the series, the rest."""
    key = series.keyframe
    page = {axis: size for axis, size in zip(key.axes, key.shape)}
    leading: list[tuple[str, int]] = []
    for axis, size in zip(series.axes, series.shape):
        if math.prod(size for _, size in leading) * key.size == series.size:
            break
        leading.append((axis, size))
    if math.prod(size for _, size in leading) * key.size != series.size:
        leading = [("Q", series.size // key.size)]
    axes = [(axis, size) for axis, size in leading if size > 1] + list(page.items())
    if "S" in page and "C" in dict(axes):
        raise InputError(f"{path} has both channels and RGB samples. Save each channel as its own file.")
    names = {"S": "c", "C": "c", "Z": "z", "T": "t", "Y": "y", "X": "x"}
    return Layout(named([names.get(axis) for axis, _ in axes]), tuple(size for _, size in axes), key.dtype, metadata)
