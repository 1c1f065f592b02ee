"""A corrector's Zarr format: numbers and names in the group's attributes, and each array beside them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from tilerestore.errors import InputError
from tilerestore.io.identity import digest
from tilerestore.io.raster import reading
from tilerestore.tiling.staging import Staging, check_replaceable
from tilerestore.version import __version__

FORMAT = 1
_KEY = "tilerestore_corrector"


def describe(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Turn nested dataclasses into what JSON holds, moving their arrays into `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__} | {
            key: describe(item, f"{name}.{key}".strip("."), arrays) for key, item in fields.items()
        }
    if isinstance(value, tuple):
        return [describe(item, f"{name}.{n}", arrays) for n, item in enumerate(value)]
    return {"plain": value} if isinstance(value, dict) else value.item() if isinstance(value, np.generic) else value


def _rebuild(described: Any, arrays: dict[str, np.ndarray], types: dict[str, type]) -> Any:
    if isinstance(described, list):
        return tuple(_rebuild(item, arrays, types) for item in described)
    if not isinstance(described, dict):
        return described
    if "type" not in described:
        return arrays[described["array"]] if "array" in described else described["plain"]
    return types[described["type"]](
        **{key: _rebuild(item, arrays, types) for key, item in described.items() if key != "type"}
    )


def read_header(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads((path / "zarr.json").read_bytes())["attributes"][_KEY]
    except (OSError, ValueError, KeyError):
        return None


def check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() != ".zarr":
        raise InputError(f"A corrector is a Zarr folder, so {path} must end with .zarr.")
    check_replaceable(path, overwrite, lambda folder: read_header(folder) is not None)


def save(corrector: Any, path: Path, overwrite: bool) -> None:
    arrays: dict[str, np.ndarray] = {}
    content = describe(corrector, "", arrays)
    header = {"format": FORMAT, "version": __version__, "digest": digest([content, arrays]), "content": content}
    if (read_header(path) or {}).get("digest") == header["digest"] and not overwrite:
        return
    check_destination(path, overwrite)
    with Staging(path, str(header["digest"]), overwrite=True) as staging:
        group = zarr.create_group(str(staging.product), overwrite=True)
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
    if header.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {header.get('format')}, but this version reads {FORMAT}. Upgrade tilerestore."
        )
    with reading(path):
        arrays = {name: np.asarray(array[...]) for name, array in zarr.open_group(str(path), mode="r").arrays()}
        if digest([header["content"], arrays]) != header["digest"]:
            raise InputError(f"{path} is damaged or incomplete: its contents do not match its checksum. Copy it again.")
        return _rebuild(header["content"], arrays, {kind.__name__: kind for kind in types})
