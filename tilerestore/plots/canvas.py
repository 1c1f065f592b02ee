"""Axes to draw on, and small pictures of large images."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tilerestore.io.planes import planes_of
from tilerestore.io.raster import ArrayRaster, Raster
from tilerestore.tiling.binning import overview
from tilerestore.window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE, _READ_WHOLE = 900, 2**26
_PATCHES, _PATCH = 20, 32


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def first_plane(raster: Raster) -> Raster:
    """Return (channel, y, x) of what a viewer would first show: RGB, or one channel."""
    plane = next(planes_of(raster, 2))
    is_rgb = plane.shape[0] == 3 or raster.layout.meaning.is_rgb
    return plane if plane.shape[0] == 3 else plane.cropped(Window.whole((3 if is_rgb else 1, *plane.shape[1:])))


def thumbnail(raster: Raster) -> np.ndarray:
    """Return a small copy of the first plane: from a pyramid, by averaging, or if it is huge from patches all over."""
    plane = first_plane(raster.reduced() or raster)
    if math.prod(plane.shape[1:]) <= _READ_WHOLE or isinstance(plane.root, ArrayRaster):
        return overview(plane, math.ceil(max(plane.shape[1:]) / _SIDE)).pixels
    counts = [max(round(_PATCHES * size / max(plane.shape[1:])), 1) for size in plane.shape[1:]]
    patch = Window.whole((plane.shape[0], *(min(_PATCH, size) for size in plane.shape[1:])))
    tops, lefts = (
        np.linspace(0, size - side, n).astype(int).tolist()
        for size, side, n in zip(plane.shape[1:], patch.shape[1:], counts)
    )
    return np.block([plane.read_many([patch.shift((0, top, left)) for left in lefts]) for top in tops])


def usual_range(pixels: np.ndarray, raster: Raster) -> tuple[float, float]:
    """Return the values to show as black and white."""
    values = pixels[np.isfinite(pixels) & ~raster.layout.meaning.is_nodata(pixels)]
    if (raster.dtype == np.uint8 or raster.metadata.get("colour_space")) and raster.layout.full_scale:
        return 0, raster.layout.full_scale
    low, high = np.quantile(values, [0.002, 0.998]) if values.size else (0, 1)
    return float(low), float(high if high > low else low + 1)


def draw(ax: Axes, pixels: np.ndarray, window: Window, limits: tuple[float, float], title: str) -> None:
    """Show (channel, y, x) at the place of `window`."""
    shown = np.clip((np.nan_to_num(pixels.astype(float), nan=limits[0]) - limits[0]) / (limits[1] - limits[0]), 0, 1)
    ax.imshow(
        np.moveaxis(shown, 0, -1).squeeze(-1) if len(shown) == 1 else np.moveaxis(shown, 0, -1),
        "gray",
        vmin=0,
        vmax=1,
        extent=extent(window),
    )
    ax.set(title=title, xticks=[], yticks=[])


def extent(window: Window) -> tuple[float, float, float, float]:
    (top, left), (bottom, right) = window.start[-2:], window.stop[-2:]
    return left - 0.5, right - 0.5, bottom - 0.5, top - 0.5
