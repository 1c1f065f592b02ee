"""The estimator in PyTorch, with its examples and its loss. `tilerestore.estimation.network` runs it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tilerestore.estimation.network import CELL, FAMILIES, HEADS, inputs
from tilerestore.kernels.smoothing import smooth
from tilerestore.model.psf import excess_spread, widths
from training import blurs, scans
from training.layers import Layer, halved
from training.pictures import Pictures, Random, log_uniform

STEPS = 15_000
_SIZES = ((64, 16), (96, 10), (128, 6), (192, 3))  # Sides and counts.
_MARGIN = 20
_FAMILY_OF = {"none": "gaussian", "box": "disc", "motion": "trail", "shake": "trail"}


class Example(NamedTuple):
    """The network's inputs, and the answers."""

    planes: np.ndarray
    contrast: np.ndarray
    noise: np.ndarray
    """The log of each cell's standard deviation."""
    grain: np.ndarray
    """The correlation of neighbours' noise, and its white share."""
    blur: np.ndarray
    """The log of the PSF's width, the two parts of its elongation, and its excess_spread."""
    family: np.ndarray


class Model(nn.Module):
    """Convolutions down to cells, and a small dense head on their pooled features."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.ModuleList([Layer(16, 32), Layer(32, 32)])
        self.middle = nn.ModuleList([Layer(32, 48, 1), Layer(48, 48), Layer(48, 48)])
        self.coarse = nn.ModuleList([Layer(48, 64, 1), Layer(64, 64), Layer(64, 64), Layer(64, 64)])
        self.biases = nn.ParameterList(torch.zeros(channels) for channels in (32, 48, 64))
        self.last = Layer(64, 16, 1, scale=0.05)
        self.head, self.last_head = nn.Linear(64, 96), nn.Linear(96, 5 + len(FAMILIES))

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return what each cell says, and what they all say of the blur."""
        values = functional.pixel_unshuffle(planes, 2)
        for level, ((first, *others), bias) in enumerate(zip((self.fine, self.middle, self.coarse), self.biases)):
            values = first(halved(values) if level else values)
            values = functional.relu(values + bias[:, None, None].to(values.dtype))
            for layer in others:
                values = functional.relu(layer(values)) + (values if level else 0)
        cells = self.last(values).float()
        attention = cells[:, 4 : 4 + HEADS].flatten(2)[:, :, None].clamp(max=8).exp()
        features = values.float().flatten(2).unflatten(1, (HEADS, -1))
        pooled = (attention * features).sum(-1) / (attention.sum(-1) + 1)
        return cells, self.last_head(functional.relu(self.head(pooled.flatten(1))))


def example(pictures: Pictures, random: Random, side: int) -> Example:
    kind, picture = pictures.draw(random, side + 2 * _MARGIN)
    shape = blurs.draw_shape(random, 0, 1)
    shape = replace(shape, width=random.uniform(0.3, 3.3) if random.random() < 0.85 else random.uniform(3, 6))
    shape = replace(shape, family="none") if random.random() < 0.1 else shape
    taps = shape.taps(_MARGIN)
    # The blur happens in light, and the estimator may be shown the light or its encoding.
    tone = scans.Tone(2.2 if kind not in ("stars", "colour") and random.random() < 0.4 else 1)
    clean = tone.record(scans.blurred(tone.expose(picture), taps))[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    power = 0 if tone.gamma > 1 else random.choice([0, 0.5, 1], p=[0.55, 0.3, 0.15])
    level = log_uniform(random, 0.3, 12) if random.random() < 0.9 else log_uniform(random, 0.05, 40)
    usual, dark = max(float(np.median(clean)), 60), random.uniform(2, 40)
    std = level * ((np.maximum(clean, 0) + dark) / (usual + dark)) ** power
    recorded, std, grain = scans.add_noise(random, clean, std, 0.4, 0.3)
    if random.random() < 0.3:
        recorded, std = np.rint(recorded), np.sqrt(std**2 + 1 / 12)
    if tone.gamma > 1 and random.random() < 0.5:
        recorded, std = tone.expose(recorded), std * tone.slope(smooth(np.float32(recorded), 1.0))
    planes, contrast = inputs(recorded)
    noise = np.log(std).reshape(side // CELL, CELL, -1, CELL).mean((1, 3))
    blur = [math.log(widths(taps[None])[0]), *_elongation(taps), excess_spread(taps[None])[0]]
    colour = [grain.correlation, grain.white] if grain else [0, 0]
    family = FAMILIES.index(_FAMILY_OF.get(shape.family, shape.family))
    return Example(planes, contrast, *map(np.float32, (noise, colour, blur)), np.array(family))


def _elongation(taps: np.ndarray) -> tuple[float, float]:
    """Return the difference of the variances along x and y, and along the two diagonals, over their sum."""
    down, right = np.indices(taps.shape) - len(taps) // 2
    yy, yx, xx = (np.average(each, weights=taps**2) for each in (down**2, down * right, right**2))
    return (xx - yy) / (xx + yy + 0.1), -2 * yx / (xx + yy + 0.1)


def loss(model: Model, batch: Example) -> Tensor:
    cells, blur = model(batch.planes)
    misses = cells[:, 0] + batch.contrast - batch.noise
    log_weights = cells[:, 1].clamp(-6, 6)
    shares = log_weights.flatten(1).softmax(1)
    each_cell = (misses.abs() * (log_weights / 2).exp() - log_weights / 2).mean()
    level = ((shares * misses.flatten(1)).sum(1).abs() + 0.05).log().mean()
    grain = ((shares[:, None] * cells[:, 2:4].flatten(2)).sum(2) - batch.grain).abs()
    is_grainy = batch.grain[:, 0] > 0.2
    noise = 0.3 * each_cell + 0.5 * level + 3 * grain[:, 0].mean() + (grain[:, 1] * is_grainy).mean()
    log_doubt = blur[:, 4].clamp(-4, 1)
    width = ((blur[:, 0] - batch.blur[:, 0]).abs() / log_doubt.exp() + log_doubt).mean()
    form = (blur[:, 1:4] - batch.blur[:, 1:]).abs().sum(1).mean()
    return noise + width + 1.5 * form + 0.4 * functional.cross_entropy(blur[:, 5:], batch.family)


def draw(pictures: Pictures, random: Random, progress: float) -> Example:
    side, count = _SIZES[random.choice(len(_SIZES), p=[0.15, 0.35, 0.35, 0.15])]
    return Example(*map(np.stack, zip(*(example(pictures, random, side) for _ in range(count)))))
