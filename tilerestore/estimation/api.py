"""The public estimators. Each reads a bounded sample, fixed by the image's shape, so the same call gives the same."""

from __future__ import annotations

from collections.abc import Sequence

from tilerestore.estimation.blur import measure_blur
from tilerestore.estimation.film_base import find_film_base
from tilerestore.estimation.noise import measure_noise
from tilerestore.estimation.sampling import colour_channels, usual_sample
from tilerestore.model.noise import ChannelNoise, Noise
from tilerestore.model.psf import PSF
from tilerestore.model.sensors import LinearSensor, Sensor
from tilerestore.tiling.containers import ImageLike, as_image

Sensors = Sensor | Sequence[Sensor] | None


def estimate_noise(image: ImageLike, *, sensor: Sensors = None, channel_axis: int | str | None = None) -> Noise:
    """Measure the noise's level, how that follows the signal, and its grain. It is what ``noise="auto"`` does.

    The result has `std`, and for colour a model for each of its `channels`. Noise is measured in recorded units and
    against the recorded value, so it holds for any `sensor`.

    Examples
    --------
    >>> import numpy as np
    >>> round(estimate_noise(np.random.default_rng(0).normal(100, 3, (256, 256))).std)
    3
    """
    raster = as_image(image, channel_axis).raster
    sample = usual_sample(raster)
    found = [measure_noise(windows, raster.layout.full_scale) for windows in sample[: colour_channels(raster, sample)]]
    return found[0] if len(found) == 1 else ChannelNoise(tuple(found))


def estimate_psf(image: ImageLike, *, sensor: Sensors = None, channel_axis: int | str | None = None) -> PSF:
    """Measure the blur from isolated stars or beads, a slanted edge, or a picture's sharpest edges.

    The result has `fwhm`. It is a grid only where enough stars show that the blur changes over the image.
    Where the blur cannot be told, an `InputError` says so. Give the `sensor` unless values are linear in light.
    """
    sensors = list(sensor) if isinstance(sensor, Sequence) else [sensor or LinearSensor()]
    return measure_blur(as_image(image, channel_axis).raster, sensors).psf


def estimate_film_base(image: ImageLike, *, channel_axis: int | str | None = None) -> list[float]:
    """Return each channel's recorded value for clear film, as `ScannedFilm` takes it."""
    return find_film_base(as_image(image, channel_axis).raster)
