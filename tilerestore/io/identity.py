"""Short texts that change when a file, an array or a setting does. They decide what a run may reuse."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from tilerestore.errors import ChangedError
from tilerestore.io.paths import listing
from tilerestore.window import Shape, Window

_HASHED_WHOLE = 2**26
_HASHED_ENDS = 2**20
_THOROUGH, _QUICK = (1024, 2**16), (16, 2**14)  # How many pieces of a file are compared, and their bytes.


def digest(value: Any) -> str:
    """Hash anything that JSON can hold, and arrays."""
    text = json.dumps(value, sort_keys=True, default=_describe)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.shape} {value.dtype} {hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()}"
    return repr(value)


def file_identity(path: Path, record_format: int = 2) -> str:
    """Identify a small file by its content, a large one by pieces from all over it, and a folder by its listing."""
    if path.is_dir():
        return digest(sorted(listing(path)))
    status = path.stat()
    with path.open("rb") as file:
        if status.st_size <= _HASHED_WHOLE:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
        if record_format > 1:
            return _pieces(path, *_THOROUGH)
        head = file.read(_HASHED_ENDS)
        file.seek(-_HASHED_ENDS, 2)
        return digest([status.st_size, status.st_mtime_ns, hashlib.sha256(head + file.read()).hexdigest()])


def _pieces(path: Path, count: int, length: int) -> str:
    size = path.stat().st_size
    hashed = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in np.unique(np.linspace(0, max(size - length, 0), count).astype(int)).tolist():
            file.seek(start)
            hashed.update(file.read(length))
    return hashed.hexdigest()[:24]


class Opened:
    """A file as it was when it was opened. What was learnt from it then holds only while it stays so."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp, self._content = self._now(), _pieces(path, *_QUICK)

    def _now(self) -> tuple[int, ...]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def check(self) -> None:
        if (stamp := self._now()) != self._stamp and _pieces(self._path, *_QUICK) != self._content:
            raise ChangedError(f"{self._path} has changed since it was opened. Open it, or run this, again.")
        self._stamp = stamp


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
