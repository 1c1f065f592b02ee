"""A corrector's Zarr format: numbers and names in the group's attributes, and each array beside them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from tilerestore.errors import InputError
from tilerestore.io.identity import digest
from tilerestore.io.paths import listing
from tilerestore.io.raster import reading
from tilerestore.io.zarr_reader import LITTER, store_at
from tilerestore.tiling.storing.destinations import check_replaceable
from tilerestore.tiling.storing.staging import Staging
from tilerestore.version import __version__

FORMAT = 2
_KEY = "tilerestore_corrector"
# What is stored of each part. A change here is a new FORMAT, and `load` must go on reading the earlier ones.
_SCHEMA = {
    "Corrector": ("chain", "spatial_ndim", "report", "dtypes", "thumbnail", "record", "calibration"),
    "Chain": ("shape", "frame", "warp", "binning", "tone", "flat", "filters", "colour", "keeps_colour", "offset"),
    "Mesh": ("grid", "values", "first"),
    "Grid": ("origin", "spacing", "counts"),
    "Tone": ("gamma", "toe", "white"),
    "Flat": ("black", "gain"),
    "FilterField": ("mesh", "size"),
    "Colour": ("coefficients", "low", "high"),
    "Report": (
        "error_before",
        "error_after",
        "coverage",
        "error_map",
        "residual_map",
        "coverage_map",
        "crops",
        "error_elsewhere",
        "failed_map",
    ),
    "Calibration": ("camera", "encoding", "facts", "blur", "sheet", "sheet_shape"),
    "Camera": ("shape", "frame", "dark", "gain", "sharpening", "warp", "colour"),
    "Matrix": ("powers", "matrix"),
}


def describe(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Turn a corrector's part into what JSON holds, moving its arrays into `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if (kind := type(value).__name__) in _SCHEMA:
        parts = {key: describe(getattr(value, key), f"{name}.{key}".strip("."), arrays) for key in _SCHEMA[kind]}
        return {"type": kind} | parts
    if isinstance(value, tuple):
        return [describe(item, f"{name}.{n}", arrays) for n, item in enumerate(value)]
    return {"plain": value} if isinstance(value, dict) else value.item() if isinstance(value, np.generic) else value


def _rebuild(described: Any, arrays: dict[str, np.ndarray], types: dict[str, type]) -> Any:
    if isinstance(described, list):
        return tuple(_rebuild(item, arrays, types) for item in described)
    if not isinstance(described, dict):
        return described
    if (kind := described.get("type")) is None:
        return arrays[described["array"]] if "array" in described else described["plain"]
    return types[kind](**{key: _rebuild(described[key], arrays, types) for key in _SCHEMA[kind] if key in described})


def _holds_only_a_corrector(folder: Path) -> bool:
    ours = r"/zarr\.json|/(chain|report|thumbnail|calibration)[\w.]*/(zarr\.json|c[/\d]*)|" + LITTER
    return read_header(folder) is not None and all(re.fullmatch(ours, name) for name, *_ in listing(folder))


def read_header(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads((path / "zarr.json").read_bytes())["attributes"][_KEY]
    except (OSError, ValueError, KeyError):
        return None


def check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".zarr":
        raise InputError(f"A corrector is a Zarr folder, so {path} must end with .zarr.")
    check_replaceable(path, overwrite, _holds_only_a_corrector)


def save(corrector: Any, path: Path, overwrite: bool) -> None:
    arrays: dict[str, np.ndarray] = {}
    content = describe(corrector, "", arrays)
    header = {"format": FORMAT, "version": __version__, "digest": digest([content, arrays]), "content": content}
    if (read_header(path) or {}).get("digest") == header["digest"] and not overwrite:
        return
    check_destination(path, overwrite)
    with Staging(path, str(header["digest"]), overwrite=True) as staging:
        group = zarr.create_group(store_at(staging.product), overwrite=True)
        for name, array in arrays.items():
            group.create_array(name, data=array, compressors=[BloscCodec(shuffle="shuffle"), Crc32cCodec()])
        group.attrs[_KEY] = header
        staging.seal()
        check_destination(path, overwrite)
        staging.publish()
        staging.discard()


def load(path: Path, types: Iterable[type]) -> Any:
    if (header := read_header(path)) is None:
        problem = "is not a corrector. Make one with `tilerestore fit`" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}.")
    if header.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {header.get('format')}, but this version reads up to {FORMAT}. Upgrade tilerestore."
        )
    with reading(path):
        arrays = {name: np.asarray(array[...]) for name, array in zarr.open_group(store_at(path), mode="r").arrays()}
        if digest([header["content"], arrays]) != header["digest"]:
            raise InputError(f"{path} is damaged or incomplete: its contents do not match its checksum. Copy it again.")
        if header["format"] == 1 and "thumbnail" in arrays:  # It had one. The keys that it lacks have defaults.
            arrays["thumbnail"] = arrays["thumbnail"][None]
        return _rebuild(header["content"], arrays, {kind.__name__: kind for kind in types})
