"""Fits an ordinary picture into what a projector can light, so that it can be predistorted."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.io.raster import Layout
from tilerestore.window import Shape

if TYPE_CHECKING:
    from tilerestore.correction.corrector import Corrector

_RIM_POINTS, _LEVELS = 200, 33


def in_lit_area(chain: Chain, shape: Shape) -> Chain:
    """Return the chain that shows a picture of `shape`, upright and whole, in the middle of the lit area."""
    assert chain.warp
    y, x = (np.linspace(0, size - 1, _RIM_POINTS) for size in chain.shape)
    rim = np.concatenate(
        [np.stack(np.meshgrid(a, b), -1).reshape(-1, 2) for a, b in ((y, x[[0, -1]]), (y[[0, -1]], x))]
    )
    lit = chain.warp.at(rim).clip(0, np.subtract(chain.frame, 1))
    middle, half = (lit.min(0) + lit.max(0)) / 2, np.divide(shape, 2)
    scale = float(np.abs((lit - middle) / half).max(1).min())  # The largest rectangle that no point of the rim is in.
    warp = replace(chain.warp, values=(chain.warp.values - middle) / scale + half - 0.5)
    return replace(chain, frame=shape, warp=warp, binning=max(int(chain.binning / scale), 1))


def matched_levels(shown: np.ndarray, seen: np.ndarray) -> list:
    """Return (channel, 2, level): the values that were sent, and what they were usually captured as."""
    shares = np.linspace(0.002, 0.998, _LEVELS)
    both = [np.nanquantile(each.swapaxes(0, 1).reshape(each.shape[1], -1), shares, axis=1).T for each in (shown, seen)]
    return np.stack(both, 1).tolist()


def usual_response(corrector: Corrector, layout: Layout) -> np.ndarray:
    """Return (channel, 2, level): from a picture's own values to what the device would usually show for them."""
    sent, captured = (Layout((), (), np.dtype(each)).full_scale for each in corrector.dtypes)
    plain = [[[0, sent or 1], [0, captured or 1]]] * corrector.channels
    levels = np.array(corrector.record.get("levels", plain), float)
    levels[:, 0] *= layout.full_scale / sent if layout.full_scale and sent else 1
    return levels
