"""One channel's recorded pixels around a block, and what they say about the exposure."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilerestore import simd
from tilerestore.estimation.noise import excess_noise
from tilerestore.estimation.sky import sky_level
from tilerestore.estimation.spectrum import Spectrum
from tilerestore.model.blur import Blur
from tilerestore.model.noise import MeasuredNoise, Noise
from tilerestore.model.prior import ARPrior
from tilerestore.model.psf import PSF
from tilerestore.model.sensors import LinearSensor, Sensor
from tilerestore.model.smoothing import fill_holes, smooth
from tilerestore.window import Shape, Window

_TRUSTED = 3.0  # The curve is made straight within this many standard deviations of each recorded value.
_SPIKE = 50  # How many times the range of its 24 neighbours a pixel must stand out by to be a fault.
_RING = np.delete(np.indices((5, 5)).reshape(2, -1), 12, axis=1)
LARGEST = 1e9  # Exposures this many times a scan's contrast are faults, and their squares would overflow.


@dataclass(frozen=True)
class Channel:
    """A channel's model with nothing left to estimate."""

    psf: PSF
    sensor: Sensor
    noise: Noise
    saturation: float | None
    soft_saturation: float | None
    least_noise: float
    """A floor under the noise's standard deviation, where a model would give none."""
    unit: float
    """The scan's contrast. Solvers count exposure in this unit, so that no constant depends on the scan's own."""
    spectrum: Spectrum
    has_sky: bool
    """Whether the picture is lights on an even ground, which nothing is darker than."""
    noise_power: float
    """The noise's mean variance, as exposure."""
    signal_to_noise: float
    prior: ARPrior
    usual: tuple[float, ...]
    """The coefficients that the scan's local models lean towards."""

    def spread(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the noise's standard deviation about these recorded values."""
        variance = self.noise.variance(clean)
        if isinstance(variance, np.ndarray):
            return np.maximum(np.sqrt(variance), np.float32(self.least_noise))
        return max(math.sqrt(variance), self.least_noise)


class Evidence(NamedTuple):
    """The recorded pixels as a linear measurement of the blurred exposure."""

    target: np.ndarray
    precision: np.ndarray
    """One over the noise's power at the lowest frequencies, and 0 where a pixel says nothing."""


def _spikes(pixels: np.ndarray, channel: Channel) -> np.ndarray:
    """Mark lone pixels so far from all around them that no blurred light could have made them.

    Believed, they would ring across the whole block.
    """
    spikes = np.zeros(pixels.shape, bool)
    least = _SPIKE * 3 * max(channel.noise.std, channel.least_noise)
    if min(pixels.shape) < 3 or not np.fmax.reduce(pixels, None) - np.fmin.reduce(pixels, None) > least:
        return spikes
    with np.errstate(invalid="ignore"):
        sharp = np.abs(2 * pixels[1:-1, 1:-1] - pixels[1:-1, :-2] - pixels[1:-1, 2:]) > 2 * least
        if not sharp.any():
            return spikes
        y, x = np.nonzero(sharp)
        ring = np.pad(pixels, 1, "reflect")[y[:, None] + _RING[0], x[:, None] + _RING[1]]
        spikes[y + 1, x + 1] = np.abs(pixels[y + 1, x + 1] - ring.mean(1)) > _SPIKE * np.ptp(ring, axis=1)
    return spikes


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
        if channel.psf.kernels.max() < 0.5:
            usable &= ~_spikes(pixels if usable.all() else np.where(usable, pixels, np.nan), channel)
        self._bright: tuple[np.ndarray, np.ndarray] | None = None
        if channel.soft_saturation is not None and (bright := usable & (pixels > channel.soft_saturation)).any():
            # No blur explains a swollen star, so the solver must not see it, or it would ring.
            near = smooth(bright, 1.0) > 0
            self._bright = (
                frame.take(smooth(smooth(near, 0.8) > 0, 1.0) * usable, held),
                frame.take(np.where(usable, pixels, 0), held),
            )
            usable &= ~near
        if not usable.all():
            usual = channel.sensor.record(np.array(channel.spectrum.mean))
            pixels = fill_holes(pixels, usable, float(usual))
        if channel.saturation is not None:
            pixels = np.minimum(pixels, np.float32(channel.saturation))
        self.recorded = frame.take(pixels, held)
        self.usable = frame.take(usable, held, "constant")
        full = None if channel.saturation is None else self.recorded >= np.float32(channel.saturation)
        self._evidence: Evidence | None = None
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
    def suspect(self) -> np.ndarray:
        """The pixels that may be outliers: those that differ from their neighbours' median.

        If any pixel could be one, every edge that an estimate has not yet caught up with would be thrown away.
        """
        return np.abs(self.recorded - self.calm) > _TRUSTED * self.channel.noise.std

    @functools.cached_property
    def _roughness(self) -> Any:
        """How many times noisier each place is than a measured model says. Noise that is missed gets sharpened."""
        noise, psf = self.channel.noise, self.channel.psf
        if type(noise) is not MeasuredNoise or self.channel.has_sky or psf.straggles or psf.breadths.min() < 0.7:
            return 1.0
        return excess_noise(self.recorded, self.channel.spread(smooth(self.recorded, 1.0)), noise.grain)

    @functools.cached_property
    def _start(self) -> tuple[np.ndarray, np.ndarray]:
        clean = smooth(self.calm, 1.0)
        spread = self.channel.spread(clean) * self._roughness
        exposure, slope = self.channel.sensor.tangent(clean, spread)
        noise = np.square(slope * (spread / self.channel.unit)).clip(LARGEST**-2, LARGEST**2)
        return exposure / np.float32(self.channel.unit), smooth(noise, 2.0) if noise.size > 1 else noise

    @property
    def start(self) -> np.ndarray:
        """A first estimate of the exposure."""
        return self._start[0]

    @property
    def noise_variance(self) -> np.ndarray:
        """The noise's local variance, as exposure. Where that is the same everywhere, it is one value."""
        return self._start[1]

    def inverted(self) -> np.ndarray:
        return self.channel.sensor.expose(self.calm) / np.float32(self.channel.unit)

    def settled(self, exposure: np.ndarray, block: Window) -> np.ndarray:
        """Finish a block's exposure, in the caller's units. Softly saturated spots fade into the recording."""
        exposure = np.maximum(exposure, self.darkest(block)) * np.float32(self.channel.unit)
        if self._bright is None:
            return exposure
        kept, recorded = (plane[block.within(self.frame)] for plane in self._bright)
        return exposure + kept * (self.channel.sensor.expose(recorded) - exposure)

    def darkest(self, window: Window) -> np.ndarray:
        """Return the least exposure that each pixel may be restored to.

        A curve is steep near zero, so it would turn a slight undershoot into a black speck. An exposure that the
        noise cannot tell from zero is, on average, about as large as the noise.
        """
        return np.broadcast_to(self._darkest, self.frame.shape)[window.within(self.frame)]

    @functools.cached_property
    def _darkest(self) -> np.ndarray:
        noise = np.sqrt(self.noise_variance)
        if isinstance(self.channel.sensor, LinearSensor):  # Its values may be negative, as after a dark frame.
            floor = np.minimum(2 * (self.start.min() - noise), 0)
        else:
            floor = np.minimum(1.6 * noise, 0.1 * np.maximum(self.start, 0))
        return np.maximum(floor, sky_level(self.start)) if self.channel.has_sky else floor

    def evidence(self, blurred: np.ndarray, anew: bool = False) -> Evidence:
        """Make the sensor linear about `blurred`, an estimate of the blurred exposure.

        Plain pixels say much the same about any good estimate, so unless it is asked for `anew`, the last is kept.
        """
        if self._evidence is None or not self.is_plain or (anew and not self._is_even):
            self._evidence = self._linearised(blurred)
        return self._evidence

    @property
    def _is_even(self) -> bool:
        """Whether the sensor is linear and the noise the same everywhere, so that no estimate changes the evidence."""
        return self.noise_variance.size == 1

    def _linearised(self, blurred: np.ndarray) -> Evidence:
        channel, recorded = self.channel, self.recorded[self.inner]
        clean = channel.sensor.record(blurred * np.float32(channel.unit))
        spread = channel.spread(clean) * (self._roughness[self.inner] if np.ndim(self._roughness) else 1)
        offset = np.clip(clean - recorded, -_TRUSTED * spread, _TRUSTED * spread)
        exposure, slope = channel.sensor.tangent(recorded + offset, spread)
        target, precision = simd.empty(*recorded.shape), simd.empty(*recorded.shape)
        offset *= slope
        np.multiply(np.subtract(exposure, offset, out=offset), np.float32(1 / channel.unit), out=target)
        power = channel.noise.grain.peak if channel.noise.grain else 1
        variance = (slope * (spread * math.sqrt(power) / channel.unit)) ** 2 + np.float32(LARGEST**-2)
        np.divide(self.usable[self.inner], variance, out=precision)
        if self.saturated is not None:
            precision *= ~self.saturated[self.inner] | (clean < recorded)  # A bound says nothing once it is met.
        if channel.noise.law.outliers:  # The estimate has an error of its own, taken to be as large as the noise.
            precision *= ~self.suspect[self.inner] | (
                channel.noise.law.inlier_share(recorded - clean, 2 * spread**2) > 0.5
            )
        return Evidence(target, precision)
