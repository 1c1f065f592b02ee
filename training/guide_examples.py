"""Batches for the guide: simulated scans, as `Observation` would hand them over with a model that may be wrong."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from tilerestore.kernels.smoothing import fill_holes, smooth
from tilerestore.model.noise import Grain
from tilerestore.restoration import network
from training import blurs, scans
from training.pictures import Pictures, Random, field, log_uniform


class Size(NamedTuple):
    """A batch's examples. Wide blurs need large ones, which are fewer so that every batch costs the same."""

    side: int
    count: int
    narrowest: float
    widest: float
    share: float


SIZES = (
    Size(64, 12, 0.3, 1.7, 0.42),
    Size(80, 8, 0.8, 2.6, 0.34),
    Size(112, 4, 1.8, 4.2, 0.21),
    Size(224, 1, 4, 13, 0.03),
)


class Example(NamedTuple):
    """Planes are in units of exposure. `weight` turns an error into the units in which it is judged."""

    truth: np.ndarray
    weight: np.ndarray
    scan: np.ndarray
    noise: np.ndarray
    known: np.ndarray
    saturated: np.ndarray
    looseness: np.ndarray
    """At half size, how many times the prior's std the data step is given. Colours all get their brightness's."""
    transfer: np.ndarray
    """The stated PSF's spectrum, with its real and imaginary parts along the last axis."""
    colour: np.ndarray
    """The noise's power at each frequency, for a variance of 1."""
    correlation: np.ndarray
    """Of neighbours' noise."""
    terms: np.ndarray
    """As `network.terms` gives them. The doubt is the same throughout a batch, since the weights lean with it."""


class Lesson(NamedTuple):
    """What a batch's examples are like. A plain one has an exact, linear model with white noise and nothing lost."""

    tolerance: float
    is_plain: bool = False
    noises: tuple[float, float] = (0.35, 16)
    weaves: float = 0.07
    clipped: float = 0.15
    encoded: float = 0.25
    filmed: float = 0.2
    shaken: float = 0.27
    """These five are about the shares of examples with a weave, clipping, a gamma, a film and camera shake."""


def draw_lesson(random: Random, progress: float) -> Lesson:
    """Plain batches teach fastest what pictures look like, so training begins with them."""
    if random.random() < max(1 - progress / 0.15, 0.15):
        return Lesson(0.0, is_plain=True)
    tolerances = [0, 0.2, random.uniform(0.02, 0.2), random.uniform(0.2, 0.45)]
    return Lesson(float(random.choice(tolerances, p=[0.2, 0.4, 0.3, 0.1])))


def batch(pictures: Pictures, random: Random, lesson: Lesson) -> Example:
    size = SIZES[random.choice(len(SIZES), p=[each.share for each in SIZES])]
    examples = [example(pictures, random, size, lesson) for _ in range(size.count)]
    return Example(*(np.stack(each) for each in zip(*examples)))


