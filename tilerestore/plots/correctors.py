"""Plots of what a 2-D corrector has learnt about its device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tilerestore.correction.camera.model import Camera
from tilerestore.errors import InputError
from tilerestore.plots.canvas import axes_or_new, extent
from tilerestore.window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from tilerestore.correction.corrector import Corrector


def plot_warp(corrector: Corrector, *, ax: Axes | None = None) -> Axes:
    """Draw where the output's grid lines lie in the capture's frame."""
    points, ax, moving = _points(corrector, 17), axes_or_new(ax), corrector.usual.moving()
    y, x = np.moveaxis(moving.warp.at(points) if moving.warp else points, -1, 0)
    ax.plot(x, y, x.T, y.T, color="tab:blue", linewidth=0.8)
    ax.set(title="warp", xlim=(0, moving.frame[1]), ylim=(moving.frame[0], 0), aspect="equal")
    return ax


def plot_flat_field(corrector: Corrector, *, ax: Axes | None = None) -> Axes:
    """Map how brightly the device shows each place, over its brightest."""
    points, usual = _points(corrector, 300), corrector.usual
    mesh = usual.gain if isinstance(usual, Camera) else usual.flat and usual.flat.gain
    gain = mesh.at(points).mean(-1) if mesh else np.ones(points.shape[:2])
    for each in corrector.filters:
        gain = gain * each.mesh_of(each.colour_matrix.sum((-2, -1))).at(points)
    return _map(corrector, np.min(gain) / gain, "flat field", ax)


def plot_sharpness(corrector: Corrector, *, ax: Axes | None = None) -> Axes:
    """Map how much the filters raise detail of 4 px a cycle. It is greatest where the device is softest."""
    points, usual = _points(corrector, 100), corrector.usual
    boost = np.ones(points.shape[:2])
    for each in usual.sharpening[len(usual.sharpening) // 2 :][:1] if isinstance(usual, Camera) else usual.filters:
        boost = boost * each.mesh_of(each.boost).at(points).mean(-1)
    return _map(corrector, boost, "sharpening", ax)


def corrector_figure(corrector: Corrector) -> Figure:
    """Draw a chain's report, or a camera's three maps."""
    from matplotlib.figure import Figure

    if corrector.report:
        return corrector.report.plot()
    figure = Figure(figsize=(15, 4.2), layout="constrained")
    for plot, ax in zip((plot_warp, plot_flat_field, plot_sharpness), figure.subplots(1, 3)):
        plot(corrector, ax=ax)
    return figure


def _points(corrector: Corrector, count: int) -> np.ndarray:
    if corrector.spatial_ndim != 2:
        raise InputError("Only a corrector for 2-D images can be plotted.")
    return np.stack(
        np.meshgrid(*(np.linspace(0, size - 1, count) for size in corrector.usual.shape), indexing="ij"), -1
    )


def _map(corrector: Corrector, values: np.ndarray, title: str, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    ax.figure.colorbar(ax.imshow(values, extent=extent(Window.whole(corrector.usual.shape))), ax=ax, shrink=0.7)
    ax.set(title=title)
    return ax
