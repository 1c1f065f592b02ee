"""Plots that take and return Matplotlib axes. On a huge image, they read only what they show."""

from tilerestore.plots.correctors import corrector_figure, plot_flat_field, plot_sharpness, plot_warp
from tilerestore.plots.images import plot_before_after, plot_image, plot_std, preview_figure
from tilerestore.plots.models import estimate_figure, plot_noise, plot_psf, plot_sensor

__all__ = [
    "corrector_figure",
    "estimate_figure",
    "plot_before_after",
    "plot_flat_field",
    "plot_image",
    "plot_noise",
    "plot_psf",
    "plot_sensor",
    "plot_sharpness",
    "plot_std",
    "plot_warp",
    "preview_figure",
]
