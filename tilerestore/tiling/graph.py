"""The one task graph behind every run: a task for each tile, chained from the top down if the operation scans."""

from __future__ import annotations

import functools
import uuid
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from tilerestore.io.raster import ArrayRaster, Raster, View
from tilerestore.tiling.operation import Job
from tilerestore.tiling.plan import Plan, tiles
from tilerestore.tiling.running.progress import Progress
from tilerestore.window import Window

Graph = dict[Any, Any]


class GraphRaster(Raster):
    """Pixels that other tasks compute."""

    graph: Mapping
    origin: tuple[Job, int] | None
    """The job, and the number of its output, that these pixels are, if they are one."""

    holds_a_scan: bool
    """Whether a scan's chain of tasks is among them. Dask would let that run ahead of whatever consumes it."""

    @abstractmethod
    def task(self, window: Window) -> Task: ...


class TileGraph:
    """Calls ``function(shared, window, fetchers, above, ...)`` for each tile.

    `fetchers` are callables that return each source's pixels, so that a task with nothing to do reads nothing.
    `above` is what the call for the tile above returned, or `handed` of that. Without a `token`, no other graph
    shares these tasks, as suits those that write.
    """

    def __init__(
        self, job: Job, plan: Plan, function: Callable, shared: Any, handed: Callable | None = None, token: str = ""
    ) -> None:
        token = token or uuid.uuid4().hex
        self.name = f"{job.operation.name}-{token}"
        self.windows = tiles(job, plan.tile)
        self.keys = {index: (self.name, *index) for index in self.windows}
        self.tasks: Graph = {f"settings-{token}": DataNode(f"settings-{token}", shared)}
        self._upstream = [source.root for source in job.sources if isinstance(source.root, GraphRaster)]
        fetchers = [self._fetcher(source, f"source-{token}{n}") for n, source in enumerate(job.sources)]
        for index, window in self.windows.items():
            fetch = List(*(fetcher(needed) for fetcher, needed in zip(fetchers, job.operation.needs(window))))
            above: Any = None
            if job.operation.scans and index[-2]:
                above = TaskRef(self.keys[(*index[:-2], index[-2] - 1, index[-1])])
                if handed:
                    key = (f"particles-{token}", *index)
                    self.tasks[key], above = Task(key, handed, above), TaskRef(key)
            self.tasks[self.keys[index]] = Task(
                self.keys[index], function, TaskRef(f"settings-{token}"), window, fetch, above
            )

    def keep_level(self) -> None:
        """Hold each column of a scan near its neighbour. Dask would finish them one by one, and idle on the last."""
        columns = [index for index in self.keys if not index[-2]]
        for index, key in self.keys.items():
            neighbour = (*index[:-2], index[-2] - 2, (index[-1] + 1) % (columns[-1][-1] + 1))
            if neighbour in self.keys:
                self.tasks[key] = Task(key, _first, self.tasks[key], TaskRef(self.keys[neighbour]))

    def whole(self) -> Graph:
        """Return these tasks with those that compute their sources."""
        return {
            key: task for graph in (*(root.graph for root in self._upstream), self.tasks) for key, task in graph.items()
        }

    def counter(self, progress: Progress | None, stage: str) -> Callable[[Any], None]:
        """Return a callback for finished tasks that reports to `progress`."""
        done: set = set()
        report = progress or (lambda *_: None)
        report(stage, 0, len(self.keys))

        def finished(key: Any) -> None:
            if isinstance(key, tuple) and key[0] == self.name:
                done.add(key)
                report(stage, len(done), len(self.keys))

        return finished

    def _fetcher(self, source: Raster, key: str) -> Callable[[Window], Task]:
        if not isinstance(source.root, ArrayRaster | GraphRaster):
            self.tasks[key] = DataNode(key, source)
            return lambda window: Task(None, functools.partial, Raster.read, TaskRef(key), window)
        return lambda window: Task(None, functools.partial, np.asarray, _pixels(source, window))


def _pixels(source: Raster, window: Window) -> Any:
    """Put just this window in the graph, so that no worker is sent the whole image."""
    if isinstance(source.root, ArrayRaster) or 0 in window.shape:
        return DataNode(None, source.read(window))
    if isinstance(source, View):
        return Task(None, source.from_base, _pixels(source.base, source.in_base(window)))
    assert isinstance(source, GraphRaster)
    return source.task(window)


def _first(value: Any, _: Any) -> Any:
    return value
