"""Finds the colour of clear film, and which parts of a sample are picture at all."""

import numpy as np

from tilerestore.errors import InputError
from tilerestore.estimation.sampling import colour_channels, read_sample, sample_windows
from tilerestore.io.raster import Raster
from tilerestore.tiling.binning import binned

_SIDE, _COUNT, _BIN = 64, 100, 8


def colour_sample(raster: Raster) -> np.ndarray:
    """Return mean colours (channel, count) from all over a scan, without the black holder and the open holes."""
    sample = read_sample(raster, sample_windows(raster, _SIDE, _COUNT))
    sample = sample[: colour_channels(raster, sample)]
    # Light leaks round the edge of an open hole, so a window that shows any of one is left out.
    leaky = np.any(sample.min(0) > 0.95 * (raster.layout.full_scale or np.inf), axis=(1, 2))
    colours = binned(sample if leaky.mean() > 0.5 else sample[:, ~leaky], _BIN).reshape(len(sample), -1).astype(float)
    colours = colours[:, np.isfinite(colours).all(0)]
    if not colours.size:
        raise InputError(f"{raster.name} has no pixels with data where it was sampled.")
    usual = np.quantile(colours, 0.85, axis=1, keepdims=True)
    kept = (colours.mean(0) > 0.1 * usual.mean()) & np.all(colours < 1.6 * usual, axis=0)
    return colours[:, kept] if kept.sum() > 8 else colours


def find_film_base(raster: Raster) -> list[float]:
    """Return the recorded colour of the clearest film: a negative's rebate, or else its deepest shadows."""
    colours = colour_sample(raster)
    clearness = np.log(np.maximum(colours, 1e-30)).sum(0)
    return np.median(colours[:, clearness >= np.quantile(clearness, 0.995)], axis=1).tolist()
