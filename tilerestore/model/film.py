"""Film as a scanner delivers it: the film's curve, its base and the file's encoding, as one sensor."""

from __future__ import annotations

import math

import numpy as np

from tilerestore.errors import InputError, checked_number
from tilerestore.model.curve import CurveSensor
from tilerestore.model.sensors import FilmSensor, LinearSensor, Sensor

_DIMMEST = 0.003  # Light below this share of the base's is eased towards zero, where density would be infinite.


class ScannedFilm(Sensor):
    """``recorded = encoding(base light * 10 ** -(density above the base))``, for one channel.

    Parameters
    ----------
    curve
        A `CurveSensor` from exposure to density, whose least density is the base's; or a plain film gamma, for which
        the base's exposure is 1.
    base
        The recorded value of clear film.
    encoding
        How the file encodes the light that came through the film. Linear if left out.

    Examples
    --------
    >>> negative = ScannedFilm(0.5, base=200.0)
    >>> round(float(negative.record(np.array(100.0))))
    20
    """

    def __init__(self, curve: CurveSensor | float, base: float, encoding: Sensor | None = None) -> None:
        self.base, self.encoding = checked_number("The film base", base), encoding or LinearSensor()
        self._light = float(self.encoding.expose(np.array(self.base)))
        if self._light <= 0:
            raise InputError(f"The film base must be brighter than black, not {self.base:g}.")
        if isinstance(curve, CurveSensor):
            self.curve: Sensor = curve
            self._clear = float(curve.recorded.min())
        else:
            self.curve, self._clear = FilmSensor(checked_number("The film's gamma", curve, above=0)), 0.0

    @property
    def unexposed(self) -> float:
        """The exposure that stands for black."""
        return float(self.curve.exposure[0]) if isinstance(self.curve, CurveSensor) else 1.0

    def record(self, exposure: np.ndarray) -> np.ndarray:
        passed = np.exp(np.clip(self._clear - self.curve.record(exposure), -8, 8) * math.log(10))
        return self.encoding.record(self._light * (passed - _DIMMEST**2 / passed))

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        light = self.encoding.expose(recorded) / self._light
        larger = (np.abs(light) + np.sqrt(np.square(light) + 4 * _DIMMEST**2)) / 2
        return self.curve.expose(self._clear - np.log10(np.where(light > 0, larger, _DIMMEST**2 / larger)))

    def __repr__(self) -> str:
        curve = f"gamma {self.curve.alpha:g}" if isinstance(self.curve, FilmSensor) else self.curve
        return f"ScannedFilm({curve}, base={self.base:.5g}, {self.encoding})"
