"""One channel's recorded pixels around a block, and what they say about the exposure."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore import simd
from tilerestore.estimation.spectrum import Spectrum
from tilerestore.model.blur import Blur
from tilerestore.model.filters import fill_holes, smooth
from tilerestore.model.noise import Noise
from tilerestore.model.prior import ARPrior
from tilerestore.model.psf import PSF
from tilerestore.model.sensors import LinearSensor, Sensor
from tilerestore.window import Shape, Window

_TRUSTED = 3.0  # The curve is made straight within this many standard deviations of each recorded value.
LARGEST = 1e9  # Exposures this many times a scan's contrast are faults, and their squares would overflow.


@dataclass(frozen=True)
class Channel:
    """A channel's model with nothing left to estimate."""

    psf: PSF
    sensor: Sensor
    noise: Noise
    saturation: float | None
    least_noise: float
    """A floor under the noise's standard deviation, where a model would give none."""
    unit: float
    """The scan's contrast. Solvers count exposure in this unit, so that no constant depends on the scan's own."""
    spectrum: Spectrum
    noise_power: float
    """The noise's mean variance, as exposure."""
    prior: ARPrior
    usual: tuple[float, ...]
    """The coefficients that the scan's local models lean towards."""

    def spread(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the noise's standard deviation about these recorded values."""
        variance = self.noise.law.variance(clean)
        if isinstance(variance, np.ndarray):
            return np.maximum(np.sqrt(variance), np.float32(self.least_noise))
        return max(math.sqrt(variance), self.least_noise)


class Evidence(NamedTuple):
    """The recorded pixels as a linear measurement of the blurred exposure."""

    target: np.ndarray
    precision: np.ndarray
    """One over the noise's variance, and 0 where a pixel says nothing."""


class Observation:
    """Holds arrays over `frame`, the part of the scene that is solved for, and over `blur.window`, inside it."""

    def __init__(self, channel: Channel, pixels: np.ndarray, excluded: np.ndarray, frame: Window, image: Shape):
        self.channel, self.frame, self.image = channel, frame, image
        self.blur = Blur(channel.psf, frame.grow(*(-radius for radius in channel.psf.radius)), image)
        self.inner = self.blur.window.within(frame)
        held = frame.clip(image)
        with np.errstate(over="ignore", invalid="ignore"):
            pixels = pixels.astype(np.float32)
            extremes = channel.sensor.expose(np.array([pixels.min(), pixels.max()]))
            usable = np.ones(held.shape, bool)
            if not np.all(np.abs(extremes) < LARGEST * channel.unit) or not np.isfinite(pixels).all():
                usable = np.isfinite(pixels) & (np.abs(channel.sensor.expose(pixels)) < LARGEST * channel.unit)
        usable &= ~excluded
        if not usable.all():
            usual = channel.sensor.record(np.array(channel.spectrum.mean))
            pixels = fill_holes(pixels, usable, float(usual))
        if channel.saturation is not None:
            pixels = np.minimum(pixels, np.float32(channel.saturation))
        self.recorded = frame.take(pixels, held)
        self.usable = frame.take(usable, held, "constant")
        full = None if channel.saturation is None else self.recorded >= np.float32(channel.saturation)
        self.saturated = full if full is not None and full.any() else None

    @property
    def is_plain(self) -> bool:
        """Whether every pixel is a value to be believed, so that the evidence barely depends on the estimate."""
        return self.saturated is None and not self.channel.noise.law.outliers

    @functools.cached_property
    def calm(self) -> np.ndarray:
        """The recorded pixels with lone outliers removed, if the noise has any."""
        if not self.channel.noise.law.outliers:
            return self.recorded
        from scipy import ndimage

        return ndimage.median_filter(self.recorded, 3)

    @functools.cached_property
    def _start(self) -> tuple[np.ndarray, np.ndarray]:
        clean = smooth(self.calm, 1.0)
        spread = self.channel.spread(clean)
        exposure, slope = self.channel.sensor.tangent(clean, spread)
        noise = np.square(slope * (spread / self.channel.unit)).clip(LARGEST**-2, LARGEST**2)
        return exposure / np.float32(self.channel.unit), smooth(noise, 2.0)

    @property
    def start(self) -> np.ndarray:
        """A first estimate of the exposure."""
        return self._start[0]

    @property
    def noise_variance(self) -> np.ndarray:
        """The noise's local variance, as exposure."""
        return self._start[1]

    def inverted(self) -> np.ndarray:
        return self.channel.sensor.expose(self.calm) / np.float32(self.channel.unit)

    def darkest(self, window: Window) -> np.ndarray | np.float32:
        """Return the least exposure that each pixel may be restored to.

        A curve is steep near zero, so it would turn a slight undershoot into a black speck. An exposure that the
        noise cannot tell from zero is, on average, about as large as the noise.
        """
        if isinstance(self.channel.sensor, LinearSensor):
            return np.float32(-np.inf)
        return self._darkest[window.within(self.frame)]

    @functools.cached_property
    def _darkest(self) -> np.ndarray:
        return np.minimum(1.6 * np.sqrt(self.noise_variance), 0.1 * np.maximum(self.start, 0))

    def evidence(self, blurred: np.ndarray, doubt: np.ndarray | float = 0.0) -> Evidence:
        """Make the sensor linear about `blurred`, an estimate whose own variance is `doubt`."""
        channel, recorded = self.channel, self.recorded[self.inner]
        clean = channel.sensor.record(blurred * np.float32(channel.unit))
        spread = channel.spread(clean)
        anchor = np.clip(clean, recorded - _TRUSTED * spread, recorded + _TRUSTED * spread)
        exposure, slope = channel.sensor.tangent(anchor, spread)
        target = (exposure + (recorded - anchor) * slope) / np.float32(channel.unit)
        variance = np.square(slope * (spread / channel.unit)).clip(LARGEST**-2, LARGEST**2)
        precision = self.usable[self.inner] / variance
        if self.saturated is not None:
            precision *= ~self.saturated[self.inner] | (clean < recorded)  # A bound says nothing once it is met.
        if channel.noise.law.outliers:
            precision *= channel.noise.law.inlier_share(recorded - clean, spread**2 * (1 + doubt / variance))
        return Evidence(simd.filled(target), simd.filled(precision))
