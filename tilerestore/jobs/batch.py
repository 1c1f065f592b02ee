"""Runs a job file over every scan that it matches. One bad scan never stops the rest."""

from __future__ import annotations

import glob
import json
import logging
import os
import re
import time
from collections import Counter
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tilerestore.errors import BusyError, ClusterError, InputError, TilerestoreError
from tilerestore.io.formats import open_raster, output_format
from tilerestore.io.identity import digest, file_identity
from tilerestore.io.metadata import RECORD
from tilerestore.io.paths import PathLike, as_path, is_remote, make_folder, write_whole
from tilerestore.io.raster import Layout
from tilerestore.jobs.job_file import JobFile, read_job
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.progress import Progress
from tilerestore.tiling.rescaling import rescaled
from tilerestore.tiling.staging import Staging, check_destinations, check_replaceable, stored_record
from tilerestore.tiling.stored import store
from tilerestore.version import __version__

REPORT_FORMAT = 1
log = logging.getLogger(__name__)


def run_job(
    path: PathLike, *, scheduler: str | None = None, dry_run: bool = False, progress: Progress | None = None
) -> dict[str, Any]:
    """Run a job file, write its JSON report and return that.

    Each of the report's "scans" has a "status": done, skipped (already finished), waiting (still being copied in,
    or in another run's hands), failed, or for a dry run, planned. `scheduler` replaces the file's.
    """
    job = read_job(as_path(path))
    cluster = replace(job.cluster, scheduler=scheduler or job.cluster.scheduler)
    batch, started = _Batch(job), datetime.now(UTC).isoformat(timespec="seconds")
    scans = [batch.triage(source) for source in batch.sources]
    pending = [scan for scan in scans if scan["status"] == "pending"]
    report: dict[str, Any] = {"format": REPORT_FORMAT, "version": __version__, "job": str(job.path), "started": started}

    def save() -> None:
        report.update(counts=dict(Counter(scan["status"] for scan in scans)), scans=scans)
        if not dry_run:
            make_folder(batch.report.parent)
            write_whole(batch.report, json.dumps(report, indent=2).encode())

    try:
        if pending:  # A night with nothing to do starts no cluster.
            with cluster.connect(dry_run) as limits:
                saved = time.monotonic()
                for scan in pending:
                    log.info("%s", scan["input"])
                    scan.update(
                        batch.attempt(
                            scan, limits | {"progress": progress, "dry_run": dry_run, "tile": job.outline.tile}
                        )
                    )
                    if time.monotonic() - saved > 30:
                        save()
                        saved = time.monotonic()
    except ClusterError as error:
        for scan in pending:
            if scan["status"] == "pending":
                scan.update(status="failed", message=str(error))
    finally:
        save()
    return report


