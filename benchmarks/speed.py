"""Times every feature through NumPy, lazy Dask and the command line, beside its fastest peer.

    python benchmarks/speed.py [--sides 512 4096 12000] [--features particle correct ...] [--striped]

Each figure comes from a fresh process with every core. Arrays are timed after a warm-up; commands are timed whole,
start-up included, from a TIFF to a Zarr pyramid. Peers run under `map_overlap` where that helps them.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import tifffile
import zarr
from features import FILES, features
from scans import command, measure, scan

import tilerestore as tr

TILE = 1024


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


def tiled_peer(feature, image):
    image = image.rechunk({image.ndim - 2: TILE, image.ndim - 1: TILE} | ({0: -1} if feature.colour else {}))
    depth = (0,) * feature.colour + (feature.depth,) * 2
    return image.map_overlap(feature.peer, depth, boundary="none", meta=np.empty((0,) * image.ndim, np.float32))


def peer_files(feature, source):
    """Do as a plain script would: write our layout, with tifffile, Dask and Zarr."""
    image = da.from_zarr(tifffile.imread(source, aszarr=True), chunks=(3,) * feature.colour + (TILE, TILE))
    if feature.depth is None:
        result = feature.peer(image.compute())
        if result is None:
            return
        image = da.from_array(result)
    elif feature.depth:
        image = tiled_peer(feature, image)
    image = image.clip(0, 65535).astype(np.uint16) if image.dtype != np.uint16 else image
    codecs = [zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), zarr.codecs.Crc32cCodec()]
    for level in range(20):
        shards = (3,) * feature.colour + (TILE, TILE)
        layout = {"chunks": (1,) * feature.colour + (256, 256), "shards": shards, "compressors": codecs}
        target = zarr.create_array(f"peer.zarr/{level}", shape=image.shape, dtype="u2", overwrite=True, **layout)
        da.store(image.rechunk(shards), target, lock=False)
        if max(image.shape) <= TILE:
            return
        stored = da.from_zarr(target, chunks=(3,) * feature.colour + (2 * TILE,) * 2)
        rows = stored[..., :-1:2, :].astype(np.uint32) + stored[..., 1::2, :]
        image = ((rows[..., :-1:2] + rows[..., 1::2]) // 4).astype(np.uint16)


def timed_here(name, way, source):
    """Run in the child process, and leave the seconds in a file."""
    feature = features()[name]
    if way == "peer files":
        return peer_files(feature, source)
    image = tifffile.imread(source)

    def run(pixels):
        if way == "numpy":
            return feature.ours(pixels)
        if way == "lazy":
            result = feature.ours(da.from_array(pixels, TILE, name=False))
            return result.compute() if isinstance(result, da.Array) else result
        whole = feature.depth is None or pixels.shape[-1] <= TILE
        return feature.peer(pixels) if whole else tiled_peer(feature, da.from_array(pixels, name=False)).compute()

    needs_whole = name in ("register", "fit", "correct") or image.shape[-1] <= TILE
    run(image if needs_whole and (way != "peer" or name == "register") else image[..., :1100, :1100])
    seconds = []
    while sum(seconds) < 0.5:
        start = time.perf_counter()
        run(image)
        seconds.append(time.perf_counter() - start)
    Path("seconds").write_text(str(min(seconds)))
    return None


def child(name, way, source):
    seconds, peak = measure(Path(__file__).resolve(), "--child", name, way, source)
    return (seconds if way == "peer files" else float(Path("seconds").read_text())), peak


def row(name, feature, side, striped):
    source, cells = prepare(name, feature, side, striped), ["", "", ""]
    peer = child(name, "peer", source) if feature.ours else None

    def cell(ours, theirs):
        return f"{ours[0]:.2f} s, {ours[1]:.0f} MB: **{theirs[0] / ours[0]:.1f}x**"

    for column, way in enumerate(("numpy", "lazy") if peer else ()):
        cells[column] = cell(child(name, way, source), peer)
    if feature.command:
        arguments = [{"IN": source, "OUT": f"{name}.zarr"}.get(str(word), word) for word in feature.command]
        cells[2] = cell(command(*arguments), child(name, "peer files", source))
    print(f"| {name} | {side} | {' | '.join(cells)} | {feature.peer_name} |", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--sides", nargs="+", type=int, default=[512, 4096, 12000])
    parser.add_argument("--features", nargs="+", choices=list(features()), default=list(features()))
    parser.add_argument("--striped", action="store_true", help="read TIFFs in strips rather than tiles")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores. Each cell gives our time and peak memory, then the peer's time over ours.\n")
    print("| Feature | Side | NumPy | Lazy | Command | Peer |\n" + "| --- " * 6 + "|")
    for side in options.sides:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for file, array in FILES.items():
                np.save(file, array)
            for name, feature in features().items():
                if name in options.features and side <= feature.largest:
                    row(name, feature, side, options.striped)


if __name__ == "__main__":
    timed_here(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
