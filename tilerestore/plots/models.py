"""Plots of the parts of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tilerestore.estimation.blur import Blurring
from tilerestore.estimation.sampling import usual_sample
from tilerestore.io.raster import Raster
from tilerestore.model.curve import CurveSensor
from tilerestore.model.degradation import Degradation, as_psf
from tilerestore.model.noise import Noise
from tilerestore.model.psf import FWHM_PER_SIGMA, PSF
from tilerestore.model.sensors import Sensor
from tilerestore.plots.canvas import axes_or_new
from tilerestore.plots.images import plot_image
from tilerestore.window import Window

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PLACES = 5


def plot_psf(psf: PSF | ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Show the kernel, or for a PSF that changes, the kernel at each of 5 x 5 places in the image."""
    psf, ax = as_psf(psf), axes_or_new(ax)
    places = (_PLACES if len(psf.kernels) > 1 else 1,) * 2
    field = np.zeros((*places, *psf.kernels.shape[1:]))
    for number, share in psf.shares(Window.whole(places), places):
        field += np.multiply.outer(np.ones(places) if share is None else share, psf.kernels[number])
    field /= field.max((2, 3), keepdims=True)
    ax.imshow(np.block([list(row) for row in field]), "inferno")
    ax.set(title=f"PSF, FWHM {psf.fwhm:.2f} px", xticks=[], yticks=[])
    return ax


def plot_sensor(sensor: Sensor, recorded: tuple[float, float] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the curve over a range of recorded values: by default its own, or 0 to 255."""
    own = (sensor.recorded.min(), sensor.recorded.max()) if isinstance(sensor, CurveSensor) else None
    low, high = recorded or own or (0, getattr(sensor, "white", getattr(sensor, "base", 255)))
    values = np.linspace(low, high, 256)
    ax, exposure = axes_or_new(ax), sensor.expose(values)
    ax.plot(exposure, values)
    logarithmic = exposure.min() > 0 and exposure.max() > 30 * exposure.min()
    ax.set(title="sensor", xlabel="exposure", ylabel="recorded", xscale="log" if logarithmic else "linear")
    return ax


def plot_noise(noise: Noise, recorded: tuple[float, float] = (0, 255), *, ax: Axes | None = None) -> Axes:
    """Draw the noise's standard deviation against the recorded value."""
    ax, values = axes_or_new(ax), np.linspace(*recorded, 64)
    label = f"grain of {noise.grain.sigma:g} px" if noise.grain else "no grain"
    ax.plot(values, np.sqrt(noise.variance(values)) + 0 * values, label=label)
    ax.set(title="noise", xlabel="recorded", ylabel="standard deviation")
    ax.update_datalim([(values[0], 0)])
    ax.legend()
    return ax


def estimate_figure(raster: Raster, models: Sequence[Degradation], blurring: Blurring | None) -> Figure:
    """Draw what `tilerestore estimate` found, and where."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 7.5), layout="constrained")
    axes = figure.subplot_mosaic("IIPW;IINS")
    plot_image(raster, ax=axes["I"])
    plot_psf(models[0].psf, ax=axes["P"])
    axes["W"].set_visible(bool(blurring and len(blurring.points)))
    if blurring and len(blurring.points):
        axes["I"].scatter(blurring.points[:, 1], blurring.points[:, 0], s=24, facecolors="none", edgecolors="lime")
        axes["I"].set(title=f"measured at {blurring.how}")
        axes["W"].hist(blurring.sigmas * FWHM_PER_SIGMA, 30)
        axes["W"].axvline(models[0].psf.fwhm, color="black")
        axes["W"].set(title="each measurement", xlabel="FWHM, px")
    for name in "NS" if len(models) == 3 else "":
        axes[name].set_prop_cycle(color=["red", "green", "blue"])
    for model, values in zip(models, usual_sample(raster)):
        low, high = np.nanquantile(values, [0.005, 0.995])
        plot_sensor(model.sensor, (low, high), ax=axes["S"])
        if isinstance(model.noise, Noise):
            plot_noise(model.noise, (low, high), ax=axes["N"])
    return figure
