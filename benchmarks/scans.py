"""Test scans of any size, and a way to measure a command."""

import os
import subprocess
import sys
import time

import dask.array as da
import numpy as np
import psutil
from skimage import data

import tilerestore as tr

MODEL = tr.Degradation(tr.GaussianPSF(1.0), noise=400)
OPTIONS = ["--psf", "sigma:1", "--noise", "400"]


def scan(height, width, colour=False):
    """Return a lazy 16-bit scan of a photograph, mirrored out to any size. Channels come first."""
    photograph = np.moveaxis(data.astronaut(), -1, 0) if colour else data.camera()
    sharp = np.pad(photograph * 240.0 + 2000, [(0, 0)] * colour + [(0, 1536)] * 2, "symmetric")
    piece = tr.degrade(sharp, MODEL, channel_axis=0 if colour else None).astype(np.uint16)
    return da.tile(da.from_array(piece, -1), (-(-height // 2048), -(-width // 2048)))[..., :height, :width]


def measure(*arguments, **environment):
    """Run Python, and return the seconds and the peak MB of it and its children together."""
    start, peak = time.perf_counter(), 0
    words = [sys.executable, *map(str, arguments)]
    with psutil.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | environment) as process:
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
                process.wait(0.05)
            except (psutil.Error, subprocess.TimeoutExpired):
                continue
    if process.returncode:
        raise RuntimeError(f"{arguments} failed.")
    return time.perf_counter() - start, peak / 1e6


def command(*arguments):
    quiet = [] if arguments[0] == "estimate" else ["--quiet"]  # It shows no progress, so it has no such option.
    return measure("-m", "tilerestore", *arguments, *quiet, "--overwrite")
