"""Completes the caller's model from a sample of the scan, once, before any tile is computed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilerestore.arrays import ranked
from tilerestore.estimation.noise import measure_noise
from tilerestore.estimation.sky import has_sky
from tilerestore.estimation.spectrum import fit_spectrum
from tilerestore.io.raster import Layout
from tilerestore.model.degradation import Degradation
from tilerestore.model.film import ScannedFilm
from tilerestore.model.filters import transfer_power
from tilerestore.model.noise import Noise
from tilerestore.model.prior import ARPrior
from tilerestore.model.sensors import Sensor
from tilerestore.model.smoothing import fill_holes, smooth
from tilerestore.restoration.local_prior import SUPPORT
from tilerestore.restoration.observation import Channel

_GRID = (64, 64)
_USUAL = (0.3, -0.1, 0.3, 0.1)  # A photograph's fine detail, on the scan's support.
_UNEVEN = 12
_RELATED = 0.6  # The mean correlation of their detail above which channels are restored together.


class Group(NamedTuple):
    """Channels that are restored together."""

    channels: list[int]
    colours: np.ndarray
    """Orthonormal rows that mix them into unrelated pictures, the strongest first."""


def complete(
    models: Sequence[Degradation], sample: np.ndarray, layout: Layout, prior: ARPrior | None
) -> tuple[list[Channel], list[Group]]:
    """Return each channel's full model, and the groups that they are restored in."""
    sample = sample[: len(models)]
    known = ~np.isnan(sample).all((2, 3))
    sample = sample[:, known.any(0)] if known.any() else sample
    channels, details, noises = zip(
        *(_channel(model, windows, layout, prior) for model, windows in zip(models, sample))
    )
    moments = np.einsum("ip,jp->ij", details, details) / len(details[0])
    contrast = np.sqrt(np.diag(moments))
    count = len(channels)
    if count == 1 or not contrast.all() or not _are_related(moments / np.outer(contrast, contrast), noises):
        return list(channels), [Group([c], np.ones((1, 1))) for c in range(count)]
    colours = np.linalg.eigh(moments / np.outer(contrast, contrast))[1].T[::-1]
    if count == 3 and (moments > 0).all():
        # The weaker two are nearly tied, and would swap with the sample. Brightness and two opponents are steadier.
        colours = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
    related = [replace(channel, unit=float(unit)) for channel, unit in zip(channels, contrast)]
    return related, [Group(list(range(count)), colours)]


def _are_related(correlations: np.ndarray, noises: Sequence[np.ndarray]) -> bool:
    """Tell whether channels share their detail, and are nowhere so unequal that one's noise would swamp another."""
    count = len(correlations)
    logs = np.log(np.maximum(noises, 1e-300))
    uneven = np.quantile(np.ptp(logs - np.median(logs, axis=1, keepdims=True), axis=0), 0.99) > math.log(_UNEVEN)
    return bool(np.abs(correlations).sum() - count >= _RELATED * count * (count - 1) and not uneven)


def _channel(
    model: Degradation, windows: np.ndarray, layout: Layout, prior: ARPrior | None
) -> tuple[Channel, np.ndarray, np.ndarray]:
    """Return the channel, and its sample's detail and noise as exposure."""
    saturation = layout.full_scale if isinstance(model.saturation, str) else model.saturation
    least_blur = 0.0 if model.psf.straggles else min(0.9 * float(model.psf.breadths.min()), 1.5)
    noise = model.noise if isinstance(model.noise, Noise) else measure_noise(windows, saturation, least_blur)
    windows = _without_holder(windows, model.sensor)
    recorded = _without_faults(windows, noise)
    # Rounding to integers is noise too. A count of zero does not mean that the mean is zero.
    least = max(12**-0.5 * (layout.dtype.kind != "f"), noise.law.gain / 2, _power_of_two(1e-4 * _size(recorded)))
    clean = np.stack([smooth(window, 1.0) for window in recorded]).astype(float)
    spread = np.maximum(np.sqrt(noise.variance(clean)), least)
    exposure = model.sensor.expose(recorded)
    noises = np.broadcast_to(np.abs(model.sensor.tangent(clean, spread)[1] * spread), clean.shape)
    noise_power = max(float(np.mean(np.square(noises))), 1e-300)
    middle = model.psf.kernels[np.argsort(model.psf.breadths)[len(model.psf.kernels) // 2]]
    colour = noise.grain.power(exposure.shape[1:]) if noise.grain else 1.0
    spectrum = fit_spectrum(exposure, transfer_power(middle, exposure.shape[1:]), noise_power * colour)
    usual = ARPrior.from_spectrum(prior.spectrum(_GRID), 0, SUPPORT).coefficients if prior else _USUAL
    prior = prior or ARPrior.from_spectrum(spectrum.power(_GRID), spectrum.mean)
    unit = _power_of_two(math.hypot(_size(exposure), math.sqrt(noise_power)))
    calm = model.sensor.expose(clean) / unit
    sky = has_sky(model.sensor.expose(windows), float(ranked(noises, [0.5])[0]))
    detail = np.stack([window - smooth(window, 3.0) for window in calm]).ravel() * unit
    channel = Channel(
        psf=model.psf,
        sensor=model.sensor,
        noise=noise,
        saturation=saturation,
        soft_saturation=model.soft_saturation,
        least_noise=least,
        unit=unit,
        spectrum=spectrum,
        has_sky=sky,
        noise_power=noise_power,
        signal_to_noise=_size(recorded) / float(np.mean(spread)),
        prior=prior,
        usual=usual,
    )
    return channel, detail, noises.ravel()


def _without_holder(windows: np.ndarray, sensor: Sensor) -> np.ndarray:
    """Leave out what a film's holder hides. Taken as exposure, it would outweigh the whole picture."""
    hidden = windows < 0.1 * sensor.base if isinstance(sensor, ScannedFilm) else None
    return windows if hidden is None or hidden.all() else np.where(hidden, np.nan, windows)


def _without_faults(windows: np.ndarray, noise: Noise) -> np.ndarray:
    """Fill holes and cap extremes, so that a bad pixel cannot change the rest of the scan through an estimate."""
    known = ~np.isnan(windows)
    if not known.any():
        return np.zeros(windows.shape)
    low, usual, high = ranked(windows[known], [0.0005, 0.5, 0.9995])
    filled = np.stack([fill_holes(window, mask, usual) for window, mask in zip(windows.clip(low, high), known)])
    if noise.law.outliers:
        from scipy import ndimage

        median = ndimage.median_filter(filled, (1, 3, 3))
        filled = np.where(np.abs(filled - median) > 4 * noise.std, median, filled)
    return filled.astype(float)


def _size(values: np.ndarray) -> float:
    return float(values.std()) or float(np.abs(values).max()) or 1.0


def _power_of_two(value: float) -> float:
    """Round so that scaling by the result is exact, and so that small changes to the sample change nothing."""
    return 2.0 ** round(math.log2(value))
