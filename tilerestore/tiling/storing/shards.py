"""One stored pass over an image: each task reads its window, computes, writes its shard and leaves a receipt."""

from __future__ import annotations

import io
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from tilerestore.errors import RunError
from tilerestore.io.paths import make_folder, write_whole
from tilerestore.io.raster import Layout
from tilerestore.io.zarr_writer import ZarrSink
from tilerestore.tiling.graph import TileGraph
from tilerestore.tiling.operation import Job, Operation, State
from tilerestore.tiling.plan import Plan
from tilerestore.tiling.running.progress import Progress
from tilerestore.tiling.running.schedulers import run_graph
from tilerestore.tiling.storing.casting import cast, dithered
from tilerestore.window import Shape, Window

_STATE = "state-"


class Outcome(NamedTuple):
    """What a task tells the client. The particles go to the next task through the receipt, to keep memory flat."""

    sizes: list[int]
    clipped: int
    reused: bool


@dataclass
class Pass:
    """What every task of a pass shares."""

    operation: Operation
    outputs: list[Layout]
    sinks: Sequence[ZarrSink]
    receipts: Path
    tile: Shape
    dithers: bool

    def receipt(self, start: Shape) -> Path:
        return self.receipts / f"{'-'.join(map(str, start))}.npz"

    def load(self, start: Shape) -> dict[str, np.ndarray] | None:
        try:
            with np.load(io.BytesIO(self.receipt(start).read_bytes()), allow_pickle=False) as saved:
                return dict(saved)
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            return None

    def is_intact(self, window: Window, receipt: dict[str, np.ndarray]) -> bool:
        try:
            return [_seal(sink.shard(window).read_bytes()) for sink in self.sinks] == receipt["seals"].tolist()
        except FileNotFoundError:
            return False

    def state_above(self, window: Window) -> State:
        *plane, y, x = window.start
        if (receipt := self.load((*plane, y - self.tile[-2], x))) is None:
            raise RunError(f"The particles saved in {self.receipts} have gone. Run this again to make them anew.")
        return {name.removeprefix(_STATE): value for name, value in receipt.items() if name.startswith(_STATE)}


def _seal(shard: bytes) -> list[int]:
    return [len(shard), zlib.crc32(shard)]


def _step(run: Pass, window: Window, fetchers: Sequence[Callable], above: Outcome | None) -> Outcome:
    if (receipt := run.load(window.start)) and run.is_intact(window, receipt):
        return Outcome(receipt["seals"][:, 0].tolist(), int(receipt["clipped"]), reused=True)
    outputs = [np.empty(window.shape, layout.dtype) for layout in run.outputs]
    state = run.state_above(window) if above else None
    state = run.operation.step(window, [fetch() for fetch in fetchers], outputs, state)
    if run.dithers:
        outputs[0] = dithered(outputs[0], window, run.outputs[0])
    stored = [
        cast(pixels, made.metadata.get("nodata"), sink.layout)
        for pixels, made, sink in zip(outputs, run.outputs, run.sinks)
    ]
    seals = [_seal(sink.write(window, pixels)) for sink, (pixels, _) in zip(run.sinks, stored)]
    buffer = io.BytesIO()
    saved: dict[str, Any] = {_STATE + name: value for name, value in (state or {}).items()}
    np.savez(buffer, seals=seals, clipped=stored[0][1], **saved)
    write_whole(run.receipt(window.start), buffer.getvalue())
    return Outcome([size for size, _ in seals], stored[0][1], reused=False)


def write_shards(
    job: Job, plan: Plan, sinks: Sequence[ZarrSink], receipts: Path, progress: Progress | None
) -> list[Outcome]:
    """Write every tile that has no intact shard yet."""
    make_folder(receipts)
    for sink in sinks:
        sink.create()
    run = Pass(
        job.operation, job.outputs, sinks, receipts, plan.tile, job.dithers and sinks[0].layout.dtype.kind != "f"
    )
    for _ in range(2):  # A shard that was damaged during the run is written again.
        graph = TileGraph(job, plan, _step, run)
        if job.operation.scans:
            graph.keep_level()
        counter = graph.counter(progress, job.operation.name)
        outcomes: list[Outcome] = run_graph(graph.whole(), list(graph.keys.values()), plan.workers, counter)
        written = [sink.shard_sizes() for sink in sinks]
        if all(
            [sizes.get(sink.shard_name(window)) for sink, sizes in zip(sinks, written)] == outcome.sizes
            for window, outcome in zip(graph.windows.values(), outcomes)
        ):
            return outcomes
    raise RunError(f"The tiles written to {sinks[0].location} are not there. Do all workers share that folder?")
