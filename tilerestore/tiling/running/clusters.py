"""Starts or joins the cluster that a command or job file asks for. Our own listeners stay on loopback."""

from __future__ import annotations

import contextlib
import logging
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from tilerestore.errors import ClusterError, InputError, checked_count, checked_number, require
from tilerestore.io.paths import make_folder
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.running.memory import ASKED_FOR, PROCESS_BYTES, memory_budget
from tilerestore.tiling.running.schedulers import LOGS, NO_WORKERS

_LOOPBACK = "127.0.0.1:0"
_WORKER_BYTES = PROCESS_BYTES + 250 * 2**20
_LOGS = "tilerestore-logs"  # In the working folder, which Slurm's nodes share. The TLS keys are kept there too.
_JOBS, _JOB_MEMORY = 2, "2GB"
_CONNECT_SECONDS = 30
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """Where tasks run.

    Attributes
    ----------
    scheduler
        "threads"; "local" for processes on this machine; "slurm"; "slurm-rehearsal", which runs Slurm's jobs on this
        machine; or the address of a running scheduler.
    workers, memory
        For threads and "local", the limits of the whole run. For Slurm, the number of one-core jobs and each one's
        memory.
    timeout
        How many seconds a run may have no workers before it fails.
    queue, account, walltime, interface
        Passed to Slurm.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    scheduler: str = "threads"
    workers: int | None = None
    memory: str | int | None = None
    timeout: float = 600
    queue: str | None = None
    account: str | None = None
    walltime: str = "01:00:00"
    interface: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler.lower() not in ("threads", "local", "slurm", "slurm-rehearsal") and ":" not in self.scheduler:
            raise InputError(
                f"The scheduler {self.scheduler!r} is not threads, local, slurm, slurm-rehearsal or HOST:PORT."
            )
        if self.workers is not None:
            checked_count("workers", self.workers, 1, 100_000)
        checked_number("timeout", self.timeout, above=0)
        memory_budget(self.memory)

    @contextlib.contextmanager
    def connect(self, dry_run: bool = False) -> Iterator[RunOptions]:
        """Make the cluster Dask's scheduler, and yield the limits left for the planner. A dry run starts nothing."""
        kind = self.scheduler.lower()
        if kind == "threads" or (dry_run and ":" not in kind):
            yield {"workers": self.workers, "memory": None if kind.startswith("slurm") else self.memory}
            return
        import distributed

        with contextlib.ExitStack() as stack:
            stack.enter_context(dask.config.set({NO_WORKERS: self.timeout}))
            if kind.startswith("slurm"):
                asked = self.workers or _JOBS, memory_budget(self.memory or _JOB_MEMORY)
                stack.enter_context(
                    dask.config.set({ASKED_FOR: asked, LOGS: (str(Path(_LOGS).absolute()), time.time())})
                )
            cluster = self.scheduler if ":" in kind else stack.enter_context(self._start(kind))
            try:
                client = stack.enter_context(distributed.Client(cluster, timeout=min(self.timeout, _CONNECT_SECONDS)))
            except OSError as error:
                raise ClusterError(
                    f"No scheduler answers at {self.scheduler}. Start one with `dask scheduler`."
                ) from error
            except ValueError as error:
                raise InputError(
                    f"{self.scheduler!r} is not a scheduler's address, such as tcp://node1:8786."
                ) from error
            if ":" not in kind:
                log.info("Dashboard: %s", client.dashboard_link)
            yield {"workers": self.workers, "memory": self.memory} if ":" in kind else {}

    def _start(self, kind: str) -> Any:
        if kind == "local":
            return self._local()
        jobqueue = require("dask_jobqueue", "slurm")
        if kind == "slurm" and not shutil.which("sbatch"):
            raise InputError("sbatch was not found. Run this where Slurm jobs are submitted, or use slurm-rehearsal.")
        from tilerestore.tiling.running.tls import SteadySecurity

        make_folder(logs := Path(_LOGS))  # Jobs start in this folder, and their script cannot quote its whole name.
        options: dict[str, Any] = {
            "cores": 1,
            "processes": 1,
            "python": shlex.quote(sys.executable),
            "memory": str(self.memory or _JOB_MEMORY),
            "scheduler_options": {"dashboard_address": _LOOPBACK},
            "worker_extra_args": ["--dashboard-address", _LOOPBACK],
            "log_directory": str(logs),
            # Workers run whatever a scheduler sends, so other users of the cluster's network are kept out with TLS.
            "security": SteadySecurity.temporary(),
            "shared_temp_directory": str(logs),
        }
        if kind == "slurm":
            options |= {name: getattr(self, name) for name in ("queue", "account", "walltime", "interface")}
        else:
            from tilerestore.tiling.running.rehearsal import RehearsedJob

            options["job_cls"] = RehearsedJob
            options["scheduler_options"]["host"] = "127.0.0.1"
            options["worker_extra_args"] += ["--host", "127.0.0.1"]
        cluster = jobqueue.SLURMCluster(job_name="tilerestore", **options)
        cluster.adapt(
            minimum=self.workers or _JOBS, maximum=self.workers or _JOBS
        )  # Unlike scale, it replaces jobs that end.
        return cluster

    def _local(self) -> Any:
        import distributed

        workers, limit = self.workers or CPU_COUNT, None
        if budget := memory_budget(self.memory):
            workers = min(workers, (budget - PROCESS_BYTES) // _WORKER_BYTES)
            if workers < 1:
                needed = format_bytes(PROCESS_BYTES + _WORKER_BYTES)
                raise InputError(f"A local cluster needs {needed} of memory or more. Allow that, or use threads.")
            limit = (budget - PROCESS_BYTES) // workers
        return distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=limit or "auto",
            host="127.0.0.1",
            dashboard_address=_LOOPBACK,
            worker_dashboard_address=_LOOPBACK,
            silence_logs=logging.ERROR,
        )
