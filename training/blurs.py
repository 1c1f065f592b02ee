"""Random blurs, and the ways in which a user's description of one is wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tilerestore.model import shapes
from training.pictures import Random, log_uniform

_FAMILIES = {"gaussian": 48, "disc": 15, "moffat": 10, "box": 2, "motion": 8, "none": 3}


@dataclass(frozen=True)
class Shape:
    """A blur of some family, with about the spread of a Gaussian whose sigma is `width`."""

    family: str
    width: float
    aspect: float = 1.0
    angle: float = 0.0
    beta: float = 3.0
    softness: float = 0.0
    """The sigma of a Gaussian that rounds it off, as a lens does a disc or a streak."""
    seed: int = 0

    def taps(self, most: int) -> np.ndarray:
        """Return the kernel, cut to a radius of `most`."""
        if self.family == "gaussian":
            taps = shapes.gaussian(self.width, self.aspect, self.angle)
        elif self.family == "disc":
            taps = shapes.disc(1.9 * self.width, self.aspect, self.angle)
        elif self.family == "moffat":
            taps = shapes.moffat(2.1 * self.width, self.beta, self.aspect, self.angle, most)
        elif self.family == "box":
            reach = int(1.7 * self.width + 1)
            line = np.clip(1.7 * self.width + 0.5 - np.abs(np.arange(-reach, reach + 1)), 0, 1)
            taps = np.outer(line, line)
        elif self.family == "motion":
            taps = shapes.motion(6 * self.width, self.angle)
        elif self.family == "shake":
            taps = _shake(np.random.default_rng(self.seed), 3.6 * self.width)
        else:
            taps = np.ones((1, 1))
        if self.softness:
            taps = ndimage.gaussian_filter(np.pad(taps, 2), self.softness)
        cut = max(len(taps) // 2 - most, 0)
        taps = taps[cut : len(taps) - cut, cut : len(taps) - cut]
        return taps / taps.sum()


def _shake(random: Random, reach: float) -> np.ndarray:
    """Return the trail of a hand that drifts, lingers and turns."""
    speed = np.cumsum(random.normal(size=(300, 2)), 0) + random.normal(size=2) * random.choice([3, 10, 40])
    path = np.cumsum(speed * np.exp(ndimage.gaussian_filter1d(random.normal(0, 5, 300), 20))[:, None], 0)
    path = (path - path.mean(0)) * reach / np.abs(path - path.mean(0)).max()
    side = 2 * int(reach + 2) + 1
    taps = np.zeros((side, side))
    y, x = (path + side // 2).T
    for row, column in np.ndindex(2, 2):
        np.add.at(taps, (y.astype(int) + row, x.astype(int) + column), abs(1 - row - y % 1) * abs(1 - column - x % 1))
    return taps


def draw_shape(random: Random, narrowest: float, widest: float, shaken: float = 0.14) -> Shape:
    shares = _FAMILIES | {"shake": 100 * shaken}
    family = str(random.choice(list(shares), p=np.divide(list(shares.values()), sum(shares.values()))))
    is_edged = family in ("disc", "motion", "shake")
    return Shape(
        family,
        random.uniform(narrowest, widest),
        aspect=1 if random.random() < 0.75 else random.uniform(1, 1.8),
        angle=random.uniform(0, 180),
        beta=log_uniform(random, 1.2, 5),
        softness=random.uniform(0.3, 0.7) if is_edged and random.random() < 0.4 else 0,
        seed=int(random.integers(2**30)),
    )


def true_shape(random: Random, stated: Shape, tolerance: float) -> Shape:
    """Return what the blur may really be, when a user says that it is `stated` to within `tolerance`."""
    if not tolerance or stated.family == "none":
        return stated
    if stated.family in ("shake", "motion"):  # Nobody guesses these, so they are measured and nearly right.
        doubt = tolerance * (0.1 if stated.family == "shake" else 0.35) * (4 if random.random() < 0.15 else 1)
        width, angle = stated.width * math.exp(random.normal(0, doubt)), stated.angle + random.normal(0, 40 * doubt)
        true = replace(
            stated, width=width, angle=angle, softness=abs(stated.softness + random.normal(0, 1.3 * tolerance))
        )
        return (
            replace(true, family="gaussian", width=random.uniform(0.2, 1.5))
            if random.random() < 0.2 * tolerance
            else true
        )
    true = replace(stated, width=stated.width * math.exp(random.normal(0, 0.8 * tolerance)))
    if random.random() < 2.2 * tolerance:
        family = str(random.choice(["gaussian", "disc", "moffat"]))
        true = replace(true, family=family, softness=random.choice([0, random.uniform(0.3, 0.8)]) * (family == "disc"))
    if random.random() < 2 * tolerance:
        true = replace(true, aspect=true.aspect * math.exp(random.normal(0, tolerance / 1.5)))
    if random.random() < 1.3 * tolerance:  # A width that was copied from an example, often for a sharp picture.
        true = replace(true, width=random.uniform(0, stated.width) * (random.random() < 0.4), softness=0)
    elif random.random() < 0.2 * tolerance:
        true = replace(true, width=stated.width * random.uniform(1.2, 2))
    return true


def measured(random: Random, taps: np.ndarray, tolerance: float) -> np.ndarray:
    """Return a kernel as a measurement gives it: speckled, and with its faintest parts lost."""
    rough = taps * np.exp(random.normal(0, random.uniform(0, tolerance), taps.shape))
    rough = np.maximum(rough - random.uniform(0, 0.15 * tolerance) * taps.max(), 0)
    return rough / rough.sum()
