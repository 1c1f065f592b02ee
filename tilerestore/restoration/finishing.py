"""What is done to any method's estimate: its light is put right, and some blur and grain are left if asked for."""

from __future__ import annotations

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.smoothing import doubled, halved, smooth, widely
from tilerestore.restoration.observation import Observation

_LEAST_AREA = 3  # A sigma in pixels.
_LEAK = 0.03  # The most of a light's contrast that the guide is taken to spill around it.
_CHANCE = 1.0  # In standard deviations.
_LOCAL_SIGMA = 2.0  # A residual's power is taken over this neighbourhood: some 50 pixels, so it is known to 20%.


def missing_light(observation: Observation, scene: np.ndarray) -> np.ndarray:
    """Return the light that the scan has and `scene` lacks, over areas a few PSFs wide.

    Over the smallest such areas, what noise alone would leave is not returned, so that an even area stays even.
    """
    channel, grain = observation.channel, observation.channel.noise.grain
    sigma = max(_LEAST_AREA, round(1.5 * float(channel.psf.widths.max())))
    # Counted in the noise's variance, it goes to the pixels that are least sure, and not to their darker neighbours.
    variance = smooth(halved(observation.noise_variance), sigma / 2)
    missing = smooth(halved(observation.misfit(scene)), sigma / 2) / np.sqrt(variance)
    chance = np.float32(_CHANCE**2 * min(grain.peak if grain else 1, sigma**2) / (4 * np.pi * sigma**2))
    broad = doubled(smooth(halved(missing), 2.0), missing.shape)
    missing -= broad
    missing = broad + missing * np.square(missing) / (np.square(missing) + chance)
    return doubled(missing / np.sqrt(variance), scene.shape) * observation.noise_variance


def without_ripples(observation: Observation, scene: np.ndarray) -> np.ndarray:
    """Go back to the denoised scan where a quiet area has been given the errors of a far brighter neighbour.

    That takes both: a change that is large beside the area's own contrast, and a neighbour that could have caused it.
    """
    if not observation.shoulder and not observation.ground:
        return scene
    scan, variance = observation.evidence.scan, observation.noise_variance
    width = max(round(float(observation.channel.psf.widths.max()) * 2) / 2, 1)
    calm = smooth(scan, 1.0)
    steps = simd.zeros(*scan.shape)
    steps[1:-1, 1:-1] = np.square(scan[2:, 1:-1] - scan[:-2, 1:-1]) + np.square(scan[1:-1, 2:] - scan[1:-1, :-2])
    own = smooth(steps, 0.5 * width) * np.float32(0.25)
    leak = widely(own, 2 * width + 1.5) * np.float32(_LEAK**2)
    plain = scan + (calm - scan) * np.minimum(variance / (own + 1e-30), 1)
    stray = np.minimum(leak, smooth(np.square(scene - plain), 0.5 * width))
    odds = np.square(stray / (own + 0.5 * variance)) * observation.evidence.known
    return plain + (scene - plain) / (1 + odds)


def ease(
    observation: Observation, fitted: np.ndarray, scene: np.ndarray, strength: float, keep_grain: float
) -> np.ndarray:
    """Go only `strength` of the way from the denoised scan to `scene`, and put `keep_grain` of the noise back.

    The noise is what `fitted`, a scene that explains the scan, leaves of it.
    """
    if strength == 1 and not keep_grain:
        return scene
    residual, (scan, known, _) = observation.misfit(fitted), observation.evidence
    # Where the residual is larger than the noise, the rest is what the model got wrong, and is picture.
    variance = observation.noise_variance
    noise = residual * (variance / np.maximum(smooth(np.square(residual), _LOCAL_SIGMA), variance))
    denoised = np.where(known, scan - noise, scene)
    return denoised + np.float32(strength) * (scene - denoised) + np.float32(keep_grain) * noise
