"""Short texts that change when a file, an array or a setting does. They decide what a run may reuse."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tilerestore.window import Shape, Window

_HASHED_WHOLE = 2**26
_HASHED_ENDS = 2**20


def digest(value: Any) -> str:
    """Hash anything that JSON can hold, and arrays."""
    text = json.dumps(value, sort_keys=True, default=_describe)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.shape} {value.dtype} {hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()}"
    return repr(value)


def file_identity(path: Path) -> str:
    """Identify a small file by its content; a large one by its size, time and both ends; a folder by its listing."""
    if path.is_dir():
        return digest(sorted(listing(path)))
    status = path.stat()
    with path.open("rb") as file:
        if status.st_size <= _HASHED_WHOLE:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
        head = file.read(_HASHED_ENDS)
        file.seek(-_HASHED_ENDS, 2)
        return digest([status.st_size, status.st_mtime_ns, hashlib.sha256(head + file.read()).hexdigest()])


def listing(folder: Path) -> Iterator[tuple[str, int, str]]:
    """Yield the name, size and version of each file below a local or remote folder."""
    from fsspec.core import url_to_fs

    system, root = url_to_fs(str(folder))
    system.invalidate_cache()
    for name, entry in system.find(root, detail=True).items():
        yield name.removeprefix(root), entry["size"], str(entry.get("ETag") or entry.get("mtime"))


def pixel_hash(pixels: np.ndarray, start: Shape) -> int:
    """Hash a block that begins at `start`. Blocks' hashes add up, modulo 2**64, to the same value for any chunking."""
    total = 0
    steps = (*(1,) * (pixels.ndim - 2), 256, 4096)[-pixels.ndim :]
    for _, cell in Window.whole(pixels.shape).cells(steps):
        part = pixels[cell.slices]
        bits = part.astype(np.float64).view(np.uint64)
        bits ^= bits >> np.uint64(32)
        for axis in reversed(range(pixels.ndim)):
            first = start[axis] + cell.start[axis] + (axis << 32)
            weights = np.arange(first + 1, first + 1 + part.shape[axis], dtype=np.uint64) * np.uint64(
                0x9E3779B97F4A7C15
            )
            weights = (weights ^ weights >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
            bits = bits @ (weights ^ weights >> np.uint64(32) | np.uint64(1))
        total += int(bits)
    return total % 2**64
