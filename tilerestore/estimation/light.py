"""A sample as the blur's estimators see it: one grey picture, with the channels weighted against their noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.estimation.lamps import Ground, lit_by_lamps
from tilerestore.estimation.network import read_cells
from tilerestore.estimation.noise import measure_noise
from tilerestore.kernels.smoothing import fill_holes, smooth
from tilerestore.model.sensors import Sensor

_NOISE_SIDE, _NOISE_COUNT = 256, 4


class Light(NamedTuple):
    """Arrays are (window, y, x), after the channel if they have one."""

    corners: np.ndarray
    channels: np.ndarray
    """Each channel's exposure, which is NaN where a pixel is missing or clipped."""
    exposure: np.ndarray
    calm: np.ndarray
    """The same, with missing pixels filled in."""
    recorded: np.ndarray
    """In the file's encoding, where noise is more even. Lamps are NaN too."""
    noises: np.ndarray
    noise: float
    grey: Callable[[np.ndarray], np.ndarray]
    """Makes more windows of the image into what `recorded` is."""


def light_of(values: np.ndarray, sensors: Sequence[Sensor], top: float | None, corners: np.ndarray) -> Light:
    highest = np.fmax.reduce(values, None)
    if top is None and np.sum(values == highest) > 8:  # Floats show that they were clipped only by a plateau.
        top = float(highest)
    light, variances, levels = [], [], []
    for windows, sensor in zip(values, sensors):
        middle = float(np.median(known)) if len(known := windows[:, ::8][~np.isnan(windows[:, ::8])]) else 0.0
        filled = middle + np.array([fill_holes(each - middle, ~np.isnan(each), 0) for each in windows], float)
        usual = middle + np.array([smooth(window - middle, 2.0) for window in filled], float)
        noise = measure_noise(read_cells(some(windows), top))
        spread = np.maximum(np.sqrt(noise.variance(usual)), max(1e-4 * float(usual.std()), 1e-12 * abs(middle), 1e-30))
        light.append(sensor.expose(filled))
        variances.append(np.broadcast_to(np.square(sensor.tangent(usual, spread)[1] * spread), usual.shape))
        levels.append(float(np.mean(spread)))
    weights = 1 / np.maximum(np.median([each[:, ::4, ::4] for each in variances], axis=(1, 2, 3)), 1e-100)
    weights /= weights.sum()
    calm, noises = np.tensordot(weights, light, 1), np.sqrt(np.tensordot(weights**2, variances, 1))

    def unclipped(values: np.ndarray) -> np.ndarray:
        values = values[: len(levels)]
        usable = (values < (np.inf if top is None else top)).all(0)
        return np.where(usable, np.average(values, 0, np.square(min(levels) / np.array(levels))), np.nan)

    lost, lamp = np.isnan(recorded := unclipped(values)), Ground.of(recorded).lamp(min(levels))

    def grey(values: np.ndarray) -> np.ndarray:
        return _without_lamps(unclipped(values), lamp)

    recorded = _without_lamps(recorded, lamp)
    channels, exposure = np.where(lost, np.nan, light), np.where(lost, np.nan, calm)
    return Light(corners, channels, exposure, calm, recorded, noises, float(np.median(noises[:, ::4, ::4])), grey)


def _without_lamps(windows: np.ndarray, level: float) -> np.ndarray:
    """Lose each lamp with its glow, whose smooth slopes would pass for a wide blur."""
    return np.where(lit_by_lamps(windows, level), np.nan, windows)


def some(windows: np.ndarray) -> np.ndarray:
    """Return enough of the sample for a measurement that needs no map: a few windows, or the middle of a lone one."""
    if len(windows) > 1:
        return windows[:_NOISE_COUNT]
    top, left = (max(side // 2 - _NOISE_SIDE, 0) for side in windows.shape[1:])
    middle = windows[:, top : top + 2 * _NOISE_SIDE, left : left + 2 * _NOISE_SIDE]
    return middle if np.isfinite(middle).mean() > 0.5 and np.nanstd(middle) else windows
