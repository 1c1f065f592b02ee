"""A bounded sample of the pairs at full resolution: evenly spread patches, laid side by side."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.training.pairs import Pairs
from tilerestore.tiling.running.schedulers import as_tasks
from tilerestore.window import Window

_PATCH = 48
_PIXELS, _FEWEST_PIXELS, _DEPTHS = 800_000, 150_000, 4


class Mosaic(NamedTuple):
    """The prepared captures and the references as (pair, channel, y, x). A volume's slices count as pairs."""

    seen: np.ndarray
    shown: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    """Where in the reference each row and column comes from."""


def read_mosaic(pairs: Pairs, chain: Chain, pixels: int = _PIXELS) -> Mosaic:
    *depth, height, width = chain.shape
    slices = np.unique((np.arange(_DEPTHS) + 0.5) * depth[0] // _DEPTHS).astype(int).tolist() if depth else [None]
    budget = max(pixels // len(pairs) // len(slices), min(pixels, _FEWEST_PIXELS))
    rows = _runs(height, max(math.sqrt(budget * height / width), budget / width))
    columns = _runs(width, budget / sum(map(len, rows)))

    def read_band(place: tuple[int | None, range]) -> np.ndarray:
        z, band = place
        plane = Window((), ()) if z is None else Window((z,), (z + 1,))
        parts = [pairs.read(chain, plane + Window((band.start, run.start), (band.stop, run.stop))) for run in columns]
        return np.concatenate(parts, -1).reshape(*parts[0].shape[:3], len(band), -1)

    bands = as_tasks(read_band, [(z, band) for z in slices for band in rows], "sample")
    both = np.concatenate([np.concatenate(bands[k : k + len(rows)], -2) for k in range(0, len(bands), len(rows))])
    return Mosaic(both[:, 0], both[:, 1], np.concatenate(rows), np.concatenate(columns))


def _runs(size: int, wanted: float) -> list[range]:
    if size <= max(1.2 * wanted, 2 * _PATCH):
        return [range(size)]
    starts = np.linspace(0, size - _PATCH, max(int(wanted) // _PATCH, 2)).astype(int).tolist()
    return [range(start, start + _PATCH) for start in starts]
