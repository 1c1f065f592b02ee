"""Memory against size, speed against workers, and the scheduler's cost per task.

python benchmarks/scaling.py [memory] [workers] [scheduler] [gigapixel]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from scans import MODEL, OPTIONS, command, scan

import tilerestore as tr
from tilerestore.io.raster import Layout
from tilerestore.tiling.clusters import Cluster
from tilerestore.tiling.graph import TileGraph
from tilerestore.tiling.operation import Job, Operation
from tilerestore.tiling.plan import make_plan
from tilerestore.tiling.schedulers import run_graph


def restore(folder, height, width, *options):
    source = folder / f"{height}x{width}.zarr"
    tr.save_image(scan(height, width), source)
    return command("restore", source, folder / f"out-{source.name}", *OPTIONS, *options)


def memory(folder):
    restore(folder, 512, 512)  # Compiling takes memory of its own.
    peaks = [restore(folder, *shape, "--tile", 1024)[1] for shape in ((2048, 2048), (2048, 20480), (20480, 2048))]
    print("Peak MB at 4 MP, ten times as wide and ten times as tall: {:.0f}, {:.0f}, {:.0f}".format(*peaks))


def gigapixel(folder):
    seconds, peak = restore(folder, 32000, 32000, "--memory", "2GB")
    print(f"1,024 MP with --memory 2GB: {peak:.0f} MB, {seconds:.0f} s")


def workers(folder):
    source = tr.save_image(scan(4096, 4096), folder / "in.zarr")
    for scheduler in ("threads", "local"):
        seconds = []
        for count in (1, 2):
            with Cluster(scheduler, count).connect() as limits:
                times = []
                for repeat in range(3):  # The first loads the kernels.
                    start = time.perf_counter()
                    tr.restore(source, MODEL, out=folder / f"{scheduler}{count}{repeat}.zarr", **limits)
                    times.append(time.perf_counter() - start)
            seconds.append(min(times))
        print(f"{scheduler}: {seconds[0]:.1f} s on one worker, and {seconds[0] / seconds[1]:.2f} times as fast on two")


class Nothing(Operation):
    """A scan with the real graph and no work."""

    name, block, scans = "nothing", (1024, 1024), True

    def needs(self, window):
        return []

    def step(self, window, inputs, outputs, state):
        return None


def scheduler(folder):
    job = Job(Nothing(), [], [Layout(("y", "x"), (60_000, 60_000), np.dtype("u1"))])
    for kind in ("threads", "local"):
        with Cluster(kind, 2).connect():
            start, graph = time.perf_counter(), TileGraph(job, make_plan(job, {}), lambda *_: None, None)
            graph.keep_level()
            run_graph(graph.whole(), list(graph.keys.values()), 2, lambda key: None)
            print(f"{kind}: {1e3 * (time.perf_counter() - start) / len(graph.keys):.2f} ms a task")
    zarr.create_array(folder / "huge.zarr", shape=(100_000, 100_000), dtype="u2", chunks=(512, 512))
    seconds, peak = command("restore", folder / "huge.zarr", folder / "out.zarr", *OPTIONS, "--dry-run")
    print(f"Planning 100,000 x 100,000 px: {seconds:.1f} s, {peak:.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("memory", "workers", "scheduler", "gigapixel"):
        with tempfile.TemporaryDirectory() as temporary:
            {"memory": memory, "workers": workers, "scheduler": scheduler, "gigapixel": gigapixel}[name](
                Path(temporary)
            )
