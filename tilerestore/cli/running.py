"""Runs a stored job for a command: progress on standard error, and a closing summary."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilerestore.cli.options import Running
from tilerestore.display import as_lines

if TYPE_CHECKING:
    from tilerestore.jobs.steps import Step
    from tilerestore.tiling.operation import Job
    from tilerestore.tiling.options import RunOptions
    from tilerestore.tiling.running.progress import Progress
    from tilerestore.tiling.storing.stored import Stored

_LOG_SECONDS = 30
_MUCH_CLIPPED = 0.25


def run_step(
    step: Step,
    source: str,
    outputs: Sequence[str],
    running: Running,
    preview: str | None = None,
    samples: str | None = None,
) -> None:
    from tilerestore.io.formats import open_raster
    from tilerestore.tiling.running.memory import check_readable

    check_readable(raster := open_raster(source), running.memory)
    job, dtype = step.plan(raster, None, Path(), len(outputs) > 1)
    if samples:
        _write_samples(job, samples, outputs, running)
    write(job, dtype, outputs, running, preview)


def _write_samples(job: Job, name: str, others: Sequence[str], running: Running) -> None:
    from tilerestore.io.paths import as_path
    from tilerestore.restoration.job import all_samples

    drawn = all_samples(job)
    drawn.other_inputs = [*job.other_inputs, *map(as_path, others)]
    write(
        drawn,
        "float32",
        [name],
        replace(running, dtype=None, rescale=False, json=False, quiet=running.quiet or running.json),
    )


def write(job: Job, dtype: Any, outputs: Sequence[str], running: Running, preview: str | None = None) -> None:
    """Store a job's outputs, as `dtype` unless the user chose another."""
    from tilerestore.tiling.region import in_region, parse_region
    from tilerestore.tiling.rescaling import rescaled
    from tilerestore.tiling.running.clusters import Cluster
    from tilerestore.tiling.storing.stored import store, usual_dtype

    job = in_region(job, running.region)
    job = rescaled(job, dtype or job.outputs[0].dtype, running.dtype) if running.rescale else job
    cluster = Cluster(running.scheduler, running.workers, running.memory, running.timeout)
    picture = _picture(preview, job, outputs, running.overwrite) if preview else None
    with reporting(running.quiet) as progress, cluster.connect(running.dry_run) as limits:
        options: RunOptions = {
            "tile": running.tile,
            "dtype": running.dtype or usual_dtype(job, dtype, outputs[0]),
            "overwrite": running.overwrite,
            "dry_run": running.dry_run,
            "progress": progress,
        }
        stored = store(job, outputs, options | limits)
    if picture and not running.dry_run:
        from tilerestore.plots import preview_figure

        before, marks = job.sources[0], job.marks
        if running.region and not job.regrids:
            before = before.cropped(parse_region(running.region, before.shape))
            marks = marks and marks.cropped(parse_region(running.region, marks.shape))
        picture.save(preview_figure(before, stored.paths[0], marks))
    clipped = stored.record.get("clipped", 0) / math.prod(job.outputs[0].shape)
    # A restored page whose paper was clipped is brighter than white, and no option would help.
    if clipped > _MUCH_CLIPPED and (running.dtype or job.operation.name != "restore"):
        way_out = "Use a wider --dtype" if running.rescale else "Add --rescale, or use a wider --dtype"
        print(f"tilerestore: {clipped:.0%} of the values did not fit, and were clipped. {way_out}.", file=sys.stderr)
    if running.json or running.dry_run or not running.quiet:
        facts, data = _summary(stored, running.dry_run, clipped)
        show(facts | ({"drew": str(picture.path)} if picture and not running.dry_run else {}), data, running.json)


def _picture(name: str, job: Job, outputs: Sequence[str], overwrite: bool) -> Any:
    from tilerestore.io.paths import as_path
    from tilerestore.tiling.storing.picture import Picture

    return Picture(name, as_path(outputs[0]), [*job.files, *map(as_path, outputs)], overwrite)


def show(facts: dict[str, str], data: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(data, indent=2) if as_json else as_lines(facts))


def used_facts(used: dict[str, Any]) -> dict[str, str]:
    """Describe what a run's settings came to, once if every channel has the same."""
    facts = {}
    for name, value in used.items():
        values = ["none" if each is None else str(each) for each in (value if isinstance(value, list) else [value])]
        facts[name] = values[0] if len(set(values)) == 1 else "; ".join(values)
    return facts


def _summary(stored: Stored, dry_run: bool, clipped: float) -> tuple[dict[str, str], dict[str, Any]]:
    status = "already finished" if stored.plan is None else "would write" if dry_run else "wrote"
    facts = {status: ", ".join(map(str, stored.paths))} | used_facts(stored.record["used"])
    if dropped := stored.record.get("dropped"):
        facts["not kept"] = "; ".join(dropped)
    if stored.plan and dry_run:
        facts |= stored.plan.facts()
    elif stored.plan:
        kept = f", {stored.reused} kept from an earlier run" if stored.reused else ""
        facts["tasks"] = f"{stored.plan.facts()['tasks']} on {stored.plan.workers} worker(s){kept}"
        facts |= {"clipped": f"{stored.record['clipped']:,} values ({clipped:.2%})", "time": f"{stored.seconds:.1f} s"}
    data = {
        "status": status,
        "outputs": list(map(str, stored.paths)),
        "seconds": stored.seconds,
        "reused": stored.reused,
    }
    return facts, data | {"plan": stored.plan and asdict(stored.plan)} | stored.record


@contextlib.contextmanager
def reporting(quiet: bool) -> Iterator[Progress | None]:
    """Yield a progress callback: a bar on a terminal, and an occasional plain line in a log."""
    from tilerestore.tiling.running.progress import shown

    with shown(not quiet and (sys.stderr.isatty() or _Lines()), keep=False) as progress:
        yield progress


@contextlib.contextmanager
def notices(quiet: bool) -> Iterator[None]:
    """Print what the library logs, such as that it is compiling."""
    logger, handler = logging.getLogger("tilerestore"), logging.NullHandler() if quiet else _Notices(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # Looked up each time, since the bars redirect it.


class _Lines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._last > _LOG_SECONDS or (
            done == total and stage not in ("pyramid", "retile", "fit")
        ):
            self._last = time.monotonic()
            print(f"{stage}: {done} of {total}", file=sys.stderr)
