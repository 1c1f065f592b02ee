"""Encodes and decodes our Zarr 3 shards in the calling thread.

Zarr itself passes every chunk through one event loop, which caps the speed of all threads together. Its writer also
reads an existing shard to merge with it, which fails on a damaged one.
"""

import os
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import imagecodecs
import numpy as np

from tilerestore.window import Shape, Window

_ABSENT = 2**64 - 1


def encode_shard(pixels: np.ndarray, shard: Shape, chunk: Shape, compressor: str) -> bytes:
    """Return Blosc chunks and their index, each followed by its CRC-32C. `pixels` may stop short of the shard."""
    index = np.full((*np.floor_divide(shard, chunk), 2), _ABSENT, "<u8")
    parts, offset = [], 0
    for place, window in Window.whole(pixels.shape).cells(chunk):
        values = np.ascontiguousarray(window.take(pixels, Window.whole(pixels.shape), "constant"))
        packed = imagecodecs.blosc_encode(
            values, 1, compressor=compressor, shuffle=1, typesize=values.itemsize, numthreads=1
        )
        parts.append(_sealed(bytes(packed)))
        index[place] = offset, len(parts[-1])
        offset += len(parts[-1])
    return b"".join([*parts, _sealed(index.tobytes())])


def has_our_codecs(description: dict[str, Any]) -> bool:
    """Tell whether an array with this metadata has shards that are named and laid out as `encode_shard`'s are."""
    codecs = description.get("codecs", ())
    if [codec["name"] for codec in codecs] != ["sharding_indexed"] or description.get("storage_transformers"):
        return False
    sharding = codecs[0]["configuration"]
    inner = [*sharding["codecs"], *sharding["index_codecs"]]
    return (
        [codec["name"] for codec in inner] == ["bytes", "blosc", "crc32c", "bytes", "crc32c"]
        and all(codec.get("configuration", {}).get("endian", "little") == "little" for codec in inner)
        and sharding["index_location"] == "end"
        and description["chunk_key_encoding"] == {"name": "default", "configuration": {"separator": "/"}}
    )


def read_from_shard(path: Path, shard: Window, chunk: Shape, part: Window, fill: Any, out: np.ndarray) -> None:
    """Decode the chunks of `shard` that `part` touches, and put its pixels in `out`."""
    if not path.exists():
        out[...] = fill
        return
    part = part.shift([-a for a in shard.start])
    with path.open("rb") as file:
        index = _index(file, shard, chunk)
        for place, cell in part.cells(chunk):
            (offset, length), common, values = index[place].tolist(), cell & part, fill
            if offset != _ABSENT:
                file.seek(offset)
                plain = imagecodecs.blosc_decode(_unsealed(file.read(length)), numthreads=1)
                values = np.frombuffer(plain, out.dtype).reshape(chunk)[common.within(cell)]
            out[common.within(part)] = values


def check_shard(path: Path, shard: Window, chunk: Shape) -> None:
    """Find a shard that is cut short, from the index at its end."""
    with path.open("rb") as file:
        _index(file, shard, chunk)


def _index(file: BinaryIO, shard: Window, chunk: Shape) -> np.ndarray:
    counts = np.floor_divide(shard.shape, chunk)
    file.seek(max(file.seek(0, os.SEEK_END) - 16 * counts.prod() - 4, 0))
    return np.frombuffer(_unsealed(file.read()), "<u8").reshape(*counts, 2)


def _unsealed(content: bytes) -> bytes:
    if _sealed(body := content[:-4]) != content:
        raise ValueError("a checksum does not match")
    return body


def _sealed(content: bytes) -> bytes:
    return content + google_crc32c.value(content).to_bytes(4, "little")
