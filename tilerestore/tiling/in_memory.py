"""Runs a job on threads, straight into NumPy arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from tilerestore.tiling.graph import TileGraph
from tilerestore.tiling.operation import Arrays, Job, Operation, State
from tilerestore.tiling.plan import Plan
from tilerestore.tiling.running.progress import Progress
from tilerestore.tiling.running.schedulers import run_on_threads
from tilerestore.window import Window


def fill(job: Job, plan: Plan, outputs: Arrays, progress: Progress | None) -> None:
    graph = TileGraph(job, plan, _step, (job.operation, outputs))
    keys = list(graph.keys.values())
    if job.operation.scans:
        graph.keep_level()
        keys = [key for key in keys if key[-2] == keys[-1][-2]]  # Asking for the others would keep their states.
    run_on_threads(graph.whole(), keys, plan.workers, graph.counter(progress, job.operation.name))


def _step(
    shared: tuple[Operation, Arrays], window: Window, fetchers: Sequence[Callable[[], np.ndarray]], above: State
) -> State:
    operation, outputs = shared
    return operation.step(window, [fetch() for fetch in fetchers], [out[window.slices] for out in outputs], above)
