"""Writes tiled TIFF as a stream, with a pyramid and as BigTIFF when large."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tilerestore.io.metadata import PER_CHANNEL, UNITS, Metadata, without
from tilerestore.io.raster import Layout, Raster, View
from tilerestore.io.tiff_tags import has_interleaved_samples, needs_ome, write_options
from tilerestore.window import Window

_TILE = 256
_TILES_A_READ = 16
_BIG = 2**31  # Half the limit of classic TIFF, to leave room for the pyramid and for noise that does not compress.


def holds(layout: Layout) -> set[str]:
    """Return the attributes that other programs will find."""
    held = {"nodata", "alpha", "white_is_zero", "icc_profile", "pixel_size", "geotiff", "gdal_tags", "catalogue", "xmp"}
    has_pages = layout.channels > 1 and not has_interleaved_samples(layout)
    return (
        held
        | {*UNITS, "channel_names"}
        | ({"channel_colours"} if needs_ome(layout) and (has_pages or layout.channels == 1) else set())
    )


def write(path: Path, levels: Sequence[Raster], metadata: Metadata, workers: int) -> None:
    mask = None
    if metadata.get("mask_band") and levels[0].dims == ("c", "y", "x"):
        count = levels[0].shape[0] - 1
        mask = View(levels[0], levels[0].layout.transposed("yx"), "yx", {"c": count})
        levels = [level.cropped(Window.whole((count, *level.shape[1:]))) for level in levels]
        levels = [level.transposed("yx") if count == 1 else level for level in levels]
        lists = {key: metadata[key][:count] for key in PER_CHANNEL if isinstance(metadata.get(key), list)}
        metadata = without(metadata, "alpha") | lists
    layout = replace(levels[0].layout, metadata=metadata)
    interleaved = has_interleaved_samples(layout)
    dims = [dim for dim in ("tzyxc" if interleaved else "tzcyx") if dim in layout.dims]
    axes = "".join(dims).upper().replace("C", "S" if interleaved else "C")
    ome = needs_ome(layout) or (".ome.tif" in path.name.lower() and mask is None)
    colours = 3 if interleaved and (layout.meaning.is_rgb or layout.meaning.measured == 3) else 1
    extra = ["unspecified"] * (layout.channels - colours if interleaved else 0)
    if metadata.get("alpha") and extra:
        extra[-1] = "assocalpha" if metadata.get("premultiplied") else "unassalpha"
    encoding: dict[str, Any] = {
        "dtype": layout.dtype,
        "tile": (_TILE, _TILE),
        "photometric": "rgb" if colours == 3 else "miniswhite" if metadata.get("white_is_zero") else "minisblack",
        "planarconfig": "contig" if interleaved else None,
        "extrasamples": extra or None,
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "predictor": layout.dtype.kind != "f" and layout.dtype.itemsize < 8,
        "maxworkers": workers,
        "buffersize": 2**23,
    }
    if layout.dtype == np.uint16 and 8 < metadata.get("bit_depth", 16) < 16 and not ome:
        # In 16 bits, other programs would show it nearly black. Packed samples cannot be compressed.
        encoding |= {"bitspersample": metadata["bit_depth"], "compression": None, "predictor": None}
    with tifffile.TiffWriter(path, bigtiff=layout.nbytes > _BIG, ome=ome) as file:
        for index, level in enumerate(raster.transposed(dims) for raster in levels):
            if index:
                role: dict[str, Any] = {"subfiletype": 1, "metadata": None}
            else:
                role = {"subifds": len(levels) - 1 or None, "software": "tilerestore"} | write_options(
                    layout, axes, ome
                )
            file.write(_tiles(level), shape=level.shape, **encoding, **role)
        if mask is not None:
            packing: dict[str, Any] = {"tile": encoding["tile"], "compression": "zlib", "metadata": None}
            valid = (tile != 0 for tile in _tiles(mask))
            file.write(valid, shape=mask.shape, dtype=bool, photometric="mask", subfiletype=4, **packing)


def _tiles(raster: Raster) -> Iterator[np.ndarray]:
    y = raster.dims.index("y")
    piece = (*(1,) * y, _TILE, _TILE * _TILES_A_READ, *raster.shape[y + 2 :])
    for _, window in Window.whole(raster.shape).cells(piece):
        pixels = raster.read(window.clip(raster.shape))[(0,) * y]
        for left in range(0, pixels.shape[1], _TILE):
            yield pixels[:, left : left + _TILE]
