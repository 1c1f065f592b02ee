"""Sensor curves: from exposure to recorded value, and back."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tilerestore.errors import InputError, checked_number


class Sensor(ABC):
    """A monotonic curve. Both directions are finite for every finite value, and keep float32 as float32."""

    @abstractmethod
    def record(self, exposure: np.ndarray) -> np.ndarray:
        """Return the noise-free recorded values of these exposures."""

    @abstractmethod
    def expose(self, recorded: np.ndarray) -> np.ndarray:
        """Invert the curve."""

    def tangent(self, recorded: np.ndarray, spread: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return the exposure at `recorded`, and its change per recorded unit, averaged over `spread` either side.

        A change that is the same everywhere may be one value.
        """
        rise = self.expose(recorded + spread) - self.expose(recorded - spread)
        return self.expose(recorded), rise / (2 * spread)


@dataclass(frozen=True)
class LinearSensor(Sensor):
    """Records the exposure itself."""

    def record(self, exposure: np.ndarray) -> np.ndarray:
        return exposure

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        return recorded

    def tangent(self, recorded: np.ndarray, spread: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        return recorded, np.ones((1,) * np.ndim(recorded), recorded.dtype)


class StatedByFile(LinearSensor):
    """The default: the encoding that a scan's file states. Anywhere else it is linear."""

    def __repr__(self) -> str:
        return "auto"


@dataclass(frozen=True)
class FilmSensor(Sensor):
    """The straight part of a film's curve: ``alpha * log10(exposure) + beta``.

    Exposures are held between 1e-12 and 1e12, so that a black pixel has a density.

    Examples
    --------
    >>> float(FilmSensor(alpha=65.0, beta=-1).record(np.array(100.0)))
    129.0
    """

    alpha: float
    beta: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", checked_number("The film's alpha", self.alpha))
        object.__setattr__(self, "beta", checked_number("The film's beta", self.beta))
        if self.alpha == 0:
            raise InputError("The film's alpha must not be 0: such a film records nothing.")

    def record(self, exposure: np.ndarray) -> np.ndarray:
        return self.alpha / math.log(10) * np.log(np.clip(exposure, 1e-12, 1e12)) + self.beta

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        limit = math.log(1e12)
        return np.exp(np.clip((recorded - self.beta) * (math.log(10) / self.alpha), -limit, limit))

    def tangent(self, recorded: np.ndarray, spread: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        exposure = self.expose(recorded)
        return exposure, exposure * (math.log(10) / self.alpha)


@dataclass(frozen=True)
class GammaSensor(Sensor):
    """A power law, ``white * (exposure / white) ** (1 / gamma)``, mirrored below zero."""

    gamma: float
    white: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", checked_number("gamma", self.gamma, above=0))
        object.__setattr__(self, "white", checked_number("white", self.white, above=0))

    def record(self, exposure: np.ndarray) -> np.ndarray:
        return np.copysign(self.white * np.abs(exposure / self.white) ** (1 / self.gamma), exposure)

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        return np.copysign(self.white * np.abs(recorded / self.white) ** self.gamma, recorded)


@dataclass(frozen=True)
class SRGBSensor(Sensor):
    """The sRGB encoding of exposures from 0 to `white`, continued beyond both."""

    white: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "white", checked_number("white", self.white, above=0))

    def record(self, exposure: np.ndarray) -> np.ndarray:
        light = exposure / self.white
        curved = 1.055 * np.maximum(light, 0.0031308) ** (1 / 2.4) - 0.055
        return self.white * np.where(light > 0.0031308, curved, 12.92 * light)

    def expose(self, recorded: np.ndarray) -> np.ndarray:
        code = recorded / self.white
        curved = ((np.maximum(code, 0.04045) + 0.055) / 1.055) ** 2.4
        return self.white * np.where(code > 0.04045, curved, code / 12.92)
