"""The `particle` method: a causal scan for what the guide missed."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilerestore import simd
from tilerestore.model.psf import PSF
from tilerestore.model.smoothing import smooth
from tilerestore.restoration import ensemble
from tilerestore.restoration.data_step import DataStep
from tilerestore.restoration.guide import breadth, mixed
from tilerestore.restoration.lanes import LANE_WIDTH
from tilerestore.restoration.local_prior import fit_local
from tilerestore.restoration.lookalikes import lookalike_mean
from tilerestore.restoration.observation import Observation
from tilerestore.restoration.randomness import signs
from tilerestore.simd import LANES, WIDEST
from tilerestore.window import Window

_WARM_UP = 2  # Rows and columns that are scanned before the first that counts.
_WIDEST = 4  # The largest radius of the window.
_ENOUGH, _TOO_LITTLE = 0.98, 0.5  # Shares of the PSF's light inside the scan's window.
_TAPER = np.array([[0.58, 0.76, 0.58], [0.76, 1, 0.76], [0.58, 0.76, 0.58]], np.float32)
_SEARCH = 5  # Look-alikes are sought within this radius.
_REFIT_STEPS = 6


class Reach(NamedTuple):
    """How much of the PSFs the scan's window holds."""

    radius: int
    light: float

    @classmethod
    def of(cls, psfs: Sequence[PSF]) -> Reach:
        for radius in range(1, _WIDEST + 1):
            light = min(float(psf.core(radius, radius).sum((1, 2)).min()) for psf in psfs)
            if light >= _ENOUGH:
                break
        return cls(radius, light)

    @property
    def scans(self) -> bool:
        return self.light >= _TOO_LITTLE

    def __str__(self) -> str:
        if self.light >= _ENOUGH:
            return "whole"
        side = 2 * self.radius + 1
        outcome = "cut short" if self.scans else "skipped"
        return f"{outcome}: its {side} px window holds {self.light:.0%} of the PSF's light"


class Refined(NamedTuple):
    """The exposure over a block, the variance of the particles about it, and the particles for the block below."""

    exposure: list[np.ndarray]
    variance: Sequence[Any]
    state: np.ndarray | None


def _contrast(picture: np.ndarray) -> np.ndarray:
    """Return the local variance of the fine detail."""
    return smooth(np.square(picture - smooth(picture, 2.0)), 2.0)


