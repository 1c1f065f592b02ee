"""The error that the particles cannot show: detail that the blur and the noise hid from the guide as well."""

from collections.abc import Callable

import numpy as np

from tilerestore.arrays import look_up, total
from tilerestore.estimation.spectrum import frequencies
from tilerestore.model.filters import transfer_power
from tilerestore.model.smoothing import smooth, widely
from tilerestore.restoration.observation import Observation

_GRID = (32, 32)
_STRENGTHS = np.geomspace(1e-5, 1e8, 27)
_BUSY = np.linspace(-12, 20, 65)  # The log of the squared slope over the noise's variance.


def unseen_variance(observation: Observation, scene: np.ndarray) -> np.ndarray:
    """Return the variance of what `scene` lacks, at each pixel of the frame.

    It starts from the error that a Wiener filter would leave in a picture as busy as this one is around each pixel.
    A Gaussian model leaves out that detail comes in clusters, so that error is pooled with its surroundings', by
    powers that were fitted to make the 90% interval hold. docs/methods.md gives the method.
    """
    blur, noise = observation.blur, observation.noise_variance
    busy = np.log(smooth(total(np.square(slope) for slope in np.gradient(scene)), 2.5) / noise + np.float32(1e-5))
    left = np.zeros(blur.window.shape, np.float32)
    for term in blur.terms:
        table = _wiener_error(term.filter.taps, observation.channel.spectrum.slope)
        local = look_up(table, busy[term.box.within(observation.frame)], (float(_BUSY[0]), float(_BUSY[-1])))
        left[term.box.within(blur.window)] += local * (1 if term.share is None else term.share)
    left = observation.frame.take(left, blur.window, "edge")
    around = widely(0.42 * left + 0.24 * busy) - 0.27 * np.log(widely(np.exp(left)))
    variance = 0.85 * noise * np.exp(0.53 * left + around) * blur.local(observation.channel.psf.breadths) ** 0.8
    return variance + _unmeasured(observation, scene, variance)


def _wiener_error(taps: np.ndarray, slope: float) -> np.ndarray:
    """Return the log of the error, over the noise's variance, where the result is as busy as each of `_BUSY`."""
    powers = _STRENGTHS[:, None, None] * frequencies(_GRID) ** -slope
    left = powers / (1 + powers * transfer_power(taps, _GRID))
    slopes = np.add.outer(*(np.sin(2 * np.pi * np.fft.fftfreq(side)) ** 2 for side in _GRID))
    return np.interp(_BUSY, np.log(np.mean((powers - left) * slopes, axis=(1, 2))), np.log(left.mean((1, 2))))


def _unmeasured(observation: Observation, scene: np.ndarray, variance: np.ndarray) -> np.ndarray | float:
    """Return what to add where a pixel's light fell on saturated or excluded pixels, or outside the image."""
    measured = observation.usable if observation.saturated is None else observation.usable & ~observation.saturated
    padded, lost = observation.blur.padded()
    lost[...] = measured[observation.inner]
    share = (
        np.clip(1 - observation.blur.adjoint(padded), 0, 1)
        if len(observation.blur.terms) == 1
        else 1 - smooth(measured, 1.5)
    )
    share = np.square(share.clip(0))
    # Deep in a hole there is only the scan's overall contrast to go by, which is the unit.
    return share * (variance + 0.5 * widely(np.square(scene - smooth(scene, 3.0))) + 0.2 * share**3)


def through_curve(curve: Callable, exposure: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Carry a standard deviation through a curve, by the secant, which stays finite where the slope does not."""
    below = np.minimum(std, exposure / 2)
    return np.abs(curve(exposure + std) - curve(exposure - below)) * (std / np.maximum(std + below, 1e-37))
