"""The `iterative` method, which is also the scan's guide: fit the data and denoise in turn, ever more gently."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilerestore import simd
from tilerestore.model.filters import doubled, halved, smooth
from tilerestore.restoration.data_step import DataStep
from tilerestore.restoration.denoise import Denoiser
from tilerestore.restoration.observation import Observation
from tilerestore.restoration.tuning import T


def mixed(matrix: np.ndarray, planes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return ``matrix @ planes``. A lone plane is returned as it is."""
    if len(planes) == 1:
        return list(planes)
    results = [simd.zeros(*planes[0].shape) for _ in matrix]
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
    noise = sum(observation.noise_variance for observation in observations) / np.float32(len(observations))
    contrast = np.float32(0)
    for observation in observations:
        coarse = halved(observation.start)
        contrast = contrast + smooth(halved(np.square(coarse - smooth(coarse, 4.0))), 2.5) / np.float32(len(observations))
    contrast = np.log(doubled(doubled(contrast, coarse.shape), noise.shape) + noise)
    gentlest = np.float32(np.log(T["end"] ** 2 * breadth(observations) ** (2 * T["endb"]) / 64 ** T["endc"]))
    last = gentlest + (1 - T["endc"]) * np.log(noise) + T["endc"] * contrast
    first = np.maximum(contrast + np.float32(2 * np.log(T["start"])), last)
    return first, last - first


def solve(observations: Sequence[Observation], colours: np.ndarray) -> list[np.ndarray]:
    """Return each channel's exposure over the frame. The rows of `colours` mix channels into unrelated pictures."""
    first, change = _schedule(observations)
    denoise, variance = Denoiser(first.shape), simd.empty(*first.shape)
    steps = [DataStep(observation.blur) for observation in observations]
    scenes = previous = [observation.start for observation in observations]
    evidence = [None] * len(observations)
    rounds = T["rounds"]
    for turn in range(rounds):
        progress = (turn / (rounds - 1)) ** T["curve"]
        np.multiply(change, progress, out=variance)
        np.exp(np.add(variance, first, out=variance), out=variance)
        scale = 1 / (T["lam"] * T["lamr"] ** (progress - 0.5))
        fitted = []
        for c, (observation, step, scene) in enumerate(zip(observations, steps, scenes)):
            blurred, freedom = observation.blur.forward(scene), variance[observation.inner]
            if turn % 3 == 0 or not observation.is_plain:
                evidence[c] = observation.evidence(blurred, freedom)
            move = step.move(blurred, *evidence[c], freedom, scale, T["steps"])
            move *= T["over"]
            move += scene
            fitted.append(move)
        pictures = mixed(colours, fitted)
        for number, picture in enumerate(pictures):
            denoise(picture, variance * np.float32(T["chroma"]) if number else variance, turn)
        current = mixed(colours.T, pictures)
        for observation, scene in zip(observations, current):
            np.maximum(scene, observation.darkest(observation.frame), out=scene)
        scenes = [now + T["mom"] * (now - before) for now, before in zip(current, previous)] if turn else current
        previous = current
    return current
