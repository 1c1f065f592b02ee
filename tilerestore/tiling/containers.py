"""Takes a NumPy array, a Dask array, a DataArray or a path, and gives results back in the same kind of container."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilerestore.errors import InputError
from tilerestore.io.axes import Dims, axis_name, named, standard_order
from tilerestore.io.formats import open_raster
from tilerestore.io.metadata import ALPHA, GEOMETRY, PER_CHANNEL, Metadata, resampled, without
from tilerestore.io.paths import is_path
from tilerestore.io.raster import ArrayRaster, Layout, Raster
from tilerestore.tiling import wrappers

ImageLike = Any
_OPENED = "size_when_opened"
_FILLS = ("_FillValue", "missing_value")  # The CF conventions' names for `nodata`.


@dataclass(frozen=True)
class Image:
    """A caller's image: its pixels with the axes in standard order, and how it came."""

    raster: Raster
    dims: Dims
    """Our names for the axes, in the caller's order."""
    lazy: bool
    original: Any = None
    """What the caller gave, if that is a file, or has labels, a unit or a mask for results to keep."""

    def empty(self, layout: Layout) -> np.ndarray:
        """Return an array for a result, in standard order but laid out in memory in the caller's."""
        order = self._order(layout)
        return np.empty(layout.transposed(order).shape, layout.dtype).transpose(
            [order.index(dim) for dim in layout.dims]
        )

    def wrap(self, pixels: Any, layout: Layout, regridded: bool) -> ImageLike:
        """Give a result the caller's order of axes, and the caller's labels where they still hold."""
        order = self.dims
        if self._order(layout) != layout.dims:  # Left untouched, a lazy result still knows the job that makes it.
            pixels = pixels.transpose([layout.dims.index(dim) for dim in self._order(layout)])
        pixels = pixels[0] if pixels.ndim > len(order) else pixels
        if self.original is None:
            return pixels
        regridded = regridded or layout.shape[-2:] != self.raster.shape[-2:]
        if wrappers.is_wrapped(self.original):
            return wrappers.rewrapped(self.original, pixels, layout.metadata, regridded)
        if isinstance(self.original, Raster):
            return labelled(pixels, layout.transposed(order))
        theirs, before = dict(zip(self.dims, self.original.dims)), self.raster.metadata
        changed = {key: value for key, value in layout.metadata.items() if value is not before.get(key)}
        attrs = without(self.original.attrs, *(set(before) - set(layout.metadata))) | changed
        if "nodata" in changed:
            attrs |= {key: changed["nodata"] for key in _FILLS if key in attrs}
        moved = {theirs[dim] for dim in self.dims if regridded and dim in ("y", "x")}
        moved |= {theirs["c"]} if layout.channels != self.raster.layout.channels and "c" in theirs else set()
        coords = {name: coord for name, coord in self.original.coords.items() if not moved & set(coord.dims)}
        result = type(self.original)(pixels, coords, [theirs.get(dim, dim) for dim in order], attrs=attrs)
        result.name = self.original.name
        return result

    def stacked(self, axis: str) -> Image:
        """Return how to give back results that have a new first axis."""
        original = self.original if isinstance(self.original, Raster) else None
        if wrappers.is_instance(self.original, "xarray", "DataArray"):
            original = self.original.expand_dims(axis)
        return replace(self, dims=(axis, *self.dims), original=original)

    def _order(self, layout: Layout) -> Dims:
        """Return the caller's axes, after the y that a lone line is given."""
        return (*(dim for dim in layout.dims if dim not in self.dims), *self.dims)


def labelled(pixels: Any, layout: Layout) -> Any:
    """Return a DataArray. Its coordinates count from 0, so that a slice of it still knows where it lies."""
    import xarray

    coords = {dim: (dim, np.arange(size), {_OPENED: size}) for dim, size in layout.sizes.items() if dim in tuple("cyx")}
    result = xarray.DataArray(pixels, coords, layout.dims, attrs=dict(layout.metadata))
    result.name = None
    return result


def as_image(image: ImageLike, channel_axis: int | str | None = None, spatial: int = 2) -> Image:
    """Work out which axis is which, refusing to guess."""
    if isinstance(image, Image):
        return image
    if is_path(image):
        image = open_raster(image)
    if isinstance(image, Raster):
        raster = image.transposed(_working_order(image.dims, spatial))
        return Image(raster, image.dims, lazy=True, original=image)
    if wrappers.is_wrapped(image):
        pixels, metadata = wrappers.unwrapped(image)
        dims = _axis_names(pixels.shape, None, channel_axis, spatial)
        return Image(ArrayRaster(pixels, dims, metadata).transposed(_working_order(dims, spatial)), dims, False, image)
    data_array = image if wrappers.is_instance(image, "xarray", "DataArray") else None
    pixels = image if data_array is None else image.data
    dims = _axis_names(np.shape(pixels), None if data_array is None else data_array.dims, channel_axis, spatial)
    raster = _raster(pixels, dims, {} if data_array is None else _metadata(data_array, dims))
    lazy = wrappers.is_instance(pixels, "dask.array", "Array") or wrappers.is_instance(pixels, "zarr", "Array")
    return Image(raster.transposed(_working_order(dims, spatial)), dims, lazy, data_array)


