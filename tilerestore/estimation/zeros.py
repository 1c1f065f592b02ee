"""Finds a defocus disc or a straight streak from the zeros that it leaves in a picture's spectrum.

Unlike a width, zeros cannot be mistaken for a subject's softness. Each candidate is scored by Whittle's likelihood,
with the picture's own spectrum fitted as a power law under a Gaussian. A regular pattern has zeros too, so these
searches only refine what the trained estimator has seen.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilerestore.model.named import DiscPSF, MotionPSF
from tilerestore.model.psf import LARGEST

_HIGHEST = 0.42  # In cycles a pixel. Beyond it, aliasing fills the zeros in.
_FILLED = 0.002  # The share of the power between zeros that is taken to leak into them.
_SHORTEST = 4.0  # A narrower blur has no zero below `_HIGHEST` with signal beyond it.
_STEPS, _PEAKS = 8, 3
_TAIL = 4  # The likelihood has the tail of Student's distribution, so that a pattern's peaks count for little.


class _Spectrum(NamedTuple):
    """Powers, and the terms that the log of the picture's own power is linear in."""

    power: np.ndarray
    noise: np.ndarray
    terms: np.ndarray

    def misfits(self, transfers: np.ndarray) -> np.ndarray:
        """Fit the picture under each row of powers that a blur lets through, by Fisher scoring."""
        clear = self.power / (self.power + 3 * self.noise)
        start = np.log(np.maximum(self.power - self.noise, 0.1 * self.noise) / transfers) * clear**2
        fitted = np.pad(start @ np.linalg.pinv(self.terms * clear[:, None] ** 2).T, [(0, 0), (0, 1)])
        for _ in range(_STEPS + 1):
            signal = transfers * np.exp((fitted[:, :-1] @ self.terms.T).clip(-80, 80))
            total = signal + self.noise * np.exp(fitted[:, -1:])
            share, ratio = (signal / total)[..., None], self.power / total
            slopes = np.concatenate([share * self.terms, 1 - share], -1)
            normal = slopes.mT @ slopes + 1e-4 * len(self.power) * np.eye(fitted.shape[1])
            pull = (_TAIL + 1) * ratio / (_TAIL + ratio) - 1
            step = np.linalg.solve(normal, slopes.mT @ pull[..., None])
            fitted += step[..., 0] / np.maximum(np.abs(slopes @ step).max(1) / 2, 1)
        return np.mean((_TAIL + 1) * np.log((_TAIL + ratio) / (_TAIL + 1)) - np.log(ratio), axis=1)


def _frequencies(power: np.ndarray) -> list[np.ndarray]:
    return list(np.broadcast_arrays(*np.ix_(*map(np.fft.fftfreq, power.shape))))


def find_disc(power: np.ndarray, noise: np.ndarray, least: float, most: float) -> tuple[DiscPSF, float] | None:
    """Search between two radii, given the scan's and the noise's power.

    Also return the share of a Gaussian's misfit that the disc removes.
    """
    from scipy import special

    (down, across), side = _frequencies(power), min(power.shape)
    least, most = max(least, _SHORTEST / 2), min(most, LARGEST // 2, side / 5)
    if least >= most:
        return None
    # The axes hold the borders of things, and JPEG's blocks.
    rings = np.where((down != 0) & (across != 0), np.rint(np.hypot(down, across) * side), 0).astype(int).ravel()
    kept = np.arange(3, int(_HIGHEST * side))
    means = [
        np.exp(np.bincount(rings, np.log(each).ravel())[kept] / np.bincount(rings)[kept]) for each in (power, noise)
    ]
    frequency = kept / side
    logs = np.log(frequency / 0.1)
    spectrum = _Spectrum(means[0], means[1], np.stack([logs**0, logs, logs**2 / 4, 10 * frequency**2], 1))
    radii = np.geomspace(least, most, 90)
    phases = 2 * np.pi * radii[:, None, None] * (frequency[:, None] + np.array([-0.8, 0, 0.8]) / side)
    transfers = np.square(2 * special.j1(phases) / phases).mean(-1) + _FILLED / (1 + phases[..., 1] ** 3 / 2.5)
    plain, *misfits = spectrum.misfits(np.vstack([np.ones(len(kept)), transfers]))
    best = int(np.argmin(misfits))
    is_inside = 0 < best < len(radii) - 1
    return (DiscPSF(round(float(radii[best]), 2)), float(1 - misfits[best] / plain)) if is_inside else None


def find_streak(power: np.ndarray, noise: np.ndarray) -> tuple[MotionPSF, float]:
    """Search every length and angle. Also return its gain over a Gaussian, in nats for each frequency."""
    from scipy import ndimage, optimize

    down, across = _frequencies(power)
    frequency = np.hypot(down, across)
    kept = (frequency < 0.7 * _HIGHEST) & (down > 0) & (across != 0) & (np.indices(power.shape).sum(0) % 2 == 0)
    y, x, logs = down[kept], across[kept], np.log(frequency[kept] / 0.1)
    turns = np.exp(1j * np.outer(np.arctan2(y, x), [2, 4]))
    terms = np.column_stack([logs**0, logs, turns.real, turns.imag, 10 * y * y, 10 * y * x, 10 * x * x])
    spectrum = _Spectrum(power[kept], noise[kept], terms)

    def misfit(step: np.ndarray) -> float:
        phases = y * step[0] + x * step[1]
        leak = 10 * _FILLED + (np.pi * np.hypot(*step) / min(power.shape)) ** 2 / 3
        return float(spectrum.misfits((np.sinc(phases) ** 2 + leak / (1 + (np.pi * phases) ** 2))[None])[0])

    # In the cepstrum, a streak leaves a dip as far from the origin as it is long.
    cepstrum = np.fft.ifft2(np.log(power + noise) * np.exp(-np.square(frequency / _HIGHEST) * 2)).real
    steps = np.stack([down * power.shape[0], across * power.shape[1]], -1)
    lengths = np.hypot(*np.moveaxis(steps, -1, 0))
    dips = (cepstrum == ndimage.minimum_filter(cepstrum, 3, mode="wrap")) & (down >= 0)
    dips &= (lengths >= _SHORTEST) & (lengths < min(LARGEST - 2, min(power.shape) / 3))
    best = min(steps[dips][np.argsort(cepstrum[dips])[:_PEAKS]], key=misfit, default=np.zeros(2))
    plain = misfit(np.zeros(2))
    if best.any():
        options = {"initial_simplex": best + np.array([[0, 0], [0.5, 0], [0, 0.5]]), "xatol": 0.03, "maxfev": 40}
        best = optimize.minimize(misfit, best, method="Nelder-Mead", options=options).x
    angle = math.degrees(math.atan2(-best[0], best[1])) % 180
    return (MotionPSF(round(float(np.hypot(*best)), 2), round(angle, 1)), plain - misfit(best))
