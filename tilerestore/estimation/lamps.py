"""Tells lamps and glints from the picture that they light."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilerestore.arrays import ranked
from tilerestore.kernels.smoothing import smooth

_SHOWN = 8  # A ground whose range is less than this many times its noise shows nothing.
_GLINT, _LAMP = 8, 32  # How many times the ground's range each stands above it.


class Ground(NamedTuple):
    """The levels that a twentieth, a half and three quarters of a picture lie below."""

    low: float
    middle: float
    high: float

    @classmethod
    def of(cls, windows: np.ndarray) -> Ground:
        some = windows.ravel()[::7]
        known = some[~np.isnan(some)]
        return cls(*ranked(known, [0.05, 0.5, 0.75]).tolist()) if known.size else cls(0, 0, 0)

    @property
    def glint(self) -> float:
        """The value above which a light's slight errors would show in the ground."""
        return self.middle + _GLINT * (self.middle - self.low)

    def lamp(self, noise: float) -> float:
        """Return the value above which light is a lamp's. On an empty ground, bright things are the picture itself."""
        extent = self.high - self.low
        return self.high + _LAMP * extent if extent > _SHOWN * noise else math.inf


def lit_by_lamps(windows: np.ndarray, level: float) -> np.ndarray:
    """Mark what is above `level`, with its glow."""
    lamps = windows > level
    return np.array([smooth(each, 2.0) > 0 for each in lamps]) if lamps.any() else lamps
