"""Noise models. All levels are in recorded units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore.arrays import look_up, normal
from tilerestore.errors import InputError, checked_number
from tilerestore.kernels.filters import Filter, gaussian_taps
from tilerestore.window import Shape


def _smoothed_correlation(sigma: float) -> float:
    line = gaussian_taps(sigma).sum(0)
    return float(line[1:] @ line[:-1] / (line @ line))


_LOUDEST = 1e30  # Pixels are held as float32.
_LEAST_CORRELATION = 0.06
_SIGMAS = np.geomspace(0.3, 2.5, 32)
_CORRELATIONS = [_smoothed_correlation(sigma) for sigma in _SIGMAS]


class Law(NamedTuple):
    """The one family that holds every noise model, as kernels take it.

    About a clean value m, the variance is ``floor + gain * m + relative * m**2``. A share `outliers` of the pixels
    comes instead from a Cauchy distribution of half-width `spread`.
    """

    floor: float
    gain: float = 0.0
    relative: float = 0.0
    outliers: float = 0.0
    spread: float = 1.0

    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        if not (self.gain or self.relative):
            return self.floor
        return self.floor + self.gain * np.maximum(clean, 0) + self.relative * np.square(clean)

    def inlier_share(self, miss: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
        """Return the chance that a pixel which misses its prediction by `miss` is not an outlier."""
        inlier = (1 - self.outliers) * np.exp(-0.5 * np.square(miss) / variance) / np.sqrt(2 * np.pi * variance)
        outlier = self.outliers / (np.pi * self.spread * (1 + np.square(miss / self.spread)))
        return (inlier / np.maximum(inlier + outlier, 1e-37)).astype(np.float32)


class Grain(NamedTuple):
    """Noise that a Gaussian of `sigma` has smoothed, plus a share `white` of the variance that it has not."""

    sigma: float
    white: float

    @classmethod
    def from_correlation(cls, correlation: float, white: float = 0.0) -> Grain | None:
        """Return the grain whose neighbouring pixels are so correlated, or None if that is next to nothing."""
        if correlation < _LEAST_CORRELATION:
            return None
        white = min(white, max(1 - correlation / _CORRELATIONS[-1], 0))
        return cls(float(np.interp(correlation / (1 - white), _CORRELATIONS, _SIGMAS)), white)

    @property
    def correlation(self) -> float:
        """The correlation of a pixel's noise with its neighbour's."""
        return (1 - self.white) * _smoothed_correlation(self.sigma)

    @property
    def peak(self) -> float:
        """The power at the lowest frequencies, for a variance of 1."""
        return self.white + (1 - self.white) / float(np.square(gaussian_taps(self.sigma)).sum())

    def power(self, shape: Shape) -> np.ndarray:
        """Return the power at each frequency of `numpy.fft.fft2`, for a variance of 1."""
        return self.power_at(*np.ix_(*(2 * np.pi * np.fft.fftfreq(side) for side in shape)))

    def power_at(self, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        """The same at frequencies in radians a pixel."""
        line = gaussian_taps(self.sigma).sum(0).astype(down.dtype)
        offsets = np.arange(len(line), dtype=down.dtype) - len(line) // 2
        along_y, along_x = (np.square(np.cos(each[..., None] * offsets) @ line) for each in (down, across))
        return self.white + (self.peak - self.white) * along_y * along_x

    def sample(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        taps = gaussian_taps(self.sigma)
        smoothed = Filter(taps / np.linalg.norm(taps))(normal([size + len(taps) - 1 for size in shape], random))
        return math.sqrt(1 - self.white) * smoothed + math.sqrt(self.white) * normal(shape, random)


class Noise:
    """The base of the noise models."""

    std: float
    grain: Grain | None = None
    """How neighbouring pixels' noise is tied together, if it is."""

    @property
    def law(self) -> Law:
        return Law(self.std**2)

    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        """Return the variance about these noise-free recorded values."""
        return self.law.variance(clean)

    def add_to(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        spread = np.sqrt(self.variance(clean)).astype(np.float32)
        return clean + spread * (self.grain.sample(clean.shape, random) if self.grain else normal(clean.shape, random))

    def __repr__(self) -> str:
        numbers = [f"{name}={value:.4g}" for name, value in vars(self).items() if isinstance(value, float)]
        return f"{type(self).__name__}({', '.join(numbers)})"

    def _check(self, *names: str) -> None:
        for name in names:
            object.__setattr__(
                self, name, checked_number(f"The noise's {name}", getattr(self, name), least=0, most=_LOUDEST)
            )


@dataclass(frozen=True, repr=False)
class GaussianNoise(Noise):
    """White Gaussian noise: what a plain number becomes."""

    std: float

    def __post_init__(self) -> None:
        self._check("std")


@dataclass(frozen=True, repr=False)
class PoissonGaussianNoise(Noise):
    """Counted photons, each worth `gain` recorded units, plus Gaussian read noise of `std`."""

    gain: float
    std: float = 0.0

    def __post_init__(self) -> None:
        self._check("std")
        object.__setattr__(self, "gain", checked_number("The noise's gain", self.gain, above=0))

    @property
    def law(self) -> Law:
        return Law(self.std**2, gain=self.gain)

    def add_to(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        counts = np.maximum(np.nan_to_num(clean, posinf=0), 0) / self.gain
        return clean + self.gain * (random.poisson(counts) - counts) + random.normal(0, self.std, clean.shape)


@dataclass(frozen=True, repr=False)
class MultiplicativeNoise(Noise):
    """Gaussian noise whose standard deviation is `fraction` of the recorded value, plus additive noise of `std`."""

    fraction: float
    std: float = 0.0

    def __post_init__(self) -> None:
        self._check("fraction", "std")

    @property
    def law(self) -> Law:
        return Law(self.std**2, relative=self.fraction**2)


@dataclass(frozen=True, repr=False)
class HeavyTailedNoise(Noise):
    """Gaussian noise of `std`, with dust or hot pixels at a share `outliers` of the pixels.

    Outliers follow a Cauchy distribution, whose half-width is `spread`, or 20 times `std`.
    """

    std: float
    outliers: float = 0.01
    spread: float | None = None

    def __post_init__(self) -> None:
        self._check("outliers")
        object.__setattr__(self, "std", checked_number("The noise's std", self.std, above=0))
        spread = 20 * self.std if self.spread is None else self.spread
        object.__setattr__(self, "spread", checked_number("The noise's spread", spread, above=0))
        if self.outliers >= 0.5:
            raise InputError(f"outliers is a share of the pixels, and must be below 0.5, not {self.outliers:g}.")

    @property
    def law(self) -> Law:
        return Law(self.std**2, outliers=self.outliers, spread=self.spread or 1.0)

    def add_to(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        wild = clean + self.law.spread * random.standard_cauchy(clean.shape)
        return np.where(random.random(clean.shape) < self.outliers, wild, super().add_to(clean, random))


class MeasuredNoise(Noise):
    """Gaussian noise whose level may follow the signal, and which may be grainy. `estimate_noise` gives one.

    Parameters
    ----------
    levels
        The standard deviation at recorded values spread evenly over `span`, or just one.
    grain, white
        The sigma in pixels of a Gaussian that has smoothed the noise, and the share of the variance that it has not.
    """

    def __init__(self, levels: Sequence[float], span: Sequence[float] = (0, 1), grain: float = 0, white: float = 0):
        self.levels = tuple(checked_number("A noise level", level, least=0, most=_LOUDEST) for level in levels)
        low, high = (checked_number("The noise's span", end) for end in span)
        if not self.levels or low >= high or not 0 <= white <= 1 or not 0 <= grain <= 8:
            raise InputError("Noise needs a level, a rising span, a grain of 0 to 8 px and a white share of 0 to 1.")
        self.span, self.std = (low, high), math.sqrt(np.mean(np.square(self.levels)))
        self.grain = Grain(float(grain), float(white)) if grain and white < 1 else None

    def variance(self, clean: np.ndarray) -> np.ndarray | float:
        return np.square(look_up(np.array(self.levels), clean, self.span)) if self.levels[1:] else self.std**2

    def __repr__(self) -> str:
        level = (
            f"{self.levels[0]:.4g} to {self.levels[-1]:.4g} with the signal" if self.levels[1:] else f"{self.std:.4g}"
        )
        return f"{type(self).__name__}(std={level}{f', grain={self.grain.sigma:g}' if self.grain else ''})"


class CorrelatedNoise(MeasuredNoise):
    """Noise like film grain: white noise smoothed by a Gaussian of sigma `grain` pixels, then scaled to `std`."""

    def __init__(self, std: float, grain: float, white: float = 0.0) -> None:
        super().__init__([std], grain=grain, white=white)


class ChannelNoise(Noise):
    """A noise model for each channel. `std` is their root mean square."""

    def __init__(self, channels: Sequence[Noise]) -> None:
        self.channels = tuple(channels)
        self.std = math.sqrt(np.mean([each.std**2 for each in channels]))

    def __repr__(self) -> str:
        return f"ChannelNoise{self.channels}"