class _Batch:
    def __init__(self, job: JobFile) -> None:
        self.job, self.folder, outline = job, job.path.parent, job.outline
        self.report = as_path(outline.report or f"{job.path.stem}.report.json", self.folder)
        if self.report.suffix.lower() != ".json":
            raise InputError(f"The report {self.report} must end with .json.")
        patterns = [outline.inputs] if isinstance(outline.inputs, str) else outline.inputs
        found = sorted({source for pattern in patterns for source in _matches(pattern, self.folder)})
        made = {output for source in found for output in self.outputs(source) if output != source}
        self.sources = [source for source in found if source not in made and source not in (self.report, job.path)]
        self._claims = Counter(self.outputs(source)[0] for source in self.sources)
        for output in self.outputs(self.folder / "scan.tif"):
            output_format(output)
        steps = [asdict(step) for step in job.steps]
        # A corrector, PSF or curve that is replaced under the same name is a change of settings too.
        files = [file_identity(file) for step in job.steps for file in step.files(self.folder)]
        self.settings = digest([steps, files, outline.dtype, outline.rescale])

    def outputs(self, source: Path) -> list[Path]:
        stem = re.sub(r"\.ome$", "", source.stem, flags=re.IGNORECASE)
        places = {"stem": stem, "name": source.name, "parent": source.parent.name}
        patterns = filter(None, (self.job.outline.output, self.job.outline.std))
        return [as_path(pattern.format(**places), self.folder) for pattern in patterns]

    def triage(self, source: Path) -> dict[str, Any]:
        """Decide without a cluster whether a scan needs work."""
        outputs = self.outputs(source)
        scan: dict[str, Any] = {"input": str(source), "output": str(outputs[0]), "status": "pending"}
        try:
            if (age := _age(source)) < self.job.outline.settle:
                message = f"It changed {age:.0f} s ago, within `settle`, so it may still be arriving."
                return scan | {"status": "waiting", "message": message}
            if self._claims[outputs[0]] > 1:
                raise InputError(
                    f"Several inputs would be written to {outputs[0]}. Use {{name}} or {{parent}} in `output`."
                )
            raster = open_raster(source)
            if raster.metadata.get(RECORD, {}).get("settings", {}).get("batch", [None])[0] == self.settings:
                return scan | {"status": "skipped", "message": "It is an output of this job."}
            mark = [self.settings, raster.identity()]
            if all((stored_record(output) or {}).get("settings", {}).get("batch") == mark for output in outputs):
                return scan | {"status": "skipped"}
        except (TilerestoreError, OSError) as error:
            return scan | {"status": "failed", "message": str(error)}
        return scan

    def attempt(self, scan: dict[str, Any], options: RunOptions) -> dict[str, Any]:
        start = time.perf_counter()
        try:
            return self._process(as_path(scan["input"]), options) | {"seconds": round(time.perf_counter() - start, 2)}
        except ClusterError:
            raise
        except BusyError as error:
            return {"status": "waiting", "message": str(error)}
        except Exception as error:  # Whatever went wrong with this scan, the night's other scans still run.
            known = isinstance(error, TilerestoreError)
            return {"status": "failed", "message": str(error) if known else f"{type(error).__name__}: {error}"}

    def _process(self, source: Path, options: RunOptions) -> dict[str, Any]:
        outline, outputs, (*earlier, last) = self.job.outline, self.outputs(source), self.job.steps
        mark = [self.settings, open_raster(source).identity()]
        check_destinations(outputs, [source])
        if options["dry_run"]:
            job, _ = self.job.steps[0].plan(source, None, self.folder)
            plan = store(job, outputs[:1], options | {"overwrite": outline.overwrite}).plan
            return {"status": "planned", "first step": plan and asdict(plan)}

        def finish(image: Path, nominal: Layout | None) -> dict[str, Any]:
            job, dtype = last.plan(image, nominal, self.folder, with_std=len(outputs) > 1)
            job = rescaled(job, dtype, outline.dtype) if outline.rescale else job
            job.settings["batch"] = mark
            stored = store(job, outputs, options | {"dtype": outline.dtype or dtype, "overwrite": outline.overwrite})
            return {"status": "done", "used": stored.record["used"], "clipped": stored.record["clipped"]}

        if not earlier:
            return finish(source, None)
        if stored_record(outputs[0]) is None or outline.std is None:
            check_replaceable(outputs[0], outline.overwrite)
        # Results between steps are kept as floats until the last step ends, so that a chain resumes too.
        with Staging(outputs[0].with_name(f"{outputs[0].name}.steps"), digest(mark), overwrite=True) as between:
            image, nominal = source, None
            try:
                for number, step in enumerate(earlier):
                    job, dtype = step.plan(image, nominal, self.folder)
                    (image,) = store(job, [between.folder / f"{number}.zarr"], options).paths
                    nominal = replace(job.outputs[0], dtype=dtype)
                done = finish(image, nominal)
            except InputError:
                between.discard()
                raise
            between.discard()
        return done


def _matches(pattern: str, folder: Path) -> list[Path]:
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


def _age(source: Path) -> float:
    """Return the seconds since anything in a file or folder changed. Copies keep the old mtime, but not the ctime."""
    if is_remote(source) or not source.exists():
        return float("inf")
    changed = (os.stat(path) for path in (source, *(source.rglob("*") if source.is_dir() else ())))
    return max(time.time() - max(status.st_ctime for status in changed), 0)
