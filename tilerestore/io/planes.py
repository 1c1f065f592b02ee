"""Views of a raster with axes picked or added."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilerestore.io.raster import Raster, View


def planes_of(raster: Raster, spatial: int) -> Iterator[Raster]:
    """Yield each plane of an image in standard order as (channel, *spatial), without its alpha."""
    axes = ("c", *raster.dims[-spatial:])
    leading = [size if dim not in axes else 1 for dim, size in raster.layout.sizes.items()]
    shape = (raster.layout.meaning.measured, *raster.shape[-spatial:])
    for start in np.ndindex(*leading):
        yield View(raster, replace(raster.layout, dims=axes, shape=shape), axes, dict(zip(raster.dims, start)))
