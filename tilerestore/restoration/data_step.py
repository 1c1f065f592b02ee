"""Moves an estimate towards the recorded pixels: weighted least squares, with a cost on the distance moved.

The move is ``adjoint(u)``, where ``(gram + 1 / (precision * freedom)) u = residual``. In this form the eigenvalues lie
between 0 and 1 whatever the weights are, so Chebyshev steps solve it with no sums over the block. A pixel therefore
acts only on its neighbourhood, and neighbouring blocks agree.
"""

import math

import numpy as np

from tilerestore import simd
from tilerestore.jit import Rows, kernel
from tilerestore.model.blur import Blur
from tilerestore.model.noise import Grain
from tilerestore.model.smoothing import smooth
from tilerestore.simd import LANES, load, store

_STEPS_PER_ROOT = 1.3  # Steps for each unit of the condition number's square root.
_LEAST_WHITE = 0.04  # Grain's finest frequencies are never believed to be quieter than this share of its peak.
_EDGE = 0.875  # With n steps, eigenvalues down to (this / n)**2 are aimed at.


@kernel
def _prepare(
    blurred: Rows,
    target: Rows,
    precision: Rows,
    freedom: Rows,
    scale: float,
    bound: float,
    warmth: float,
    residual: Rows,
    trust: Rows,
    dual: Rows,
) -> None:
    for y in range(trust.shape[0]):
        for x in range(0, trust.shape[1], LANES):
            at = (y, x)
            odds = load(precision, at) * load(freedom, at) * scale
            store(trust, at, odds / (odds * bound + 1))
            store(residual, at, load(target, at) - load(blurred, at))
            store(dual, at, warmth * load(dual, at))


@kernel
def _advance(
    residual: Rows, gram: Rows, trust: Rows, bound: float, pace: float, momentum: float, step: Rows, dual: Rows
) -> None:
    for y in range(dual.shape[0]):
        for x in range(0, dual.shape[1], LANES):
            at = (y, x)
            now = load(dual, at)
            wanted = load(trust, at) * (load(residual, at) - load(gram, at) + bound * now)
            move = momentum * load(step, at) + pace * (wanted - now)
            store(step, at, move)
            store(dual, at, now + move)


class DataStep:
    """Solves one channel's problem again and again."""

    def __init__(self, blur: Blur, grain: Grain | None = None) -> None:
        self._blur, self._grain = blur, grain
        self._padded, self._dual = blur.padded()
        # Kernels run to the end of a row's last vector. Zero precision there keeps the padding zero.
        self._residual, self._gram, self._trust, self._step = (simd.zeros(*blur.window.shape) for _ in range(4))

    def move(
        self,
        blurred: np.ndarray,
        target: np.ndarray,
        precision: np.ndarray,
        freedom: np.ndarray,
        scale: float,
        most: int,
        warmth: float = 0.0,
    ) -> np.ndarray:
        """Return the change to the scene, which may vary by ``freedom * scale`` about its estimate.

        It takes at most `most` steps, from the share `warmth` of the last answer.
        """
        bound = self._blur.gram_bound
        _prepare(blurred, target, precision, freedom, scale, bound, warmth, self._residual, self._trust, self._dual)
        # The surer the data, the worse the conditioning, and the more steps it takes.
        sure = np.sort(self._trust[::16, ::16], axis=None)
        least = max(1 - bound * float(sure[int(0.8 * len(sure))]), 1e-6)
        if self._grain:
            white = max(self._grain.white / self._grain.peak, _LEAST_WHITE)
            least *= math.sqrt(white)
            with np.errstate(divide="ignore"):
                weight = np.where(self._trust > 0, (1 - white) * (1 / self._trust - bound), np.float32(0))
        steps = min(max(math.ceil(_STEPS_PER_ROOT / math.sqrt(least)), 2), most)
        low = (_EDGE / steps) ** 2
        middle, half = (1 + low) / 2, (1 - low) / 2
        ratio, pace, momentum = half / middle, 1 / middle, 0.0
        for _ in range(steps):
            self._blur.gram(self._padded, self._gram)
            if self._grain:  # The noise's covariance takes the place of the identity.
                self._gram += weight * (smooth(self._dual, math.sqrt(2) * self._grain.sigma) - self._dual)
            _advance(self._residual, self._gram, self._trust, bound, pace, momentum, self._step, self._dual)
            following = 1 / (2 * middle / half - ratio)
            ratio, pace, momentum = following, 2 * following / half, following * ratio
        return self._blur.adjoint(self._padded)
