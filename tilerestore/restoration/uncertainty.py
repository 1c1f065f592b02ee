"""The error that the particles cannot show: detail that the blur and the noise hid from the guide as well."""

from collections.abc import Callable

import numpy as np

from tilerestore.estimation.spectrum import frequencies, transfer_power
from tilerestore.model.filters import smooth, total
from tilerestore.restoration.observation import Observation

_GRID = (48, 48)


def unseen_variance(observation: Observation, scene: np.ndarray) -> np.ndarray:
    """Return the variance that a Wiener filter would leave, for a picture as busy as `scene` is around each pixel."""
    noise, blur = observation.noise_variance, observation.blur
    busy = np.log(smooth(total(np.square(slope) for slope in np.gradient(scene)), 1.5) / noise + 1e-3)
    frequency = frequencies(_GRID)
    powers = np.geomspace(1e-4, 1e8, 49)[:, None, None] * frequency**-observation.channel.spectrum.slope
    variance = np.zeros(blur.window.shape, np.float32)
    for term in blur.terms:
        left = powers / (1 + powers * transfer_power(term.filter.taps, _GRID))
        shown = np.log(np.mean((powers - left) * frequency**2, axis=(1, 2)))
        local = np.exp(np.interp(busy[term.box.within(observation.frame)], shown, np.log(left.mean((1, 2)))))
        variance[term.box.within(blur.window)] += local * (1 if term.share is None else term.share)
    return observation.frame.take(variance, blur.window, "edge") * noise


def through_curve(curve: Callable, exposure: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Carry a standard deviation through a curve, by the secant, which stays finite where the slope does not."""
    below = np.minimum(std, exposure / 2)
    return np.abs(curve(exposure + std) - curve(exposure - below)) * (std / np.maximum(std + below, 1e-37))
