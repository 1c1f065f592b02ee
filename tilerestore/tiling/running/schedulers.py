"""Runs a graph on the caller's scheduler: Dask's threads, or a `distributed` client."""

from __future__ import annotations

import operator
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import parse_timedelta
from threadpoolctl import threadpool_limits

from tilerestore.errors import ClusterError, RunError

T = TypeVar("T")
NO_WORKERS = "tilerestore.no-workers-timeout"
LOGS = "tilerestore.worker-logs"  # Their folder, and when the cluster started.
_FAILURE = re.compile(r"^(\w*Error: .*|.*: (command not found|No such file or directory|Permission denied))$", re.M)
_POLL_SECONDS = 0.5


def _chosen() -> Any:
    """Return the scheduler that the caller chose, if any. Asking Dask imports `distributed`, which takes a while."""
    return get_scheduler() if "distributed" in sys.modules or dask.config.get("scheduler", None) else None


def active_client() -> Any:
    """Return the `distributed` client that Dask would use now, if any."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def run_graph(graph: Mapping, keys: Sequence, workers: int, finished: Callable[[Any], None]) -> list:
    """Compute `keys`, and call `finished` with the key of each task that ends."""
    if client := active_client():
        return _run_on_cluster(client, graph, keys, finished)
    get = _chosen() or dask.threaded.get
    if get is not dask.threaded.get:
        with Callback(posttask=lambda key, *_: finished(key)):
            return list(get(graph, list(keys)))
    return run_on_threads(graph, keys, workers, finished)


def run_on_threads(graph: Mapping, keys: Sequence, workers: int, finished: Callable[[Any], None]) -> list:
    callbacks = [*Callback.active, (None, None, None, lambda key, *_: finished(key), None)]
    if workers == 1 or _chosen() is dask.get:
        return list(dask.get(graph, list(keys), callbacks=callbacks))
    pool = ThreadPoolExecutor(workers, "tilerestore")
    try:
        return list(dask.threaded.get(graph, list(keys), pool=pool, callbacks=callbacks))
    except Exception:
        pool.shutdown(cancel_futures=True)  # Let running tasks end before the caller tidies up.
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _run_on_cluster(client: Any, graph: Mapping, keys: Sequence, finished: Callable[[Any], None]) -> list:
    from distributed import KilledWorker, as_completed
    from distributed.client import FutureCancelledError
    from distributed.comm import CommClosedError

    patience = parse_timedelta(dask.config.get(NO_WORKERS, "10 minutes"))
    futures = client.get(graph, list(keys), sync=False)
    pending, seen = as_completed(futures, loop=client.loop), time.monotonic()
    has_started = False
    try:
        while not pending.is_empty():
            with pending.thread_condition:
                if not pending.has_ready():
                    pending.thread_condition.wait(_POLL_SECONDS)
            for future in (batch := pending.next_batch(block=False)):
                if future.status != "finished":
                    future.result()
                finished(future.key)
            if batch or client.nthreads():
                seen, has_started = time.monotonic(), True
            elif not has_started and (failure := _start_failure()):
                raise ClusterError(f"A worker could not start: {failure}")
            elif time.monotonic() - seen > patience:
                raise ClusterError(
                    f"The cluster has had no workers for {patience:g} s. Start some, and run this again."
                )
        return client.gather(futures)
    except KilledWorker as error:
        raise RunError("A task's workers died again and again, perhaps for lack of memory. Give them more.") from error
    except (FutureCancelledError, CommClosedError) as error:
        raise ClusterError("The connection to the scheduler was lost. The same command resumes the run.") from error
    finally:
        if client.status == "running":
            client.cancel(futures)


def _start_failure() -> str | None:
    """Return the error in the log of a worker that was started for this run, if there is one."""
    folder, since = dask.config.get(LOGS, (None, 0))
    for path in Path(folder).glob("[!.]*") if folder else ():
        if path.stat().st_mtime > since and (errors := _FAILURE.findall(path.read_text(errors="replace"))):
            return f"{errors[-1][0]} (see {path})."
    return None


def _workers() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def on_threads(function: Callable[..., T], items: Iterable) -> list[T]:
    """Call `function` on each item, on this machine's threads, whatever Dask's scheduler is."""
    with ThreadPoolExecutor(_workers()) as pool:
        return list(pool.map(function, items))


def as_tasks(function: Callable[..., T], items: Iterable, name: str) -> list[T]:
    """Call `function` on each item, as tasks of the caller's scheduler. It is sent to each worker once."""
    name = f"{name}-{uuid.uuid4().hex}"
    call = with_one_blas_thread if active_client() else operator.call
    tasks = {(name, n): Task((name, n), call, TaskRef(name), DataNode(None, item)) for n, item in enumerate(items)}
    return run_graph(tasks | {name: DataNode(name, function)}, list(tasks), _workers(), lambda key: None)


def with_one_blas_thread(function: Callable[..., T], *arguments: Any) -> T:
    """BLAS gives other bits with more threads, and a worker may have been started with any number."""
    with threadpool_limits(1):
        return function(*arguments)
