"""Fits a power law to the spectrum of the sharp picture, through the known blur and noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilerestore.window import Shape

_KNEE = 0.02  # In radians a pixel. Below it the power levels off.
_USUAL_SLOPE, _SLOPE_DOUBT = 2.5, 0.5
_RINGS = 24


@dataclass(frozen=True)
class Spectrum:
    """Power ``strength * frequency**-slope``, about `mean`."""

    strength: float
    slope: float
    mean: float

    def power(self, shape: Shape) -> np.ndarray:
        """Return the power at each frequency of `numpy.fft.fft2`."""
        return self.strength * frequencies(shape) ** -self.slope


def frequencies(shape: Shape) -> np.ndarray:
    """Return each frequency's size as the discrete Laplacian measures it, which is smooth across the Nyquist limit."""
    y, x = np.ix_(*(2 * np.sin(np.pi * np.fft.fftfreq(size)) for size in shape))
    return np.sqrt(y**2 + x**2 + _KNEE**2)


def periodogram(windows: np.ndarray) -> np.ndarray:
    """Return the windows' mean power at each frequency. White noise of variance v has the power v everywhere."""
    taper = np.outer(*(np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2 for size in windows.shape[1:]))
    level = (windows * taper).sum((1, 2), keepdims=True) / taper.sum()
    return np.mean(np.abs(np.fft.fft2((windows - level) * taper)) ** 2, axis=0) / np.sum(taper**2)


def fit_spectrum(exposure: np.ndarray, transfer: np.ndarray, noise_power: np.ndarray | float) -> Spectrum:
    """Fit windows of blurred, noisy exposure, ring by ring of frequency, leaning on a usual slope."""
    frequency = frequencies(exposure.shape[1:])
    noise = np.broadcast_to(noise_power, frequency.shape)
    edges = np.geomspace(0.15, 3.0, _RINGS + 1)
    ring = np.digitize(frequency, edges).ravel()
    count = np.bincount(ring, minlength=_RINGS + 1)[1 : _RINGS + 1]
    if count.sum() < 8:
        return Spectrum(float(exposure.var() + noise.mean()) / 10, _USUAL_SLOPE, float(exposure.mean()))

    def by_ring(values: np.ndarray) -> np.ndarray:
        return (np.bincount(ring, values.ravel(), _RINGS + 1)[1 : _RINGS + 1] / np.maximum(count, 1))[count > 0]

    floor = by_ring(noise)
    seen = np.maximum(by_ring(periodogram(exposure)), floor / 2)
    slopes, strengths = np.linspace(0.5, 5, 19), seen.max() * np.geomspace(1e-7, 1e2, 120)
    shapes = np.array([by_ring(frequency**-slope * transfer) for slope in slopes])
    expected = strengths[:, None, None] * shapes + floor
    misfit = np.square(np.log(seen / expected) / 0.4).sum(-1) + np.square((slopes - _USUAL_SLOPE) / _SLOPE_DOUBT)
    # A mean over the fits, rather than the best, changes smoothly with the data.
    belief = np.exp((misfit.min() - misfit) / 2)
    belief /= belief.sum()
    return Spectrum(
        float(np.exp(belief.sum(1) @ np.log(strengths))), float(belief.sum(0) @ slopes), float(exposure.mean())
    )
