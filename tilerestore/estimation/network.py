"""The trained estimator. It reads the noise in each cell of a window, and the blur from any set of cells."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tilerestore.kernels import layers
from tilerestore.kernels.smoothing import fill_holes, halved, smooth, widely
from tilerestore.window import Window

CELL = 8
FAMILIES = ("gaussian", "disc", "moffat", "trail")
HEADS = 4  # Each pools its share of the features, with attention of its own.
_STEP = 4 * CELL  # A window is padded to a multiple of this.
_PLATEAU = 0.5


def inputs(window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return four planes that no scaling or offset of the window changes, and the log of each cell's fine contrast."""
    window = (window - window.mean()).astype(np.float32)
    fine, coarse = window - smooth(window, 1.0), window - smooth(window, 3.0)
    least = np.float32(1e-8 * np.mean(np.square(coarse)) + 1e-30)
    fine_power, power = smooth(np.square(fine), 3.0) + least, smooth(np.square(coarse), 5.0) + least
    level = np.log(fine_power) / 2
    planes = [fine / np.sqrt(fine_power), coarse / np.sqrt(power), level - np.log(power) / 2 + 1, level - widely(level)]
    return np.stack(planes), halved(halved(halved(level)))


class Cells(NamedTuple):
    """What the network says of each cell. The first axis of each array counts cells."""

    places: np.ndarray
    """Each cell's window, and its middle's y and x there."""
    means: np.ndarray
    log_noise: np.ndarray
    weights: np.ndarray
    """How sure it is of the noise."""
    grain: np.ndarray
    """The correlation of neighbouring pixels' noise, and its white share."""
    attention: np.ndarray
    features: np.ndarray

    def chosen(self, which: np.ndarray) -> Cells:
        return Cells(*(each[which] for each in self))


class Verdict(NamedTuple):
    """What a set of cells says of the blur. Each field has the shape of the sets."""

    width: np.ndarray
    doubt: np.ndarray
    """The expected size of the error of the width's log."""
    elongation: np.ndarray
    """Along its last axis, how much longer the PSF is along x than y, and along one diagonal than the other."""
    excess_spread: np.ndarray
    chances: np.ndarray
    """Along its last axis, the chance of each of `FAMILIES`."""


@functools.cache
def _weights() -> dict[str, np.ndarray]:
    trained = layers.trained("estimator")
    return {name: layers.prepared(value) if value.ndim == 4 else value for name, value in trained.items()}


def _run(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's 16 answers and its features."""
    weights, (height, width) = _weights(), planes.shape[1:]
    values = layers.tensor(height // 2, width // 2, 16)
    layers.fold(planes, values)
    for level, (name, count) in enumerate((("fine", 2), ("middle", 3), ("coarse", 4))):
        bias = weights[f"biases.{level}"]
        made, spare = (layers.tensor(height >> level + 1, width >> level + 1, len(bias)) for _ in range(2))
        layers.inside(made)[...] = bias
        if level:
            layers.mix(values, weights[f"{name}.0.weight"], 1, 0, made)
        else:
            layers.convolve(values, weights[f"{name}.0.weight"], 1, 0, 0, made)
        for number in range(1, count):
            layers.convolve(made, weights[f"{name}.{number}.weight"], 0, 0, level > 0, spare)
            made, spare = spare, made
        values = made
    answers = layers.tensor(height // CELL, width // CELL, 16)
    layers.mix(values, weights["last.weight"], 0, -np.inf, answers)
    return layers.inside(answers), layers.inside(values)


def read_cells(windows: np.ndarray, saturation: float | None = None) -> Cells:
    """Read windows (count, y, x), which are NaN where there are no data.

    Cells that are missing, blank or clipped have lost their noise, so they and their neighbours are left out.
    """
    found = [_no_cells()]
    shape = [-(-side // _STEP) * _STEP for side in windows.shape[1:]]
    for number, window in enumerate(windows):
        usable = Window.whole(shape).take(_usable(window, saturation), Window.whole(window.shape), "constant")
        kept = halved(halved(halved(usable.astype(np.float32)))) > 0.9
        if not kept.any():
            continue
        filled = Window.whole(shape).take(
            fill_holes(window - np.nanmean(window), ~np.isnan(window), 0), Window.whole(window.shape)
        )
        size = float(np.abs(filled).max())
        planes, contrast = inputs(filled / size)
        answers, features = (each[kept] for each in _run(planes))
        places = np.column_stack([np.full(len(answers), number), CELL * np.argwhere(kept) + CELL // 2])
        means = halved(halved(halved(filled)))[kept] + np.nanmean(window)
        log_noise = answers[:, 0] + contrast[kept].astype(float) + np.log(size)
        attention = np.exp(np.minimum(answers[:, 4 : 4 + HEADS], 8))
        found.append(
            Cells(places, means, log_noise, np.exp(answers[:, 1].clip(-6, 6)), answers[:, 2:4], attention, features)
        )
    return Cells(*map(np.concatenate, zip(*found)))


def _no_cells() -> Cells:
    return Cells(
        np.zeros((0, 3), int), *np.zeros((3, 0)), *(np.zeros((0, size), np.float32) for size in (2, HEADS, 64))
    )


def _usable(window: np.ndarray, saturation: float | None) -> np.ndarray:
    lost = ~(window < (np.inf if saturation is None else saturation))
    # A plateau at either extreme is a clipped or an empty area, whatever the file's type says.
    for extreme in (np.fmin.reduce(window, None), np.fmax.reduce(window, None)):
        lost |= smooth(window == extreme, 1.0) > _PLATEAU
    return smooth(lost, 2.0) < 0.1


def judge_blur(sums: np.ndarray, attention: np.ndarray) -> Verdict:
    """Judge sets of cells from their summed `attended` features and their summed attention."""
    weights = _weights()
    pooled = sums / (np.repeat(attention, sums.shape[-1] // HEADS, -1) + 1)
    hidden = np.maximum(pooled @ weights["head.weight"].T + weights["head.bias"], 0)
    said = hidden @ weights["last_head.weight"].T + weights["last_head.bias"]
    odds = np.exp(said[..., 5:] - said[..., 5:].max(-1, keepdims=True))
    chances = odds / odds.sum(-1, keepdims=True)
    return Verdict(np.exp(said[..., 0]), np.exp(said[..., 4].clip(-4, 1)), said[..., 1:3], said[..., 3], chances)


def attended(cells: Cells) -> np.ndarray:
    return cells.features * np.repeat(cells.attention, cells.features.shape[1] // HEADS, 1)


def judge_all(cells: Cells) -> Verdict:
    return judge_blur(attended(cells).sum(0), cells.attention.sum(0))
