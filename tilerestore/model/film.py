"""Film as a scanner delivers it: the film's curve, its base and the file's encoding, as one sensor."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from tilerestore.errors import InputError, checked_number
from tilerestore.model.curve import CurveSensor
from tilerestore.model.sensors import FilmSensor, Sensor, StatedByFile

_DIMMEST = 0.003  # Light below this share of the base's is eased towards zero, where density would be infinite.


class ScannedFilm(Sensor):
    """``recorded = encoding(base light * 10 ** -(density above the base))``, for one channel.

    Parameters
    ----------
    curve
        A `CurveSensor` from exposure to density, whose least density is the base's; or a plain film gamma, for which
        the base's exposure is 1. A slide's curve falls, and its gamma is negative.
    base
        The recorded value of clear film, or "auto" to find it in the scan.
    encoding
        How the file encodes the light that came through the film. By default, as the file says.
    monochrome
        Whether the film is black and white, so that an RGB scan gives one grey exposure. "auto" tells from the scan.

    Examples
    --------
    >>> negative = ScannedFilm(0.5, base=200.0)
    >>> round(float(negative.record(np.array(100.0))))
    20
    """

    def __init__(
        self,
        curve: CurveSensor | float,
        base: float | Literal["auto"] = "auto",
        encoding: Sensor | None = None,
        monochrome: bool | Literal["auto"] = "auto",
    ) -> None:
        self.base: float | Literal["auto"] = "auto" if str(base) == "auto" else checked_number("The film base", base)
        self.encoding = encoding or StatedByFile()
        if monochrome not in ("auto", "yes", "no", True, False):
            raise InputError(f"monochrome must be auto, yes or no, not {monochrome!r}.")
        self._monochrome: Any = {"yes": True, "no": False}.get(str(monochrome), monochrome)
        if self.base != "auto" and self._light <= 0:
            raise InputError(f"The film base must be brighter than black, not {self.base:g}.")
        if isinstance(curve, CurveSensor):
            self.curve: Sensor = curve
            self._clear = float(curve.recorded.min())
        elif checked_number("The film's gamma", curve):
            self.curve, self._clear = FilmSensor(curve), 0.0
        else:
            raise InputError("The film's gamma must not be 0: such a film records nothing.")

    def replace(self, **changes: Any) -> ScannedFilm:
        """Return a copy with some arguments changed."""
        curve = self.curve.alpha if isinstance(self.curve, FilmSensor) else self.curve
        given: dict = {"curve": curve, "base": self.base, "encoding": self.encoding, "monochrome": self.monochrome}
        return ScannedFilm(**given | changes)

    @property
    def monochrome(self) -> bool | Literal["auto"]:
        return self._monochrome

    @property
    def is_slide(self) -> bool:
        if isinstance(self.curve, CurveSensor):
            return bool(self.curve.recorded[-1] < self.curve.recorded[0])
        return bool(self.curve.record(np.array(10.0)) < 0)

    @property
    def unexposed(self) -> float:
        """The exposure that stands for black."""
        return float(self.curve.exposure[0]) if isinstance(self.curve, CurveSensor) else float(not self.is_slide)

    @property
    def _light(self) -> float:
        if self.base == "auto":
            raise InputError("Only `restore` finds a film's base. Give it here, such as from `estimate_film_base`.")
        return float(self.encoding.expose(np.array(self.base)))

    def record(self, exposure: np.ndarray) -> np.ndarray:
        passed = np.exp(np.clip(self._clear - self.curve.record(exposure), -8, 8) * math.log(10))
        return self.encoding.record(self._light * (passed - _DIMMEST**2 / passed))

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        light = self.encoding.expose(recorded) / self._light
        larger = (np.abs(light) + np.sqrt(np.square(light) + 4 * _DIMMEST**2)) / 2
        return self.curve.expose(self._clear - np.log10(np.where(light > 0, larger, _DIMMEST**2 / larger)))

    def __repr__(self) -> str:
        curve = f"gamma {self.curve.alpha:g}" if isinstance(self.curve, FilmSensor) else self.curve
        base = self.base if self.base == "auto" else f"{self.base:.5g}"
        kind = "" if self.monochrome == "auto" else f", monochrome={self.monochrome}"
        return f"ScannedFilm({curve}, base={base}, {self.encoding}{kind})"
