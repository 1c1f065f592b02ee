"""Turns a method's exposure over a block into the caller's: kept above its floors, and with its highlights back."""

from __future__ import annotations

import math

import numpy as np

from tilerestore.kernels.smoothing import least_within
from tilerestore.model.film import ScannedFilm
from tilerestore.model.sensors import LinearSensor
from tilerestore.restoration.observation import Observation
from tilerestore.window import Window

_OUTLINE = 0.8  # Of the darkest recorded exposure nearby.
_COMPACT = 0.3  # A PSF that has more excess spread than this hides dark detail far from where its light came.


class Settling:
    """One channel's last step, which serves its mean and each of its draws."""

    def __init__(self, seen: Observation, block: Window) -> None:
        self._seen, self._inside, self._unit = seen, block.within(seen.frame), np.float32(seen.channel.unit)
        self._floors = [] if isinstance(seen.channel.sensor, LinearSensor) else [_above_zero(seen, self._inside)]
        if (darkest := _darkest(seen)) is not None:
            self._floors.append(darkest[self._inside])

    def exposure(self, solved: np.ndarray) -> np.ndarray:
        seen, inside = self._seen, self._inside
        for floor in self._floors:
            solved = np.maximum(solved, floor)
        exposure = solved * self._unit
        if seen.shoulder:
            exposure = seen.shoulder.expanded(exposure, seen.evidence.scan[inside] * self._unit)
        if seen.kept is None:
            return exposure
        share, recorded = (plane[inside] for plane in seen.kept)
        return exposure + share * (seen.channel.sensor.expose(recorded) - exposure)

    def std(self, variance: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        std = np.sqrt(variance) * self._unit
        return std * self._seen.shoulder.stretch(exposure) if self._seen.shoulder else std


def _above_zero(seen: Observation, inside: tuple[slice, ...]) -> np.ndarray:
    """A curve is steep near zero, so it would turn a slight undershoot into a black speck.

    An exposure that the noise cannot tell from zero is, on average, about as large as the noise.
    """
    return np.minimum(np.sqrt(seen.noise_variance[inside]), 0.1 * np.maximum(seen.evidence.scan[inside], 0))


def _darkest(seen: Observation) -> np.ndarray | None:
    """Return the least exposure to believe, where a slight error beside a bright light would be a dark ring.

    That is anywhere on film, whose exposures span decades; beside glints; and beside clipped pixels.
    """
    psf, ground = seen.channel.psf, seen.ground
    is_film = isinstance(seen.channel.sensor, ScannedFilm) and seen.channel.tolerance > 0
    clipped = seen.saturated if psf.excess_spread.max() <= _COMPACT else None
    if not is_film and not ground and clipped is None:
        return None
    side = 2 * math.ceil(2 * psf.widths.max()) + 1
    darkest = least_within(seen.inverted(), side)
    if is_film:
        return _OUTLINE * darkest
    darkest -= np.sqrt(seen.noise_variance)
    floor = np.full(darkest.shape, -np.inf, np.float32)
    if ground:  # Dark detail within a bright thing may still deepen.
        is_near = ~least_within(seen.calm <= ground.glint, 2 * side + 1)
        np.minimum(darkest, ground.middle / seen.channel.unit, out=floor, where=is_near)
    if clipped is not None:
        np.copyto(floor, darkest, where=~least_within(~clipped, side + 2))
    return floor
