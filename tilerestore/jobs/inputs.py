"""Finds a job's inputs, and tells whether they have finished arriving."""

import glob
import os
import re
import time
from pathlib import Path

from tilerestore.errors import InputError
from tilerestore.io.paths import as_path, is_remote


def matches(pattern: str, folder: Path) -> list[Path]:
    """Find files and Zarr folders, whatever the letter case of their names."""
    whole = as_path(pattern, folder)
    if whole.exists():
        return [whole]
    depth = next((n for n, part in enumerate(Path(pattern).parts) if glob.has_magic(part)), None)
    if depth is None:
        return [whole]  # It is reported as missing, with the other failures.
    rest = Path(pattern).parts[depth:]
    base = whole.parents[len(rest) - 1]
    if not base.is_dir() and not is_remote(base):
        raise InputError(f"The folder {base}, where the inputs {pattern!r} are sought, does not exist.")
    caseless = re.sub(
        r"\[.*?\]|[a-zA-Z]", lambda m: m[0] if m[0][0] == "[" else f"[{m[0].lower()}{m[0].upper()}]", "/".join(rest)
    )
    return [
        path
        for path in base.glob(caseless)
        if (path.is_file() or path.suffix.lower() == ".zarr")
        and not path.name.startswith(".")
        and not any(part.lower().endswith((".partial", ".zarr")) for part in path.parts[len(base.parts) : -1])
    ]


def age(source: Path) -> float:
    """Return the seconds since anything in a file or folder changed. Copies keep the old mtime, but not the ctime."""
    if is_remote(source) or not source.exists():
        return float("inf")
    changed = (os.stat(path) for path in (source, *(source.rglob("*") if source.is_dir() else ())))
    return max(time.time() - max(status.st_ctime for status in changed), 0)
