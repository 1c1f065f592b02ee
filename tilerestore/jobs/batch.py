"""Runs a job file over every scan that it matches. One bad scan never stops the rest."""

from __future__ import annotations

import json
import logging
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tilerestore.choices import stated
from tilerestore.errors import BusyError, ClusterError, InputError, TilerestoreError
from tilerestore.io.formats import open_raster, output_format
from tilerestore.io.identity import digest, file_identity
from tilerestore.io.metadata import LEFT_OUT, RECORD
from tilerestore.io.paths import PathLike, as_path, followed, make_folder, write_whole
from tilerestore.io.raster import Layout, Raster
from tilerestore.jobs.inputs import age, matches
from tilerestore.jobs.job_file import JobFile, read_job
from tilerestore.restoration.job import all_samples
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.plan import make_plan, timed
from tilerestore.tiling.rescaling import rescaled
from tilerestore.tiling.running.memory import check_readable
from tilerestore.tiling.running.progress import Progress
from tilerestore.tiling.storing.destinations import (
    check_destinations,
    check_job_output,
    check_replaceable,
    is_whole,
    stored_record,
)
from tilerestore.tiling.storing.staging import FORMAT, Staging
from tilerestore.tiling.storing.stored import Stored, store, usual_dtype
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
        found = sorted({source for pattern in patterns for source in matches(pattern, self.folder)})
        made = {output for source in found for output in self.outputs(source) if output != source}
        self.sources = [source for source in found if source not in made and source not in (self.report, job.path)]
        self._claims = Counter(followed(output) for source in self.sources for output in self.outputs(source))
        for output in self.outputs(self.folder / "scan.tif"):
            output_format(output)
        # A corrector, PSF or curve that is replaced under the same name is a change of settings too.
        files = [file for step in job.steps for file in step.files(self.folder)]
        check_destinations([self.report], files)
        if self.report.exists() and not _is_report(self.report):
            raise InputError(f"{self.report} is not a job's report, so it is never replaced. Change `report`.")
        rest = [[file_identity(file) for file in files], outline.dtype, outline.rescale]
        self.settings = digest([[step.keys() for step in job.steps], *rest])
        self._settings_in = {1: digest([list(map(stated, job.steps)), *rest]), FORMAT: self.settings}

    def _is_ours(self, record: dict[str, Any] | None, raster: Raster | None = None) -> bool:
        """Tell whether this job's steps made a record, and if `raster` is given, from that."""
        if not record or not (mark := record["settings"].get("batch")):
            return False
        is_same_input = raster is None or mark[1] == raster.identity(record["format"])
        return mark[0] == self._settings_in.get(record["format"]) and is_same_input

    def outputs(self, source: Path) -> list[Path]:
        stem = re.sub(r"\.ome$", "", source.stem, flags=re.IGNORECASE)
        places = {"stem": stem, "name": source.name, "parent": source.parent.name}
        patterns = self.job.outline.patterns
        return [as_path(pattern.format(**places), self.folder) for pattern in patterns]

    def triage(self, source: Path) -> dict[str, Any]:
        """Decide without a cluster whether a scan needs work."""
        outputs = self.outputs(source)
        scan: dict[str, Any] = {"input": str(source), "output": str(outputs[0]), "status": "pending"}
        try:
            if (seconds := age(source)) < self.job.outline.settle:
                message = f"It changed {seconds:.0f} s ago, within `settle`, so it may still be arriving."
                return scan | {"status": "waiting", "message": message}
            for output in (each for each in outputs if self._claims[followed(each)] > 1):
                raise InputError(
                    f"Several inputs would be written to {output}. Use {{name}} or {{parent}} in its name."
                )
            raster = open_raster(source)
            if self._is_ours(raster.metadata.get(RECORD)):
                return scan | {"status": "skipped", "message": "It is an output of this job."}
            if all(self._is_ours(stored_record(output), raster) and is_whole(output) for output in outputs):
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
        if (triaged := self.triage(source))["status"] != "pending":  # Another run may have done it since.
            return triaged
        check_readable(raster := open_raster(source), options.get("memory"))
        mark = [self.settings, raster.identity()]
        check_destinations(outputs, [source])
        for output in outputs:
            check_job_output(output, source)

        def finish(image: Raster, nominal: Layout | None) -> Stored:
            job, dtype = last.plan(image, nominal, self.folder, with_std=bool(outline.std))
            job.settings["batch"] = mark
            if outline.samples:
                store(all_samples(job), outputs[-1:], options | {"overwrite": outline.overwrite})
            job = rescaled(job, dtype, outline.dtype) if outline.rescale else job
            stored_as = outline.dtype or usual_dtype(job, dtype, outputs[0])
            return store(
                job, outputs[: len(job.outputs)], options | {"dtype": stored_as, "overwrite": outline.overwrite}
            )

        if earlier and (stored_record(outputs[0]) is None or not outputs[1:]):
            check_replaceable(outputs[0], outline.overwrite)
        if options["dry_run"]:
            if earlier:
                job, _ = earlier[0].plan(raster, None, self.folder)
            plan = timed(job, make_plan(job, options)) if earlier else finish(raster, None).plan
            return {"status": "planned", "first step": plan and asdict(plan)}
        stored = self._chain(raster, mark, options, finish) if earlier else finish(raster, None)
        used = stored.record["used"] | ({"not kept": dropped} if (dropped := stored.record.get("dropped")) else {})
        return {"status": "done", "used": used, "clipped": stored.record["clipped"]}

    def _chain(self, image: Raster, mark: list[str], options: RunOptions, finish: Callable[..., Stored]) -> Stored:
        """Keep the results between steps as floats until the last step ends, so that a chain resumes too."""
        assert image.path
        output, nominal, dropped = self.outputs(image.path)[0], None, []
        with Staging(output.with_name(f"{output.name}.steps"), digest(mark), overwrite=True) as between:
            try:
                for number, step in enumerate(self.job.steps[:-1]):
                    job, dtype = step.plan(image, nominal, self.folder)
                    dropped += image.metadata.get(LEFT_OUT, [])
                    image = open_raster(store(job, [between.folder / f"{number}.zarr"], options).paths[0])
                    nominal = replace(job.outputs[0], dtype=dtype)
                stored = finish(image.renamed(image.dims, image.metadata | {LEFT_OUT: dropped}), nominal)
            except InputError:
                if not between.has_tiles():
                    between.discard()
                raise
            between.discard()
        return stored


def _is_report(path: Path) -> bool:
    try:
        return {"format", "job", "scans"} <= set(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
