"""The main kernels' arithmetic as a share of one core's measured peak.

    python benchmarks/kernels.py

Only useful operations count, with a multiply-add as two and a division as one. Work on halos, and on the
overlap of the FFT's tiles, does not.
"""

import cProfile
import pstats

import dask
import numpy as np

import tilerestore as tr
from tilerestore.kernels import simd
from tilerestore.kernels.filters import Filter, gaussian_taps
from tilerestore.kernels.jit import Floats1, kernel
from tilerestore.kernels.simd import LANES, add_scaled, load_many, store_many
from tilerestore.restoration.network import STAGES

SIDE, TURNS, CHAINS = 512, 10**7, 12
MODEL = tr.Degradation(tr.GaussianPSF(0.9), noise=1)  # Its scan has a window of 5 px.


@kernel
def _peak(values: Floats1, scale: float) -> None:
    totals, terms = load_many(values, (0,), LANES, CHAINS), load_many(values, (0,), 0, CHAINS)
    for _ in range(TURNS):
        totals = add_scaled(terms, totals, scale)
    store_many(values, (0,), LANES, totals)


def seconds_in(name, run):
    """Return the least time that `run` spends in the kernel of this name."""
    times = []
    for _ in range(15):
        with cProfile.Profile() as profile:
            run()
        times.append(sum(row[2] for key, row in pstats.Stats(profile).stats.items() if key[2] == name))
    return min(times)


def layer_operations():
    """A pixel's share of the guide's 3 x 3 layers in Winograd's form, which takes 36 products for 16 pixels."""
    layers = {2: (16 * 32, 32 * 16), 4: (48 * 48,), 8: (64 * 64,)}
    return STAGES * sum(2 * sum(pairs) * 36 / 16 / step**2 for step, pairs in layers.items())


def scan_operations(particles, window):
    """Predict, blur and move 3 x 3 pixels, for each particle and for their mean. Then two sums of squares."""
    return (particles + 1) * (9 + 2 * window**2 + 9 * 4) + 4 * particles


def stack_operations(size, height=4):
    """A stack's rows of three channels multiply where one pixel's filter covers both, and all with the rest."""
    rows, row, rest = np.arange(size + height - 1), 3 * size, 3 * height + 5
    pairs = np.sum(np.abs(rows[:, None] - rows) < size)
    return (pairs * row**2 + 2 * rest * size * row + rest**2) / height


def main():
    random = np.random.default_rng(0)
    blur, wide = Filter(random.random((9, 9))), simd.filled(random.random((SIDE + 16, SIDE + 16)))
    gaussian = Filter(gaussian_taps(2))
    out = simd.empty(SIDE, SIDE)
    chart = np.asarray(tr.make_chart((SIDE, SIDE)), np.float32)
    capture = chart + random.normal(size=chart.shape).astype(np.float32)

    def fit():
        options = {"size": 7, "cell": 64, "register": False, "regularize": False, "stages": (), "channel_axis": -1}
        return tr.fit_corrector(references=[chart], captures=[capture], **options)

    def restore():
        return tr.restore(scan, MODEL)

    corrector, scan = fit(), tr.degrade(chart[..., 0], MODEL)
    cases = {
        "Convolution, 9 x 9": ("_correlate", 2 * 81, lambda: blur(wide[:520, :520], out)),
        "Separable convolution, 17 x 17": ("_correlate_separable", 4 * 17, lambda: gaussian(wide[:528, :528], out)),
        "Particle scan": ("scan_rows", scan_operations(16, 5), restore),
        "The guide's 3 x 3 layers": ("convolve", layer_operations(), restore),
        "Corrector's filter, 7 x 7 x 3": ("_filter", 2 * 147 * 3, lambda: corrector.apply(capture, channel_axis=-1)),
        "Corrector's normal equations": ("_accumulate", 2 * stack_operations(7), fit),  # It fits twice.
    }
    peak = 2 * LANES * CHAINS * TURNS / seconds_in("_peak", lambda: _peak(np.ones(CHAINS * LANES, np.float32), 0.5))
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s\n\n| Kernel | GFLOP/s | Share of peak |\n| --- | --- | --- |")
    for title, (name, operations, run) in cases.items():
        rate = operations * SIDE**2 / seconds_in(name, run)
        print(f"| {title} | {rate / 1e9:.0f} | {rate / peak:.0%} |")


if __name__ == "__main__":
    with dask.config.set(scheduler="synchronous"):
        main()
