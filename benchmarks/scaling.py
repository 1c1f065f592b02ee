"""Memory against size, speed against workers, and the scheduler's cost per task.

python benchmarks/scaling.py [memory] [tiff] [workers] [scheduler] [gigapixel] [dust]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from scans import MODEL, OPTIONS, command, scan
from scipy import ndimage

import tilerestore as tr
from tilerestore.io.raster import Layout
from tilerestore.tiling.graph import TileGraph
from tilerestore.tiling.operation import Job, Operation
from tilerestore.tiling.plan import make_plan
from tilerestore.tiling.running.clusters import Cluster
from tilerestore.tiling.running.schedulers import run_graph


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


def tiff(folder):
    peaks = []
    for width in (512, 4096, 40960):  # The first compiles.
        tr.save_image(scan(min(width, 4096), width), source := folder / f"{width}.tif")
        peaks.append(command("restore", source, folder / f"{width}.zarr", *OPTIONS)[1])
    print("Peak MB from a tiled TIFF at 4,096 px square, and ten times as wide: {:.0f}, {:.0f}".format(*peaks[1:]))


def dust(folder, side=12000):
    random = np.random.default_rng(0)
    film = 9e5 * np.asarray(scan(side, side, colour=True)).clip(500) ** -0.5
    clear = 1 - 0.8 * ndimage.maximum_filter(random.random((side, side)) < 1e-4, 3)
    pixels = np.stack([*film, 40000 * film[0] ** 0.04 + random.normal(0, 200, clear.shape)]) * clear
    tr.save_image(pixels.astype(np.uint16), folder / "in.tif", channel_axis=0)
    options = ["--film", "gamma:0.6", "--psf", "sigma:1", "--domain", "display", "--dust"]
    left, removed = (
        command("restore", folder / "in.tif", folder / f"{each}.zarr", *options, each)[0]
        for each in ("none", "infrared")
    )
    print(f"Removing dust at {side} px adds {removed / left - 1:.0%} to {left:.1f} s")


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
    measures = {each.__name__: each for each in (memory, tiff, workers, scheduler, gigapixel, dust)}
    for name in sys.argv[1:] or measures:
        with tempfile.TemporaryDirectory() as temporary:
            measures[name](Path(temporary))
