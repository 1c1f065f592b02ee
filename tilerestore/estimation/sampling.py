"""The bounded, repeatable sample from which everything is estimated."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from tilerestore.io.axes import Dims
from tilerestore.io.raster import Layout, Raster
from tilerestore.tiling.operation import as_planes
from tilerestore.window import PLASTIC, Shape, Window

_MOST_PLANES = 3
_ROUNDS = 12  # At most this many times the wanted number of windows are looked at in search of the picture.
_SEARCH = 2048
_STRUCTURE = 0.5  # White noise's means over 4 x 4 pixels vary by a quarter of its pixels' standard deviation.


class Sample(NamedTuple):
    """Windows of an image, and their pixels as floats (channel, window, y, x), with NaN for no data."""

    windows: list[Window]
    values: np.ndarray


def plane_shape(layout: Layout) -> Shape:
    return tuple(size for dim, size in layout.sizes.items() if dim not in ("c", "y", "x"))


def _places(shape: Shape, side: int, count: int) -> list[Window]:
    """Return up to `count` windows that do not overlap, of which any first few are spread over the whole plane."""
    size = [min(side, length) for length in shape]
    grid = np.floor_divide(shape, size)
    steps = np.arange(8 * count)[:, None] / [PLASTIC, PLASTIC**2]
    cells = list(dict.fromkeys(map(tuple, ((0.5 + steps) % 1 * grid).astype(int).tolist())))[:count]
    corners = ((np.array(cells) + 0.5) * shape / grid - np.divide(size, 2)).astype(int)
    return [Window.whole(size).shift(corner) for corner in corners.tolist()]


def _in_plane(raster: Raster, number: int) -> Window:
    """Return the first axes of a window that lies in one plane, with all its channels."""
    leading = plane_shape(raster.layout)
    plane = Window.whole([1] * len(leading)).shift([int(index) for index in np.unravel_index(number, leading or 1)])
    return plane + Window.whole([raster.layout.channels] if "c" in raster.dims else [])


def spread_sample(raster: Raster, side: int, count: int, exclude: Raster | None = None) -> Sample:
    """Return up to `count` windows from all over a few planes, whatever they show."""
    planes = _some_planes(raster)
    places = _places(raster.shape[-2:], side, max(count // len(planes), 1))
    return _read(raster, [_in_plane(raster, number) + place for number in planes for place in places], exclude)


def lattice_sample(raster: Raster, side: int, count: int, exclude: Raster | None = None) -> tuple[Shape, Sample]:
    """Cut the first plane into about `count` equal cells. Return their layout, and a window in each, row by row."""
    shape = np.array(raster.shape[-2:])
    size = np.minimum(side, shape)
    lattice = np.clip(np.rint(shape * math.sqrt(count / shape.prod())), 1, np.minimum(shape // size, count)).astype(int)
    corners = ((np.argwhere(np.ones(lattice)) + 0.5) * shape / lattice - size / 2).astype(int)
    windows = [_in_plane(raster, 0) + Window.whole(size.tolist()).shift(corner) for corner in corners.tolist()]
    return tuple(lattice.tolist()), _read(raster, windows, exclude)


def find_picture(
    raster: Raster, side: int, count: int, exclude: Raster | None = None, plane: int | None = None
) -> Sample:
    """Return up to `count` windows of one plane, or of a few, looking further while too many show nothing."""
    planes = _some_planes(raster) if plane is None else [plane]
    places = _places(raster.shape[-2:], side, _ROUNDS * count)
    waiting = [_in_plane(raster, number) + place for place in places for number in planes]
    found: list[tuple[int, Window, np.ndarray]] = []
    for first in range(0, min(len(waiting), _ROUNDS * count), count):
        windows, values = _read(raster, waiting[first : first + count], exclude)
        found += [(_emptiness(pixels), window, pixels) for window, pixels in zip(windows, values.swapaxes(0, 1))]
        found = sorted(found, key=lambda each: each[0])[:count]
        if sum(emptiness == 0 for emptiness, *_ in found) >= count / 2:
            break
    if all(np.isnan(pixels[0]).all() for *_, pixels in found) and (
        last := _any_data(raster, planes, places[0].shape, exclude)
    ):
        return last
    return Sample([window for _, window, _ in found], np.stack([pixels for *_, pixels in found], 1))


def _any_data(raster: Raster, planes: list[int], size: Shape, exclude: Raster | None) -> Sample | None:
    """Go through whole planes for a window with data. Only an image that is all but empty needs this."""
    whole = Window.whole(raster.shape[-2:])
    for plane, (_, cell) in itertools.product(planes, whole.cells((_SEARCH, _SEARCH))):
        values = _read(raster, [_in_plane(raster, plane) + (cell & whole)], exclude).values[0, 0]
        if len(known := np.argwhere(~np.isnan(values))):
            corner = np.clip(
                known[len(known) // 2] + cell.start - np.floor_divide(size, 2), 0, np.subtract(whole.shape, size)
            )
            return _read(raster, [_in_plane(raster, plane) + Window.whole(size).shift(corner.tolist())], exclude)
    return None


def _some_planes(raster: Raster) -> list[int]:
    count = math.prod(plane_shape(raster.layout))
    return np.unique((np.arange(_MOST_PLANES) + 0.5) * count // _MOST_PLANES).astype(int).tolist()


def _emptiness(pixels: np.ndarray) -> int:
    """Return 0 for a window that shows a picture, 1 for one of noise alone, and 2 for one that is mostly blank."""
    grey = pixels[: min(len(pixels), 3)].sum(0)
    steps = np.abs(np.diff(grey[::4]))
    if np.mean(steps > 0 if steps.size else 0) < 0.1:
        return 2
    rows, columns = (side // 4 for side in grey.shape)
    means = grey[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4).mean((1, 3))
    means = means[~np.isnan(means)]
    return int(not means.size or means.std() < _STRUCTURE * np.nanmean(steps))


def _read(raster: Raster, windows: list[Window], exclude: Raster | None) -> Sample:
    pixels = np.stack([as_planes(part) for part in raster.read_many(windows)], axis=1)
    missing = ~np.isfinite(pixels) | raster.layout.meaning.holes(pixels)
    if exclude is not None:
        parts = exclude.read_many([mask_window(window, raster.dims, exclude.dims) for window in windows])
        missing |= np.stack([as_planes(part) for part in parts], axis=1) != 0
    missing |= np.abs(pixels) >= 1e30 if pixels.itemsize > 2 else False
    return Sample(windows, np.where(missing, np.nan, pixels.astype(float)))


def usual_sample(raster: Raster, exclude: Raster | None = None, plane: int | None = None) -> np.ndarray:
    """Return the sample that the noise and the prior are estimated from."""
    return find_picture(raster, 128, 16, exclude, plane).values


def mask_window(window: Window, dims: Dims, mask_dims: Dims) -> Window:
    """Return the part of a mask that goes with a window of the image. A mask may lack the image's first axes."""
    return window.transposed(map(dims.index, mask_dims))


def colour_channels(raster: Raster, sample: np.ndarray) -> int:
    """Count the channels before the alpha, if there is one.

    A file says which it has. In a bare array, the last of two or four is alpha if it alone is free of noise.
    """
    count = raster.layout.channels
    if "alpha" in raster.metadata or raster.path or count not in (2, 4) or min(sample.shape[2:]) < 2:
        return raster.layout.meaning.measured
    smooth = np.mean(
        np.abs(np.diff(np.diff(sample, axis=2), axis=3)) <= 1e-6 * np.abs(sample[..., 1:, 1:]), axis=(1, 2, 3)
    )
    return count - bool(smooth[-1] > 0.9 and smooth[:-1].max() < 0.9)
