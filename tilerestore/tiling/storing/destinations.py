"""The one place that decides whether a path may be written over. Commands, jobs, side outputs and S3 all ask here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tilerestore.errors import InputError
from tilerestore.io.formats import open_raster
from tilerestore.io.metadata import RECORD
from tilerestore.io.paths import followed, overlap
from tilerestore.io.raster import reading
from tilerestore.io.zarr_reader import holds_only_our_image, our_record


def check_destinations(destinations: Sequence[Path], inputs: Sequence[Path]) -> None:
    for number, path in enumerate(map(followed, destinations)):
        for other in inputs:
            if overlap(path, other):
                raise InputError(f"The output {path} would replace or change the input {other}. Choose another name.")
        if any(overlap(path, other) for other in destinations[:number]):
            raise InputError(f"Two outputs are both {path}. Give each its own name.")


def stored_record(path: Path) -> dict[str, Any] | None:
    """Return the record of the run that made `path`, if it is an output of ours."""
    try:
        return our_record(path) if path.is_dir() else open_raster(path).metadata.get(RECORD)
    except InputError:
        return None


def is_whole(path: Path) -> bool:
    """Tell whether an output still has all its pixels, from its length or the ends of its shards."""
    try:
        with reading(path):
            open_raster(path).root.check_intact()
    except InputError:
        return False
    return True


def lineage(record: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yield an output's record, then its input's, and so on."""
    while record:
        yield record
        record = record.get("earlier")


def _is_free(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def check_replaceable(
    path: Path, overwrite: bool, is_same_kind: Callable[[Path], bool] = holds_only_our_image, why: str = ""
) -> None:
    """Refuse to write over anything unasked, and ever over a folder that holds anything but our own work."""
    if _is_free(path):
        return
    if path.is_dir() and not is_same_kind(path):
        raise InputError(f"{path} is a folder that holds something else, so it is never replaced. Choose another name.")
    if not overwrite:
        raise InputError(
            f"{path} already exists{why}. Choose another name, or replace it with --overwrite (overwrite=True)."
        )


def check_job_output(path: Path, source: Path) -> None:
    """Nobody sees a job's pattern filled in, so a job replaces only what was made from the same input."""
    if _is_free(path) or not (path.is_file() or (path / "zarr.json").exists()):
        return
    names = {Path(each["path"] or "").name for record in lineage(stored_record(path)) for each in record["inputs"]}
    if source.name not in names:
        raise InputError(
            f"{path} already exists, and tilerestore did not make it from {source.name}, so a job never replaces it. "
            "Move it, or change `output`."
        )
