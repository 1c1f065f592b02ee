"""Stands in for `sbatch` and `scancel`, so that a Slurm workflow can be tried on one machine."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from dask_jobqueue.slurm import SLURMJob


class RehearsedJob(SLURMJob):
    """Runs Slurm's own job script in the background. Like a queued job, it can be cancelled before it has started."""

    async def _submit_job(self, script_filename: str) -> str:
        with Path(self.log_directory, f"rehearsal-{self.name}.log").open("wb") as log:
            command = ["bash", "-c", Path(script_filename).read_text()]
            return str(subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True).pid)

    @classmethod
    async def _close_job(cls, job_id: str | None, cancel_command: str) -> None:
        if job_id:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(int(job_id), signal.SIGKILL)
