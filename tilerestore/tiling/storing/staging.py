"""An output's life: refused, resumed or found finished; built under another name; published when whole."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tilerestore.errors import BusyError, InputError, TilerestoreError
from tilerestore.io.paths import flush, followed, is_remote, listing, make_folder, remove, write_whole
from tilerestore.version import __version__

FORMAT = 2


class Staging:
    """The locked folder ``OUTPUT.partial``, where one run at a time builds an output.

    Its work lies in a subfolder named after the settings, so that tasks left over from another run cannot reach it.
    """

    def __init__(self, destination: Path, fingerprint: str, overwrite: bool) -> None:
        self.name, self._overwrite = destination, overwrite
        self.destination = destination = followed(destination)
        self._root = destination.with_name(f"{destination.name}.partial")
        self._identity = {"format": FORMAT, "fingerprint": fingerprint, "version": __version__}
        self._lock = None if is_remote(destination) else FileLock(self._root / "lock", timeout=0)
        self.folder = self._root / f"{fingerprint}-{__version__}"
        self.product = self.folder / f"output{''.join(self.name.suffixes[-2:])}"

    def __enter__(self) -> Staging:
        if self._root.exists() and not self._is_ours():
            raise InputError(
                f"{self._root} is in the way, and is not an unfinished run. Move it, or choose another name."
            )
        try:
            make_folder(self._root)
            if self._lock:
                self._lock.acquire()
        except Timeout:
            raise BusyError(f"Another run is writing {self.destination} now. Wait for it, or stop it.") from None
        except OSError as error:
            raise InputError(f"{self.destination} cannot be written: {error.strerror}.") from error
        try:
            self._claim()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        if self._lock:
            self._lock.release()

    def _is_ours(self) -> bool:
        def known(name: str) -> bool:
            return name in ("lock", "run.json") or name.startswith(".") or name[24:25] == "-"

        return self._root.is_dir() and all(known(entry.name) for entry in self._root.iterdir())

    def _claim(self) -> None:
        manifest = self._root / "run.json"
        earlier = _read_json(manifest)
        is_other = earlier and earlier.get("fingerprint") != self._identity["fingerprint"]
        if is_other and earlier.get("version") == __version__ and not self._overwrite:
            raise InputError(
                f"An unfinished run with other settings or another input is in {self._root}. "
                "Repeat that run to finish it, or drop it with --overwrite (overwrite=True)."
            )
        for entry in self._root.iterdir() if self._root.exists() else ():
            if entry.name not in ("lock", "run.json", self.folder.name):
                remove(entry)
        make_folder(self.folder)
        write_whole(manifest, json.dumps(self._identity).encode())

    def remembered(self, name: str, value: Any = None) -> Any:
        """Return what an earlier attempt saved under `name`. If there is nothing, save `value`."""
        path = self.folder / f"{name}.json"
        if (earlier := _read_json(path)) is None and value is not None:
            write_whole(path, json.dumps(value).encode())
        return value if earlier is None else earlier

    def seal(self) -> None:
        """Make the product ready to publish: whole on the disk, with no half-written files left in it."""
        if is_remote(self.product):
            return
        for path in list(self.product.rglob("*.partial")):
            path.unlink(missing_ok=True)
        for path in list(self.product.rglob("zarr.json")) if self.product.is_dir() else [self.product]:
            flush(path)

    def publish(self) -> None:
        if is_remote(self.destination):
            self._publish_remote()
            return
        if self.destination.is_dir() or (self.product.is_dir() and os.path.lexists(self.destination)):
            remove(self.folder / "replaced")
            self.destination.rename(self.folder / "replaced")
        self.product.replace(self.destination)

    def _publish_remote(self) -> None:
        """Copy, since there is no rename. The image opens only once its root description arrives, last."""
        system, product, destination = self.product.fs, self.product.path, self.destination.path  # type: ignore[attr-defined]
        root = (self.product / "zarr.json").read_bytes()
        if self._overwrite:
            remove(self.destination / "zarr.json")
            remove(self.destination)
        names = [name for name in system.find(product) if name != f"{product}/zarr.json"]
        system.copy(names, [destination + name.removeprefix(product) for name in names])
        write_whole(self.destination / "zarr.json", root)

    def was_publishing(self) -> bool:
        """Tell whether what lies at a remote destination is this run's own interrupted copy."""
        return is_remote(self.destination) and (self.product / "zarr.json").exists()

    def tidy(self) -> None:
        """Remove what a run that was killed just after publishing left behind."""
        if self.folder.exists():
            with contextlib.suppress(TilerestoreError), self:
                self.discard()

    def has_tiles(self) -> bool:
        """Tell whether any work is finished, which a failed run keeps."""
        return any(name.endswith(".npz") for name, *_ in listing(self.folder))

    def discard(self) -> None:
        remove(self.folder)
        remove(self._root)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
