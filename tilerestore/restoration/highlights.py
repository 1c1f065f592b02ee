"""Keeps a picture's brightest lights from spoiling its shadows.

A lamp may have 10,000 times the exposure of the shadow beside it. Neither the curve nor the PSF is known to one part
in 10,000, so the lamp's errors would be ripples in the shadow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore.estimation.lamps import Ground
from tilerestore.model.curve import CurveSensor
from tilerestore.model.film import ScannedFilm
from tilerestore.model.sensors import FilmSensor, LinearSensor, Sensor
from tilerestore.restoration.channels import Measured, power_of_two

_RANGE = 32  # The knee is at least five stops above the shadows, and above most of the picture.


@dataclass(frozen=True)
class Shouldered(Sensor):
    """A film whose exposure is counted by its logarithm above `knee`."""

    film: Sensor
    knee: float

    def record(self, exposure: np.ndarray) -> np.ndarray:
        return self.film.record(self.expanded(exposure, exposure))

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        exposure = self.film.expose(recorded)
        return np.minimum(exposure, self.knee) + self.knee * np.log(self.stretch(exposure))

    def stretch(self, exposure: np.ndarray) -> np.ndarray:
        """Return how many times smaller a change of this true exposure is made."""
        return np.maximum(exposure / self.knee, 1)

    def expanded(self, compressed: np.ndarray, scan: np.ndarray) -> np.ndarray:
        """Return the true exposure. Above the `scan` it rises in a straight line, or an overshoot would be a spike."""
        touch = np.maximum(np.minimum(compressed, scan), self.knee)
        return np.exp(touch / self.knee - 1) * (compressed + (self.knee - touch))


class Highlights(NamedTuple):
    """What is done about a channel's brightest lights."""

    shoulder: Shouldered | None = None
    kept_above: float | None = None
    """Spots above this recorded value are left as they are."""
    ground: Ground | None = None
    """In exposure. Beside a glint, the result may not fall below the ground that was recorded there."""


def highlights_of(found: Measured) -> Highlights:
    """An exact model needs nothing, and the guide has learnt the range that a gamma can hold."""
    channel, sensor = found.channel, found.channel.sensor
    plain = Highlights(kept_above=channel.soft_saturation)
    if channel.tolerance and isinstance(sensor, ScannedFilm | FilmSensor | CurveSensor):
        ground = Ground.of(sensor.expose(found.recorded[:, ::2, ::2]))
        knee = max(_RANGE * ground.low, ground.high)
        return plain._replace(shoulder=Shouldered(sensor, power_of_two(knee))) if knee > 0 else plain
    if channel.tolerance and isinstance(sensor, LinearSensor):  # A shoulder would change a lamp's light.
        ground = Ground.of(found.recorded)
        lamp = ground.lamp(float(np.median(found.noise[::16])))
        # Where the caller expects outliers, bright specks are to go.
        if plain.kept_above is None and lamp < (channel.saturation or math.inf) and not channel.noise.law.outliers:
            return Highlights(kept_above=lamp, ground=ground)
        return plain._replace(ground=ground)
    return plain
