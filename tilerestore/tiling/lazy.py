"""Between jobs and Dask arrays: a Dask array as a source, and a job's outputs as Dask arrays."""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, List, Task, TaskRef

from tilerestore.io.axes import Dims
from tilerestore.io.identity import pixel_hash
from tilerestore.io.metadata import Metadata
from tilerestore.io.raster import ArrayRaster, Layout, Raster, View
from tilerestore.tiling.copying import copy_job, needs_retiling
from tilerestore.tiling.graph import GraphRaster, TileGraph
from tilerestore.tiling.operation import Job, Operation, State
from tilerestore.tiling.plan import Plan, make_plan
from tilerestore.window import Shape, Window


class JobLayer(MaterializedLayer):
    """The tasks that pick one output of a job. It remembers the job, so that storing the array can stream it."""

    job: Job | None = None
    output = 0

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "job"}


def lazy_outputs(job: Job, plan: Plan) -> list[da.Array]:
    """Return the job's outputs. Computing them together does the work once."""
    dtypes = [output.dtype for output in job.outputs]
    # Tiles share each wide strip through the graph, rather than each decoding it.
    sources = [
        DaskRaster(lazy_pixels(source), source.dims, source.metadata) if needs_retiling(job, source) else source
        for source in job.sources
    ]
    token = tokenize(job.operation, job.outputs, plan.tile, list(map(_token, sources)))
    graph = TileGraph(
        replace(job, sources=sources), plan, _step, (job.operation, dtypes), operator.itemgetter(1), token
    )
    chunks = da.core.normalize_chunks(plan.tile, job.outputs[0].shape)
    upstream = [source.root.array for source in sources if isinstance(source.root, DaskRaster)]
    steps = HighLevelGraph.from_collections(graph.name, graph.tasks, upstream)
    arrays = []
    for output, dtype in enumerate(dtypes):
        name = f"{('pixels', 'std')[output]}-{token}"
        picks = {(name, *index): Task((name, *index), _pick, TaskRef(key), output) for index, key in graph.keys.items()}
        layer = JobLayer(picks)
        layer.job, layer.output = job, output
        whole = HighLevelGraph({**steps.layers, name: layer}, {**steps.dependencies, name: {graph.name}})
        arrays.append(da.Array(whole, name, chunks, meta=np.empty((0,) * len(chunks), dtype)))
    return arrays


def _token(source: Raster) -> str:
    if isinstance(source, View):
        return tokenize(_token(source.base), source.in_base(Window.whole(source.shape)), source.from_base)
    if isinstance(source, DaskRaster):
        return source.array.name
    # A file may change under its name, and a cluster must then not answer with the old file's tiles.
    return tokenize(source.pixels) if isinstance(source, ArrayRaster) else uuid.uuid4().hex


def lazy_pixels(raster: Raster) -> da.Array:
    job = copy_job(raster, name="read")
    return lazy_outputs(job, make_plan(job, {"workers": 1}))[0]


def origin(array: da.Array) -> tuple[Job, int] | None:
    """Return the job and the number of its output that `array` is, if nothing has been done to it since."""
    layer = getattr(array.dask, "layers", {}).get(array.name)
    return (layer.job, layer.output) if isinstance(layer, JobLayer) and layer.job else None


def _step(
    shared: tuple[Operation, list[np.dtype]], window: Window, fetchers: Sequence[Callable], above: State
) -> tuple[list[np.ndarray], State]:
    operation, dtypes = shared
    outputs = [np.empty(window.shape, dtype) for dtype in dtypes]
    return outputs, operation.step(window, [fetch() for fetch in fetchers], outputs, above)


def _pick(result: tuple[list[np.ndarray], State], output: int) -> np.ndarray:
    return result[0][output]


class DaskRaster(GraphRaster):
    """Any Dask array."""

    def __init__(self, array: da.Array, dims: Dims, metadata: Metadata) -> None:
        if np.isnan(array.shape).any():
            array = array.compute_chunk_sizes()
        if np.ma.isMaskedArray(array._meta):
            array = da.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
            metadata = {"nodata": np.nan} | metadata
        super().__init__(Layout(dims, array.shape, array.dtype, metadata))
        self.array, self.origin = array, origin(array)
        layers = getattr(array.dask, "layers", {}).values()
        self._jobs = [layer.job for layer in layers if isinstance(layer, JobLayer) and layer.job]
        self.holds_a_scan = any(job.operation.scans for job in self._jobs)
        self._edges = [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]

    @functools.cached_property
    def graph(self) -> Any:  # type: ignore[override]
        return dict(self.array.__dask_optimize__(self.array.dask, self.array.__dask_keys__()))

    def task(self, window: Window) -> Task:
        spans = [
            range(bisect.bisect_right(edges, a) - 1, bisect.bisect_left(edges, b))
            for edges, a, b in zip(self._edges, window.start, window.stop)
        ]
        indices = list(itertools.product(*spans))
        chunks = List(*(TaskRef((self.array.name, *index)) for index in indices))
        return Task(None, _assemble, window, DataNode(None, list(map(self._start, indices))), chunks, self.dtype)

    def _start(self, index: Shape) -> Shape:
        return tuple(edges[i] for edges, i in zip(self._edges, index))

    def _read(self, window: Window) -> np.ndarray:
        return self.read_many([window])[0]

    def read_many(self, windows: Sequence[Window]) -> list[np.ndarray]:
        parts = dask.compute(*(self.array[window.slices] for window in windows))
        return [np.asarray(part).astype(self.dtype) for part in parts]

    def identity(self, record_format: int = 2) -> str:
        if found := self.origin:
            return f"{found[0].identity()[0]} {found[1]}"
        # A Dask array's name stays the same when the file behind it changes, so only its pixels can tell.
        edges = self._edges

        def chunk_hash(chunk: np.ndarray, block_id: Shape) -> np.ndarray:
            start = tuple(axis[i] for axis, i in zip(edges, block_id))
            return np.full((1,) * chunk.ndim, pixel_hash(np.asarray(chunk), start), np.uint64)

        ndim = self.array.ndim
        hashes = self.array.map_blocks(chunk_hash, chunks=(1,) * ndim, meta=np.empty((0,) * ndim, np.uint64))
        return f"{int(hashes.compute().sum()):x}"

    @property
    def files(self) -> list[Path]:
        return [path for job in self._jobs for path in job.files]


def _assemble(window: Window, starts: list[Shape], chunks: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    pixels = np.empty(window.shape, dtype)
    for start, chunk in zip(starts, chunks):
        held = Window.whole(chunk.shape).shift(start)
        pixels[(held & window).within(window)] = np.asarray(chunk[(held & window).within(held)])
    return pixels
