"""The `wiener` method: Tekalp and Pavlovic's modified Wiener filter, the paper's comparator.

The curve is inverted, which makes the noise multiplicative. The filter allows for that with the noise's mean variance
as exposure. Where the PSF changes, each kernel's result is blended by its share.
"""

import functools

import numpy as np

from tilerestore.kernels.filters import Filter, transfer
from tilerestore.model.prior import ARPrior
from tilerestore.restoration.channels import Channel
from tilerestore.restoration.observation import Observation

_LEAST_RATIO = 1e-4  # So that a noise level that is far too low amplifies nothing more than 50 times.
_RADII = (24, 128)  # The filter is sought within the first, and within the second if it reaches that far.
_RAMP = 24  # Beyond the frame, the picture fades to its mean over this many pixels.
_NEGLIGIBLE = 1e-3  # The summed size of the taps that are cut off.


@functools.lru_cache(256)
def _inverse(channel: Channel, prior: ARPrior, number: int) -> Filter:
    """Return the Wiener filter for one of the channel's kernels."""
    for radius in _RADII:
        shape = (2 * radius + 1,) * 2
        response = transfer(channel.psf.kernels[number], shape)
        noise = channel.noise_power * (channel.noise.grain.power(shape) if channel.noise.grain else 1)
        ratio = np.maximum(noise / prior.spectrum(shape), _LEAST_RATIO)
        taps = np.fft.fftshift(np.fft.ifft2(response.conj() / (np.abs(response) ** 2 + ratio)).real)
        ring = np.abs(np.indices(shape) - radius).max(0)
        cut = int(np.sum(np.cumsum(np.bincount(ring.ravel(), np.abs(taps).ravel())[::-1]) < _NEGLIGIBLE))
        if cut > 2 and radius > 2 * max(channel.psf.radius):
            break
    cut = min(cut, radius)
    return Filter(taps[cut : len(taps) - cut, cut : len(taps) - cut])


def solve(observation: Observation, prior: ARPrior) -> np.ndarray:
    """Return the exposure over the frame."""
    blur, frame = observation.blur, observation.frame
    exposure = observation.inverted()
    level = exposure.mean()
    exposure -= level
    result = np.full(blur.window.shape, level)
    for term in blur.terms:
        inverse = _inverse(observation.channel, prior, term.number)
        wanted = term.box.grow(*(size // 2 for size in inverse.taps.shape))
        near = wanted & frame.grow(_RAMP, _RAMP)
        sharp = inverse(wanted.take(near.take(exposure, frame, "linear_ramp"), near, "constant"))
        result[term.box.within(blur.window)] += sharp if term.share is None else sharp * term.share
    return frame.take(result, blur.window, "edge")
