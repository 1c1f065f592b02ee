"""The commands `convert` and `run`."""

import sys

from tilerestore.cli.options import USUAL, Running
from tilerestore.cli.running import reporting, run_step, show


def convert(source: str, output: str, /, *, running: Running = USUAL) -> None:
    """Copy an image to another format, with its metadata.

    Parameters
    ----------
    source
        An image in any format that can be read.
    output
        Where to write. The name gives the format: .zarr, .tif, .fits, .png or .jpg.
    """
    from tilerestore.jobs.steps import Convert

    run_step(Convert(), source, [output], running)


def run(
    job: str, /, *, scheduler: str | None = None, dry_run: bool = False, json: bool = False, quiet: bool = False
) -> int:
    """Run a job file: a chain of steps over every scan that matches a pattern.

    Parameters
    ----------
    job
        A TOML file. Finished scans are skipped, and the status is 1 if any scan failed.
    scheduler
        Use this instead of the file's scheduler.
    dry_run
        Say what would be done, and write nothing.
    json
        Print the report.
    quiet
        Print only failures.
    """
    from tilerestore.jobs.batch import run_job

    with reporting(quiet) as progress:
        report = run_job(job, scheduler=scheduler, dry_run=dry_run, progress=progress)
    for scan in report["scans"]:
        if scan["status"] == "failed" or (scan["status"] == "waiting" and not quiet):
            print(f"{scan['status']}: {scan['input']}: {scan['message']}", file=sys.stderr)
    if json or not quiet:
        show(
            {status: str(count) for status, count in report["counts"].items()} or {"scans": "none found"}, report, json
        )
    return int("failed" in report["counts"])
