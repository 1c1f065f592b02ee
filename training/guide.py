"""The guide in PyTorch, and its loss. `tilerestore.restoration.guide` runs the same steps, and explains them."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from tilerestore.restoration import network
from training import guide_examples
from training.guide_examples import Example
from training.layers import Layer, doubled, halved
from training.pictures import Pictures, Random

STEPS = 44_000
SWEEPS = 6
_LOUDEST = 2  # No example's gradient counts for more than this many times the median one's.
_NODES = torch.from_numpy(network.NODES[:, None, None])
_LOWEST, _HIGHEST = network.NODES[[0, -1]].tolist()


class Network(nn.Module):
    """A bank of linear filters at half size, whose gains a U-Net sets. It hands two tensors on to the next stage's."""

    def __init__(self, leans: bool) -> None:
        super().__init__()
        layer = functools.partial(Layer, leans=leans)
        self.first, self.last = layer(16, 32), layer(32, 16, scale=0.02)
        self.down, self.levels, self.up = layer(32, 48, 1), layer(8, 48, 1, 0.4), layer(48, 64, 1, 0.4)
        self.deeper, self.deep, self.shallower = layer(48, 64, 1), layer(64, 64), layer(64, 48, 1, 0.5)
        self.after = layer(48, 48)

    def forward(self, planes: Tensor, levels: Tensor, memory: tuple, doubt: Tensor) -> tuple[Tensor, tuple]:
        fine = self.first(functional.pixel_unshuffle(planes, 2), doubt).add(memory[0], alpha=0.5)
        middle = self.down(halved(fine.abs()), doubt) + self.levels(levels, doubt)
        middle = functional.relu(middle.add(memory[1], alpha=0.5))
        coarse = functional.relu(self.deeper(halved(middle), doubt))
        coarse = coarse + functional.relu(self.deep(coarse, doubt))
        middle = functional.relu(self.after(middle + doubled(self.shallower(coarse, doubt)), doubt))
        gate, offset = self.up(middle, doubt).chunk(2, 1)
        gain = 0.5 + gate / (gate.abs() + (levels[:, 6:7] + 0.5 * levels[:, 2:3]).to(gate.dtype))
        fine = fine * doubled(gain) + doubled(offset)
        return self.last(fine, doubt).float(), (fine, middle)


