"""Reads plain Zarr 2 and 3, and OME-Zarr 0.4 and 0.5."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from tilerestore.errors import InputError
from tilerestore.io.axes import Dims, axis_name, guessed_dims, named
from tilerestore.io.identity import file_identity, listing
from tilerestore.io.metadata import LEFT_OUT, RECORD, Metadata, from_json
from tilerestore.io.paths import is_remote
from tilerestore.io.raster import Layout, Raster
from tilerestore.io.shard_codec import has_our_codecs, read_from_shard
from tilerestore.window import Window

OURS = "tilerestore_metadata"


class ZarrRaster(Raster):
    """One Zarr array."""

    def __init__(self, array: zarr.Array, location: Path, dims: Dims, metadata: Metadata, path: Path) -> None:
        super().__init__(Layout(dims, array.shape, np.dtype(array.dtype), metadata), path, array.chunks)
        self._array, self._location = array, location
        self._direct = has_our_codecs(array.metadata.to_dict()) and not is_remote(location)
        self.smallest_level: Path | None = None

    def _read(self, window: Window) -> np.ndarray:
        if not self._direct or self._array.shards is None:
            return np.asarray(self._array[window.slices])
        pixels = np.empty(window.shape, self.dtype)
        for index, shard in window.cells(self._array.shards):
            part, path = shard & window, self._location.joinpath("c", *map(str, index))
            read_from_shard(path, shard, self.unit, part, self._array.fill_value, pixels[part.within(window)])
        return pixels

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
    dims = named(list(map(axis_name, labels))) if labels and {"y", "x"} <= set(labels) else guessed_dims(node.shape)
    return ZarrRaster(node, location, dims, {}, path)


def _ome(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _read_ome(group: Any, location: Path, path: Path) -> Raster:
    multiscale = _ome(group)["multiscales"][0]
    dataset = multiscale["datasets"][0]
    array = group[dataset["path"]]
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
    dims = named(["c" if axis.get("type") == "channel" else axis_name(axis["name"]) for axis in axes])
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
    metadata = from_json(group.attrs.get(OURS, {})) | {key: value for key, value in found.items() if value}
    if RECORD in group.attrs:
        metadata[RECORD] = group.attrs[RECORD]
    raster = ZarrRaster(array, location / dataset["path"], dims, metadata, path)
    raster.smallest_level = location / multiscale["datasets"][-1]["path"]
    if RECORD in metadata:
        raster.check_whole()
    return raster
