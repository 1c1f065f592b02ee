"""Plots of scans and results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilerestore.errors import InputError
from tilerestore.io.raster import Raster
from tilerestore.kernels.smoothing import smooth
from tilerestore.plots.canvas import axes_or_new, draw, extent, first_plane, thumbnail, usual_range
from tilerestore.tiling.binning import overview
from tilerestore.tiling.containers import ImageLike, as_image
from tilerestore.tiling.graph import GraphRaster
from tilerestore.window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LARGEST_COMPUTED, _MARKED_SIDE = 2048, 400


def plot_image(image: ImageLike, *, channel_axis: int | str | None = None, ax: Axes | None = None) -> Axes:
    """Show an overview of an image's first plane."""
    raster, ax = as_image(image, channel_axis).raster, axes_or_new(ax)
    pixels, window = _overview(raster)
    draw(ax, pixels, window, usual_range(pixels, raster), "")
    return ax


def plot_std(std: ImageLike, *, channel_axis: int | str | None = None, ax: Axes | None = None) -> Axes:
    """Map the standard deviation that `restore` gave, averaged over channels."""
    pixels, window = _overview(as_image(std, channel_axis).raster)
    ax, values = axes_or_new(ax), pixels.mean(0)
    ax.figure.colorbar(
        ax.imshow(values, "magma", vmin=0, vmax=np.nanquantile(values, 0.995), extent=extent(window)), ax=ax
    )
    ax.set(title="standard deviation")
    return ax


def plot_before_after(
    before: ImageLike,
    after: ImageLike,
    *,
    at: Sequence[tuple[int, int]] | None = None,
    size: int = 160,
    channel_axis: int | str | None = None,
    axes: Any = None,
) -> Any:
    """Show overviews and full-size crops: before on the top row, and after below.

    Parameters
    ----------
    at
        The crops' centres (y, x) in `after`. By default, two of the busiest places.
    size
        The crops' side in pixels.
    axes
        Two rows of axes, with a column for the overviews and one for each crop. They are returned.
    """
    from matplotlib import patches

    rasters = [as_image(image, channel_axis).raster for image in (before, after)]
    overviews, shape = [_overview(raster) for raster in rasters], rasters[1].shape[-2:]
    count = len(at) if at else 2 if axes is None else np.shape(axes)[-1] - 1
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(2, count + 1, figsize=(3.6 * (count + 1), 7.4), layout="constrained", squeeze=False)[1]
    if np.shape(axes) != (2, count + 1):
        raise InputError(f"axes must be 2 rows of {count + 1}, not of shape {np.shape(axes)}.")
    centres = at or _busiest(*overviews[1], count)
    limits = [usual_range(pixels, raster) for (pixels, _), raster in zip(overviews, rasters)]
    if max(abs(a - b) for a, b in zip(*limits)) < 0.5 * (limits[0][1] - limits[0][0]):
        limits[1] = limits[0]  # The units are the same, so a fair comparison needs the same scale.
    for row, raster, (pixels, window), shown, title in zip(axes, rasters, overviews, limits, ("before", "after")):
        draw(row[0], pixels, window, shown, title)
        plane = first_plane(raster)
        for ax, centre in zip(row[1:], centres):
            crop = _around(np.multiply(centre, plane.shape[1:]) / shape, size, plane.shape[1:])
            draw(ax, plane.read(Window.whole(plane.shape[:1]) + crop), crop, shown, "x {1}, y {0}".format(*crop.start))
            row[0].add_patch(
                patches.Rectangle(
                    (crop.start[1], crop.start[0]), crop.shape[1], crop.shape[0], fill=False, color="yellow"
                )
            )
    return axes


def preview_figure(before: ImageLike, after: ImageLike, dust: Raster | None = None) -> Figure:
    """Draw `plot_before_after` with no window system, and with each pixel of a crop at least one of the figure's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(16, 8.4), dpi=100, layout="constrained")
    axes = figure.subplots(2, 4, width_ratios=(1.5, 1, 1, 1))
    plot_before_after(before, after, size=min(320, max(as_image(after).raster.shape[-2:]) // 4 + 16), axes=axes)
    if dust:
        plane = first_plane(dust)
        found = overview(plane, math.ceil(max(plane.shape) / _MARKED_SIDE)).pixels[0] > 0
        axes[0, 0].imshow(found[..., None] * np.array([0.0, 1, 0, 1]), extent=extent(Window.whole(plane.shape)))
        axes[0, 0].set(title="before, with the dust in green")
    return figure


def _overview(raster: Raster) -> tuple[np.ndarray, Window]:
    """Return a small picture and the part of the image that it shows."""
    window = Window.whole(raster.shape[-2:])
    if isinstance(raster.root, GraphRaster) and math.prod(window.shape) > _LARGEST_COMPUTED**2:
        window &= Window.whole((_LARGEST_COMPUTED // 2,) * 2)  # Showing all of a lazy result would compute all of it.
        raster = raster.cropped(Window.whole(raster.shape[:-2]) + window)
    return thumbnail(raster), window


def _busiest(pixels: np.ndarray, window: Window, count: int) -> list[tuple[int, int]]:
    grey = np.nan_to_num(pixels.mean(0))
    detail = np.abs(grey - smooth(grey, 1.0))
    busy = smooth(np.minimum(detail, np.quantile(detail, 0.9)), 6.0) * np.outer(*map(np.hanning, grey.shape)) ** 0.3
    y, x = np.indices(grey.shape)
    centres = []
    for _ in range(count):
        top, left = np.unravel_index(busy.argmax(), busy.shape)
        centres.append((int(top * window.shape[0] / grey.shape[0]), int(left * window.shape[1] / grey.shape[1])))
        busy[np.hypot(y - top, x - left) < max(grey.shape) / 4] *= 0.1
    return centres


def _around(centre: np.ndarray, size: int, shape: Sequence[int]) -> Window:
    start = np.clip(centre.astype(int) - size // 2, 0, np.maximum(np.subtract(shape, size), 0))
    return Window.whole((size, size)).shift(start.tolist()).clip(shape)
