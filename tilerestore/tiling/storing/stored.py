"""Runs a job file to file, in flat memory, so that the same call again resumes it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tilerestore.errors import ChangedError, InputError, RunError
from tilerestore.io.formats import ZARR, output_format
from tilerestore.io.identity import digest
from tilerestore.io.metadata import LEFT_OUT, RECORD, to_json, without
from tilerestore.io.paths import PathLike, as_path
from tilerestore.io.raster import Layout, Raster
from tilerestore.io.zarr_writer import ZarrSink
from tilerestore.tiling.copying import copy_job, needs_retiling
from tilerestore.tiling.operation import Job
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.plan import Plan, make_plan, timed
from tilerestore.tiling.running.memory import check_room
from tilerestore.tiling.running.progress import Progress, shown
from tilerestore.tiling.storing.casting import checked_dtype
from tilerestore.tiling.storing.destinations import (
    check_destinations,
    check_replaceable,
    is_whole,
    lineage,
    stored_record,
)
from tilerestore.tiling.storing.pyramid import halving_job
from tilerestore.tiling.storing.shards import Outcome, write_shards
from tilerestore.tiling.storing.staging import FORMAT, Staging
from tilerestore.version import __version__

_PYRAMID_TOP = 1024


@dataclass(frozen=True)
class Stored:
    """What a stored run did."""

    paths: list[Path]
    record: dict[str, Any]
    plan: Plan | None = None
    """None if the outputs were already finished."""
    reused: int = 0
    seconds: float = 0.0


def store(job: Job, outputs: Sequence[PathLike], options: RunOptions) -> Stored:
    """Write the job's outputs, the main one first in `outputs`. A dry run checks and plans, and writes nothing."""
    start = time.perf_counter()
    paths, overwrite = [as_path(name) for name in outputs], options.get("overwrite", False)
    layouts = [_with_dtype(job.outputs[0], options), *job.outputs[1:]]
    said = [each.metadata.get(LEFT_OUT, []) for each in (*(one.layout for one in job.sources[:1]), layouts[0])]
    layouts = [replace(layout, metadata=without(layout.metadata, LEFT_OUT)) for layout in layouts]
    check_destinations(paths, job.files)
    for path, layout in zip(paths, layouts):
        output_format(path).check(layout)
        check_room(
            f"Writing {path.name}",
            output_format(path).copies_held * layout.nbytes,
            options.get("memory"),
            "Write a .tif or .zarr",
        )
    record = _record(job, layouts)
    left_out = dict.fromkeys(words for each in said for words in each)
    record["dropped"] = [*left_out, *output_format(paths[0]).drops(layouts[0])]
    marks = [digest([record["fingerprint"], number]) for number in range(len(paths))]

    def finished() -> list[dict[str, Any] | None]:
        def is_current(path: Path, kept: dict[str, Any] | None, mark: str) -> bool:
            if not kept or kept.get("output") != mark:
                return False
            return is_whole(path) and (kept["version"] == __version__ or not overwrite)

        found = [stored_record(path) for path in paths]
        return [kept if is_current(path, kept, mark) else None for path, kept, mark in zip(paths, found, marks)]

    def check_free(kept: Sequence[object]) -> None:
        for staging, whole in zip(stagings, kept):
            if not whole and not staging.was_publishing():
                check_replaceable(staging.destination, overwrite, why=_difference(staging.destination, record))

    stagings = [Staging(path, record["fingerprint"], overwrite) for path in paths]
    if all(kept := finished()):
        for staging in stagings:
            staging.tidy()
        return Stored(paths, kept[0] or {})
    check_free(kept)
    plan = _plan(job, options, stagings[0].remembered("tile"))
    plan = replace(plan, output_bytes=sum(layout.nbytes for layout in layouts))
    if options.get("dry_run"):
        return Stored(paths, record, timed(job, plan))
    with contextlib.ExitStack() as locks:
        progress = locks.enter_context(shown(options.get("progress")))
        entered: list[Staging] = []
        try:
            entered.extend(locks.enter_context(staging) for staging in stagings)
            check_free(finished())  # Another run may have ended before we held the lock.
            outcomes = _build(job, plan, layouts, stagings, record, marks, options, progress)
            _check_unchanged(job, record)
            for staging in reversed(stagings):
                staging.publish()
        except ChangedError:
            for staging in entered:
                staging.discard()  # Its tiles may mix two versions of the input.
            raise
        except InputError:
            if entered and not entered[0].has_tiles():
                for staging in entered:
                    staging.discard()
            raise
        except OSError as error:
            cause = error.strerror or error
            raise RunError(f"Writing {paths[0]} failed: {cause}. The same command resumes it.") from error
        for staging in stagings:
            staging.discard()
    return Stored(paths, record, plan, sum(outcome.reused for outcome in outcomes), time.perf_counter() - start)


def usual_dtype(job: Job, counted_in: Any, output: PathLike) -> Any:
    """Return the type of a command's output: that which its values are counted in, unless they would outgrow it."""
    holds_floats = not output_format(as_path(output)).copies_held
    is_deep = job.brightens and np.dtype(counted_in).kind != "f" and np.dtype(counted_in).itemsize > 1
    return np.dtype(np.float32) if is_deep and holds_floats else counted_in


