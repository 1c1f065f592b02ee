"""Plain Zarr 2 and 3, and OME-Zarr 0.4 and 0.5. Output is OME-Zarr 0.5."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from tilerestore.errors import InputError
from tilerestore.io.identity import file_identity, listing
from tilerestore.io.metadata import LEFT_OUT, RECORD, Metadata, from_json, to_json, without
from tilerestore.io.paths import make_folder, write_whole
from tilerestore.io.raster import Dims, Layout, Raster, guessed_dims, named
from tilerestore.io.shard_codec import encode_shard
from tilerestore.window import Shape, Window

CHUNK = 256
_OURS = "tilerestore_metadata"
_AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_ALIASES = {"channel": "c", "channels": "c", "band": "c", "time": "t"}
_RGB = ("FF0000", "00FF00", "0000FF")


class ZarrRaster(Raster):
    """One Zarr array."""

    def __init__(self, array: zarr.Array, location: Path, dims: Dims, metadata: Metadata, path: Path) -> None:
        super().__init__(Layout(dims, array.shape, np.dtype(array.dtype), metadata), path, array.chunks)
        self._array, self._location = array, location
        self.smallest_level: Path | None = None

    def _read(self, window: Window) -> np.ndarray:
        return np.asarray(self._array[window.slices])

    def identity(self) -> str:
        return file_identity(self._location)

    def reduced(self) -> Raster | None:
        if self.smallest_level is None:
            return None
        array = zarr.open_array(str(self.smallest_level), mode="r")
        return ZarrRaster(array, self.smallest_level, self.dims, self.metadata, self.smallest_level)

    def check_whole(self) -> None:
        """Zarr reads a missing shard as zeros. We write every shard, so one that is missing was lost."""
        expected = math.prod(-(-size // step) for size, step in zip(self.shape, self._array.shards or self.unit))
        found = sum(name.startswith("/c/") and name[-1].isdigit() for name, *_ in listing(self._location))
        if found < expected:
            raise InputError(f"{self.name} is incomplete: it has {found} of its {expected} shards. Copy it again.")


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def holds_only_an_image(folder: Path) -> bool:
    """Tell whether a folder is one array or one pyramid, with no labels, tables or other files beside it."""
    names = [entry.name for entry in folder.iterdir()]
    notes = [(folder / name).read_bytes() for name in ("zarr.json", ".zattrs", ".zarray") if name in names]
    described = any(b'"multiscales"' in note or b'"shape"' in note for note in notes)
    return described and all(re.fullmatch(r"zarr\.json|c|\..*|s?[\d.]+", name) for name in names)


def read(path: Path) -> Raster:
    if not is_zarr(path):
        raise InputError(f"{path} is a folder, but not a finished Zarr image.")
    node, location = zarr.open(str(path), mode="r"), path
    if isinstance(node, zarr.Group) and "bioformats2raw.layout" in _ome(node) and "1" not in node:
        node, location = node["0"], path / "0"
    if isinstance(node, zarr.Group) and "multiscales" in _ome(node):
        return _read_ome(node, location, path)
    if isinstance(node, zarr.Group):
        images = {name: array for name, array in node.arrays() if array.ndim > 1}
        if len(images) != 1:
            inside = ", ".join(sorted(node.keys())[:8]) or "nothing"
            raise InputError(f"{path} is not one image: it holds {inside}. Give the path of one image inside it.")
        ((name, node),) = images.items()
        location = location / name
    labels: Any = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    dims = _known(labels) if labels and {"y", "x"} <= set(labels) else guessed_dims(node.shape)
    return ZarrRaster(node, location, dims, {}, path)


def _ome(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _known(labels: Sequence[str | None]) -> Dims:
    names = [_ALIASES.get(str(label).lower(), str(label).lower()) for label in labels]
    return named([name if name in _AXIS_TYPES else None for name in names])


def _read_ome(group: Any, location: Path, path: Path) -> Raster:
    multiscale = _ome(group)["multiscales"][0]
    dataset = multiscale["datasets"][0]
    array = group[dataset["path"]]
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
    dims = _known(["c" if axis.get("type") == "channel" else axis["name"] for axis in axes])
    scale, origin = np.ones(len(dims)), np.zeros(len(dims))
    for step in dataset.get("coordinateTransformations", []) + multiscale.get("coordinateTransformations", []):
        scale, origin = scale * step.get("scale", 1), origin * step.get("scale", 1) + step.get("translation", 0)
    units = {dim: axis["unit"].removesuffix("s") for dim, axis in zip(dims, axes) if axis.get("unit")}
    labels = [channel.get("label") for channel in _ome(group).get("omero", {}).get("channels", [])]
    found = {
        LEFT_OUT: [name for name in ("labels", "tables") if (location / name).exists()],
        "pixel_size": {dim: float(size) for dim, size in zip(dims, scale) if dim in units or size != 1},
        "pixel_units": units,
        "origin": {dim: float(start) for dim, start in zip(dims, origin) if start},
        "channel_names": labels if all(labels) and len(labels) == dict(zip(dims, array.shape)).get("c", 1) else [],
    }
    metadata = from_json(group.attrs.get(_OURS, {})) | {key: value for key, value in found.items() if value}
    if RECORD in group.attrs:
        metadata[RECORD] = group.attrs[RECORD]
    raster = ZarrRaster(array, location / dataset["path"], dims, metadata, path)
    raster.smallest_level = location / multiscale["datasets"][-1]["path"]
    if RECORD in metadata:
        raster.check_whole()
    return raster


def check(layout: Layout) -> None:
    if not set(layout.dims) <= set(_AXIS_TYPES):
        raise InputError(f"An output holds at most the axes t, c, z, y and x, but this image has {layout.dims}.")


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
        array = zarr.open_array(str(self.location), mode="r")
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
    attributes = {"ome": ome, RECORD: metadata[RECORD], _OURS: to_json(rest)}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_whole(folder / "zarr.json", json.dumps(group, indent=1).encode())


def _display(layout: Layout, smallest: Raster) -> list[dict[str, Any]]:
    """Return how viewers should first show each channel."""
    first = Window.whole([size if dim in "cyx" else 1 for dim, size in smallest.layout.sizes.items()])
    values = smallest.read(first).astype(float)
    values = values[np.isfinite(values) & (values != layout.metadata.get("nodata"))]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    names = layout.metadata.get("channel_names")
    colours = _RGB if layout.channels - layout.metadata.get("alpha", False) == 3 else ()
    return [
        {
            "color": colours[channel] if channel < len(colours) else "FFFFFF",
            "active": channel < layout.channels - layout.metadata.get("alpha", False),
            "window": {"min": min(low, 0.0), "max": high, "start": low, "end": high},
        }
        | ({"label": str(names[channel])} if names else {})
        for channel in range(layout.channels)
    ]
