"""The `wiener` method: Tekalp and Pavlovic's modified Wiener filter, the paper's comparator.

The curve is inverted, which makes the noise multiplicative. The filter allows for that with the noise's mean variance
as exposure. Where the PSF changes, each kernel's result is blended by its share.
"""

import numpy as np

from tilerestore.restoration.observation import Observation

_LEAST_RATIO = 1e-4  # So that a noise level that is far too low amplifies nothing more than 50 times.
_RAMP = 24  # The frame fades to its mean over this many pixels, so that the FFT wraps round without an edge.


def solve(observation: Observation) -> np.ndarray:
    """Return the exposure over the frame."""
    from scipy import fft

    channel, blur, frame = observation.channel, observation.blur, observation.frame
    exposure = observation.inverted()
    level = exposure.mean()
    padded = np.pad(exposure - level, _RAMP, "linear_ramp")
    shape = tuple(fft.next_fast_len(size, real=True) for size in padded.shape)
    spectrum = fft.rfft2(padded, shape)
    ratio = (channel.noise_power / channel.prior.spectrum(shape)[:, : spectrum.shape[1]]).astype(np.float32)
    if channel.noise.grain:
        ratio *= channel.noise.grain.power(shape)[:, : spectrum.shape[1]]
    ratio = np.maximum(ratio, np.float32(_LEAST_RATIO))
    result = np.zeros(blur.window.shape, np.float32)
    for term in blur.terms:
        transfer = fft.rfft2(term.filter.taps.astype(np.float32), shape)
        sharp = fft.irfft2(spectrum * transfer.conj() / (np.abs(transfer) ** 2 + ratio), shape)
        # The kernel was transformed from its corner, which moves the result back by its radius.
        sharp = np.roll(sharp, [size // 2 - _RAMP for size in term.filter.taps.shape], (0, 1))
        result[term.box.within(blur.window)] += sharp[term.box.within(frame)] * (
            1 if term.share is None else term.share
        )
    return frame.take(result + level, blur.window, "edge")
