"""Finds slanted edges, and measures their spatial frequency response as ISO 12233 does."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilerestore.kernels.smoothing import smooth
from tilerestore.window import Window

FREQUENCIES = np.linspace(0, 1, 101)  # In cycles a pixel.
_FINER = 4
_LENGTH, _REACHES = 64, (20, 48)  # Pixels along an edge, and on each side of it: a soft edge needs more.
_TRIED, _KEPT = 60, 12
_LEAST_SLOPE = 1.5 / _LENGTH  # The edge must cross more than a pixel, so that its rows sample every phase.


@dataclass(frozen=True, eq=False)
class Edge:
    """One slanted edge, with its middle in pixels and its response at `FREQUENCIES`."""

    x: int
    y: int
    response: np.ndarray

    @property
    def mtf50(self) -> float:
        """The frequency at which the response first falls to a half, or 1 if it never does."""
        if not (below := self.response < 0.5).any():
            return 1.0
        pair = [int(below.argmax()), int(below.argmax()) - 1]
        return float(np.interp(0.5, self.response[pair], FREQUENCIES[pair]))

    @property
    def peak(self) -> float:
        """The greatest response up to the Nyquist limit. Above 1 it shows sharpening."""
        return float(self.response[FREQUENCIES <= 0.5].max())


def find_edges(small: np.ndarray, factor: int, read: Callable[[Window], np.ndarray], image: Window) -> list[Edge]:
    """Search an overview that is `factor` times smaller, and measure the light that `read` gives at full size."""
    from skimage.feature import peak_local_max

    down, across = np.gradient(smooth(np.sqrt(np.maximum(small, 0)), 1.0))
    yy, yx, xx = (smooth(each, max(12 / factor, 2)) for each in (down * down, down * across, across * across))
    straight = np.hypot(yy - xx, 2 * yx)
    is_slanted = np.abs(2 * yx) > _LEAST_SLOPE * straight
    strength = (straight - 10 * (yy + xx - straight)) * is_slanted
    places = peak_local_max(strength, max(_LENGTH // 2 // factor, 2), 0, 0.02, exclude_border=False, num_peaks=_TRIED)
    edges = []
    for place in places:
        middle, is_upright = (place * factor + factor // 2).tolist(), bool(xx[*place] > yy[*place])
        for reach in _REACHES:
            sides = (_LENGTH // 2, reach + _LENGTH // 8)[:: 1 if is_upright else -1]
            window = Window(tuple(middle), tuple(middle)).grow(*sides) & image
            response = _response(read(window) if is_upright else read(window).T, reach)
            if response is not None and (edge := Edge(middle[1], middle[0], response)).mtf50 * reach > 1.5:
                edges.append(edge)
                break
    return edges[:_KEPT]


def _response(light: np.ndarray, reach: int) -> np.ndarray | None:
    """Return the response of a nearly upright edge, or None if it is not one clean, straight and slanted step."""
    if len(light) < _LENGTH // 2 or light.shape[1] < reach or not np.isfinite(light).all():
        return None
    rows, columns = np.arange(len(light)), np.arange(light.shape[1] - 1) + 0.5
    steps = np.diff(light, axis=1)
    steps *= np.sign(steps.sum())
    centres = columns[smooth(steps, 1.5).argmax(1)]
    for _ in range(3):
        line = np.polynomial.Polynomial.fit(rows, centres, 2)  # Lenses bend straight edges.
        near = steps * np.cos(np.pi / 2 * np.clip((columns - line(rows)[:, None]) / (reach / 2), -1, 1)) ** 2
        centres = near @ columns / np.maximum(near.sum(1), 1e-30)
    slope = abs(float(line.deriv()(len(rows) / 2)))
    if slope * len(rows) < 1.2 or slope > 0.9 or np.std(centres - line(rows)) > 0.02 * reach:
        return None
    distances = (np.arange(light.shape[1]) - line(rows)[:, None]) / math.hypot(1, slope)
    bins = np.floor((distances + reach) * _FINER).astype(int)
    inside = (bins >= 0) & (bins < 2 * reach * _FINER)
    counts = np.bincount(bins[inside])
    places, values = (
        np.bincount(bins[inside], each[inside])[counts > 0] / counts[counts > 0] for each in (distances, light)
    )
    even = (np.arange(-reach * _FINER, reach * _FINER) + 0.5) / _FINER
    spread, height = np.interp(even, places, values), abs(values[-1] - values[0])
    if min(-places[0], places[-1]) < 0.7 * reach or np.std(light - np.interp(distances, places, values)) > 0.1 * height:
        return None
    middles = (even[1:] + even[:-1]) / 2
    taper = np.sin(np.pi / 2 * np.clip(2 * (1 - np.abs(middles) / reach), 0, 1)) ** 2
    if abs(np.diff(spread) @ (1 - taper)) > 0.1 * height:
        return None
    response = np.abs(np.exp(-2j * np.pi * np.outer(FREQUENCIES, middles)) @ (np.diff(spread) * taper))
    # The bins and the difference each blur by a quarter of a pixel.
    return response / response[0] / np.sinc(FREQUENCIES / _FINER) ** 2
