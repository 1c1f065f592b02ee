"""Completes the caller's model from a sample of one plane, before any tile is computed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilerestore.arrays import ranked
from tilerestore.estimation.network import Cells, read_cells
from tilerestore.estimation.noise import check_measurable, measure_noise, noise_grain, noise_level
from tilerestore.estimation.sky import has_round_spots, has_sky
from tilerestore.io.raster import Layout
from tilerestore.kernels.smoothing import fill_holes, smooth
from tilerestore.model.degradation import Degradation
from tilerestore.model.noise import Noise
from tilerestore.model.psf import PSF
from tilerestore.model.sensors import Sensor

_UNEVEN = 12
_RELATED = 0.6  # The mean correlation of their detail above which channels are restored together.
_ALIKE = 2  # The ratio up to which channels are alike in their noise times their PSF's width.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class Channel:
    """A channel's model with nothing left to estimate."""

    psf: PSF
    sensor: Sensor
    noise: Noise
    saturation: float | None
    soft_saturation: float | None
    tolerance: float
    least_noise: float
    """A floor under the noise's standard deviation, where a model would give none."""
    usual: float
    """A typical recorded value."""
    unit: float
    """The scan's contrast. Solvers count exposure in this unit, so that channels can be mixed."""
    noise_power: float
    """The noise's mean variance, as exposure."""
    noise_share: float
    """The noise's part in the power of the scan's fine detail."""

    def spread(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the noise's standard deviation about these recorded values."""
        variance = self.noise.variance(clean)
        if isinstance(variance, np.ndarray):
            return np.maximum(np.sqrt(variance), np.float32(self.least_noise))
        return max(math.sqrt(variance), self.least_noise)


class Colours(NamedTuple):
    """Channels that are restored together."""

    channels: list[int]
    matrix: np.ndarray
    """Orthonormal rows that mix them into unrelated pictures, the strongest first."""
    noise_shares: Sequence[float]
    """Each picture's noise variance, over what it would be if the channels' noises were independent."""
    noise_correlations: Sequence[float]
    """The correlation of each picture's noise between neighbouring pixels."""


class Measured(NamedTuple):
    """A completed channel, and what its sample showed."""

    channel: Channel
    is_given: bool
    """Whether the caller gave the noise."""
    cells: Cells
    recorded: np.ndarray
    """The sample, without holes or faults."""
    detail: np.ndarray
    noise: np.ndarray
    """These two are as exposure."""


def measure(model: Degradation, windows: np.ndarray, layout: Layout) -> Measured:
    """Complete one channel's model from its windows, which are NaN where there are no data."""
    saturation = layout.full_scale if isinstance(model.saturation, str) else model.saturation
    cells = read_cells(windows, saturation)
    if not isinstance(noise := model.noise, Noise):
        check_measurable(layout.shape)
        noise = measure_noise(cells)
    recorded = _without_faults(windows, noise)
    # Rounding to integers is noise too. A count of zero does not mean that the mean is zero.
    least = max(12**-0.5 * (layout.dtype.kind != "f"), noise.law.gain / 2, power_of_two(1e-4 * _size(recorded)))
    clean = np.stack([smooth(window, 1.0) for window in recorded]).astype(float)
    spread = np.maximum(np.sqrt(noise.variance(clean)), least)
    exposure, slope = model.sensor.tangent(clean, spread)
    noises = np.broadcast_to(np.abs(slope * spread), clean.shape)
    noise_power = max(float(np.mean(np.square(noises))), 1e-300)
    unit = power_of_two(math.hypot(_size(exposure), math.sqrt(noise_power)))
    detail = np.stack([window - smooth(window, 3.0) for window in exposure / unit]).ravel() * unit
    channel = Channel(
        psf=model.psf,
        sensor=model.sensor,
        noise=noise,
        saturation=saturation,
        soft_saturation=model.soft_saturation,
        tolerance=model.tolerance,
        least_noise=least,
        usual=float(clean.mean()),
        unit=unit,
        noise_power=noise_power,
        noise_share=power_of_two(noise_power / (noise_power + float(np.mean(np.square(detail)))) + 1e-9),
    )
    return Measured(channel, noise is model.noise, cells, recorded, detail, noises.ravel())


def shows_stars(found: Sequence[Measured]) -> bool:
    """Tell whether these channels are of a field of stars or beads."""
    noises = [math.sqrt(each.channel.noise_power) for each in found]
    light = np.mean([each.channel.sensor.expose(each.recorded) / noise for each, noise in zip(found, noises)], 0)
    level = np.mean([np.median(each.noise[::16]) / noise for each, noise in zip(found, noises)])
    width = float(np.median(found[0].channel.psf.widths))
    sensors = [each.channel.sensor for each in found]
    return has_sky(light, float(level), sensors) and has_round_spots(light, float(level), width)


def apart(found: Sequence[Measured]) -> tuple[list[Channel], list[Colours]]:
    channels = [each.channel for each in found]
    correlations = [channel.noise.grain.correlation if channel.noise.grain else 0.0 for channel in channels]
    return channels, [Colours([c], np.ones((1, 1)), [1.0], [each]) for c, each in enumerate(correlations)]


def grouped(found: Sequence[Measured]) -> tuple[list[Channel], list[Colours]]:
    """Return the channels, and the groups that they are restored in: all together if they are related."""
    details, count = [each.detail for each in found], len(found)
    moments = np.einsum("ip,jp->ij", details, details) / len(details[0])
    contrast = np.sqrt(np.diag(moments))
    if count == 1 or not contrast.all() or not _are_related(moments / np.outer(contrast, contrast), found):
        return apart(found)
    widths = np.array([np.mean(each.channel.psf.widths**-2) ** -0.5 for each in found])
    recorded = widths * [np.mean(each.channel.spread(np.array(each.channel.usual))) for each in found]
    units, are_alike = contrast, recorded.max() < _ALIKE * recorded.min()
    if not are_alike:  # A noisier or more blurred channel counts for less, or its errors would spread to the others.
        faults = widths * np.sqrt([each.channel.noise_power for each in found]) / contrast
        units = contrast * np.sqrt(faults / faults.mean())
    matrix = np.linalg.eigh(moments / np.outer(units, units))[1].T[::-1]
    if count == 3 and are_alike and (moments > 0).all():
        # The weaker two are nearly tied, and would swap with the sample. Brightness and two opponents are steadier.
        matrix = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
    channels = [replace(each.channel, unit=float(unit)) for each, unit in zip(found, units)]
    return channels, [Colours(list(range(count)), matrix, *_shared_noise(found, units, matrix))]


def _are_related(correlations: np.ndarray, found: Sequence[Measured]) -> bool:
    """Tell whether channels share their detail, and are nowhere so unequal that one's noise would swamp another."""
    count = len(correlations)
    logs = np.log(np.maximum([each.noise[::7] for each in found], 1e-300))
    uneven = np.quantile(np.ptp(logs - np.median(logs, axis=1, keepdims=True), axis=0), 0.99) > math.log(_UNEVEN)
    return bool(np.abs(correlations).sum() - count >= _RELATED * count * (count - 1) and not uneven)


def _shared_noise(found: Sequence[Measured], units: np.ndarray, matrix: np.ndarray) -> tuple[list[float], list[float]]:
    """Measure each mixed picture's noise. JPEG, demosaicing and a grey original all tie channels' noise together."""
    levels = np.array([noise_level(each.cells) for each in found])
    if all(each.is_given and not each.channel.tolerance for each in found) or not levels.all():
        stated = [group.noise_correlations[0] for group in apart(found)[1]]
        return [1.0] * len(found), (np.square(matrix) @ stated).tolist()
    # Each channel is scaled so that its noise counts as much as it does as exposure.
    sizes = np.sqrt([each.channel.noise_power for each in found]) / units
    signs = [
        np.sign(np.diff(each.channel.sensor.expose(each.channel.usual + np.array([0, level]))))[0]
        for each, level in zip(found, levels)
    ]
    pictures = np.tensordot(matrix * signs * sizes / levels, [each.recorded for each in found], 1)
    cells = [read_cells(windows) for windows in pictures]
    shares = np.square([noise_level(each) for each in cells]) / (np.square(matrix) @ np.square(sizes))
    return shares.clip(_LEAST_SHARE, len(found)).tolist(), [
        getattr(noise_grain(each), "correlation", 0.0) for each in cells
    ]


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


def power_of_two(value: float) -> float:
    """Round so that scaling by the result is exact, and so that small changes to the sample change nothing."""
    return 2.0 ** round(math.log2(value))
