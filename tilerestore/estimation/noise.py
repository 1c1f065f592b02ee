"""Measures a channel's noise: its level, how that follows the signal, and its grain.

The calmest blocks at each brightness give a spectrum. It is explained as white noise, grain and what is left of the
picture. Blocks are chosen on half of their DCT coefficients and measured on the other half, so choosing adds no bias.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from tilerestore.errors import InputError
from tilerestore.model.filters import Filter, transfer_power
from tilerestore.model.noise import Grain, MeasuredNoise
from tilerestore.model.smoothing import widely

_SIDE, _FEWEST = 16, 4
_MOST_BINS, _BLOCKS_A_BIN, _CALM = 6, 60, 0.3
_GRAINS = (0.45, 0.52, 0.6, 0.7, 0.8, 0.9, 1.0, 1.15, 1.3, 1.5)
_SLOPES, _BLURS = (1.5, 2.2, 2.9, 3.6), (0, 0.4, 0.6, 0.8, 1.0, 1.3, 1.7, 2.5)
_PICTURES = list(itertools.product(_SLOPES, _BLURS))
_FINEST = Filter(np.outer([1, -2, 1], [1, -2, 1]))
_FOLLOWS = 1.3  # The level must change by this factor with the signal before that is believed.


class _Rings:
    """A block's DCT, and its measured coefficients in rings of frequency."""

    def __init__(self, side: int) -> None:
        steps = np.arange(side)
        self.basis = np.sqrt((2 - (steps[:, None] == 0)) / side) * np.cos(np.pi * np.outer(steps, steps + 0.5) / side)
        y, x = np.indices((side, side))
        self.frequency = np.pi * np.hypot(y, x) / side
        self.choosing = ((y + x) % 2 == 1) & (self.frequency < 2.2)
        ring = np.where(~self.choosing & (y + x > 0), np.minimum(self.frequency // 0.28, 13), -1)
        self.members = np.array([(ring == k).ravel() for k in np.unique(ring)[1:]], float)
        self.counts, self._side = self.members.sum(1), side

    def mean(self, power: np.ndarray) -> np.ndarray:
        return power.reshape(*power.shape[:-2], -1) @ self.members.T / self.counts

    def grain(self, sigma: float) -> np.ndarray:
        """Return the power of white noise that a Gaussian has smoothed to a variance of 1."""
        taps = np.exp(-0.5 * (np.arange(-8, 9) / sigma) ** 2)
        lags = np.pad(np.correlate(taps, taps, "full")[16:], (0, self._side))
        covariance = lags[np.abs(np.subtract.outer(*(np.arange(self._side),) * 2))] / lags[0]
        line = np.einsum("ki,ij,kj->k", self.basis, covariance, self.basis)
        return self.mean(np.outer(line, line))

    def picture(self, slope: float, blur: float) -> np.ndarray:
        return self.mean(np.maximum(self.frequency, 0.1) ** -slope * np.exp(-np.square(blur * self.frequency)))


def measure_noise(windows: np.ndarray, saturation: float | None, least_blur: float = 0.0) -> MeasuredNoise:
    """Measure windows (count, y, x) of recorded values, which are NaN where there are none.

    What is finer than a Gaussian of sigma `least_blur` would pass cannot be picture.
    """
    side = _SIDE if windows.size >= 64 * _SIDE**2 and min(windows.shape[1:]) >= _SIDE else _SIDE // 2
    count, rows, columns = len(windows), *(size // side for size in windows.shape[1:])
    blocks = windows[:, : rows * side, : columns * side].reshape(count, rows, side, columns, side).swapaxes(2, 3)
    blocks = blocks.reshape(-1, side, side)
    if len(blocks) < _FEWEST:
        raise InputError("The image is too small to estimate its noise from. Give the noise's level.")
    # Blocks that are clipped at either end, or blank, have lost their noise.
    floor = np.mean(blocks == np.fmin.reduce(blocks, None), axis=(1, 2)) > 0.05
    blocks = blocks[np.all(blocks < (np.inf if saturation is None else saturation), axis=(1, 2)) & ~floor]
    blocks = blocks[np.ptp(blocks, axis=(1, 2)) > 0]
    if len(blocks) < _FEWEST:
        return MeasuredNoise((0.0,))
    rings, means = _Rings(side), blocks.mean((1, 2))
    power = np.square(rings.basis @ blocks @ rings.basis.T)
    busy, spectra = (power * rings.frequency)[:, rings.choosing].sum(1), rings.mean(power) + 1e-30 * power.mean()
    bins = np.array_split(np.argsort(means), int(np.clip(len(blocks) // _BLOCKS_A_BIN, 1, _MOST_BINS)))
    calm = [each[np.argsort(busy[each])[: max(int(_CALM * len(each)), _FEWEST)]] for each in bins]
    found = np.array([spectra[each].mean(0) for each in calm])
    # Those with the least picture for their noise show the noise's shape best.
    shapes = found / np.exp(np.log(found[:, len(rings.counts) // 2 :]).mean(1, keepdims=True))
    clearest = np.argsort(shapes[:, :3].sum(1))[: (len(calm) + 1) // 2]
    # What the busy blocks have over the calm ones is picture for certain, so it shows how blurred the picture is.
    middling = np.mean(
        [spectra[each[np.argsort(busy[each])[len(each) // 2 : len(each) * 9 // 10]]].mean(0) for each in bins], axis=0
    )
    if middling[:3].sum() > 3 * found.mean(0)[:3].sum():
        _, seen = min(
            _PICTURES, key=lambda each: _fit(rings, middling, len(blocks), [found.mean(0), rings.picture(*each)])[0]
        )
        least_blur = max(least_blur, 0.85 * min(seen, 1.3))
    pictures = [rings.picture(slope, max(blur, least_blur)) for slope, blur in _PICTURES]
    grain, white = _shape(rings, pictures, shapes[clearest].mean(0), sum(len(calm[k]) for k in clearest))
    shape = white + (1 - white) * rings.grain(grain) if grain else np.ones(len(rings.counts))
    variances = [
        min((_fit(rings, each, len(calm[0]), [shape, picture]) for picture in pictures), key=_misfit)[1][0]
        for each in found
    ]
    stds = np.sqrt(np.maximum(variances, 0.5 * np.min(found / shape, axis=1)))  # A fit may give it all to the picture.
    return _with_levels(np.array([means[each].mean() for each in calm]), stds, grain, white)


def excess_noise(recorded: np.ndarray, spread: np.ndarray | float, grain: Grain | None) -> np.ndarray:
    """Return by what factor, of at least 1, the finest detail around each pixel exceeds what the noise would give."""
    expected = math.sqrt(np.mean(transfer_power(_FINEST.taps, (16, 16)) * (grain.power((16, 16)) if grain else 1)))
    finest = np.abs(_FINEST(np.pad(recorded, 1, "reflect"))) / spread
    # Clipping keeps an edge from counting for much. A normal variable's mean size is 0.8 of its deviation.
    return np.maximum(widely(np.minimum(finest / np.float32(0.8 * 1.1 * expected), 4), 2.0), 1)


def _misfit(fit: tuple) -> float:
    return fit[0]


def _fit(rings: _Rings, spectrum: np.ndarray, blocks: int, parts: list[np.ndarray]) -> tuple[float, np.ndarray]:
    """Return the mean squared misfit, in units of its expected size, and how much of each part there is."""
    from scipy.optimize import nnls

    doubt = spectrum * np.sqrt(2 / (blocks * rings.counts) + 0.04**2)
    amounts, distance = nnls(np.transpose(parts) / (doubt / spectrum.mean())[:, None], spectrum / doubt)
    return distance**2 / len(spectrum), amounts * spectrum.mean()


def _shape(rings: _Rings, pictures: list[np.ndarray], spectrum: np.ndarray, blocks: int) -> tuple[float, float]:
    """Return the grain's sigma, and the white share of the variance.

    Taking the picture for grain would erase it, so grain must explain the spectrum far better than its absence.
    """
    white = np.ones(len(spectrum))
    plain = min(_fit(rings, spectrum, blocks, [white, picture])[0] for picture in pictures)
    if plain < 2:
        return 0.0, 1.0
    grains = {sigma: rings.grain(sigma) for sigma in _GRAINS}
    misfit, (flat, grainy, _), sigma = min(
        (
            (*_fit(rings, spectrum, blocks, [white, grain, picture]), sigma)
            for sigma, grain in grains.items()
            for picture in pictures
        ),
        key=_misfit,
    )
    if misfit > 0.35 * plain or grainy < flat:
        return 0.0, 1.0
    return sigma, float(flat / (flat + grainy))


def _with_levels(means: np.ndarray, stds: np.ndarray, grain: float, white: float) -> MeasuredNoise:
    """Keep the change of level with signal only if it is large and smooth. The picture can only raise a level."""
    if len(stds) > 3 and np.ptp(means) > 0:
        position = (means - means.min()) / np.ptp(means)
        terms = np.vander(position, 3) / stds[:, None] ** 2
        fitted = np.maximum(terms @ np.linalg.lstsq(terms, np.ones(len(stds)), 1e-3)[0], 0.25)
        levels, scatter = np.interp(np.linspace(0, 1, 5), position, stds * np.sqrt(fitted)), np.std(np.log(fitted)) / 2
        if levels.max() > _FOLLOWS * levels.min() and scatter < 0.1 * np.log(levels.max() / levels.min()):
            return MeasuredNoise(tuple(levels), (float(means.min()), float(means.max())), grain, white)
    usual = stds[stds < _FOLLOWS * np.quantile(stds, 0.2)]
    return MeasuredNoise((float(np.median(usual)),), grain=grain, white=white)
