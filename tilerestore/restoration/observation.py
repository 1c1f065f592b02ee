"""One channel's recorded pixels around a block, and what they say about the exposure."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.smoothing import fill_holes, smooth
from tilerestore.model.blur import Blur
from tilerestore.model.sensors import LinearSensor
from tilerestore.restoration.channels import Channel
from tilerestore.restoration.highlights import Highlights
from tilerestore.window import Shape, Window

_TRUSTED = 3.0  # The curve is made straight within this many standard deviations of each recorded value.
_SPIKE = 50  # How many times the range of its 24 neighbours a pixel must stand out by to be a fault.
_RING = np.delete(np.indices((5, 5)).reshape(2, -1), 12, axis=1)
LARGEST = 1e9  # Exposures this many times a scan's contrast are faults, and their squares would overflow.


class Evidence(NamedTuple):
    """The recorded pixels as a linear measurement of the blurred exposure, over the frame."""

    scan: np.ndarray
    known: np.ndarray
    """1 where a pixel is believed, and 0 where it says nothing."""
    bound: np.ndarray | None
    """1 where the exposure was at least this, and -1 where it was at most this, if any pixel is clipped."""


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
    """Holds arrays over `frame`, the part of the scene that is solved for.

    Exposure is counted in `channel.unit`, and through `shoulder` if the frame reaches one. `ground` is set if the frame
    has glints. `kept` holds how much of each pixel is to be left as it was recorded, and those values.
    """

    def __init__(
        self,
        channel: Channel,
        pixels: np.ndarray,
        excluded: np.ndarray,
        frame: Window,
        image: Shape,
        highlights: Highlights,
    ) -> None:
        self.channel, self.frame, self.image = channel, frame, image
        self.blur = Blur(channel.psf, frame.grow(*(-radius for radius in channel.psf.radius)), image)
        self.inner = self.blur.window.within(frame)
        held = frame.clip(image)
        with np.errstate(over="ignore", invalid="ignore"):
            pixels = pixels.astype(np.float32)
            extremes = channel.sensor.expose(np.array([pixels.min(), pixels.max()]))
            usable = ~excluded
            if not np.all(np.abs(extremes) < LARGEST * channel.unit):
                usable &= np.isfinite(pixels) & (np.abs(channel.sensor.expose(pixels)) < LARGEST * channel.unit)
        shoulder, kept_above, ground = highlights
        self.shoulder = shoulder if shoulder and not extremes.max() <= shoulder.knee else None
        self._sensor = self.shoulder or channel.sensor
        if channel.psf.kernels.max() < 0.5:
            usable &= ~_spikes(pixels if usable.all() else np.where(usable, pixels, np.nan), channel)
        self.kept: tuple[np.ndarray, np.ndarray] | None = None
        if kept_above is not None and (bright := usable & (pixels > kept_above)).any():
            # No blur explains a swollen star or a lamp well enough, so the solver must not see it, or it would ring.
            near = smooth(bright, max(round(float(channel.psf.widths.max())), 1.0)) > 0
            self.kept = (
                frame.take(smooth(smooth(near, 0.8) > 0, 1.0) * usable, held),
                frame.take(np.where(usable, pixels, 0), held),
            )
            usable &= ~near
        if not usable.all():
            pixels = fill_holes(pixels, usable, channel.usual)
        if channel.saturation is not None:
            np.minimum(pixels, np.float32(channel.saturation), out=pixels)
        self.recorded = frame.take(pixels, held)
        self.ground = ground if ground and pixels.max() > ground.glint else None
        self.usable = frame.take(usable, held, "constant")
        full = None if channel.saturation is None else self.recorded >= np.float32(channel.saturation)
        self.saturated = full if full is not None and full.any() else None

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
        from scipy import ndimage

        # A median cuts the top off a ridge, by about as much as the ridge stands above its surroundings.
        ridge = ndimage.maximum_filter(np.abs(self.calm - smooth(self.calm, 1.0)), 3)
        return np.abs(self.recorded - self.calm) > _TRUSTED * self.channel.noise.std + ridge

    def reconsider(self, scene: np.ndarray) -> None:
        """Believe again the suspects that a scene explains. Most of them are the picture's own fine detail."""
        if self.channel.noise.law.outliers:
            foreseen = self._sensor.record(self.blur.forward(scene) * np.float32(self.channel.unit))
            self.suspect[self.inner] &= np.abs(self.recorded[self.inner] - foreseen) > _TRUSTED * self.channel.noise.std
            del self._linear, self.evidence

    def inverted(self) -> np.ndarray:
        return self._sensor.expose(self.calm) / np.float32(self.channel.unit)

    @functools.cached_property
    def _linear(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the scan and its noise's variance as exposure, with the curve made straight about each clean value."""
        channel, scale = self.channel, np.float32(1 / self.channel.unit)
        recorded = np.where(self.suspect, self.calm, self.recorded) if channel.noise.law.outliers else self.recorded
        clean = smooth(self.calm, 1.0)
        spread = channel.spread(clean)
        if isinstance(channel.sensor, LinearSensor):
            scan, std = recorded * scale, spread * scale
        else:
            offset = np.clip(clean - recorded, -_TRUSTED * spread, _TRUSTED * spread)
            exposure, slope = self._sensor.tangent(recorded + offset, spread)
            scan, std = (exposure - offset * slope) * scale, slope * (spread * scale)
        return scan, np.broadcast_to(np.square(std, dtype=np.float32).clip(LARGEST**-2, LARGEST**2), scan.shape)

    @property
    def noise_variance(self) -> np.ndarray:
        return self._linear[1]

    @functools.cached_property
    def evidence(self) -> Evidence:
        """What the pixels say. Possible outliers, and pixels lit from beyond the frame, say nothing."""
        known = simd.zeros(*self.frame.shape)
        known[self.inner] = (self.usable & ~self.suspect if self.channel.noise.law.outliers else self.usable)[
            self.inner
        ]
        if self.saturated is None:
            return Evidence(self._linear[0], known, None)
        darker, brighter = self.channel.sensor.expose(
            np.array([-1.0, 0.0]) * self.channel.least_noise + self.recorded.max()
        )
        return Evidence(self._linear[0], known, self.saturated * np.float32(1 if brighter >= darker else -1))

    def residual(self, scene: np.ndarray) -> np.ndarray:
        """Return what a scene leaves unexplained at each pixel that is believed."""
        scan, known, _ = self.evidence
        residual = simd.zeros(*self.frame.shape)
        self.blur.forward(scene, residual[self.inner])
        np.subtract(scan, residual, out=residual)
        residual *= known
        return residual

    def misfit(self, scene: np.ndarray) -> np.ndarray:
        """The same, but a clipped pixel is explained by any light that reaches its bound."""
        residual, bound = self.residual(scene), self.evidence.bound
        return residual if bound is None else np.where(residual * bound < 0, np.float32(0), residual)
