"""Local and remote paths behind one interface."""

import os
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tilerestore.errors import InputError, require

PathLike = str | os.PathLike[str]
_REQUESTS = 16


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or type(value).__module__.startswith("upath")


def as_path(name: PathLike, folder: Path = Path()) -> Path:
    """Return an absolute path, counting from `folder`, since workers may have another working folder."""
    if not is_path(name):
        raise InputError(f"Expected the path of a file, not {name!r:.60}.")
    if "://" not in str(name):
        return Path(os.path.abspath(folder / os.path.expanduser(name)))
    if not str(name).startswith("s3://"):
        raise InputError(f"{name} is neither a local path nor an s3:// address.")
    require("s3fs", "s3")
    return require("upath", "s3").UPath(str(name).rstrip("/"), use_listings_cache=False)


def is_remote(path: Path) -> bool:
    return "://" in str(path)


def followed(path: Path) -> Path:
    """Return what a symbolic link points to, since that is what writing to its name should change."""
    if is_remote(path):
        return path
    if (target := Path(os.path.realpath(path))).is_symlink():
        raise InputError(f"{path} is a loop of symbolic links. Choose another name.")
    return target if path.is_symlink() else path


def listing(folder: Path) -> Iterator[tuple[str, int, str]]:
    """Yield the name, size and version of each file below a local or remote folder."""
    from fsspec.implementations.local import LocalFileSystem

    remote: Any = folder
    system, root = (remote.fs, remote.path) if is_remote(folder) else (LocalFileSystem(), folder.as_posix())
    system.invalidate_cache()
    for name, entry in system.find(root, detail=True).items():
        yield name.removeprefix(root), entry["size"], str(entry.get("ETag") or entry.get("mtime"))


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    """Write a file so that readers see all of it or none."""
    if is_remote(path):
        path.write_bytes(content)
        return
    path = followed(path)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    temporary.write_bytes(content)
    if durable:
        flush(temporary)
    temporary.replace(path)


def make_folder(path: Path) -> None:
    if not is_remote(path):
        path.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    if is_remote(path):
        remote: Any = path
        with ThreadPoolExecutor(_REQUESTS) as pool:  # One by one, since `rm` takes a name for a pattern.
            list(pool.map(remote.fs.rm_file, [remote.path + name for name, *_ in listing(path)]))
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Make a file survive a crash of the machine."""
    if not is_remote(path):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def overlap(first: Path, second: Path) -> bool:
    """Tell whether two paths are the same file, or one lies inside the other."""
    if not is_remote(first) and not is_remote(second):
        if first.exists() and second.exists() and first.samefile(second):
            return True
        first, second = Path(os.path.realpath(first)), Path(os.path.realpath(second))
    return f"{first}{os.sep}".startswith(f"{second}{os.sep}") or f"{second}{os.sep}".startswith(f"{first}{os.sep}")