class Stage(nn.Module):
    """A data step's trained numbers, and the network that follows it."""

    def __init__(self, number: int, leans: bool) -> None:
        super().__init__()
        self.network = Network(leans)
        # Each row is a log that is linear in `network.terms`.
        ratio = torch.tensor([[0.1 + 0.15 * number, 0.5, -0.7], [-10.5, 4.5, -0.3]])
        self.ratio, self.powers = nn.Parameter(functional.pad(ratio, (0, 3))), nn.Parameter(torch.tensor([1, 1.2, 0.5]))
        shifts = torch.linspace(-1.2, -5 - 2 * number, SWEEPS)
        self.shifts = nn.Parameter(functional.pad(shifts[:, None], (0, 5)) + torch.tensor([0, 0, 0, 0.7, 0, 0]))
        self.relaxations = nn.Parameter(torch.full((SWEEPS,), 2.5))

    def data_step(
        self, batch: Example, estimate: Tensor, noise: Tensor, std: Tensor, terms: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the residual, the move, the noise's gain, and the share of the prior's error that is left."""
        scale, least = torch.einsum("kt,nt->kn", self.ratio, terms)[..., None, None, None]
        odds = noise.square() / ((std * batch.looseness).square() + 1e-3 * noise.square())
        ratio = (scale + self.powers[0] * odds.log()).exp() + least.exp()
        frequency = _log_frequency(estimate.shape[-1])
        prior = (-self.powers[1] * frequency - self.powers[2] * (batch.colour + 0.05).log()).exp()
        power = prior * batch.transfer.square().sum(-1)
        transfer = torch.view_as_complex(batch.transfer)
        residual = batch.scan - _filtered(estimate, transfer)
        shifts = torch.einsum("kt,nt->kn", self.shifts, terms).exp()[..., None, None, None]
        dual = blurred = torch.zeros_like(residual)
        for sweep, (shift, relaxation) in enumerate(zip(shifts, 2 * self.relaxations.sigmoid())):
            pull = batch.known * doubled(shift / (ratio + shift)) * (residual - blurred + shift * dual)
            pull = torch.where(batch.saturated > 0, pull.relu(), pull)
            side = blurred + shift * dual + relaxation * (pull - shift * dual)
            if sweep < len(shifts) - 1:
                dual = _filtered(side, 1 / (power + shift))
                blurred = side - shift * dual
        move = _filtered(side, transfer.conj() * (prior / (power + shift)))
        with torch.no_grad():
            coarse = halved(ratio)
            noisy, every = (
                _histogram(power, prior * batch.colour * (power / _LOWEST).clamp(max=1)),
                _histogram(power, 1),
            )
            gain = (noisy * _NODES / (_NODES + coarse).square()).sum(1, keepdim=True).sqrt()
            left = (every * coarse / (_NODES + coarse)).sum(1, keepdim=True).sqrt()
        return residual, move, gain, left


class Result(NamedTuple):
    """Each stage's estimate, the last one's standard deviation, and what went into and came out of the last layer."""

    estimates: list[Tensor]
    std: Tensor
    features: Tensor
    said: Tensor


class Model(nn.Module):
    """All the stages."""

    def __init__(self, leans: bool = True) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(number, leans) for number in range(network.STAGES))

    def forward(self, batch: Example, doubt: Tensor) -> Result:
        terms, correlation = batch.terms[:, 0], batch.correlation[..., None, None]
        width, excess_spread = terms[:, 2, None, None, None], terms[:, 4, None, None, None]
        base, noise = _smooth(batch.scan), halved(batch.noise.square()).sqrt()
        contrast = (_smooth(halved((batch.scan - base).square())) + noise.square()).sqrt()
        coarse_noise, coarse_contrast = halved(noise), halved(contrast)
        missing = halved(halved(1 - batch.known * (1 - batch.saturated)))
        fixed = [coarse_noise, coarse_noise * correlation, coarse_contrast]
        fixed += [coarse_contrast * trait for trait in (width, excess_spread, missing)]
        estimate, prior_std, memory, estimates = base, 2 * contrast, (0, 0), []
        for stage in self.stages:
            residual, move, gain, left = stage.data_step(batch, estimate, noise, prior_std, terms)
            fitted = estimate + move
            planes = torch.cat([fitted - base, move, batch.scan - fitted, residual * batch.known], 1)
            levels = torch.cat([*fixed, coarse_noise * gain, halved(prior_std) * left], 1)
            out, memory = stage.network(planes, levels, memory, doubt)
            change, spread, to_scan, back = functional.pixel_shuffle(out.contiguous(), 2).split(1, 1)
            std = spread.abs() + doubled(0.03 * noise)
            # The last std is reported, so only its interval may shape it. The gates would swell it for their own ends.
            size = (std.detach() if stage is self.stages[-1] else std) + doubled(0.5 * contrast)
            estimate = fitted + change + to_scan / (size + to_scan.abs()) * (batch.scan - fitted)
            estimate = estimate - back / (size + back.abs()) * move
            prior_std = 2 * halved(std) + 0.05 * contrast
            estimates.append(estimate)
        return Result(estimates, std, memory[0], out)


def _filtered(plane: Tensor, gain: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(plane) * gain)


@functools.cache
def _log_frequency(side: int) -> Tensor:
    down, across = torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side)
    return (8 * torch.sin(math.pi * down) ** 2 + 8 * torch.sin(math.pi * across) ** 2 + 0.2).log()


def _histogram(power: Tensor, weights: Tensor | float) -> Tensor:
    """Share each frequency's weight between the two nodes that its power lies between."""
    side = power.shape[-2]
    counts = torch.tensor([1.0] + [2.0] * (side // 2 - 1) + [1.0]) / side**2
    shares = (1 - (power.clamp(_LOWEST, _HIGHEST).log10() - _NODES.log10()).abs()).relu()
    return (shares * (weights * counts)).sum((2, 3), keepdim=True)


@functools.cache
def _smoother(side: int) -> Tensor:
    matrix = ndimage.gaussian_filter1d(np.eye(side, dtype="f"), network.BASE_SIGMA, 0, truncate=2.5)
    return torch.from_numpy(matrix)


def _smooth(plane: Tensor) -> Tensor:
    smoother = _smoother(plane.shape[-1])
    return smoother @ plane @ smoother.T


def losses(result: Result, batch: Example, doubt: Tensor) -> Tensor:
    """Return each example's log of its squared error, with a cost for harm and one for a wrong 90% interval."""

    def mean_square(errors: Tensor) -> Tensor:
        return (errors * batch.weight).square().mean((1, 2, 3))

    # Errors far below the noise, or below what a doubtful model can be expected to reach, are not worth chasing.
    floor = 0.02 * mean_square(batch.noise) + (0.2 + doubt if doubt else 0.03)
    *early, final, untouched = (
        (mean_square(each - batch.truth) + floor).log() for each in [*result.estimates, batch.scan]
    )
    harm = (final - untouched).relu()
    beyond = (((result.estimates[-1] - batch.truth).detach().abs() + 0.01 * batch.noise) / (1.645 * result.std)).log()
    interval = (torch.maximum(0.9 * beyond, -0.1 * beyond) * (batch.weight > 0)).mean((1, 2, 3))
    return final + 0.5 * harm + 0.02 * sum(early) + (0.06 if doubt else 0.3) * interval


def draw(pictures: Pictures, random: Random, progress: float) -> Example:
    return guide_examples.batch(pictures, random, guide_examples.draw_lesson(random, progress))


def loss(model: Model, drawn: Example) -> Tensor:
    """Return the batch's loss, with its loudest examples turned down, since a few would drown all the others.

    An example's gradient is judged by that of the last layer's middle taps, which costs almost nothing.
    """
    batch, doubt = Example(*(each[:, None] for each in drawn)), drawn.terms[0, 1]
    result = model(batch, doubt)
    each = losses(result, batch, doubt)
    (gradient,) = torch.autograd.grad(each.sum(), result.said, retain_graph=True)
    sizes = (gradient.flatten(2) @ result.features.detach().float().flatten(2).mT).norm(dim=(1, 2))
    return (each * (_LOUDEST * sizes.median() / (sizes + 1e-20)).clamp(max=1)).mean()
