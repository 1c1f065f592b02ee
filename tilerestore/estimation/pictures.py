"""Finds the blur of an ordinary picture: its width from the trained estimator, and its kind from the spectrum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.estimation.lamps import Ground, lit_by_lamps
from tilerestore.estimation.network import FAMILIES, Cells, Verdict, judge_all, read_cells
from tilerestore.estimation.noise import measure_noise
from tilerestore.estimation.spectrum import periodogram
from tilerestore.estimation.zeros import find_disc, find_streak
from tilerestore.kernels.smoothing import fill_holes, halved, smooth
from tilerestore.model.named import DiscPSF, MoffatPSF, MotionPSF
from tilerestore.model.psf import LARGEST, PSF, EllipticalPSF, GaussianPSF, sigma_of_width

WIDEST = 3.0  # The estimator has seen few blurs wider than this, so it is shown those at a smaller scale.
_FEWEST_CELLS = 16
_SHARP = 0.55  # A width that is less than this is the pixels' own.
UNTOLD = 0.45  # With this much doubt, the estimator is only quoting the range that it was trained on.
_CAUTION = 0.5  # Too wide a PSF does more harm than too narrow a one, so widths are cut by this share of their doubt.
_ELONGATED = 0.3
_KIND_DOUBT = 0.6  # The tolerance that a blur of quite another kind would need.
_HIDDEN_RANGE = 3  # How many times the range of the scan that of the scene may be.
_CLEAR_DISC, _CLEAR_STREAK = (0.15, 0.8), (0.005, 0.15)  # The gains at which each is believed, and is beyond doubt.
_PLAIN_DISC = 0.35  # The gain that overrules a given Gaussian. True Gaussians reach 0.25.
_TOLERANCES = (0.2, 0.06)


class Guess(NamedTuple):
    """A PSF, and what it was found from."""

    psf: PSF
    how: str


def doubted(psf: PSF, tolerance: float) -> PSF:
    psf.tolerance, psf.is_estimated = round(float(tolerance), 2), True
    return psf


def no_blur(why: str) -> Guess:
    return Guess(doubted(GaussianPSF(0), 0.1), f"{why}, so it is only denoised")


def judged(windows: np.ndarray, saturation: float | None) -> tuple[Cells, Verdict | None]:
    """Return the windows' cells and the verdict on them, which is taken at the scale where the blur suits it."""
    cells = read_cells(windows, saturation)
    if len(cells.weights) < _FEWEST_CELLS:
        return cells, None
    verdict = judge_all(cells)
    if verdict.width > WIDEST and min(windows.shape[1:]) >= 128:
        _, coarse = judged(np.stack([halved(each) for each in windows]), saturation)
        if coarse is not None and 2 * coarse.width > verdict.width:
            return cells, coarse._replace(width=2 * coarse.width)
    return cells, verdict


def with_zeros(verdict: Verdict, light: np.ndarray) -> Guess | None:
    """Return the streak or disc that windows of exposure show, if it agrees with the verdict."""
    if min(light.shape[1:]) < 64:
        return None
    power, floor = _spectra(light)
    if verdict.chances[FAMILIES.index("trail")] > 0.6:
        psf, gain = find_streak(power, floor)
        along = complex(*verdict.elongation) * np.exp(-2j * math.radians(psf.angle))
        if gain < _CLEAR_STREAK[0] or along.real < max(abs(along.imag), _ELONGATED) or _outruns(light, psf):
            return None
        return Guess(
            doubted(psf, np.interp(gain, _CLEAR_STREAK, _TOLERANCES)), "the zeros that a streak leaves in the spectrum"
        )
    return _disc(power, floor, 1.1 * float(verdict.width), 2.8 * float(verdict.width), _CLEAR_DISC[0])


def disc_like(sigma: float, light: np.ndarray) -> Guess | None:
    """Return the disc that windows of exposure plainly show, if it is about as wide as a Gaussian of this sigma."""
    return _disc(*_spectra(light), 1.4 * sigma, 2.8 * sigma, _PLAIN_DISC) if min(light.shape[1:]) >= 64 else None


