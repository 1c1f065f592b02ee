"""Plots of what a 2-D corrector has learnt about its device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tilerestore.errors import InputError
from tilerestore.plots.canvas import axes_or_new, extent
from tilerestore.window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tilerestore.correction.corrector import Corrector

_FREQUENCY = np.pi / 2  # Half of the Nyquist limit.


def plot_warp(corrector: Corrector, *, ax: Axes | None = None) -> Axes:
    """Draw where the reference's grid lines lie in the capture's frame."""
    points, ax, chain = _points(corrector, 17), axes_or_new(ax), corrector.chain
    y, x = np.moveaxis(chain.warp.at(points) if chain.warp else points, -1, 0)
    ax.plot(x, y, x.T, y.T, color="tab:blue", linewidth=0.8)
    ax.set(title="warp", xlim=(0, chain.frame[1]), ylim=(chain.frame[0], 0), aspect="equal")
    return ax


def plot_flat_field(corrector: Corrector, *, ax: Axes | None = None) -> Axes:
    """Map how brightly the device shows each place, over its brightest."""
    points, flat = _points(corrector, 300), corrector.chain.flat
    gain = flat.gain.at(points).mean(-1) if flat else 1.0
    for each in corrector.filters:
        gain = gain * each.mesh_of(each.colour_matrix.sum((-2, -1))).at(points)
    return _map(corrector, np.min(gain) / gain, "flat field", ax)


def plot_sharpness(corrector: Corrector, *, ax: Axes | None = None) -> Axes:
    """Map how much the filters raise detail of 4 px a cycle. It is greatest where the device is softest."""
    points, boost = _points(corrector, 100), 1.0
    for each in corrector.filters:
        grey = each.neutral().weights.sum((2, 3)) / each.channels
        waves = np.exp(1j * _FREQUENCY * np.indices(each.size))
        boost = boost * each.mesh_of(np.abs(np.einsum("yxij,aij->yxa", grey, waves))).at(points)
    return _map(corrector, np.mean(boost, axis=-1), "sharpening", ax)


def _points(corrector: Corrector, count: int) -> np.ndarray:
    if corrector.spatial_ndim != 2:
        raise InputError("Only a corrector for 2-D images can be plotted.")
    return np.stack(
        np.meshgrid(*(np.linspace(0, size - 1, count) for size in corrector.chain.shape), indexing="ij"), -1
    )


def _map(corrector: Corrector, values: np.ndarray, title: str, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    ax.figure.colorbar(ax.imshow(values, extent=extent(Window.whole(corrector.chain.shape))), ax=ax, shrink=0.7)
    ax.set(title=title)
    return ax
