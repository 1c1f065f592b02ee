"""The bounded, repeatable sample from which everything is estimated."""

from __future__ import annotations

import math

import numpy as np

from tilerestore.io.axes import Dims
from tilerestore.io.metadata import has_no_data
from tilerestore.io.raster import Raster
from tilerestore.tiling.operation import as_planes
from tilerestore.window import Window

_MOST_PLANES = 3


def sample_windows(raster: Raster, side: int, count: int) -> list[Window]:
    """Return up to about `count` windows, each of one plane with all its channels, fixed by the image's shape."""
    leading = [size for dim, size in raster.layout.sizes.items() if dim not in ("c", "y", "x")]
    numbers = np.unique((np.arange(_MOST_PLANES) + 0.5) * math.prod(leading) // _MOST_PLANES).astype(int)
    height, width = raster.shape[-2:]
    count = max(count // len(numbers), 1)
    rows = max(min(round(math.sqrt(count * height / width)), count, height // side), 1)
    columns = max(min(count // rows, width // side), 1)
    shape = (min(side, height), min(side, width))
    # Cell centres keep clear of a scan's rim, where film holders and labels are.
    tops, lefts = (
        [int((cell + 0.5) * size / cells - length / 2) for cell in range(cells)]
        for size, cells, length in zip((height, width), (rows, columns), shape)
    )
    channels = Window.whole([raster.layout.channels] if "c" in raster.dims else [])
    planes = [
        Window.whole([1] * len(leading)).shift([int(i) for i in np.unravel_index(n, leading)])
        if leading
        else Window((), ())
        for n in numbers
    ]
    return [
        plane + channels + Window.whole(shape).shift((top, left)) for plane in planes for top in tops for left in lefts
    ]


def read_sample(raster: Raster, windows: list[Window], exclude: Raster | None = None) -> np.ndarray:
    """Return the windows as floats of shape (channel, window, y, x), with NaN where there is no data."""
    pixels = np.stack([as_planes(part) for part in raster.read_many(windows)], axis=1)
    missing = ~np.isfinite(pixels) | has_no_data(pixels, raster.metadata)
    if exclude is not None:
        parts = exclude.read_many([mask_window(window, raster.dims, exclude.dims) for window in windows])
        missing |= np.stack([as_planes(part) for part in parts], axis=1) != 0
    return np.where(missing | (np.abs(pixels) >= 1e30 if pixels.itemsize > 2 else False), np.nan, pixels.astype(float))


def usual_sample(raster: Raster, exclude: Raster | None = None) -> np.ndarray:
    """Return the sample that the noise and the prior are estimated from."""
    return read_sample(raster, sample_windows(raster, 128, 25), exclude)


def mask_window(window: Window, dims: Dims, mask_dims: Dims) -> Window:
    """Return the part of a mask that goes with a window of the image. A mask may lack the image's first axes."""
    return window.transposed(map(dims.index, mask_dims))


def colour_channels(raster: Raster, sample: np.ndarray) -> int:
    """Count the channels before the alpha, if there is one.

    A file says which it has. In a bare array, the last of two or four is alpha if it alone is free of noise.
    """
    count = raster.layout.channels
    if "alpha" in raster.metadata or raster.path or count not in (2, 4) or min(sample.shape[2:]) < 2:
        return count - (count > 1 and bool(raster.metadata.get("alpha")))
    smooth = np.mean(
        np.abs(np.diff(np.diff(sample, axis=2), axis=3)) <= 1e-6 * np.abs(sample[..., 1:, 1:]), axis=(1, 2, 3)
    )
    return count - bool(smooth[-1] > 0.9 and smooth[:-1].max() < 0.9)