def _difference(path: Path, record: dict[str, Any]) -> str:
    """Say why what lies at `path` is not this run's output."""
    if not (earlier := stored_record(path)):
        return ""
    if not is_whole(path):
        return ", but is damaged"
    settings = earlier["settings"], record["settings"]
    changed = sorted(key for key in settings[0] | settings[1] if settings[0].get(key) != settings[1].get(key))
    if not changed and earlier["version"] != __version__:
        return f", and was made by version {earlier['version']}"
    if [each["identity"] for each in earlier["inputs"]] != [each["identity"] for each in record["inputs"]]:
        return ", and was made from another input"
    return f", and was made with another choice of {' and '.join(changed) or 'type, metadata or std output'}"


def _inputs(job: Job) -> list[tuple[int, Raster]]:
    return [(number, source) for number, source in enumerate(job.sources) if source.path or not number]


def _check_unchanged(job: Job, record: dict[str, Any]) -> None:
    """Never publish a mixture of two versions of an input."""
    for (_, source), entry in zip(_inputs(job), record["inputs"]):
        if source.path and source.identity() != entry["identity"]:
            raise ChangedError(f"{source.path} changed during the run, so nothing was written. Run this again.")


def _with_dtype(layout: Layout, options: RunOptions) -> Layout:
    dtype = options.get("dtype")
    layout = layout if dtype is None else replace(layout, dtype=checked_dtype(dtype))
    if layout.dtype.kind == "f" or layout.metadata.get("bit_depth", 0) >= 8 * layout.dtype.itemsize:
        layout = replace(layout, metadata=without(layout.metadata, "bit_depth"))
    low, high = layout.value_range
    nodata = layout.metadata.get("nodata")
    if layout.dtype.kind != "f" and nodata is not None and not (low <= nodata <= high and float(nodata).is_integer()):
        layout = replace(layout, metadata=layout.metadata | {"nodata": float(low)})  # This type cannot hold it.
    return layout


def _record(job: Job, layouts: Sequence[Layout]) -> dict[str, Any]:
    identity, sources = job.identity()
    inputs = [
        {"path": each.path and each.path.name, "identity": sources[n], "shape": each.shape, "dtype": each.dtype.name}
        for n, each in _inputs(job)
    ]
    described = [(out.dims, out.shape, out.dtype.name, to_json(without(out.metadata, RECORD))) for out in layouts]
    record = {
        "format": FORMAT,
        "version": __version__,
        "operation": job.operation.name,
        "settings": job.settings,
        "used": job.used,
        "inputs": inputs,
        "fingerprint": digest([identity, described]),
    }
    earlier = job.sources[0].metadata.get(RECORD) if job.sources else None
    record = to_json(record | ({"earlier": earlier} if earlier else {}))
    for entry in (entry for each in lineage(record) for entry in each["inputs"]):
        entry["path"] = entry["path"] and Path(entry["path"]).name  # Outputs are published, and folders are private.
    return record


def _plan(job: Job, options: RunOptions, tile: list[int] | None) -> Plan:
    """Plan the main pass, and refuse now if a pass before it would not fit."""
    for source in job.sources:
        if needs_retiling(job, source):
            make_plan(copy_job(source), options | {"tile": None})
    return make_plan(job, options, tuple(tile) if tile else None)


def _build(
    job: Job,
    plan: Plan,
    layouts: Sequence[Layout],
    stagings: Sequence[Staging],
    record: dict[str, Any],
    marks: Sequence[str],
    options: RunOptions,
    progress: Progress | None,
) -> list[Outcome]:
    main = stagings[0]

    def side_pass(step: Job, staging: Staging, location: Path, scratch: bool) -> Raster:
        kept = staging.remembered(f"tile-{location.name}")
        own = make_plan(step, options | {"tile": None}, kept and tuple(kept))
        staging.remembered(f"tile-{location.name}", own.tile)
        sink = ZarrSink(location, step.outputs[0], own.tile, scratch)
        write_shards(step, own, [sink], staging.folder / f"done-{location.name}", progress)
        return sink.raster()

    plan = replace(plan, tile=tuple(main.remembered("tile", plan.tile)))
    sources = [
        side_pass(copy_job(source, "retile"), main, main.folder / f"input{n}", True)
        if needs_retiling(job, source)
        else source
        for n, source in enumerate(job.sources)
    ]
    formats = [output_format(staging.name) for staging in stagings]
    folders = [
        staging.product if kind is ZARR else staging.folder / "levels" for staging, kind in zip(stagings, formats)
    ]
    sinks = [
        ZarrSink(folder / "0", layout, plan.tile, kind is not ZARR)
        for folder, layout, kind in zip(folders, layouts, formats)
    ]
    outcomes = write_shards(replace(job, sources=sources), plan, sinks, main.folder / "done", progress)
    record["clipped"] = sum(outcome.clipped for outcome in outcomes)
    for staging, kind, sink, mark in zip(stagings, formats, sinks, marks):
        levels = [sink.raster()]
        while kind.pyramid_above and max(levels[-1].shape[-2:]) > (_PYRAMID_TOP if levels[1:] else kind.pyramid_above):
            levels.append(
                side_pass(halving_job(levels[-1]), staging, sink.location.with_name(str(len(levels))), kind is not ZARR)
            )
        metadata = sink.layout.metadata | {RECORD: record | {"output": mark}}
        kind.module(writing=True).write(staging.product, levels, metadata, plan.workers)
        staging.seal()
    return outcomes
