"""Writes OME-Zarr 0.5, a whole shard at a time."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from tilerestore.errors import InputError
from tilerestore.io.axes import Dims
from tilerestore.io.metadata import RECORD, UNITS, Metadata, to_json, without
from tilerestore.io.paths import listing, make_folder, write_whole
from tilerestore.io.raster import Layout, Raster
from tilerestore.io.shard_codec import encode_shard
from tilerestore.io.zarr_reader import OURS, ZarrRaster, store_at
from tilerestore.window import Shape, Window

CHUNK = 256
_AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_RGB = ("FF0000", "00FF00", "0000FF")


def check(layout: Layout) -> None:
    if not set(layout.dims) <= set(_AXIS_TYPES):
        raise InputError(f"An output holds at most the axes t, c, z, y and x, but this image has {layout.dims}.")


def holds(layout: Layout) -> set[str]:
    return {"pixel_size", "channel_names", "channel_colours", "nodata", *_conventions(layout)}


def _conventions(layout: Layout) -> dict[str, Any]:
    """Return the CF conventions' attributes, from which xarray finds the physical values and the holes."""
    found = to_json({key: layout.metadata[key] for key in UNITS if np.isscalar(layout.metadata.get(key))})
    if (nodata := layout.meaning.nodata) is not None and np.isfinite(nodata):
        found["missing_value"] = layout.dtype.type(nodata).item()
    return found


def _stored_order(dims: Dims) -> Dims:
    return tuple(dim for dim in _AXIS_TYPES if dim in dims)


class ZarrSink:
    """An array that tiles are written to. Each tile is one shard, so each shard has one writer."""

    def __init__(self, location: Path, layout: Layout, tile: Shape, scratch: bool) -> None:
        self.location, self.layout = location, layout
        self._dims = _stored_order(layout.dims)
        self._order = [layout.dims.index(dim) for dim in self._dims]
        self._shape = layout.transposed(self._dims).shape
        self._chunk = tuple(min(CHUNK, size) if dim in "yx" else 1 for dim, size in zip(self._dims, self._shape))
        sides = [min(tile[axis], size) for axis, size in zip(self._order, self._shape)]
        self._shard = tuple(-(-side // chunk) * chunk for side, chunk in zip(sides, self._chunk))
        self._compressor: Any = "lz4" if scratch else "zstd"
        described: dict[str, Any] = {}
        zarr.create_array(
            described,
            shape=self._shape,
            dtype=layout.dtype,
            chunks=self._chunk,
            shards=self._shard,
            compressors=[BloscCodec(cname=self._compressor, clevel=1, shuffle="shuffle"), Crc32cCodec()],  # type: ignore[arg-type]
            dimension_names=self._dims,
            attributes=_conventions(layout),
        )
        self._description = described["zarr.json"].to_bytes()

    def create(self) -> None:
        make_folder(self.location)
        write_whole(self.location / "zarr.json", self._description)

    def shard_name(self, window: Window) -> str:
        start = window.transposed(self._order).start
        return "/".join(["c", *(str(a // size) for a, size in zip(start, self._shard))])

    def shard(self, window: Window) -> Path:
        return self.location / self.shard_name(window)

    def shard_sizes(self) -> dict[str, int]:
        return {name[1:]: size for name, size, _ in listing(self.location)}

    def write(self, window: Window, pixels: np.ndarray) -> bytes:
        """Write the shard that `window` is, so that it outlasts a crash, and return its bytes."""
        stored = window.transposed(self._order)
        _, shard = next(stored.cells(self._shard))
        assert shard.clip(self._shape) == stored, "Tasks that share a shard would lose each other's pixels."
        content = encode_shard(pixels.transpose(self._order), self._shard, self._chunk, self._compressor)
        make_folder(self.shard(window).parent)
        write_whole(self.shard(window), content, durable=True)
        return content

    def raster(self) -> Raster:
        array = zarr.open_array(store_at(self.location), mode="r")
        written = ZarrRaster(array, self.location, self._dims, self.layout.metadata, self.location)
        return written.transposed(self.layout.dims)


def write(folder: Path, levels: Sequence[Raster], metadata: Metadata, workers: int) -> None:
    """Describe the arrays 0, 1, ... of `folder`, each half the size of the last, as one OME-Zarr image."""
    layout = replace(levels[0].layout, metadata=metadata)
    dims = _stored_order(layout.dims)
    sizes, units, origin = (metadata.get(key, {}) for key in ("pixel_size", "pixel_units", "origin"))
    datasets = []
    for level in range(len(levels)):
        scale = [sizes.get(dim, 1.0) * (2**level if dim in "yx" else 1) for dim in dims]
        # A coarse pixel's centre lies in the middle of the pixels that it averages.
        shift = [origin.get(dim, 0.0) + (size - sizes.get(dim, 1.0)) / 2 for dim, size in zip(dims, scale)]
        steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": shift}]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    axes = [{"name": dim, "type": _AXIS_TYPES[dim]} | ({"unit": units[dim]} if dim in units else {}) for dim in dims]
    ome = {
        "version": "0.5",
        "multiscales": [{"name": "image", "axes": axes, "datasets": datasets, "type": "mean"}],
        "omero": {"channels": _display(layout, levels[-1])},
    }
    rest = without(metadata, RECORD, "pixel_size", "pixel_units", "origin", "channel_names")
    attributes = {"ome": ome, RECORD: metadata[RECORD], OURS: to_json(rest)}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_whole(folder / "zarr.json", json.dumps(group, indent=1).encode())


def _display(layout: Layout, smallest: Raster) -> list[dict[str, Any]]:
    """Return how viewers should first show each channel."""
    first = Window.whole([size if dim in "cyx" else 1 for dim, size in smallest.layout.sizes.items()])
    values = smallest.read(first)
    values = values[np.isfinite(values) & ~layout.meaning.is_nodata(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    names = layout.metadata.get("channel_names")
    colours = layout.metadata.get("channel_colours") or (
        _RGB if layout.meaning.is_rgb or layout.meaning.measured == 3 else ()
    )
    return [
        {
            "color": colours[channel] if channel < len(colours) else "FFFFFF",
            "active": channel < layout.meaning.measured,
            "window": {"min": min(low, 0.0), "max": high, "start": low, "end": high},
        }
        | ({"label": str(names[channel])} if names else {})
        for channel in range(layout.channels)
    ]
