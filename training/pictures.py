"""Sharp pictures to train on: crops of a folder's photographs, and generated subjects that photographs seldom show.

Values run from 0 to 255, except that stars and glints may be far brighter.
"""

import string
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

Random = np.random.Generator
SIDE = 448  # The least side of a source, which is more than that of any example with its margin.
_FONTS = ("DejaVuSans", "DejaVuSerif", "DejaVuSansMono", "DejaVuSans-Bold", "DejaVuSerif-Italic", "STIXGeneral")
_FONTS += ("STIXGeneralBol", "STIXGeneralItalic", "cmr10", "cmss10", "cmtt10")
_SOURCES_OF_A_KIND = 40


def log_uniform(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def field(random: Random, side: int, scale: float) -> np.ndarray:
    """Return a smooth random field, of about unit size, that changes over `scale` pixels."""
    knots = random.normal(size=(int(side / scale) + 3,) * 2).astype(np.float32)
    return _resized(knots, (side, side))


def _resized(picture: np.ndarray, shape: tuple[int, int], how: int = Image.Resampling.BICUBIC) -> np.ndarray:
    return np.asarray(Image.fromarray(picture).resize(shape[::-1], how))


def _shrunk(canvas: Image.Image) -> np.ndarray:
    return _resized(np.asarray(canvas, np.float32), (SIDE, SIDE), Image.Resampling.BOX)


def text(random: Random) -> np.ndarray:
    zoom, size = 3, log_uniform(random, 8, 48)
    canvas = Image.new("L", (zoom * SIDE,) * 2, int(random.integers(150, 256)))
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), f"fonts/ttf/{random.choice(_FONTS)}.ttf"), zoom * size)
    letters, ink = (
        list(3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + 20 * " "),
        90 * random.random(),
    )
    for top in np.arange(0, zoom * SIDE, zoom * size * random.uniform(1.1, 1.8)):
        ImageDraw.Draw(canvas).text((-5, top), "".join(random.choice(letters, 160)), int(ink), font)
    page = _shrunk(canvas.rotate(random.normal(0, 3), Image.Resampling.BILINEAR, fillcolor=canvas.getextrema()[1]))
    return page * (0.9 + 0.08 * field(random, SIDE, 200))


def line_art(random: Random) -> np.ndarray:
    side = 3 * SIDE
    canvas = Image.new("L", (side, side), int(random.integers(256)))
    pen = ImageDraw.Draw(canvas)
    for _ in range(random.integers(40, 250)):
        x, y = random.uniform(0, side, 2)
        across, down = (log_uniform(random, 6, 500) for _ in range(2))
        box, tone, width = (x, y, x + across, y + down), int(random.integers(256)), int(log_uniform(random, 2, 14))
        match random.integers(5):
            case 0:
                pen.rectangle(box, tone)
            case 1:
                pen.rectangle(box, None, tone, width)
            case 2:
                pen.ellipse(box, tone if random.random() < 0.5 else None, tone, width)
            case 3:
                pen.polygon([tuple((x, y) + random.normal(0, across / 2, 2)) for _ in range(3)], tone)
            case _:
                pen.line([tuple((x, y) + random.normal(0, down, 2)) for _ in range(3)], tone, width)
    return _shrunk(canvas)


def leaves(random: Random) -> np.ndarray:
    """Return shaded discs that hide each other, like pebbles or foliage."""
    side, smallest = 2 * SIDE, log_uniform(random, 2, 16)
    canvas = Image.new("L", (side, side), 128)
    pen = ImageDraw.Draw(canvas)
    for _ in range(int(min(6e5 / smallest**2, 3e4))):
        (x, y), radius = random.uniform(0, side, 2), min(smallest / np.sqrt(random.random() + 1e-6), 150)
        tall = radius * random.uniform(0.6, 1.4)
        pen.ellipse((x - radius, y - tall, x + radius, y + tall), int(np.clip(random.normal(128, 50), 0, 255)))
    return _shrunk(canvas) * (0.9 + 0.08 * field(random, SIDE, log_uniform(random, 2, 12)))


def texture(random: Random) -> np.ndarray:
    """Return a Gaussian random field with a random spectrum, at times bent by a tone curve."""
    down, across = np.ix_(np.fft.fftfreq(SIDE), np.fft.rfftfreq(SIDE))
    frequency = np.hypot(down * log_uniform(random, 0.6, 1.7) + random.normal(0, 0.3) * across, across)
    amplitude = (frequency + log_uniform(random, 0.003, 0.2)) ** -random.uniform(0.5, 2.2)
    amplitude *= np.exp(-np.square(frequency / log_uniform(random, 0.08, 1.5)))
    values = np.fft.irfft2(amplitude * np.fft.rfft2(random.normal(size=(SIDE, SIDE))))
    values = (values - values.mean()) / values.std()
    return 128 + log_uniform(random, 8, 50) * (2 * np.tanh(values * 2) if random.random() < 0.4 else values)


def cells(random: Random) -> np.ndarray:
    """Return soft blobs, membranes and specks on an even ground, as a microscope shows them."""
    level = field(random, SIDE, log_uniform(random, 10, 60)) - random.uniform(0, 1)
    bodies = (1 + np.tanh(level * log_uniform(random, 2, 30))) * (1 + 0.2 * field(random, SIDE, random.uniform(2, 9)))
    membranes = np.exp(-np.square(level * log_uniform(random, 4, 20)))
    specks = ndimage.gaussian_filter(1.0 * (random.random((SIDE, SIDE)) < 0.002), random.uniform(0.7, 2))
    return 20 + random.uniform(10, 70) * bodies + random.uniform(0, 70) * membranes + random.uniform(0, 1500) * specks


