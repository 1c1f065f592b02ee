"""One stage of the guide: the trained numbers of its data step, and the network that cleans what that step gives.

`training/guide.py` states the same in PyTorch. The numbers here are part of what was trained, so changing one means
training again. No layer has a bias, and only differences go in, so the result follows the scan's scale and offset.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tilerestore.kernels import layers, simd
from tilerestore.kernels.jit import Floats3, Rows, kernel
from tilerestore.kernels.layers import convolve, load_folded, load_squares, mix, store_folded, store_squares
from tilerestore.kernels.simd import LANES, Vector, Vectors, absolute, load, store, unrolled
from tilerestore.kernels.smoothing import halved
from tilerestore.model.psf import excess_spread, widths

STAGES = 3
NODES = np.logspace(-6, 1, 8, dtype=np.float32)  # The blurred powers at which means over all frequencies are sampled.
BASE_SIGMA = 3.0  # The network sees differences from the scan smoothed by this much.
USUAL_WIDTH = 1.3
_USUAL_NOISE_SHARE, _NOISE_SHARES = 0.1, (1e-5, 1.0)
_USUAL_MISTAKES = 0.6  # Training mixed gross mistakes in with each tolerance, so a run asks for this share of it.
_LINEAR = -np.inf  # The floor of a layer with no ReLU.


def doubt(tolerance: float) -> float:
    """Return what the weights lean by: 0 for an exact model, 1 for the usual tolerance, and never much more."""
    return 1.75 * tolerance / (tolerance + 0.15)


def terms(taps: np.ndarray, doubt: float, noise_share: float) -> np.ndarray:
    """Return what the logs of a data step's numbers are linear in. `noise_share` is of the scan's detail."""
    width, excess = math.log(widths(taps[None])[0] / USUAL_WIDTH), excess_spread(taps[None])[0]
    noisiness = math.log(np.clip(noise_share, *_NOISE_SHARES) / _USUAL_NOISE_SHARE) / 2
    return np.array([1, doubt, width, noisiness, excess, doubt * excess], np.float32)


@unrolled
def _minus(a: Vectors, b: Vectors) -> tuple[Vector, ...]:
    return tuple(x - y for x, y in zip(a, b))


@kernel
def _features(estimate: Rows, move: Rows, scan: Rows, residual: Rows, out: Floats3) -> None:
    for y in range(len(out) - 2):
        for x in range(0, out.shape[1] - 2, LANES):
            moved = load_squares(move, y, x)
            fitted = layers.plus(load_squares(estimate, y, x), moved)
            store_folded(
                out, y, x, fitted, moved, _minus(load_squares(scan, y, x), fitted), load_squares(residual, y, x)
            )


@unrolled
def _cleaned(
    said: Sequence[Vectors], before: Vectors, move: Vectors, scan: Vectors, noise: Vector, contrast: Vector
) -> tuple[Vectors, Vectors]:
    """Add the network's change, and go the shares that it asks for towards the scan and back along the move."""
    means, stds = [], []
    for change, spread, to_scan, back, estimate, moved, recorded in zip(*said, before, move, scan):
        stds.append(absolute(spread) + 0.03 * noise)
        fitted, size = estimate + moved, stds[-1] + 0.5 * contrast
        towards = to_scan / (size + absolute(to_scan)) * (recorded - fitted)
        means.append(fitted + change + towards - back / (size + absolute(back)) * moved)
    return tuple(means), tuple(stds)


@kernel
def _finish(
    said: Floats3, move: Rows, scan: Rows, noise: Rows, contrast: Rows, estimate: Rows, std: Rows, prior_std: Rows
) -> None:
    """Update `estimate` and `prior_std`, and fill `std` unless it is empty."""
    for y in range(len(noise)):
        for x in range(0, noise.shape[1], LANES):
            before, moved, recorded = load_squares(estimate, y, x), load_squares(move, y, x), load_squares(scan, y, x)
            busy = load(contrast, (y, x))
            means, stds = _cleaned(load_folded(said, y, x), before, moved, recorded, load(noise, (y, x)), busy)
            store_squares(estimate, y, x, means)
            store(prior_std, (y, x), 0.5 * (stds[0] + stds[1] + stds[2] + stds[3]) + 0.05 * busy)
            if len(std):
                store_squares(std, y, x, stds)


