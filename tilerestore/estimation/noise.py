"""Measures a channel's noise from the estimator's cells: its level, how that follows the signal, and its grain."""

from __future__ import annotations

import numpy as np

from tilerestore.errors import InputError
from tilerestore.estimation.network import Cells
from tilerestore.model.noise import Grain, MeasuredNoise

_MOST_BINS, _CELLS_A_BIN = 8, 100
_KNOTS = 33
_FOLLOWS = 1.25  # The level must change by this factor with the signal before that is believed.
_LEAST_PIXELS = 256


def check_measurable(shape: tuple[int, ...]) -> None:
    if min(shape[-2:]) < 8 or shape[-2] * shape[-1] < _LEAST_PIXELS:
        raise InputError("The image is too small to estimate its noise from. Give the noise's level.")


def noise_level(cells: Cells) -> float:
    return float(np.exp(np.average(cells.log_noise, weights=cells.weights))) if len(cells.weights) else 0.0


def noise_grain(cells: Cells) -> Grain | None:
    if not len(cells.weights):
        return None
    correlation, white = np.average(cells.grain, 0, cells.weights).clip(0, 1).round(2)
    return Grain.from_correlation(float(correlation), float(white))


def measure_noise(cells: Cells) -> MeasuredNoise:
    grain = noise_grain(cells) or (0.0, 0.0)
    bins = [cells.chosen(each) for each in _bins(cells)]
    stds = np.array([noise_level(each) for each in bins])
    if len(bins) < 3 or stds.max() < _FOLLOWS * stds.min():
        return MeasuredNoise([noise_level(cells)], (0, 1), *grain)
    means = np.array([np.average(each.means, weights=each.weights) for each in bins])
    span = float(cells.means.min()), float(cells.means.max())
    knots = np.linspace(*span, _KNOTS)
    noise = MeasuredNoise(np.sqrt(_variances(knots, means, stds**2)).tolist(), span, *grain)
    noise.std = noise_level(cells)  # That of most pixels, and not of a range that a few stars have stretched.
    return noise


def _bins(cells: Cells) -> list[np.ndarray]:
    """Group the cells by brightness. Bins are wider where cells are few, so that each has enough of them."""
    order = np.argsort(cells.means, kind="stable")
    if len(order) < 3 * _CELLS_A_BIN or not np.ptp(cells.means):
        return []
    position = (cells.means[order] - cells.means.min()) / np.ptp(cells.means) + np.arange(len(order)) / len(order)
    cuts = [0]
    for cut in np.searchsorted(position, 2 * np.arange(1, _MOST_BINS) / _MOST_BINS):
        if cuts[-1] + _CELLS_A_BIN <= cut <= len(order) - _CELLS_A_BIN:
            cuts.append(cut)
    return np.split(order, cuts[1:])


def _variances(knots: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Join the bins' variances. Beyond the last bin, a variance that rises goes on rising, as that of photons does."""
    slope = np.polyfit(means, variances, 1, w=1 / variances)[0] if np.all(np.diff(variances[-3:]) > 0) else 0
    beyond = max(slope, 0) * (knots - knots.clip(means[0], means[-1]))
    return np.maximum(np.interp(knots, means, variances) + beyond, variances.min() / 2)
