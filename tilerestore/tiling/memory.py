"""How much memory there is: on this machine, on a cluster, or by the caller's word."""

import functools
from typing import Any

import psutil
from dask.utils import parse_bytes

from tilerestore.errors import InputError, checked_count

PROCESS_BYTES = 350 * 2**20  # The interpreter, the libraries, the compiler and decoded TIFF segments.


@functools.cache
def machine_memory() -> int:
    """Return the memory that this process may use, which a batch system's control group may limit."""
    limits = [psutil.virtual_memory().total]
    try:
        with open("/proc/self/cgroup") as file:
            groups = [line.strip().split(":", 2) for line in file]
    except OSError:
        return limits[0]
    for _, kinds, group in groups:
        root, name = ("/memory", "memory.limit_in_bytes") if "memory" in kinds else ("", "memory.max")
        for depth in range(group.count("/") + 1):
            try:
                with open(f"/sys/fs/cgroup{root}{group.rsplit('/', depth)[0]}/{name}") as file:
                    limits.append(int(file.read()))
            except (OSError, ValueError):
                continue
    return min(limits)


def cluster_room(client: Any) -> tuple[int, float]:
    """Return a cluster's threads, and the memory that each may count on."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    shares = [0.8 * worker["memory_limit"] / worker["nthreads"] for worker in workers if worker["memory_limit"]]
    return max(sum(worker["nthreads"] for worker in workers), 1), min(shares, default=float("inf"))


def memory_budget(memory: int | str | None) -> int | None:
    try:
        return None if memory is None else checked_count("memory", parse_bytes(memory), 1)
    except (ValueError, TypeError):
        raise InputError(f"memory must be a size such as 4GB, not {memory!r}.") from None
