"""The `iterative` method, which is also the scan's guide: fit the data and denoise in turn, ever more gently.

The constants are ratios, so they hold in any units. docs/methods.md says how they were chosen.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilerestore import simd
from tilerestore.arrays import total
from tilerestore.jit import Rows, kernel
from tilerestore.model.smoothing import doubled, halved, smooth
from tilerestore.restoration.data_step import DataStep
from tilerestore.restoration.denoise import denoise
from tilerestore.restoration.observation import Observation
from tilerestore.simd import LANES, exp, load, maximum, store

_FEWEST_ROUNDS, _MOST_ROUNDS, _STRAGGLING_ROUNDS = 7, 14, 16
_MOST_STEPS, _MOST_NARROW_STEPS, _MOST_COSTLY_STEPS = 24, 10, 6
_FIRST = 0.85  # The first round's noise level, over the local contrast.
_LAST = 0.89  # The last round's, over the local noise, where the contrast is 8 times that and the PSF's breadth is 1.
_BY_BREADTH, _BY_CONTRAST = 1.1, 0.325  # The powers by which that grows.
_FREEDOM = 9.5  # How far the data may move a pixel, as a variance over the round's.
_RELAXATION, _WARMTH, _MOMENTUM = 0.83, 0.47, 0.74
_CHROMA = 1.25  # The weaker colour components are denoised harder.


@kernel
def _add_scaled(base: Rows, scale: float, change: Rows) -> None:
    for y in range(len(base)):
        for x in range(0, base.shape[1], LANES):
            store(change, (y, x), load(base, (y, x)) + scale * load(change, (y, x)))


@kernel
def _set_variance(first: Rows, change: Rows, progress: float, variance: Rows) -> None:
    for y in range(len(first)):
        for x in range(0, first.shape[1], LANES):
            store(variance, (y, x), exp(load(first, (y, x)) + progress * load(change, (y, x))))


@kernel
def _lead(floor: Rows, lead: float, now: Rows, before: Rows) -> None:
    """Hold `now` above `floor`, and turn `before` into a point that much further along the way between them."""
    for y in range(len(now)):
        for x in range(0, now.shape[1], LANES):
            value = maximum(load(now, (y, x)), load(floor, (y, x)))
            store(now, (y, x), value)
            store(before, (y, x), value + lead * (value - load(before, (y, x))))


def _rounds(observations: Sequence[Observation]) -> int:
    """Return more rounds the further the noise level has to fall, and for a PSF that is slow to undo."""
    channels = [observation.channel for observation in observations]
    if any(channel.psf.straggles for channel in channels):
        return _STRAGGLING_ROUNDS
    octaves = math.log2(max(*(channel.signal_to_noise for channel in channels), 1))
    widest = max(float(channel.psf.breadths.max()) for channel in channels)
    return min(max(round(1.4 * octaves * math.sqrt(min(max(widest, 1), 2))), _FEWEST_ROUNDS), _MOST_ROUNDS)


def _most_steps(observation: Observation) -> int:
    """Return fewer steps where the rounds make up for them: for a narrow PSF, or a large one that straggles."""
    psf = observation.channel.psf
    if not observation.is_plain:
        return _MOST_STEPS
    if psf.straggles:
        return _MOST_COSTLY_STEPS if max(psf.radius) > 4 else _MOST_STEPS
    return _MOST_NARROW_STEPS if psf.breadths.max() < 1.3 else _MOST_STEPS


def mixed(matrix: np.ndarray, planes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return ``matrix @ planes``. A lone plane is returned as it is."""
    if len(planes) == 1:
        return list(planes)
    results = [simd.zeros(*np.broadcast_shapes(*(plane.shape for plane in planes))) for _ in matrix]
    for result, row in zip(results, matrix.astype(np.float32)):
        for weight, plane in zip(row, planes):
            result += weight * plane
    return results


def breadth(observations: Sequence[Observation]) -> np.ndarray | float:
    """Return the channels' mean width of blur at each pixel."""
    return sum(each.blur.local(each.channel.psf.breadths) for each in observations) / len(observations)


def _schedule(observations: Sequence[Observation]) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of the variance that the first round removes at each pixel, and its change by the last.

    The first follows the local contrast and the last the local noise, so that the result scales with the scan.
    """
    noise = total(observation.noise_variance for observation in observations) / np.float32(len(observations))
    contrast: Any = np.float32(0)
    for observation in observations:
        coarse = halved(observation.start)
        contrast = contrast + smooth(halved(np.square(coarse - smooth(coarse, 4.0))), 2.5) / np.float32(
            len(observations)
        )
    contrast = np.log(doubled(doubled(contrast, coarse.shape), observations[0].frame.shape) + noise)
    gentlest = np.float32(np.log(_LAST**2 * breadth(observations) ** (2 * _BY_BREADTH) / 64**_BY_CONTRAST))
    last = gentlest + (1 - _BY_CONTRAST) * np.log(noise) + _BY_CONTRAST * contrast
    first = np.maximum(contrast + np.float32(2 * np.log(_FIRST)), last)
    return np.asarray(first, np.float32), np.asarray(last - first, np.float32)


def solve(observations: Sequence[Observation], colours: np.ndarray) -> list[np.ndarray]:
    """Return each channel's exposure over the frame. The rows of `colours` mix channels into unrelated pictures."""
    first, change = _schedule(observations)
    variance = simd.empty(*first.shape)
    steps = [DataStep(observation.blur, observation.channel.noise.grain) for observation in observations]
    scenes = current = [simd.filled(observation.start) for observation in observations]
    floors = [simd.filled(observation.darkest(observation.frame)) for observation in observations]
    rounds = _rounds(observations)
    # A narrow PSF leaves little for momentum to speed up, and it would only overshoot.
    momentum = _MOMENTUM * min(float(np.min(observations[0].channel.psf.breadths)) / 0.8, 1)
    for turn in range(rounds):
        progress, last = (turn / (rounds - 1)) ** 0.45, turn == rounds - 1
        _set_variance(first, change, progress, variance)
        fitted = []
        for observation, step, scene in zip(observations, steps, scenes):
            blurred, freedom = observation.blur.forward(scene), variance[observation.inner]
            evidence = observation.evidence(blurred, anew=turn in (rounds // 3, rounds - 2))
            scale = _FREEDOM * 2.9 ** (0.5 - progress)
            move = step.move(blurred, *evidence, freedom, scale, _most_steps(observation), _WARMTH)
            _add_scaled(scene, _RELAXATION, move)
            fitted.append(move)
        pictures = mixed(colours, fitted)
        if last:
            variance *= 1.3  # No data step follows to undo what is left of the noise.
        for number, picture in enumerate(pictures):
            denoise(picture, variance * np.float32(_CHROMA) if number else variance, turn)
        scenes, current = current, mixed(colours.T, pictures)
        # The last two rounds' blocks lie differently, so their mean is smoother than either.
        lead = -0.45 if last else momentum * 0.7 ** (progress - 0.5) * (turn > 0)
        for floor, now, before in zip(floors, current, scenes):
            _lead(floor, lead, now, before)
    return scenes
