"""How much memory there is: on this machine, on a cluster, or by the caller's word."""

import functools
import math
from typing import Any

import dask
import psutil
from dask.utils import format_bytes, parse_bytes

from tilerestore.errors import InputError, checked_count
from tilerestore.io.raster import Raster

ASKED_FOR = "tilerestore.asked-for"  # In Dask's configuration: the number of Slurm jobs, and each one's memory.
_USABLE = 0.8  # Dask pauses a worker beyond this share of its memory.
_LARGE_PIECE = 2**24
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
    """Return a cluster's threads, and the memory that each may count on. Queued workers count too."""
    if asked := dask.config.get(ASKED_FOR, None):
        return asked[0], _USABLE * asked[1]
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    shares = [_USABLE * worker["memory_limit"] / worker["nthreads"] for worker in workers if worker["memory_limit"]]
    return max(sum(worker["nthreads"] for worker in workers), 1), min(shares, default=float("inf"))


def memory_budget(memory: int | str | None) -> int | None:
    try:
        return None if memory is None else checked_count("memory", parse_bytes(memory), 1)
    except (ValueError, TypeError):
        raise InputError(f"memory must be a size such as 4GB, not {memory!r}.") from None


def check_room(task: str, needed: int, memory: int | str | None, way_out: str) -> None:
    """Refuse a task that must hold `needed` bytes at once, if those do not fit."""
    limit = memory_budget(memory) or machine_memory()
    if needed and PROCESS_BYTES + needed > limit:
        raise InputError(
            f"{task} needs about {format_bytes(PROCESS_BYTES + needed)} of memory, but {format_bytes(limit)} "
            f"is allowed. {way_out}, or allow more memory."
        )


def check_readable(raster: Raster, memory: int | str | None) -> None:
    """Refuse an image whose smallest piece does not fit, before even a sample of it is read."""
    piece = math.prod(raster.unit) * raster.dtype.itemsize
    if piece > _LARGE_PIECE:
        check_room(f"Reading {raster.name}", 3 * piece, memory, "Save it in smaller tiles or chunks")
