"""Chooses the sensor of a scan whose model names none, for Python and the command line alike."""

from __future__ import annotations

import numpy as np

from tilerestore.errors import InputError
from tilerestore.io import profiles
from tilerestore.io.raster import Layout
from tilerestore.model.curve import CurveSensor
from tilerestore.model.film import ScannedFilm
from tilerestore.model.sensors import GammaSensor, LinearSensor, Sensor, SRGBSensor, StatedByFile

_SAME = 0.002  # Of white. Profiles store their curves about this well.
_DARKEST = 8  # Below this many codes, their rounding hides the curve.


def file_sensor(layout: Layout, channel: int = 0, white: float | None = None) -> Sensor:
    """Return the curve that a channel is encoded with: its profile's, sRGB's, or none."""
    meaning, white = layout.meaning, white or layout.full_scale or 1.0
    if meaning.profile is None or (meaning.is_srgb and channel < 3):
        return SRGBSensor(white) if meaning.is_srgb else LinearSensor()
    if (curves := profiles.light(meaning.profile)) is None:
        raise InputError(
            "The curve of the scan's ICC profile cannot be read. Give it, such as with --sensor gamma:2.2."
        )
    light = curves[channel if channel < 3 and meaning.measured > 1 else 1]
    gamma = round(float(np.log(np.clip(light[len(light) // 2], 1e-6, 0.99)) / np.log(0.5)), 2)
    for sensor in (LinearSensor(), SRGBSensor(white), GammaSensor(gamma, white)):
        if np.abs(sensor.record(white * light) / white - profiles.CODES)[_DARKEST:].max() < _SAME:
            return sensor
    return CurveSensor(white * np.maximum.accumulate(light - light[0]), white * profiles.CODES)


def stated(sensor: Sensor, layout: Layout, channel: int) -> Sensor:
    """Fill in the file's encoding wherever `sensor` leaves it open."""
    if isinstance(sensor, ScannedFilm) and isinstance(sensor.encoding, StatedByFile):
        return sensor.replace(encoding=file_sensor(layout, channel))
    return file_sensor(layout, channel) if isinstance(sensor, StatedByFile) else sensor