def points(random: Random, side: int, count: int, faintest: float, span: float) -> np.ndarray:
    """Return point sources at any place between pixels, with fluxes from `faintest` up to `span` times that."""
    fluxes = faintest * span ** (random.random(count) ** random.uniform(1, 5))
    (y, x), light = random.uniform(0, side - 1, (2, count)), np.zeros((side, side))
    for row, column in np.ndindex(2, 2):
        share = np.abs(1 - row - y % 1) * np.abs(1 - column - x % 1)
        np.add.at(light, (y.astype(int) + row, x.astype(int) + column), fluxes * share)
    return light


def stars(random: Random, side: int) -> np.ndarray:
    count = 1 + random.poisson(side**2 * log_uniform(random, 2e-4, 0.04))
    light = points(random, side, count, log_uniform(random, 10, 150), log_uniform(random, 5, 2000))
    light = ndimage.gaussian_filter(light, random.uniform(0.3, 1.0))
    if random.random() < 0.5:
        galaxies = points(random, side, 1 + count // 20, 300, 30)
        light += ndimage.gaussian_filter(galaxies, random.uniform(1.2, 5, 2))
    if random.random() < 0.4:
        light += log_uniform(random, 1, 20) * np.exp(field(random, side, 50) + 0.3 * field(random, side, 9))
    return light + random.uniform(10, 60)


def weave(random: Random, side: int) -> np.ndarray:
    """Return patches of a bent grating, or of two that cross, to add to a picture."""
    y, x = (np.indices((side, side), np.float32) - side / 2) / side
    pitch, angle = side * random.uniform(0.5, 2.6), random.uniform(0, np.pi)
    waves = np.zeros((side, side), np.float32)
    for turn in angle + np.pi / 2 * np.arange(random.choice([1, 1, 2])):
        bend = random.normal(0, 0.15, 3)
        waves += np.sin(
            pitch * (x * np.cos(turn) + y * np.sin(turn) + bend[0] * x * x + bend[1] * x * y + bend[2] * y * y)
        )
    return log_uniform(random, 6, 50) * waves * np.clip(10 * field(random, side, 60) + 2, 0, 1)


class Pictures:
    """Draws square crops from the photographs in `paths` and from generated subjects."""

    def __init__(self, paths: list[Path], seed: int) -> None:
        random = np.random.default_rng(seed)
        self._photographs = []
        for path in paths:
            photograph = Image.open(path).convert("RGB")
            for scale in (1, 1, 0.7, 0.5):
                size = tuple(int(scale * length) for length in photograph.size)
                how = Image.Resampling.LANCZOS if random.random() < 0.5 else Image.Resampling.BOX
                self._photographs.append(np.asarray(photograph.resize(size, how)))
        kinds: tuple[Callable[[Random], np.ndarray], ...] = (text, line_art, leaves, texture, cells)
        self._drawn = {kind.__name__: [kind(random) for _ in range(_SOURCES_OF_A_KIND)] for kind in kinds}

    def draw(self, random: Random, side: int, is_plain: bool = False, weaves: float = 0.07) -> tuple[str, np.ndarray]:
        """Return the kind of subject, and a picture of it. A plain one is sharp, and has no grain of its own."""
        shares = {"photograph": 60, "soft": 5, "colour": 5, "weave": 100 * weaves, "stars": 6, "flat": 1}
        shares |= {"text": 5, "line_art": 3, "leaves": 3, "texture": 3, "cells": 2}
        shares |= dict.fromkeys(("soft", "colour", "stars", "flat", "texture"), 0) if is_plain else {}
        kind = str(random.choice(list(shares), p=np.divide(list(shares.values()), sum(shares.values()))))
        if kind == "stars":
            return kind, stars(random, side).astype(np.float32)
        if kind == "flat":
            picture = random.uniform(20, 230) + random.choice([0, 5]) * field(random, side, side)
        elif kind in self._drawn:
            picture = _crop(random, self._drawn[kind][random.integers(_SOURCES_OF_A_KIND)], side)
        elif kind == "colour":  # A weaker colour component, as an opponent transform gives.
            picture = 128 + self._photograph(random, side) @ np.float32(
                [[0.7, 0, -0.7], [0.4, -0.8, 0.4]][random.integers(2)]
            )
        elif kind == "soft":
            small = self._grey(random, int(side / random.uniform(1.2, 3.5)))
            picture = _resized(small, (side, side))
        else:
            picture = self._grey(random, side) + (weave(random, side) if kind == "weave" else 0)
        if random.random() < 0.25 and not is_plain:  # A sharp original has fine grain of its own.
            picture = picture + log_uniform(random, 0.4, 3.5) * random.standard_normal((side, side), np.float32)
        picture = 255 - picture if random.random() < 0.15 else picture
        return kind, np.clip(picture, 0, 255).astype(np.float32)

    def _grey(self, random: Random, side: int) -> np.ndarray:
        return self._photograph(random, side) @ random.dirichlet([1, 2, 0.7]).astype(np.float32)

    def _photograph(self, random: Random, side: int) -> np.ndarray:
        """Return a crop, which is more likely where there is something to see."""
        while True:
            source = self._photographs[random.integers(len(self._photographs))]
            if min(source.shape[:2]) > side:
                crop = _crop(random, source, side)
                if crop[::4, ::4, 1].std() > 10 or random.random() < 0.25:
                    return crop.astype(np.float32)


def _crop(random: Random, source: np.ndarray, side: int) -> np.ndarray:
    top, left = random.integers(np.subtract(source.shape[:2], side - 1))
    crop = np.rot90(source[top : top + side, left : left + side], random.integers(4))
    return crop[::-1] if random.random() < 0.5 else crop