class Picture:
    """A grey picture, or one colour component, on its way through the stages. Planes are differences from its base.

    `noise` and `contrast` are at half size. `traits` are the noise's correlation, the log of the PSF's width over
    `USUAL_WIDTH`, its excess spread, and the share of pixels that are missing or clipped. Each is a number, or
    a map at quarter size.
    """

    def __init__(self, scan: np.ndarray, noise: np.ndarray, contrast: np.ndarray, traits: Sequence) -> None:
        self.scan, self.noise, self.contrast = scan, noise, contrast
        self.estimate, self.std, self.prior_std = simd.zeros(*scan.shape), simd.empty(*scan.shape), 2 * contrast
        height, width = noise.shape
        self.fine, self.middle = layers.tensor(height, width, 32), layers.tensor(height // 2, width // 2, 48)
        self.folded, self.other = layers.tensor(height, width, 16), layers.tensor(height // 2, width // 2, 48)
        self.coarse, self.deep = (layers.tensor(height // 4, width // 4, 64) for _ in range(2))
        self.coarse_noise, self.coarse_contrast = halved(noise), (busy := halved(contrast))
        self.levels = np.zeros((height // 2 + 2, width // 2 + 2, 16), np.float32)
        fixed = [self.coarse_noise, self.coarse_noise * traits[0], busy, *(busy * trait for trait in traits[1:])]
        layers.inside(self.levels)[..., :6] = np.stack(fixed, -1)


class Stage:
    """Stage `number`, with its weights leant for a tolerance. An exact model has weights of its own."""

    def __init__(self, number: int, tolerance: float) -> None:
        prefix, self.doubt = f"stages.{number}.", doubt(_USUAL_MISTAKES * tolerance)
        trained = layers.trained("guide" if tolerance else "exact")
        own = {name.removeprefix(prefix): value for name, value in trained.items() if prefix in name}
        self._ratio, self._powers, self._shifts = own["ratio"], own["powers"], own["shifts"]
        self.paces = 2 / (1 + np.exp(-own["relaxations"]))
        self._weights = {
            name.split(".")[1]: layers.prepared(value * (1 + self.doubt * own.get(name.replace("weight", "lean"), 0)))
            for name, value in own.items()
            if name.endswith("weight")
        }
        self._memory, self._is_last = 0.5 if number else 0.0, number == STAGES - 1

    def shifts(self, terms: np.ndarray) -> np.ndarray:
        return np.exp(self._shifts @ terms)

    def ratio(self, odds: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return the data step's R. Its floor stands for what is wrong with the model."""
        scale, least = np.exp(self._ratio @ terms)
        return scale * np.exp(self._powers[0] * np.log(odds)) + least

    def prior(self, down: np.ndarray, across: np.ndarray, noise_power: np.ndarray) -> np.ndarray:
        """Return the data step's P at these frequencies. Dividing it by the noise's colour allows for grain."""
        frequency = 8 * np.sin(down / 2) ** 2 + 8 * np.sin(across / 2) ** 2 + np.float32(0.2)
        return np.exp(-self._powers[1] * np.log(frequency) - self._powers[2] * np.log(noise_power + np.float32(0.05)))

    def clean(
        self, picture: Picture, move: np.ndarray, residual: np.ndarray, gain: np.ndarray, left: np.ndarray
    ) -> None:
        """Make the data step's `move`, and then remove the noise and rings that it brought."""
        folded = picture.folded
        _features(picture.estimate, move, picture.scan, residual, folded)
        layers.inside(picture.levels)[..., 6] = amplified = picture.coarse_noise * gain
        layers.inside(picture.levels)[..., 7] = halved(picture.prior_std) * left
        self._run(picture, amplified + 0.5 * picture.coarse_contrast)
        std = picture.std if self._is_last else picture.std[:0]
        _finish(folded, move, picture.scan, picture.noise, picture.contrast, picture.estimate, std, picture.prior_std)

    def _run(self, picture: Picture, sizes: np.ndarray) -> None:
        """Run the network, whose answer replaces `folded`. `fine` and `middle` hold what the last stage handed on.

        `fine` is a bank of linear filters. A U-Net looks at their magnitudes, and sets each one's gain.
        """
        weights, folded, levels, fine = self._weights, picture.folded, picture.levels, picture.fine
        middle, other, coarse, deep = picture.middle, picture.other, picture.coarse, picture.deep
        convolve(folded, weights["first"], self._memory, _LINEAR, 0, fine)
        mix(levels, weights["levels"], self._memory, _LINEAR, middle)
        mix(fine, weights["down"], 1, 0, middle)
        mix(middle, weights["deeper"], 0, 0, coarse)
        convolve(coarse, weights["deep"], 0, 0, 1, deep)
        mix(deep, weights["shallower"], 1, _LINEAR, middle)
        convolve(middle, weights["after"], 0, 0, 0, other)
        layers.gate(other, weights["up"], sizes, fine)
        convolve(fine, weights["last"], 0, _LINEAR, 0, folded)
        picture.middle, picture.other = other, middle


@functools.lru_cache(4)
def stages(tolerance: float) -> list[Stage]:
    return [Stage(number, tolerance) for number in range(STAGES)]