def example(pictures: Pictures, random: Random, size: Size, lesson: Lesson) -> Example:
    side, margin, odd, tolerance = size.side, size.side // 8 + 8, not lesson.is_plain, lesson.tolerance
    kind, picture = pictures.draw(random, side + 2 * margin, lesson.is_plain, lesson.weaves)
    stated = blurs.draw_shape(random, size.narrowest, size.widest, lesson.shaken)
    true = blurs.true_shape(random, stated, tolerance)
    taps = stated.taps(margin)
    if stated.family not in ("gaussian", "none") and random.random() < (0.8 if stated.family == "shake" else 0.2):
        taps = blurs.measured(random, taps, tolerance)

    # The file's encoding, and whether the blur happened in light. A wrong model may have either one wrong.
    may_curve = odd and kind not in ("stars", "colour")
    tone = real_tone = scans.draw_tone(random, lesson.encoded, lesson.filmed) if may_curve else scans.Tone()
    if kind != "stars" and random.random() < 0.7 * tolerance:
        real_tone = scans.Tone(1 if tone.gamma == 2.2 else 2.2)
    if tone.gamma > 1 and random.random() < 0.3:
        picture = scans.with_lamps(random, picture)
    light, top = real_tone.expose(picture) if real_tone.gamma > 1 else picture, np.inf
    if random.random() < lesson.clipped * odd:
        light = scans.with_glints(random, light) if random.random() < 0.5 else light
        top = 255.0 if light.max() > 255 else float(np.quantile(picture[::4, ::4], random.uniform(0.8, 0.99))) + 5
    if random.random() < 0.7 * tolerance and stated.family not in ("shake", "none"):
        clean = scans.unevenly_blurred(random, light, true, margin, 2.5 * tolerance)
    else:
        clean = scans.blurred(light, true.taps(margin))
    clean, truth = (real_tone.record(each[margin:-margin, margin:-margin]) for each in (clean, light))

    # Noise is even, or grows with the signal as that of photons or of film does.
    power = 0 if tone.gamma > 1 else random.choice([0, 0.5, 1], p=[0.3, 0.7, 0] if kind == "stars" else [0.6, 0.1, 0.3])
    level = log_uniform(random, *lesson.noises) if random.random() < 0.85 else log_uniform(random, 0.03, 30)
    usual, dark = float(np.median(clean)), random.uniform(2, 20)
    std = level * ((np.maximum(clean, 0) + dark) / (max(usual, 60) + dark)) ** power
    recorded, std, grain = scans.add_noise(random, clean, std, 0.1 * odd + 1.3 * tolerance, 1.1 * tolerance)
    if random.random() < 0.4 * tolerance:
        recorded, std = scans.sharpened(random, recorded), 1.3 * std
    clipped = recorded >= top
    recorded = np.minimum(recorded, top).astype(np.float32)
    saturated = clipped & (random.random() > 0.7 * tolerance)  # Not everyone says where a float scan was clipped.

    known = ~scans.holes(random, side) if random.random() < 0.1 * odd else np.ones((side, side), bool)
    known[side // 2, side // 2] = True
    recorded = fill_holes(recorded, known, 0)
    rim = _rim(taps, side)
    inner = np.s_[rim:-rim, rim:-rim]
    recorded, known = np.pad(recorded[inner], rim, "symmetric"), np.pad(known[inner], rim)
    calm = smooth(recorded, 1.0)
    std = np.median(std) * ((np.maximum(calm, 0) + dark) / (usual + dark)) ** (
        power * (random.random() > 0.5 * tolerance)
    )
    std = std * math.exp(random.normal(0, tolerance * (0.8 if random.random() < 0.95 else 4)))
    grain = _stated_grain(random, grain, tolerance)

    judged = np.pad(np.ones((side - 2 * rim,) * 2, np.float32), rim)
    if not known[inner].all():
        judged *= np.where(known, 1, 0.25 * ndimage.binary_dilation(known, iterations=4))
    judged *= np.minimum(min(top, 1e9) / np.maximum(smooth(truth, 0.7), 1), 1) ** 2  # What was clipped is a guess.
    placed = np.zeros((side, side), np.float32)
    placed[np.ix_(*(np.arange(len(taps)) - len(taps) // 2,) * 2)] = taps
    scan, noise = recorded, std
    if tone.gamma > 1:
        truth, judged = tone.expose(truth), judged / tone.slope((truth + np.minimum(calm, recorded + 3 * std)) / 2)
        scan, noise = tone.straightened(recorded, calm, std)
    planes = (
        truth,
        judged,
        scan,
        noise,
        known,
        saturated,
        np.exp(np.maximum(random.uniform(0, 1.5) + 0.4 * field(random, side // 2, 6), 0) * (kind == "colour")),
    )
    colour = grain.power((side, side))[:, : side // 2 + 1] if grain else np.ones((side, side // 2 + 1))
    # A run takes this share from a sample of the whole scan, and each part of it has another.
    share = np.mean(noise**2) / np.mean(noise**2 + (scan - smooth(scan, network.BASE_SIGMA)) ** 2)
    terms = network.terms(taps, network.doubt(tolerance), share * math.exp(random.normal(0, 1.3)))
    transfer = fft.rfft2(placed)[..., None].view(np.float32)
    return Example(*map(np.float32, (*planes, transfer, colour, grain.correlation if grain else 0, terms)))


def _rim(taps: np.ndarray, side: int) -> int:
    """Return how many pixels at each border are unknown, which keeps the opposite borders' light apart."""
    ring = np.abs(np.indices(taps.shape) - len(taps) // 2).max(0)
    light = np.cumsum(np.bincount(ring.ravel(), taps.ravel()))
    return int(np.clip(np.searchsorted(light, 0.995), 3, side // 6))


def _stated_grain(random: Random, grain: Grain | None, tolerance: float) -> Grain | None:
    if not tolerance:
        return grain
    if random.random() < tolerance:  # A plain number says nothing of grain.
        return None
    correlation = (grain.correlation if grain else 0) + random.normal(0, 0.35 * tolerance)
    return Grain.from_correlation(correlation, grain.white if grain and random.random() < 0.5 else 0)