def _spectra(light: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the power of windows, and that of their noise."""
    noise = measure_noise(read_cells(light[:4]))
    lamps = lit_by_lamps(light, Ground.of(light).lamp(noise.std))
    if lamps.any():  # They would drown the picture, and their own shapes have zeros.
        light = np.stack([fill_holes(each, ~lit, 0) for each, lit in zip(light, lamps)])
    power = periodogram(light)
    colour = noise.grain.power(power.shape) if noise.grain else np.ones(power.shape)
    floor = max(noise.std**2, 1e-12 * power.mean(), 1e-30) * colour
    return power + 1e-3 * floor, floor


def _disc(power: np.ndarray, floor: np.ndarray, least: float, most: float, least_gain: float) -> Guess | None:
    if not (disc := find_disc(power, floor, least, most)) or not disc[1] > least_gain:
        return None
    tolerance = np.interp(disc[1], _CLEAR_DISC, _TOLERANCES)
    return Guess(doubted(disc[0], tolerance), "the zeros that a defocus disc leaves in the spectrum")


def _outruns(light: np.ndarray, streak: MotionPSF) -> bool:
    """Tell whether the picture changes along a streak faster than any scene of its range could have, under it."""
    down, across = np.gradient([smooth(window - window.mean(), 1.5) for window in light], axis=(1, 2))
    angle = math.radians(streak.angle)
    steepest = np.quantile(np.abs(across * math.cos(angle) - down * math.sin(angle)), 0.999)
    return bool(steepest * streak.length > _HIDDEN_RANGE * np.ptp(np.quantile(light, [0.001, 0.999])))


def cautious(verdict: Verdict, scale: float) -> np.ndarray:
    return np.minimum(scale * verdict.width * np.exp(-_CAUTION * verdict.doubt), (LARGEST // 2) / 4)


def is_sharp(verdict: Verdict, scale: float = 1.0) -> bool:
    return bool(cautious(verdict, scale) < _SHARP)


def is_elongated(verdict: Verdict) -> bool:
    return bool(np.hypot(*verdict.elongation) > _ELONGATED)


def smooth_blur(verdict: Verdict | None, scale: float = 1.0) -> Guess:
    """Return the Gaussian, ellipse or Moffat profile that a verdict stands for, `scale` times as wide."""
    if verdict is not None and is_sharp(verdict, scale):
        return no_blur("the scan is already sharp")
    if verdict is None or verdict.doubt > UNTOLD:
        return no_blur("the blur cannot be told")
    sigma = round(sigma_of_width(float(cautious(verdict, scale))), 3)
    psf: PSF = GaussianPSF(sigma)
    family = FAMILIES[int(verdict.chances.argmax())]
    if is_elongated(verdict) and sigma < LARGEST / 16:
        along, diagonal = verdict.elongation * min(0.7 / np.hypot(*verdict.elongation), 0.8)
        covariance = sigma**2 * np.array([1 - along, -diagonal, 1 + along]) / math.sqrt(1 - along**2 - diagonal**2)
        psf = EllipticalPSF([[covariance.round(4)]])
    elif family == "disc":
        psf = DiscPSF(round(min(2 * scale * float(verdict.width), LARGEST // 2), 2))
    elif family == "moffat":
        psf = MoffatPSF(round(1.6 * sigma, 3))  # With the usual wings, this averages as many pixels.
    return Guess(doubted(psf, tolerance_of(verdict)), "the picture's edges and texture")


def tolerance_of(verdict: Verdict) -> float:
    """Doubt about the blur's kind counts as well as doubt about its width."""
    return float(np.clip(math.hypot(verdict.doubt, _KIND_DOUBT * (1 - verdict.chances.max())), 0.1, UNTOLD))


def channel_scales(verdicts: Sequence[Verdict | None]) -> list[float]:
    """Return each channel's width over the usual one's, or ones unless they clearly differ.

    Channels show the same subject, so most of what the estimator gets wrong cancels.
    """
    if any(each is None for each in verdicts):
        return [1.0] * len(verdicts)
    widths = np.array([each.width for each in verdicts if each is not None])
    is_different = widths.max() > 1.25 * widths.min()
    return (widths / np.median(widths)).tolist() if is_different else [1.0] * len(verdicts)
