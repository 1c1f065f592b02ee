"""The guide, which is also the `iterative` method: a few stages, each a data step and a small trained network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.arrays import total
from tilerestore.kernels.smoothing import fill_holes, halved, smooth, widely
from tilerestore.restoration.channels import Colours
from tilerestore.restoration.data_step import DataStep
from tilerestore.restoration.network import BASE_SIGMA, USUAL_WIDTH, Picture, stages
from tilerestore.restoration.observation import Observation


class Guide(NamedTuple):
    """Each channel's exposure over the frame, and the standard deviation of each colour component's error."""

    means: list[np.ndarray]
    stds: list[np.ndarray]
    noise_variances: list[np.ndarray]
    """Each channel's, as they were taken to be."""


def mixed(matrix: np.ndarray, planes: Sequence[np.ndarray] | np.ndarray) -> list[np.ndarray]:
    """Return ``matrix @ planes``. A lone plane is returned as it is."""
    if len(planes) == 1:
        return list(planes)
    return [total(weight * plane for weight, plane in zip(row, planes)) for row in matrix.astype(np.float32)]


def solve(observations: Sequence[Observation], colours: Colours) -> Guide:
    """Fit each channel to its own data, and clean the unrelated pictures that `colours` mixes them into."""
    tolerance = max(each.channel.tolerance for each in observations)
    bases = [smooth(each.evidence.scan, BASE_SIGMA) for each in observations]
    variances = [halved(each.noise_variance) for each in observations]
    pictures = _pictures(observations, colours, bases, variances)
    steps = [DataStep(each.blur, each.channel, tolerance) for each in observations]
    lead, means = pictures[0], bases
    for number, stage in enumerate(stages(tolerance)):
        # The data may move every channel as far as the strongest picture may be wrong.
        scale = colours.noise_shares[0] / (np.square(lead.prior_std) + 1e-3 * np.square(lead.noise))
        for observation, mean in zip(observations, means) if number else ():
            observation.reconsider(mean)
        evidences = [each.evidence for each in observations]
        residuals = [each.residual(mean) for each, mean in zip(observations, means)]
        moves = [
            step.move(number, residual, evidence, variance * scale)
            for step, residual, evidence, variance in zip(steps, residuals, evidences, variances)
        ]
        changes, gains, lefts = zip(*moves)
        weights = np.square(colours.matrix)
        parts = (
            mixed(colours.matrix, changes),
            mixed(colours.matrix, residuals),
            mixed(weights, gains),
            mixed(weights, lefts),
        )
        for picture, *part in zip(pictures, *parts):
            stage.clean(picture, *part)
        details = mixed(colours.matrix.T, [picture.estimate for picture in pictures])
        means = [base + detail for base, detail in zip(bases, details)]
    stds = [_with_holes(picture, observations[0]) for picture in pictures]
    return Guide(means, stds, [each.noise_variance for each in observations])


def _with_holes(picture: Picture, lead: Observation) -> np.ndarray:
    """Return the picture's std. The network sees only a hole's smooth filling, which lacks the detail around."""
    usable = lead.usable[lead.frame.clip(lead.image).within(lead.frame)]
    if usable.all():
        return picture.std
    known = lead.frame.take(usable, lead.frame.clip(lead.image)).astype(np.float32)
    power = fill_holes(np.square(picture.scan), known > 0, 0)
    return np.sqrt(np.square(picture.std) + 2 * widely(power) * np.square(smooth(1 - known, 1.5)))


def _pictures(
    observations: Sequence[Observation], colours: Colours, bases: Sequence[np.ndarray], variances: Sequence[np.ndarray]
) -> list[Picture]:
    details = mixed(colours.matrix, [each.evidence.scan - base for each, base in zip(observations, bases)])
    traits = [total(each) / np.float32(len(observations)) for each in zip(*map(_traits, observations))]
    pictures = []
    for detail, variance, share, correlation in zip(
        details, mixed(np.square(colours.matrix), variances), colours.noise_shares, colours.noise_correlations
    ):
        variance = variance * np.float32(share)
        contrast = np.sqrt(smooth(halved(np.square(detail)), BASE_SIGMA) + variance)
        pictures.append(Picture(detail, np.sqrt(variance), contrast, [np.float32(correlation), *traits]))
    return pictures


def _traits(observation: Observation) -> list:
    """Return the PSF's width and excess spread, and the share of missing pixels, as `Picture` takes them."""
    psf, (_, known, bound) = observation.channel.psf, observation.evidence
    blur = observation.blur
    local = np.stack([np.log(psf.widths / USUAL_WIDTH), psf.excess_spread], -1).astype(np.float32)
    local = local[0] if len(local) == 1 else np.moveaxis(blur.blend(local, *blur.lattice(4)), -1, 0)
    missing = 1 - halved(halved(known if bound is None else known * (bound == 0)))
    return [*local, missing]
