"""Turns exposure into a positive to look at. It is fixed once for the whole scan, so every tile gets the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilerestore.choices import WhiteBalance
from tilerestore.errors import InputError, checked_number
from tilerestore.estimation.film_base import colour_sample
from tilerestore.io.raster import Raster
from tilerestore.model.film import ScannedFilm
from tilerestore.model.sensors import Sensor, SRGBSensor

_GREY, _HIGHLIGHT = 0.2, 1.1  # Where the mean and the brightest tones are put, before the roll-off.
_KNEE = 0.5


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


def display_curves(
    raster: Raster, sensors: Sequence[Sensor], white_balance: WhiteBalance, stops: float, white: float
) -> list[DisplayCurve]:
    """Put black at the film base, make the usual light grey, and expose it as a camera's meter would."""
    black = np.array([sensor.unexposed if isinstance(sensor, ScannedFilm) else 0.0 for sensor in sensors])
    exposure = np.array([sensor.expose(values) for sensor, values in zip(sensors, colour_sample(raster))])
    # A little is left above black, since a scan's clearest film may itself have had some light.
    black = 0.85 * np.maximum(black, np.quantile(exposure, 0.002, axis=1) * (black > 0))
    light = np.maximum(exposure - black[:, None], 1e-6 * np.abs(exposure).max() + 1e-30)
    if not isinstance(white_balance, str) and len(white_balance) == len(sensors):
        gains = np.array([checked_number("A white balance gain", gain, above=0) for gain in white_balance])
    elif isinstance(white_balance, str) and white_balance in ("auto", "none"):
        # The median colour of the brighter parts, which one large coloured object cannot sway.
        brighter = np.log(light[:, light.prod(0) >= np.quantile(light.prod(0), 0.75)])
        cast = np.median(brighter - brighter.mean(0), axis=1)
        gains = np.exp(-cast) if white_balance == "auto" else np.ones(len(sensors))
    else:
        raise InputError(
            f"white_balance must be auto, none or a gain for each of {len(sensors)} channels, not {white_balance!r}."
        )
    brightness = gains @ light / len(gains)
    metered = np.sqrt(_GREY / np.exp(np.log(brightness).mean()) * _HIGHLIGHT / np.quantile(brightness, 0.99))
    scale = metered * 2 ** checked_number("exposure", stops, least=-30)
    return [DisplayCurve(float(a), float(gain * scale), white) for a, gain in zip(black, gains)]