def _raster(pixels: Any, dims: Dims, metadata: Metadata) -> Raster:
    if wrappers.is_instance(pixels, "zarr", "Array"):
        import dask.array

        pixels = dask.array.from_zarr(pixels)
    if wrappers.is_instance(pixels, "dask.array", "Array"):
        return _dask_raster(pixels, dims, metadata)
    return ArrayRaster(np.asarray(pixels), dims, metadata)


def _dask_raster(pixels: Any, dims: Dims, metadata: Metadata) -> Raster:
    from tilerestore.tiling.copying import Copy
    from tilerestore.tiling.lazy import DaskRaster, origin

    found = origin(pixels)
    if found and isinstance(found[0].operation, Copy):
        return found[0].sources[0].renamed(dims, metadata)  # As it was opened, so tasks can read their own windows.
    return DaskRaster(pixels, dims, metadata)


def _working_order(dims: Dims, spatial: int) -> Dims:
    axes = "zyx"[-spatial:]
    if not set(axes) <= set(dims):
        raise InputError(f"This needs the axes {', '.join(axes)}, but the image has {', '.join(dims)}.")
    dims = dims if "y" in dims else ("y", *dims)
    return tuple(sorted(standard_order(dims), key=lambda dim: 2 if dim in (*axes, "y") else dim == "c"))


def _axis_names(
    shape: Sequence[int], labels: Sequence[Any] | None, channel_axis: int | str | None, spatial: int
) -> Dims:
    names = [axis_name(label) for label in labels or [None] * len(shape)]
    if channel_axis is not None:
        axis = list(labels).index(channel_axis) if labels and channel_axis in labels else channel_axis
        if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
            raise InputError(f"channel_axis={channel_axis!r} is not an axis of an image of shape {tuple(shape)}.")
        if names[axis] in ("y", "x"):
            raise InputError(f"channel_axis={channel_axis!r} is the image's {names[axis]} axis.")
        names = [None if name == "c" else name for name in names]
        names[axis] = "c"
    elif len(shape) > spatial and shape[-1] <= 4 and names[-1] is None and "c" not in names and "x" not in names:
        raise InputError(
            f"The last axis of this {tuple(shape)} array looks like channels. Pass channel_axis=-1 if it is, "
            "or label the axes with a DataArray if it is not."
        )
    if len(shape) - names.count("c") < spatial or len(set(named(names))) < len(shape):
        raise InputError(
            f"An image needs {spatial} distinct axes besides its channels, but its shape is {tuple(shape)}."
        )
    return named(names)


def _metadata(image: Any, dims: Dims) -> Metadata:
    """Return a DataArray's attributes, brought up to date with any slicing since it was opened."""
    metadata = without(image.attrs, *_FILLS)
    for key in (key for key in _FILLS if image.attrs.get(key) is not None):
        metadata.setdefault("nodata", np.ravel(image.attrs[key])[0].item())
    opened = {dim: image.coords[dim] for dim in "cyx" if dim in image.coords and _OPENED in image.coords[dim].attrs}
    if "c" in opened and (kept := np.atleast_1d(opened["c"]).tolist()) != list(
        range(count := opened["c"].attrs[_OPENED])
    ):
        for key in (key for key in PER_CHANNEL if isinstance(metadata.get(key), list | tuple)):
            metadata[key] = [metadata[key][channel] for channel in kept]
        if kept != list(range(count - metadata.get("alpha", False))):
            metadata = without(metadata, "icc_profile", "extra_samples")
        if kept[-1] != count - 1 or len(kept) == 1:
            metadata = without(metadata, *ALPHA)
        if "gdal_tags" in metadata:
            metadata["gdal_tags"] = [tag for tag in metadata["gdal_tags"] if "sample" not in tag]
    channels = dict(zip(dims, image.shape)).get("c", 1)
    metadata = without(
        metadata, *(key for key in PER_CHANNEL if np.shape(metadata.get(key, 0)) not in ((), (channels,)))
    )
    start, step = {}, {}
    for dim in set(opened) - {"c"}:
        positions = np.atleast_1d(opened[dim])
        steps = set(np.diff(positions).tolist())
        if positions.dtype.kind != "i" or len(steps) > 1:
            return without(metadata, *GEOMETRY)
        start[dim], step[dim] = int(positions[0]), steps.pop() if steps else 1
    return resampled(metadata, start, step, dict(zip(dims, image.shape)))


def as_mask(mask: ImageLike | None, image: Image) -> Raster | None:
    """Return a mask that is shaped as the caller's image is, or as one plane of it."""
    if mask is None:
        return None
    sizes = image.raster.layout.sizes
    is_file = is_path(mask)
    shape = open_raster(mask).shape if is_file else np.shape(mask)
    for dims in (image.dims, [dim for dim in image.dims if dim != "c"], ("y", "x")):
        if shape == tuple(sizes[dim] for dim in dims):
            raster = (
                open_raster(mask) if is_file else _raster(mask.data if hasattr(mask, "dims") else mask, tuple(dims), {})
            )
            return raster.renamed(dims).in_standard_order()
    raise InputError(f"exclude has the shape {shape}, which is neither the image's nor its {sizes['y'], sizes['x']}.")
