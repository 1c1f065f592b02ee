"""Finds dust and scratches in a block, and takes out as much of them as can be divided out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore.arrays import total
from tilerestore.kernels.smoothing import doubled, halved, smooth, widely
from tilerestore.model.sensors import Sensor
from tilerestore.window import Window

REACH = 48  # How far beyond a block its dust is looked for.
_WIDEST = 11  # In steps of 4 px. What is wider than this is the film, and not dust on it.
_SEEN = 4.5  # In standard deviations of the infrared's noise.
_GHOST_LEFT = 0.3  # The share of the dye's ghost that may be left after it is taken out.
_OPAQUE = math.log(12)  # Dividing out more than this would only give noise.
_ODD = 2.0  # In standard deviations of the surroundings.
_SHARPER = 8  # A speck may be this many times darker than infrared shows it. What is darker still is the picture.
_SPECK, _STANDS_OUT = 9, 5.0  # A speck's greatest width, and how many times the detail around it it must be.


class Repair(NamedTuple):
    """A block's colours with thin dust divided out, where the dust is, and where it must be filled in."""

    colours: np.ndarray
    dusty: np.ndarray
    hidden: np.ndarray


def grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return smooth(mask.astype(np.float32), pixels / 2.5) > 0


def logs(light: np.ndarray) -> np.ndarray:
    return np.log(np.fmax(light, np.float32(1e-6)), dtype=np.float32)


@dataclass(frozen=True)
class Infrared:
    """How a scan's infrared goes with its picture. Dyes let infrared through, so it shows little but the dust."""

    shift: tuple[int, int]
    """Where the infrared shows dust that lies on the picture's first pixel."""
    parallax: tuple[int, int]
    """How far from that it shows the dye there, which lies deeper."""
    ghost: float
    """The share of the red light's density that the infrared has too."""
    softness: float
    """How much more the infrared is blurred, as a sigma."""
    noise: float = math.inf

    def shadow(self, red: np.ndarray, infrared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of the light that dust takes, and the ghost that was removed, from the logs of both lights."""
        from scipy import ndimage

        held = Window.whole(red.shape)
        aside = held.shift([-each for each in self.parallax])
        ghost = np.float32(self.ghost) * aside.take(smooth(red, self.softness), held, "edge")
        passed = held.shift(self.shift).take(infrared, held, "edge") - ghost
        half = halved(passed)
        small = halved(half)
        top = ndimage.grey_closing(small, _WIDEST)
        clear = (small > top - _SEEN * self.noise) + np.float32(1e-3)
        level = smooth(np.where(clear > 1, small, top) * clear, 3.0) / smooth(clear, 3.0)
        # The red light shows the dust as well, so the ghost took some of the dust's shadow with it.
        return (doubled(doubled(level, half.shape), red.shape) - passed) / np.float32(1 - self.ghost), ghost

    def repair(self, colours: np.ndarray, infrared: np.ndarray, encodings: Sequence[Sensor]) -> Repair:
        shadow, ghost = self.shadow(*(logs(encodings[0].expose(each)) for each in (colours[0], infrared)))
        cores = smooth(shadow, 1.0) > _SEEN * self.noise + _GHOST_LEFT * np.abs(ghost - smooth(ghost, 4.0))
        if not cores.any():
            return Repair(colours, cores, cores)
        colours, dusty = colours.copy(), grown(cores, 2)
        gain = np.exp(np.clip(shadow[dusty], 0, _OPAQUE))
        for plane, encoding in zip(colours, encodings):
            plane[dusty] = encoding.record(encoding.expose(plane[dusty]) * gain)
        # Infrared is often out of focus, so a sharp speck is darker than it says. What still stands out is filled in.
        odd, usual = _departures(logs(total(each.expose(plane) for each, plane in zip(encodings, colours))), dusty)
        stands_out = (np.abs(odd) > _ODD * usual) & (np.abs(odd) < _SHARPER * shadow)
        return Repair(colours, dusty, dusty & grown(dusty & (stands_out | (shadow > _OPAQUE)), 1))


def _departures(values: np.ndarray, dusty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each value is from the clear ones around it, and how far those usually are."""
    clear = ~dusty + np.float32(1e-4)
    weight = smooth(clear, 4.0)
    odd = values - smooth(values * clear, 4.0) / weight
    return odd, np.sqrt(smooth(np.square(odd) * clear, 4.0) / weight)


def specks(colours: np.ndarray, may_be_bright: bool) -> Repair:
    """Find small marks that stand far out from the detail around them. On film, dust is always dark."""
    from scipy import ndimage

    grey = smooth(np.nan_to_num(colours.sum(0)), 0.7)
    found = np.zeros(grey.shape, bool)
    for signed in (grey, -grey)[: 1 + may_be_bright]:
        depth = ndimage.grey_closing(signed, _SPECK) - signed
        detail = widely(np.abs(signed - smooth(signed, 2.0)), 2.0) + widely(depth, 2.0)
        found |= depth > _STANDS_OUT * detail + np.float32(1e-3) * np.abs(grey)
    return Repair(colours, grown(found, 2), grown(found, 2))
