"""Writes tiled TIFF as a stream, with a pyramid and as BigTIFF when large."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tilerestore.io.metadata import Metadata
from tilerestore.io.raster import Raster
from tilerestore.io.tiff_tags import has_interleaved_samples, needs_ome, write_options
from tilerestore.window import Window

_TILE = 256
_TILES_A_READ = 16
_BIG = 2**31  # Half the limit of classic TIFF, to leave room for the pyramid and for noise that does not compress.


def write(path: Path, levels: Sequence[Raster], metadata: Metadata, workers: int) -> None:
    layout = replace(levels[0].layout, metadata=metadata)
    interleaved = has_interleaved_samples(layout)
    dims = [dim for dim in ("tzyxc" if interleaved else "tzcyx") if dim in layout.dims]
    axes = "".join(dims).upper().replace("C", "S" if interleaved else "C")
    ome = needs_ome(layout) or ".ome.tif" in path.name.lower()
    colours = 3 if interleaved and layout.channels - metadata.get("alpha", False) == 3 else 1
    extra = ["unspecified"] * (layout.channels - colours if interleaved else 0)
    if metadata.get("alpha") and extra:
        extra[-1] = "assocalpha" if metadata.get("premultiplied") else "unassalpha"
    encoding: dict[str, Any] = {
        "dtype": layout.dtype,
        "tile": (_TILE, _TILE),
        "photometric": "rgb" if colours == 3 else "minisblack",
        "planarconfig": "contig" if interleaved else None,
        "extrasamples": extra or None,
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "predictor": layout.dtype.kind != "f" and layout.dtype.itemsize < 8,
        "maxworkers": workers,
        "buffersize": 2**23,
    }
    with tifffile.TiffWriter(path, bigtiff=layout.nbytes > _BIG, ome=ome) as file:
        for index, level in enumerate(raster.transposed(dims) for raster in levels):
            if index:
                role: dict[str, Any] = {"subfiletype": 1, "metadata": None}
            else:
                role = {"subifds": len(levels) - 1 or None, "software": "tilerestore"} | write_options(
                    layout, axes, ome
                )
            file.write(_tiles(level), shape=level.shape, **encoding, **role)


def _tiles(raster: Raster) -> Iterator[np.ndarray]:
    y = raster.dims.index("y")
    piece = (*(1,) * y, _TILE, _TILE * _TILES_A_READ, *raster.shape[y + 2 :])
    for _, window in Window.whole(raster.shape).cells(piece):
        pixels = raster.read(window.clip(raster.shape))[(0,) * y]
        for left in range(0, pixels.shape[1], _TILE):
            yield pixels[:, left : left + _TILE]
