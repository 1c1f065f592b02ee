"""Reads plain Zarr 2 and 3, and OME-Zarr 0.4 and 0.5."""

from __future__ import annotations

import base64
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore

from tilerestore.errors import InputError
from tilerestore.io.axes import Dims, axis_name, guessed_dims, named
from tilerestore.io.identity import Opened, file_identity
from tilerestore.io.metadata import LEFT_OUT, RECORD, UNITS, Metadata, from_json
from tilerestore.io.paths import is_remote, listing
from tilerestore.io.raster import Layout, Raster
from tilerestore.io.shard_codec import check_shard, has_our_codecs, read_from_shard
from tilerestore.window import Window

OURS = "tilerestore_metadata"
LITTER = r".*/(\.DS_Store|\._[^/]*|Thumbs\.db)"  # What file browsers leave in any folder.


class ZarrRaster(Raster):
    """One Zarr array."""

    def __init__(self, array: zarr.Array, location: Path, dims: Dims, metadata: Metadata, path: Path) -> None:
        super().__init__(Layout(dims, array.shape, np.dtype(array.dtype), metadata), path, array.chunks)
        self._array, self.location = array, location
        self._direct = has_our_codecs(array.metadata.to_dict()) and not is_remote(location)
        self.smallest_level: Path | None = None

    def _read(self, window: Window) -> np.ndarray:
        if not self._direct or self._array.shards is None:
            return np.asarray(self._array[window.slices])
        pixels = np.empty(window.shape, self.dtype)
        for index, shard in window.cells(self._array.shards):
            part, path = shard & window, self.location.joinpath("c", *map(str, index))
            read_from_shard(path, shard, self.unit, part, self._array.fill_value, pixels[part.within(window)])
        return pixels

    def check_intact(self) -> None:
        if self._direct and self._array.shards:
            for index, shard in Window.whole(self.shape).cells(self._array.shards):
                check_shard(self.location.joinpath("c", *map(str, index)), shard, self.unit)

    def identity(self, record_format: int = 2) -> str:
        self.check_unchanged()
        return file_identity(self.location)

    def reduced(self) -> Raster | None:
        if self.smallest_level is None:
            return None
        array = zarr.open_array(store_at(self.smallest_level), mode="r")
        return ZarrRaster(array, self.smallest_level, self.dims, self.metadata, self.smallest_level)

    def check_whole(self) -> None:
        """Zarr reads a missing shard as zeros. We write every shard, so one that is missing may have been lost."""
        expected = math.prod(-(-size // step) for size, step in zip(self.shape, self._array.shards or self.unit))
        found = sum(name.startswith("/c/") and name[-1].isdigit() for name, *_ in listing(self.location))
        if found < expected:
            raise InputError(
                f"{self.name} has only {found} of its {expected} shards. If the copy is incomplete, copy it again. "
                f"If the rest were set to the fill value, which removes them, open {self.location}."
            )


def store_at(path: Path) -> Any:
    """Return a store for the path as it is. Zarr would take its text for a URL."""
    remote: Any = path
    if not is_remote(path):
        return LocalStore(path)
    return FsspecStore(type(remote.fs)(**remote.storage_options, asynchronous=True), path=remote.path)


def is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def our_record(folder: Path) -> dict[str, Any] | None:
    """Return the record in a group of ours, even if its pixels are damaged."""
    try:
        return json.loads((folder / "zarr.json").read_bytes())["attributes"][RECORD]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def holds_only_our_image(folder: Path) -> bool:
    """Tell whether a folder is a pyramid that we wrote, with nothing added."""
    ours = r"(/\d+)?/zarr\.json|/\d+/c[/\d]+|" + LITTER
    return our_record(folder) is not None and all(re.fullmatch(ours, name) for name, *_ in listing(folder))


def read(path: Path) -> Raster:
    raster = _read(path)
    if not is_remote(path):
        notes = (raster.location / name for name in ("zarr.json", ".zarray"))
        raster.opened = Opened(next(note for note in notes if note.exists()))
    return raster


def _read(path: Path) -> ZarrRaster:
    if not is_zarr(path):
        raise InputError(f"{path} is a folder, but not a finished Zarr image.")
    node, location = zarr.open(store_at(path), mode="r"), path
    if isinstance(node, zarr.Group) and (listed := _ome(node).get("plate") or _ome(node).get("well")):
        first = f"{listed['wells'][0]['path']}/0" if "wells" in listed else listed["images"][0]["path"]
        raise InputError(f"{path} is an OME-Zarr plate or well of many images. Give one, such as {path / first}.")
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
    if len(set(dims := guessed_dims(node.shape, labels or ()))) < len(dims):
        raise InputError(f"{path} has the axes {', '.join(labels)}, of which two mean the same.")
    return ZarrRaster(node, location, dims, _conventions(node), path)


def _conventions(array: Any) -> Metadata:
    """Return what the CF conventions' attributes, which xarray writes, say of the values."""
    found = {key: array.attrs[key] for key in UNITS if key in array.attrs}
    fill = array.attrs.get("_FillValue", array.attrs.get("missing_value"))
    if fill is None and "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.zarr_format == 2:
        fill = array.metadata.fill_value
    if isinstance(fill, str) and fill.endswith("="):
        (fill,) = np.frombuffer(base64.b64decode(fill), "<f8")
    return found | ({} if fill is None else {"nodata": float(fill)})


def _ome(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _read_ome(group: Any, location: Path, path: Path) -> ZarrRaster:
    multiscale = _ome(group)["multiscales"][0]
    dataset = multiscale["datasets"][0]
    array = group[dataset["path"]]
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
    dims = named(["c" if axis.get("type") == "channel" else axis_name(axis["name"]) for axis in axes])
    scale, origin = np.ones(len(dims)), np.zeros(len(dims))
    for step in dataset.get("coordinateTransformations", []) + multiscale.get("coordinateTransformations", []):
        scale, origin = scale * step.get("scale", 1), origin * step.get("scale", 1) + step.get("translation", 0)
    units = {dim: axis["unit"].removesuffix("s") for dim, axis in zip(dims, axes) if axis.get("unit")}
    channels = _ome(group).get("omero", {}).get("channels", [])
    channels = channels if len(channels) == dict(zip(dims, array.shape)).get("c", 1) else []
    labels, colours = ([channel.get(key) for channel in channels] for key in ("label", "color"))
    is_coloured = OURS not in group.attrs and all(re.fullmatch("[0-9A-Fa-f]{6}", str(each)) for each in colours)
    found = {
        LEFT_OUT: [name for name in ("labels", "tables") if (location / name).exists()],
        "pixel_size": {dim: float(size) for dim, size in zip(dims, scale) if dim in units or size != 1},
        "pixel_units": units,
        "origin": {dim: float(start) for dim, start in zip(dims, origin) if start},
        "channel_names": labels if all(labels) else [],
        "channel_colours": colours if is_coloured else [],
    }
    metadata = (
        _conventions(array)
        | from_json(group.attrs.get(OURS, {}))
        | {key: value for key, value in found.items() if value}
    )
    if RECORD in group.attrs:
        metadata[RECORD] = group.attrs[RECORD]
    raster = ZarrRaster(array, location / dataset["path"], dims, metadata, path)
    raster.smallest_level = location / multiscale["datasets"][-1]["path"]
    if RECORD in metadata:
        raster.check_whole()
    return raster
