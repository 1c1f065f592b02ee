"""Reads TIFF and its relatives by window. tifffile parses and decodes; this finds the segments and their meaning."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from cachetools import LRUCache, cached
from tifffile import COMPRESSION, PHOTOMETRIC

from tilerestore.errors import InputError
from tilerestore.io.axes import named
from tilerestore.io.metadata import INFRARED_PAGE, LEFT_OUT, UNITS, Metadata
from tilerestore.io.orientation import upright
from tilerestore.io.raster import Layout, MappedRaster, Raster, check_length
from tilerestore.io.tiff_tags import read_metadata
from tilerestore.io.tiff_values import Inverted, Masked, Palette, Widened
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
        self._number = key.parent.series.index(series)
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
                self._decoder = _decoder(file.series[self._number].keyframe)
        return self._decoder(data, index)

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


def _decoder(key: Any) -> Callable[[bytes, int], np.ndarray]:
    """Return what turns a segment's bytes into (y, x, sample). tifffile gets two of GDAL's layouts wrong."""
    decode, tables, samples = key.decode, {"jpegtables": key.jpegtables, "jpegheader": key.jpegheader}, key.shaped[-1]

    def lerc(data: bytes, index: int) -> np.ndarray:
        values, valid = imagecodecs.lerc_decode(data, masks=True)
        if valid is not None:
            values[~valid] = np.nan
        return values.reshape(*values.shape[:2], samples)

    if key.compression == COMPRESSION.LERC and key.dtype.kind == "f":
        return lerc
    if key.compression == COMPRESSION.JPEG and key.shaped[0] > 1:
        return lambda data, index: imagecodecs.jpeg_decode(data, tables=tables["jpegtables"])[..., None]
    return lambda data, index: decode(data, index, **tables)[0][0]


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
        pages = [other for other in file.series[1:] if _covers(other, series)]
        infrared = next((other for other in pages if _is_infrared(other.keyframe, key)), None)
        mask = next((other for other in pages if other.keyframe.is_mask and other is not infrared), None)
        others = [
            other.name or "a smaller image"
            for other in file.series[1:]
            if not other.keyframe.is_mask and other is not infrared
        ]
        if others := others + [INFRARED_PAGE] * (infrared is not None):
            metadata[LEFT_OUT] = [*metadata.get(LEFT_OUT, ()), *others]
        # Turning the values round would change what is measured from them, so only a plain picture's are.
        is_picture = key.dtype.kind in "bu" and not file.is_imagej and not {"nodata", "geotiff", *UNITS} & set(metadata)
        metadata |= {"white_is_zero": True} if key.photometric == PHOTOMETRIC.MINISWHITE and not is_picture else {}
        raster = _stored(path, file, series, metadata)
        if key.photometric == PHOTOMETRIC.PALETTE and not file.is_imagej and not file.is_ome:
            raster = Palette(raster, key.colormap)  # In microscopy files, a palette is only a way to view the values.
        elif key.photometric == PHOTOMETRIC.MINISWHITE and is_picture:
            raster = Inverted(raster, 2**key.bitspersample - 1)
        if key.bitspersample in (1, 2, 4) and key.photometric != PHOTOMETRIC.PALETTE:
            raster = Widened(raster, key.bitspersample)
        if mask is not None:
            raster = Masked(raster, _stored(path, file, mask, {}))
        elif os.path.isfile(beside := f"{path}.msk") and (band := read(Path(beside))).shape == raster.shape[-2:]:
            raster = Masked(raster, band)
        turn = int(key.tags.valueof("Orientation", 1))
        raster.root.infrared = None if infrared is None else upright(_stored(path, file, infrared, {}), turn)
        return upright(raster, turn)


def _is_infrared(page: Any, main: Any) -> bool:
    """Scanners save the infrared as a grey page as deep as the RGB one, and often flag it as a mask."""
    is_grey = page.photometric == PHOTOMETRIC.MINISBLACK and page.bitspersample == main.bitspersample
    return (
        is_grey
        and main.photometric == PHOTOMETRIC.RGB
        and not main.is_geotiff
        and page.shape == (main.imagelength, main.imagewidth)
    )


def _covers(mask: Any, series: Any) -> bool:
    return len(series.pages) == 1 and mask.shape == (series.keyframe.imagelength, series.keyframe.imagewidth)


def _stored(path: Path, file: Any, series: Any, metadata: Metadata) -> Raster:
    layout = _layout(path, file, series, metadata)
    if series.dataoffset is None or series.keyframe.dtype == bool:
        return Segments(path, layout, series).in_standard_order()
    layout = replace(layout, dtype=layout.dtype.newbyteorder(file.byteorder))
    return MappedRaster(path, layout, series.dataoffset).in_standard_order()


def _main_series(path: Path, file: Any) -> Any:
    """Return the first image. Smaller ones are thumbnails or labels; another of a like size would be lost."""
    first, *others = file.series
    area = first.keyframe.imagelength * first.keyframe.imagewidth
    for other in others:
        page = other.keyframe
        is_part = file.is_svs or page.is_reduced or page.is_mask or _is_infrared(page, first.keyframe)
        if not is_part and page.imagelength * page.imagewidth > area / 3:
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
