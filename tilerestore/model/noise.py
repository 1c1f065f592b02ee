"""Noise models. All levels are in recorded units."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore.errors import InputError, checked_number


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


class Noise:
    """The base of the noise models."""

    std: float

    @property
    def law(self) -> Law:
        return Law(self.std**2)

    def add_to(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        spread = np.sqrt(self.law.variance(clean), dtype=np.float32)
        return clean + spread * random.standard_normal(clean.shape, np.float32)

    def __repr__(self) -> str:
        numbers = [f"{name}={value:.4g}" for name, value in vars(self).items() if isinstance(value, float)]
        return f"{type(self).__name__}({', '.join(numbers)})"

    def _check(self, *names: str) -> None:
        for name in names:
            object.__setattr__(self, name, checked_number(f"The noise's {name}", getattr(self, name), least=0))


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
