"""The steps that real devices need around the filters: a tone curve and a flat field before, and colour after."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from tilerestore.correction.mesh import Mesh
from tilerestore.kernels.jit import Floats1, Floats2, Ints2, RowStack, kernel
from tilerestore.kernels.simd import LANES, load, maximum, minimum, scratch, splat, store
from tilerestore.window import Window

NAMES = ("tone", "flat", "colour")


@dataclass(frozen=True)
class Tone:
    """``(value / white + toe) ** gamma``, mirrored below zero. A toe of 0.055 and a gamma of 2.4 decode sRGB."""

    gamma: float
    toe: float
    white: float

    def apply(self, values: np.ndarray) -> np.ndarray:
        values *= np.float32(1 / self.white)
        values += np.float32(self.toe)
        return np.copysign(np.abs(values) ** np.float32(self.gamma), values, out=values)

    def undo(self, values: np.ndarray) -> np.ndarray:
        return (np.copysign(np.abs(values) ** np.float32(1 / self.gamma), values) - self.toe) * self.white


@dataclass(frozen=True)
class Flat:
    """``(value - black) * gain``, for each channel."""

    black: np.ndarray
    gain: Mesh

    def apply(self, planes: np.ndarray, window: Window) -> np.ndarray:
        self.gain.scale(planes, window, self.black)
        return planes


@dataclass(frozen=True)
class Colour:
    """Adds a polynomial of all channels. Beyond the colours it was fitted on, from `low` to `high`, it stays level."""

    coefficients: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def apply(self, planes: np.ndarray) -> np.ndarray:
        terms = _terms(len(planes))
        factors = np.array([(terms.index(term[:-1]), term[-1]) for term in terms[1:]])
        for rows in planes.swapaxes(0, 1) if planes.ndim == 4 else [planes]:
            _add_polynomial(rows, factors, self.coefficients, self.low, 2 / (self.high - self.low))
        return planes


@kernel
def _add_polynomial(planes: RowStack, factors: Ints2, coefficients: Floats2, low: Floats1, scale: Floats1) -> None:
    """Each term after the constant is an earlier term times a scaled channel, as `factors` say."""
    scaled, terms = scratch(len(planes)), scratch(len(coefficients))
    store(terms, (0,), splat(1.0))
    for y in range(planes.shape[1]):
        for x in range(0, planes.shape[2], LANES):
            for c in range(len(planes)):
                store(scaled, (c,), minimum(maximum((load(planes, (c, y, x)) - low[c]) * scale[c] - 1, -1), 1))
            for k in range(len(factors)):
                store(terms, (k + 1,), load(terms, (factors[k, 0],)) * load(scaled, (factors[k, 1],)))
            for c in range(len(planes)):
                value = load(planes, (c, y, x))
                for k in range(len(coefficients)):
                    value += coefficients[k, c] * load(terms, (k,))
                store(planes, (c, y, x), value)


def _terms(channels: int) -> list[tuple[int, ...]]:
    """Return the channels that each term multiplies. Past four channels, terms do not mix them."""
    products = (
        term for degree in range(4) for term in itertools.combinations_with_replacement(range(channels), degree)
    )
    return [term for term in products if channels <= 4 or len(set(term)) <= 1]


def monomials(planes: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Return the products of up to three channels, each scaled to run from -1 to 1."""
    scaled = [np.clip((plane - a) * (2 / (b - a)) - 1, -1, 1) for plane, a, b in zip(planes, low, high)]
    products: dict[tuple[int, ...], np.ndarray] = {(): np.ones_like(scaled[0])}
    for term in _terms(len(planes))[1:]:
        products[term] = products[term[:-1]] * scaled[term[-1]]
    return list(products.values())
