"""Chooses the tile size and the number of workers, and refuses a job that cannot fit."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_bytes, format_time

from tilerestore.display import Described
from tilerestore.errors import InputError, checked_count
from tilerestore.tiling.operation import Job
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.running.memory import PROCESS_BYTES, cluster_room, machine_memory, memory_budget
from tilerestore.tiling.running.schedulers import active_client
from tilerestore.window import Shape, Window

_TASK_BYTES = 4096  # One task in a graph.
_COPIES = 3  # A tile is also held while it is decoded, cast and encoded.


@dataclass(frozen=True, repr=False)
class Plan(Described):
    """How a job is cut up, and what it needs."""

    tile: Shape
    tasks: int
    workers: int
    memory: int
    """The estimated peak in bytes, for the process and all its workers."""
    output_bytes: int
    """The outputs' size before compression."""
    seconds: float | None = None
    """The estimated time of the computing, which only a dry run measures."""

    def facts(self) -> dict[str, str]:
        return {
            "tasks": f"{self.tasks:,} of {' x '.join(map(str, self.tile[:-3:-1]))} px",
            "workers": str(self.workers),
            "memory": f"about {_rounded(self.memory / 1e6):,.0f} MB",
            "output size": f"{format_bytes(self.output_bytes)} before compression",
        } | ({} if self.seconds is None else {"time": f"about {format_time(_rounded(self.seconds))}"})


def _rounded(estimate: float) -> float:
    return float(f"{estimate:.2g}")


def tiles(job: Job, tile: Shape) -> dict[Shape, Window]:
    """Return each tile's window by its index, from the top down."""
    shape = job.outputs[0].shape
    return {index: window.clip(shape) for index, window in Window.whole(shape).cells(tile)}


def make_plan(job: Job, options: RunOptions, tile: Shape | None = None) -> Plan:
    """Plan the largest usual tile that keeps every worker busy and fits. A given `tile` is kept."""
    given, budget = options.get("tile"), memory_budget(options.get("memory"))
    workers = checked_count("workers", CPU_COUNT if options.get("workers") is None else options["workers"], 1)
    base, limit = PROCESS_BYTES, float(budget or machine_memory())
    if client := active_client():
        workers, per_thread = cluster_room(client)
        base, limit = 0, min(per_thread * workers, budget or math.inf)
    if tile:
        shapes = [tile]
    elif given is not None:
        shapes = [_tile_shape(job, checked_count("tile", given, 1))]
    else:
        shapes = [_tile_shape(job, job.operation.usual_tile >> halvings) for halvings in range(4)]
    shapes = list(dict.fromkeys(shapes))
    spare = 2 if job.operation.scans else 4  # Each of a scan's columns is many tasks, so fewer even out the load.
    for count in range(workers, 0, -1) if not client else [workers]:
        plans = [_plan(job, shape, count, base) for shape in shapes]
        fitting = [plan for plan in plans if plan.memory <= limit]
        balanced = [plan for plan in fitting if count == 1 or _width(job, plan.tile) >= spare * count]
        if fitting:
            return balanced[0] if balanced else fitting[-1]
    way_out = "Use a smaller tile, or allow" if given else "Allow"
    raise InputError(
        f"This job needs about {format_bytes(plans[-1].memory)} of memory, but {format_bytes(int(limit))} "
        f"is allowed. {way_out} more memory."
    )


def timed(job: Job, plan: Plan) -> Plan:
    """Add an estimate of the time, from really computing one tile."""
    shape = job.outputs[0].shape
    window = Window.whole(_tile_shape(job, 512)).clip(shape)
    for _ in range(2):  # The first pass loads the kernels.
        start = time.perf_counter()
        inputs = [source.read(needed) for source, needed in zip(job.sources, job.operation.needs(window))]
        job.operation.step(window, inputs, [np.empty(window.shape, out.dtype) for out in job.outputs], None)
    seconds = (time.perf_counter() - start) * math.prod(shape) / math.prod(window.shape)
    return replace(plan, seconds=seconds / plan.workers)


def _tile_shape(job: Job, side: int) -> Shape:
    layout = job.outputs[0]
    spatial = [dim != "c" and block > 1 for dim, block in zip(layout.dims, job.operation.block)]
    side = round(side ** (2 / max(sum(spatial), 2)))  # As many pixels in a cube as in a square.
    return tuple(
        min(-(-side // block), -(-size // block)) * block if grows else block
        for size, block, grows in zip(layout.shape, job.operation.block, spatial)
    )


def _counts(job: Job, tile: Shape) -> list[int]:
    return [-(-size // step) for size, step in zip(job.outputs[0].shape, tile)]


def _width(job: Job, tile: Shape) -> int:
    """Count the tasks that can run at once."""
    counts = _counts(job, tile)
    return math.prod(counts) // (counts[-2] if job.operation.scans else 1)


def _plan(job: Job, tile: Shape, workers: int, base: int) -> Plan:
    shape, counts = job.outputs[0].shape, _counts(job, tile)
    middle = Window.whole(tile).shift([(count - 1) // 2 * step for count, step in zip(counts, tile)]).clip(shape)
    task = job.operation.working_bytes + _COPIES * math.prod(middle.shape) * sum(o.dtype.itemsize for o in job.outputs)
    for source, needed in zip(job.sources, job.operation.needs(middle)):
        task += (_COPIES * math.prod(needed.shape) + 2 * math.prod(source.unit)) * source.dtype.itemsize
    tasks, workers = math.prod(counts), min(workers, _width(job, tile))
    memory = (base + tasks * _TASK_BYTES if base else 0) + workers * task
    return Plan(tile, tasks, workers, memory, sum(output.nbytes for output in job.outputs))
