"""Times every feature through NumPy, lazy Dask and the command line, beside its fastest peer.

    python benchmarks/speed.py [--sides 512 4096 12000] [--features particle correct ...] [--striped] [--commands]

Each figure comes from a fresh process with every core. Arrays are timed after a warm-up; commands are timed whole,
start-up included, from a TIFF to a Zarr pyramid. Peers run under `map_overlap` where that helps them.
"""

import argparse
import contextlib
import functools
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import tifffile
from features import FILES, features
from peers import PEERS, TILE
from scans import command, measure, scan

import tilerestore as tr

os.environ["NUMBA_NUM_THREADS"] = str(os.cpu_count())  # PyLops runs on one thread unless this is set.
# Our command line sets these. Peers' scripts get them too, since they speed up any code that makes large arrays.
ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "16777216",
    "MALLOC_TRIM_THRESHOLD_": "134217728",
    "MALLOC_TOP_PAD_": "67108864",
}
SCRIPT = Path(__file__).resolve()


def prepare(name, feature, side, striped):
    """Write the feature's input, and return its name."""
    layout = {"rowsperstrip": 16} if striped else {"tile": (512, 512)}
    source = f"{'capture' if name in ('register', 'fit', 'correct') else feature.colour}.tif"
    if not Path(source).exists():
        if source == "capture.tif":
            chart = tr.make_chart((side, side), out="chart.tif")
            pixels = tr.degrade(
                chart.data * np.float32(240), tr.Degradation(tr.GaussianPSF([[0.8, 1.4]]), noise=200), channel_axis=0
            )
        else:
            pixels = scan(side, side, feature.colour)
        pixels = np.asarray(pixels.clip(1, 65534).astype(np.uint16))
        colour = {"photometric": "rgb", "planarconfig": "separate"} if feature.colour else {}
        tifffile.imwrite(source, pixels, compression="zlib", compressionargs={"level": 1}, **layout, **colour)
    if name == "correct" and not Path("camera.zarr").exists():
        tr.fit_corrector(references=["chart.tif"], captures=[source], size=7, cell=64, stages=["flat"]).save(
            "camera.zarr"
        )
    return source


def timed_here(name, way, source):
    """Run in the child process, and leave the seconds in a file."""
    feature, image = features()[name], tifffile.imread(source)
    peer = PEERS[feature.peer]

    def run(pixels):
        if way == "numpy":
            return feature.ours(pixels)
        if way == "lazy":
            result = feature.ours(da.from_array(pixels, TILE, name=False))
            return result.compute() if isinstance(result, da.Array) else result
        whole = peer.depth is None or pixels.shape[-1] <= TILE
        return peer.run(pixels) if whole else peer.tiled(da.from_array(pixels, name=False)).compute()

    needs_whole = name in ("fit", "correct") or image.shape[-1] <= TILE
    run(image if (needs_whole and way != "peer") or name == "degrade grid" else image[..., :1100, :1100])
    seconds = []
    while sum(seconds) < 2:
        start = time.perf_counter()
        run(image)
        seconds.append(time.perf_counter() - start)
    Path("seconds").write_text(str(min(seconds)))


def child(name, way, source):
    peak = measure(SCRIPT, "--child", name, way, source)[1]
    return float(Path("seconds").read_text()), peak


def best_of(run):
    """Repeat a short command, since the machine's noise only ever adds time."""
    tries = [run()]
    while sum(seconds for seconds, _ in tries) < 8 and len(tries) < 3:
        tries.append(run())
    return min(tries)


@functools.cache
def peer_times(peer, source, side, arrays):
    """Time a peer once for all the features that share it: on an array, and from file to file."""
    name, feature = next(item for item in features().items() if item[1].peer == peer)
    script = SCRIPT.with_name("peers.py")
    return arrays and feature.ours and child(name, "peer", source), feature.command and best_of(
        lambda: measure(script, peer, source, **ALLOCATOR)
    )


def row(name, feature, side, striped, arrays):
    source, cells = prepare(name, feature, side, striped), ["", "", ""]
    peer, peer_files = peer_times(feature.peer, source, side, arrays)

    def cell(ours, theirs):
        return f"{ours[0]:.2f} s, {ours[1]:.0f} MB: **{theirs[0] / ours[0]:.1f}x**"

    for column, way in enumerate(("numpy", "lazy") if peer else ()):
        cells[column] = cell(child(name, way, source), peer)
    if feature.command:
        arguments = [{"IN": source, "OUT": f"{name}.zarr"}.get(str(word), word) for word in feature.command]

        def afresh():
            shutil.rmtree(f"{name}.zarr", ignore_errors=True)  # A finished output would be kept.
            return command(*arguments)

        cells[2] = cell(best_of(afresh), peer_files)
        shutil.rmtree(f"{name}.zarr", ignore_errors=True)
    print(f"| {name} | {side} | {' | '.join(cells)} | {PEERS[feature.peer].title} |", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--sides", nargs="+", type=int, default=[512, 4096, 12000])
    parser.add_argument("--features", nargs="+", choices=list(features()), default=list(features()))
    parser.add_argument("--striped", action="store_true", help="read TIFFs in strips rather than tiles")
    parser.add_argument("--commands", action="store_true", help="time only the command line")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores. Each cell gives our time and peak memory, then the peer's time over ours.\n")
    print("| Feature | Side | NumPy | Lazy | Command | Peer |\n" + "| --- " * 6 + "|")
    for side in options.sides:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for file, array in FILES.items():
                np.save(file, array)
            for name, feature in features().items():
                if name in options.features and side <= feature.largest:
                    row(name, feature, side, options.striped, not options.commands)


if __name__ == "__main__":
    timed_here(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
