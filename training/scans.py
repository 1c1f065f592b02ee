"""Simulated scans: a picture, what really happened to it, and what its owner says happened."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from tilerestore.model.noise import Grain
from training.blurs import Shape
from training.pictures import Random, field, log_uniform, points


@dataclass(frozen=True)
class Tone:
    """An encoding with a straight foot, like sRGB's, that keeps 0 and 255. A `gamma` of 1 changes nothing.

    A large `gamma` is film's logarithm, and `foot` is then about its least exposure over its greatest.
    """

    gamma: float = 1.0
    foot: float = 0.002

    def record(self, light: np.ndarray) -> np.ndarray:
        low, high = self.foot ** (1 / self.gamma), (1 + self.foot) ** (1 / self.gamma)
        return 255 * ((np.maximum(light, 0) / 255 + self.foot) ** (1 / self.gamma) - low) / (high - low)

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        low, high = self.foot ** (1 / self.gamma), (1 + self.foot) ** (1 / self.gamma)
        return 255 * (np.maximum(recorded / 255 * (high - low) + low, low / 2) ** self.gamma - self.foot)

    def slope(self, recorded: np.ndarray) -> np.ndarray:
        """Return the change of exposure for each recorded unit."""
        return self.expose(np.maximum(recorded, 0) + 0.5) - self.expose(np.maximum(recorded, 0) - 0.5)

    def straightened(self, recorded: np.ndarray, calm: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scan and its noise as exposure, as `Observation` does."""
        offset = np.clip(calm - recorded, -3 * std, 3 * std)
        slope = self.slope(np.maximum(recorded + offset, std))
        return self.expose(recorded + offset) - offset * slope, std * slope


def draw_tone(random: Random, encoded: float, filmed: float) -> Tone:
    """Return a gamma with the chance `encoded`, a film with the chance `filmed`, and otherwise no curve."""
    tones = [Tone(2.2), Tone(log_uniform(random, 5, 30), log_uniform(random, 5e-4, 0.03)), Tone()]
    return tones[random.choice(3, p=[encoded, filmed, 1 - encoded - filmed])]


class Noisy(NamedTuple):
    """Recorded values, and the noise that they really have."""

    recorded: np.ndarray
    std: np.ndarray
    grain: Grain | None


def blurred(picture: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Convolve. The picture wraps, so callers cut a margin off."""
    placed = np.zeros(picture.shape, np.float32)
    placed[np.ix_(*(np.arange(len(taps)) - len(taps) // 2,) * 2)] = taps
    return fft.irfft2(fft.rfft2(picture) * fft.rfft2(placed), picture.shape)


def unevenly_blurred(random: Random, picture: np.ndarray, shape: Shape, most: int, spread: float) -> np.ndarray:
    """Blur by widths that change over the picture, slowly as a lens's do or at once as depth's do."""
    side = len(picture)
    share = np.clip(0.5 + log_uniform(random, 0.4, 20) * field(random, side, side), 0, 1)
    other = replace(shape, width=shape.width * math.exp(np.clip(random.normal(-spread / 2, spread), -3, 0.6)))
    return share * blurred(picture, shape.taps(most)) + (1 - share) * blurred(picture, other.taps(most))


def with_glints(random: Random, light: np.ndarray) -> np.ndarray:
    side = len(light)
    glints = points(random, side, 1 + random.poisson(side**2 / 1500), 500, log_uniform(random, 2, 100))
    return light + ndimage.gaussian_filter(glints, random.uniform(0.4, 2, 2)).astype(np.float32)


def with_lamps(random: Random, picture: np.ndarray) -> np.ndarray:
    """Return the picture dimmed, with bright tubes and spots, as at night."""
    side = len(picture)
    tubes = np.abs(field(random, side, log_uniform(random, 8, 60))) < log_uniform(random, 0.03, 0.3)
    lamps = (tubes & (field(random, side, 40) > 0)) | (field(random, side, random.uniform(3, 12)) > 2)
    lamps = ndimage.gaussian_filter(lamps.astype(np.float32), random.uniform(0.3, 1.2))
    return picture * random.uniform(0.3, 0.9) * (1 - lamps) + lamps * random.uniform(200, 255)


def sharpened(random: Random, recorded: np.ndarray) -> np.ndarray:
    """Return the picture after a camera's or a scanner's own unsharp mask."""
    return recorded + random.uniform(0.2, 1) * (recorded - ndimage.gaussian_filter(recorded, random.uniform(0.7, 1.6)))


def demosaiced(noise: np.ndarray, is_green: bool) -> np.ndarray:
    """Return noise as it is after one colour of a Bayer mosaic has been interpolated."""
    y, x = np.indices(noise.shape)
    if is_green:
        return ndimage.convolve(noise * ((y + x) % 2), np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4)
    return ndimage.convolve(noise * (y % 2) * (x % 2), np.outer([1, 2, 1], [1, 2, 1]) / 4)


def add_noise(random: Random, clean: np.ndarray, std: np.ndarray, grainy: float, compressed: float) -> Noisy:
    """Add noise of about `std`. With the chance `grainy` it is correlated, and with `compressed` saved as a JPEG."""
    speckle, grain = random.standard_normal(clean.shape, np.float32), None
    if random.random() < 0.8 * grainy:
        grain = Grain(
            random.uniform(0.4, 1.2 if random.random() < 0.8 else 1.8), random.choice([0, 0.5]) * random.random()
        )
        speckle = grain.sample(clean.shape, random)
    elif random.random() < 0.2 * grainy:
        speckle = demosaiced(speckle, random.random() < 0.5)
        speckle /= speckle.std()
        grain = Grain.from_correlation(neighbour_correlation(speckle))
    recorded = clean + std * speckle
    if random.random() >= compressed or clean.max() > 300:
        return Noisy(recorded, std, grain)
    shift = random.integers(8, size=2)  # A crop's blocks lie anywhere.
    pixels = np.pad(np.rint(recorded).clip(0, 255).astype(np.uint8), [(each, 0) for each in shift], "edge")
    quality = int(random.integers(75, 99) if random.random() < 0.85 else random.integers(50, 75))
    Image.fromarray(pixels).save(saved := io.BytesIO(), "JPEG", quality=quality)
    recorded = np.asarray(Image.open(saved), np.float32)[shift[0] :, shift[1] :]
    error = (recorded - clean.clip(0, 255)) / std
    std = np.maximum(std * error.std(), 0.3)  # A flat block has no noise left.
    return Noisy(recorded, std, Grain.from_correlation(neighbour_correlation(error)))


def neighbour_correlation(noise: np.ndarray) -> float:
    noise = noise - noise.mean()
    return float((np.mean(noise[1:] * noise[:-1]) + np.mean(noise[:, 1:] * noise[:, :-1])) / (2 * noise.var() + 1e-20))


def holes(random: Random, side: int) -> np.ndarray:
    """Return specks, scratches or blots, as dust masks and no-data collars have them."""
    match random.integers(4):
        case 0:
            return random.random((side, side)) < log_uniform(random, 0.001, 0.1)
        case 1:
            return np.abs(field(random, side, side / 2)) < random.uniform(0.01, 0.07)
        case 2:
            return field(random, side, random.uniform(3, 10)) > random.uniform(1.3, 2.2)
        case _:
            return field(random, side, side / 2) > 1
