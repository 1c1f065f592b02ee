"""The public estimators. Each reads a bounded sample, fixed by the image's shape, so the same call gives the same."""

from __future__ import annotations

from collections.abc import Sequence

from tilerestore.estimation.blur import measure_blur
from tilerestore.estimation.encoding import stated
from tilerestore.estimation.network import read_cells
from tilerestore.estimation.noise import check_measurable, measure_noise
from tilerestore.estimation.sampling import colour_channels, usual_sample
from tilerestore.model.named import ChannelPSF
from tilerestore.model.noise import ChannelNoise, Noise
from tilerestore.model.psf import PSF
from tilerestore.model.sensors import Sensor, StatedByFile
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
    check_measurable(raster.shape)
    colours = sample[: colour_channels(raster, sample)]
    found = [measure_noise(read_cells(windows, raster.layout.full_scale)) for windows in colours]
    return found[0] if len(found) == 1 else ChannelNoise(tuple(found))


def estimate_psf(image: ImageLike, *, sensor: Sensors = None, channel_axis: int | str | None = None) -> PSF:
    """Find the blur from stars or beads, a slanted edge, or an ordinary picture. It is what ``psf="auto"`` does.

    The result has a `fwhm` and a `tolerance`. It is a map or a grid where the scan shows that the blur changes, and
    has `channels` where they differ. Where the scan is sharp, or the blur cannot be told, its `fwhm` is 0.
    """
    raster = as_image(image, channel_axis).raster
    given = list(sensor) if isinstance(sensor, Sequence) else [sensor or StatedByFile()]
    sensors = [stated(given[c % len(given)], raster.layout, c) for c in range(raster.layout.meaning.measured)]
    psfs = measure_blur(raster, sensors).psfs
    return psfs[0] if all(each is psfs[0] for each in psfs) else ChannelPSF(psfs)
