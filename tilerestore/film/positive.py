"""Turns exposure into a positive to look at. It is fixed once for the whole scan, so every tile gets the same."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore.choices import WhiteBalance
from tilerestore.errors import InputError, checked_number
from tilerestore.estimation.sampling import spread_sample, usual_sample
from tilerestore.film.scan import Scan
from tilerestore.model.film import ScannedFilm
from tilerestore.model.sensors import Sensor, SRGBSensor
from tilerestore.tiling.binning import binned
from tilerestore.window import Window

_GREY, _HIGHLIGHT = 0.2, 1.1  # Where the mean and the brightest tones are put, before the roll-off.
_KNEE = 0.5
_SIDE, _COUNT, _BIN = 64, 100, 4


@dataclass(frozen=True)
class DisplayCurve:
    """One channel's way to sRGB values from 0 to `white`."""

    black: float
    gain: float
    white: float

    def __call__(self, exposure: np.ndarray) -> np.ndarray:
        light = np.maximum((exposure - self.black) * self.gain, 0)
        over = np.maximum(light - _KNEE, 0)
        return SRGBSensor(1).record(np.minimum(light, _KNEE) + over / (1 + over / (1 - _KNEE))) * self.white


class Levels(NamedTuple):
    """Each channel's exposure for black, and the gain that makes the rest a balanced and metered light."""

    black: list[float]
    gain: list[float]


def exposures(scan: Scan, sensors: Sequence[Sensor]) -> np.ndarray:
    """Return mean exposures (channel, count) from all over the picture."""
    picture, frame = scan.measured, scan.preparation.frame
    if frame:  # Its soft edge would pass for the deepest shadow.
        picture = picture.cropped(Window.whole(picture.shape[:-2]) + frame.grow(*(-(n // 40) for n in frame.shape)))
    image = picture.shape[-2:]
    side, count = (max(image), 1) if math.prod(image) <= _COUNT * _SIDE**2 else (_SIDE, _COUNT)
    sample = spread_sample(picture, side, count, scan.exclude).values[: len(sensors)]
    if not (known := np.isfinite(sample).all(0)).any():
        known = np.isfinite(sample := usual_sample(scan.measured, scan.exclude)[: len(sensors)]).all(0)
    shares = binned(known.astype(float), _BIN)
    colours = binned(np.where(known, sample, 0), _BIN)[:, shares > 0] / shares[shares > 0].astype(float)
    return np.array([sensor.expose(values) for sensor, values in zip(sensors, colours)])


def metered(exposure: np.ndarray, sensors: Sequence[Sensor]) -> Levels:
    """Put black at the film base, make the usual light grey, and expose it as a camera's meter would."""
    black = np.array([sensor.unexposed if isinstance(sensor, ScannedFilm) else 0.0 for sensor in sensors])
    # A little is left above black, since a scan's clearest film may itself have had some light.
    black = 0.85 * np.maximum(black, np.quantile(exposure, 0.002, axis=1) * (black > 0))
    light = np.maximum(exposure - black[:, None], 1e-6 * np.abs(exposure).max() + 1e-30)
    # The median colour of the brighter parts, which one large coloured object cannot sway.
    brighter = np.log(light[:, light.prod(0) >= np.quantile(light.prod(0), 0.75)])
    gains = np.exp(-np.median(brighter - brighter.mean(0), axis=1))
    brightness = gains @ light / len(gains)
    scale = np.sqrt(_GREY / np.exp(np.log(brightness).mean()) * _HIGHLIGHT / np.quantile(brightness, 0.99))
    return Levels(black.tolist(), (scale * gains).tolist())


def display_curves(levels: Levels, white_balance: WhiteBalance, stops: float, white: float) -> list[DisplayCurve]:
    """A balance that is given replaces that of `levels`, and keeps their brightness."""
    gains = np.array(levels.gain)
    with contextlib.suppress(ValueError):
        white_balance = list(map(float, white_balance.split(","))) if isinstance(white_balance, str) else white_balance
    if not isinstance(white_balance, str) and len(white_balance) == len(gains):
        given = np.array([checked_number("A white balance gain", gain, above=0) for gain in white_balance])
    elif isinstance(white_balance, str) and white_balance in ("auto", "none"):
        given = gains if white_balance == "auto" else np.ones(len(gains))
    else:
        raise InputError(
            f"white_balance must be auto, none or a gain for each of {len(gains)} channels, not {white_balance!r}."
        )
    gains = 2**stops * given / np.mean(given / gains)
    return [DisplayCurve(black, float(gain), white) for black, gain in zip(levels.black, gains)]
