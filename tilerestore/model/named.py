"""PSFs that have a name: those of defocus, seeing and motion; and one for each channel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilerestore.errors import checked_number
from tilerestore.model import shapes
from tilerestore.model.psf import LARGEST, PSF, KernelPSF, Shares, check_size
from tilerestore.window import Shape, Window


class DiscPSF(KernelPSF):
    """The even disc that a lens makes of a point which is out of focus.

    Examples
    --------
    >>> DiscPSF(radius=3)
    DiscPSF(radius=3)
    """

    def __init__(self, radius: float) -> None:
        self._radius = checked_number("The disc's radius", radius, least=0)
        check_size(2 * math.ceil(self._radius - 0.5) + 1, f"A disc of radius {radius:g}")
        super().__init__(shapes.disc(self._radius))

    @property
    def text(self) -> str:
        return f"disc:{self._radius}"

    def __repr__(self) -> str:
        return f"DiscPSF(radius={self._radius:.3g})"


class MoffatPSF(KernelPSF):
    """A star as the air spreads it: a core of this `fwhm` in pixels, and wings that grow as `beta` falls."""

    def __init__(self, fwhm: float, beta: float = 2.5) -> None:
        self._fwhm = checked_number("The PSF's fwhm", fwhm, least=0, most=LARGEST / 2)
        self.beta = checked_number("The PSF's beta", beta, above=1, most=1000)
        super().__init__(shapes.moffat(self._fwhm, self.beta, most=min(math.ceil(5 * self._fwhm), LARGEST // 2)))

    @property
    def fwhm(self) -> float:
        return self._fwhm

    @property
    def text(self) -> str:
        return f"moffat:{self._fwhm},{self.beta}"

    def __repr__(self) -> str:
        return f"MoffatPSF(fwhm={self._fwhm:.3g}, beta={self.beta:.3g})"


class MotionPSF(KernelPSF):
    """A straight streak of this `length` in pixels, at `angle` degrees anticlockwise from the x axis."""

    def __init__(self, length: float, angle: float = 0.0) -> None:
        self.length = checked_number("The streak's length", length, least=0, most=LARGEST)
        self.angle = checked_number("The streak's angle", angle)
        super().__init__(shapes.motion(self.length, self.angle))

    @property
    def text(self) -> str:
        return f"motion:{self.length},{self.angle}"

    def __repr__(self) -> str:
        return f"MotionPSF(length={self.length:.3g}, angle={self.angle:.3g})"


class ChannelPSF(PSF):
    """A PSF for each channel. `estimate_psf` gives one where they differ. Taken alone, it is the middle channel's."""

    def __init__(self, channels: Sequence[PSF]) -> None:
        self.channels = tuple(channels)
        self._middle = self.channels[len(channels) // 2]
        self.kernels, self.tolerance = self._middle.kernels, self._middle.tolerance

    @property
    def fwhm(self) -> float:
        return float(np.mean([each.fwhm for each in self.channels]))

    def shares(self, window: Window, image: Shape) -> Shares:
        return self._middle.shares(window, image)

    def __repr__(self) -> str:
        return f"ChannelPSF{self.channels}"