def predict(observations: Sequence[Observation], colours: np.ndarray, guides: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return what the scan expects before it sees a pixel: the guide, drawn towards its look-alikes.

    The look-alikes are read from a sharper, noisier fit to the data, which still has what the guide smoothed away.
    """
    noise = sum(each.noise_variance for each in observations) / np.float32(len(observations))
    # Where the guide is far smoother than the noise, there is nothing finer to find.
    freedoms = [
        1 / (1 / each.noise_variance + 0.03 / (_contrast(guide) + 1e-30)) for each, guide in zip(observations, guides)
    ]
    sharper = [_refit(each, guide, 9.6, freedom) for each, guide, freedom in zip(observations, guides, freedoms)]
    predicted = []
    for guide, values in zip(mixed(colours, guides), mixed(colours, sharper)):
        contrast = _contrast(guide)
        pull = lookalike_mean(guide, values, 0.46 * noise + 0.33 * contrast, _SEARCH, own=0.45) - guide
        # The guide cannot be far wrong where the data are good, so a pull that is large for the noise is distrusted.
        doubt = 6.7 * noise * breadth(observations) ** 3.5 * (1 + contrast / noise) ** 0.36
        predicted.append(guide + pull * (0.63 * doubt / (doubt + smooth(np.square(pull), 2.0))))
    return [
        _with_flux(each, scene) if each.channel.has_sky else scene
        for each, scene in zip(observations, mixed(colours.T, predicted))
    ]


def _with_flux(observation: Observation, scene: np.ndarray) -> np.ndarray:
    """Give stars back the light that denoising took: each pixel may grow in proportion to its height over the sky."""
    height = np.maximum(scene - smooth(scene, 3.0) - 0.5 * np.sqrt(observation.noise_variance), 0)
    return _refit(observation, scene, 0.2, np.square(height))


def _refit(observation: Observation, scene: np.ndarray, scale: float, freedom: np.ndarray) -> np.ndarray:
    blurred, freedom = observation.blur.forward(scene), simd.filled(freedom[observation.inner])
    evidence = observation.evidence(blurred)
    return scene + DataStep(observation.blur, observation.channel.noise.grain).move(
        blurred, *evidence, freedom, scale, _REFIT_STEPS
    )


def without_scan(observations: Sequence[Observation], predicted: Sequence[np.ndarray], block: Window) -> Refined:
    """Fit the prediction to the data directly, for a PSF too wide for particles."""
    inside = block.within(observations[0].frame)
    exposure = [
        _refit(each, scene, 0.07, each.noise_variance + 0.04 * _contrast(scene))[inside]
        for each, scene in zip(observations, predicted)
    ]
    return Refined(exposure, [np.zeros(block.shape, np.float32)] * len(exposure), None)


def scan(
    observations: Sequence[Observation],
    colours: np.ndarray,
    predicted: Sequence[np.ndarray],
    block: Window,
    particles: int,
    keys: Sequence[int],
    state: np.ndarray | None,
) -> Refined:
    """Scan each of the block's unrelated pictures, going on from the particles in `state`."""
    frame, radius = observations[0].frame, Reach.of([each.channel.psf for each in observations]).radius
    pulls, precisions = [], []
    for each, scene in zip(observations, predicted):
        blurred = each.blur.forward(scene)
        target, precision = each.evidence(blurred)
        pulls.append(frame.take((target - blurred) * precision, each.blur.window, "constant"))
        precisions.append(frame.take(precision, each.blur.window, "constant"))
    # The scan runs 2 * radius rows ahead of the row that it finishes.
    first = block.start[0] + (2 * radius if state is not None else -radius - _WARM_UP)
    margin = radius + _WARM_UP
    columns = LANE_WIDTH + 2 * margin
    rows = Window(
        (first, block.start[1] - margin),
        (block.stop[0] + 2 * radius, block.start[1] - margin + WIDEST * LANE_WIDTH + 2 * WIDEST),
    )
    bands = (
        np.arange(first // ensemble.BAND, rows.stop[0] // ensemble.BAND + 1) * ensemble.BAND
        + ensemble.BAND // 2
        - radius
    )
    lanes = block.start[1] + LANE_WIDTH * np.arange(WIDEST) + LANE_WIDTH // 2
    cores = np.array([each.blur.blend(each.channel.psf.core(radius, radius), bands, lanes) for each in observations])
    count = -(-particles // ensemble.GROUP) * ensemble.GROUP
    rings = simd.filled(0 if state is None else state, len(colours), 2 * radius + 1, columns, count + 1, WIDEST)
    moments = simd.zeros(len(colours), 2, rows.shape[0], WIDEST * LANE_WIDTH)
    weights = np.square(colours)
    noises = mixed(weights, [each.noise_variance for each in observations])
    parts = zip(mixed(colours, predicted), noises, mixed(colours, pulls), mixed(weights, precisions))
    for k, (picture, noise, pull, precision) in enumerate(parts):
        planes = simd.empty(ensemble.VARIANCE + 1, *rows.shape)
        planes[: ensemble.RESIDUAL] = rows.take(_local_model(picture, noise, observations), frame, "edge")
        planes[ensemble.INNOVATION] *= signs(keys[k], rows)
        seen = rows.shift((-radius, 0))
        planes[ensemble.VARIANCE] = 1 / (seen.take(precision, frame, "constant") + np.float32(1e-25))
        planes[ensemble.RESIDUAL] = seen.take(pull, frame, "constant") * planes[ensemble.VARIANCE]
        taps, patterns = np.einsum("c,cblyx->byxl", weights[k], cores), _patterns(particles, count)
        for lane in range(0, -(-block.shape[1] // LANE_WIDTH), LANES):
            some, onward = np.s_[..., lane : lane + LANES], np.s_[..., lane * LANE_WIDTH :]
            ring, out = simd.filled(rings[k][some]), moments[k][onward]
            ensemble.scan_rows(planes[onward], first, simd.filled(taps[some]), _TAPER, *patterns, LANE_WIDTH, ring, out)
            rings[k][some] = ring
    means, variances = moments[:, :, -block.shape[0] :, : block.shape[1]].swapaxes(0, 1)
    exposure = [scene[block.within(frame)] + found for scene, found in zip(predicted, mixed(colours.T, means))]
    return Refined(exposure, mixed(weights.T, variances), rings)


def _local_model(picture: np.ndarray, noise: np.ndarray, observations: Sequence[Observation]) -> np.ndarray:
    """Return the coefficients and the innovation's standard deviation for the departure from `picture`."""
    model = fit_local(
        picture - smooth(picture, 1.5), 1.7, 0.022 * noise, 0.066, np.array(observations[0].channel.usual)
    )
    # Coefficients whose sizes sum to under 1 cannot diverge, however they change from pixel to pixel.
    model[:4] *= 0.95 / np.maximum(np.abs(model[:4]).sum(0), 1.5)
    # The guide misses more where the picture is busy, and where the blur is wide.
    wide = breadth(observations)
    model[4] = np.sqrt(
        0.31 * wide**2.3 * np.sqrt(model[4]) * np.sqrt(noise) + 0.16 * wide * np.minimum(noise, 300 * model[4])
    )
    return model


@functools.cache
def _patterns(particles: int, count: int) -> tuple[np.ndarray, int]:
    """Return the innovations' patterns over the particles, and how far the choice of pattern moves on each row.

    The patterns are orthonormal, and pixels that share one lie as far apart as they can. So near pixels are exactly
    uncorrelated in the sample, which independent draws would need hundreds of particles for.
    """
    angles = 2 * np.pi * np.outer(np.arange(particles), np.arange(particles)) / particles
    basis = np.pad((np.cos(angles) + np.sin(angles)) / np.sqrt(particles), ((0, 0), (0, count - particles)))
    rows = np.arange(1, particles + 1)

    def nearest_repeat(stride: int) -> int:
        across = rows * stride % particles
        return int(np.min(rows**2 + np.minimum(across, particles - across) ** 2))

    return basis.astype(np.float32), max(range(particles), key=nearest_repeat)
