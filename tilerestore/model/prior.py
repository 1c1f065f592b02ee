"""The paper's image model: each pixel is a weighted sum of pixels before it, plus white noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tilerestore.errors import InputError, checked_count, checked_number
from tilerestore.window import Shape

Support = int | Sequence[tuple[int, int]]
_FARTHEST = 8
_LARGEST_PROTOTYPE = 1024


@dataclass(frozen=True)
class ARPrior:
    """A causal autoregressive model of the exposure.

    ``s[y, x] - mean = sum(c * (s[y - up, x - left] - mean)) + w``, where w has variance `variance`.

    Attributes
    ----------
    support
        The offsets (up, left) of the pixels used. Each is in a row above, or to the left in the same row.
    coefficients
        One for each offset.

    Examples
    --------
    >>> walk = np.random.default_rng(0).normal(size=(64, 512)).cumsum(1)
    >>> round(ARPrior.fit(walk, support=[(0, 1)]).coefficients[0], 1)
    1.0
    """

    support: tuple[tuple[int, int], ...]
    coefficients: tuple[float, ...]
    variance: float
    mean: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "support", _offsets(self.support))
        object.__setattr__(self, "coefficients", tuple(checked_number("A coefficient", c) for c in self.coefficients))
        object.__setattr__(self, "variance", checked_number("The prior's variance", self.variance, above=0))
        object.__setattr__(self, "mean", checked_number("The prior's mean", self.mean))
        if len(self.support) != len(self.coefficients):
            raise InputError("A prior needs one coefficient for each offset of its support.")

    @classmethod
    def fit(cls, prototype: ArrayLike, support: Support = 1) -> ARPrior:
        """Fit by least squares to a sharp grey picture in exposure units, or to the middle of a large one.

        `support` is a list of offsets (up, left), or an order: every causal offset within that many pixels.
        """
        offsets = _offsets(support)
        reach = max(max(up, abs(left)) for up, left in offsets)
        shape = np.shape(prototype)
        if len(shape) != 2 or min(shape) <= 2 * reach + 2:
            raise InputError(
                f"A prototype must be one grey picture over {2 * reach + 2} px a side, not of shape {shape}."
            )
        middle = tuple(
            slice(max(size - _LARGEST_PROTOTYPE, 0) // 2, (size + _LARGEST_PROTOTYPE) // 2) for size in shape
        )
        picture = np.asarray((prototype if hasattr(prototype, "shape") else np.array(prototype))[middle], float)  # type: ignore[index]
        if not np.isfinite(picture).all() or picture.min() == picture.max():
            raise InputError("The prototype is flat, or holds NaN, so no model can be fitted to it.")
        height, width = picture.shape
        columns = (
            np.stack(
                [
                    picture[reach - up : height - up, reach - left : width - reach - left].ravel()
                    for up, left in ((0, 0), *offsets)
                ]
            )
            - picture.mean()
        )
        return cls._from_moments(offsets, np.einsum("ip,jp->ij", columns, columns) / columns.shape[1], picture.mean())

    @classmethod
    def from_spectrum(cls, power: np.ndarray, mean: float, support: Support = 1) -> ARPrior:
        """Solve the Yule-Walker equations for a power spectrum laid out as `numpy.fft.fft2` does."""
        offsets = np.array(((0, 0), *_offsets(support)))
        lags = offsets[:, None] - offsets
        return cls._from_moments(_offsets(support), np.fft.ifft2(power).real[lags[..., 0], lags[..., 1]], mean)

    @classmethod
    def _from_moments(cls, support: tuple[tuple[int, int], ...], moments: np.ndarray, mean: float) -> ARPrior:
        coefficients = np.linalg.lstsq(moments[1:, 1:], moments[0, 1:])[0]
        variance = max(moments[0, 0] - coefficients @ moments[0, 1:], 1e-12 * moments[0, 0])
        return cls(support, tuple(coefficients), variance, mean)

    def spectrum(self, shape: Shape) -> np.ndarray:
        """Return the model's power at each frequency of `numpy.fft.fft2`."""
        y, x = np.ix_(*(2 * np.pi * np.fft.fftfreq(size) for size in shape))
        response = 1 - sum(
            c * np.exp(-1j * up * y) * np.exp(-1j * left * x) for c, (up, left) in zip(self.coefficients, self.support)
        )
        return self.variance / np.maximum(np.abs(response) ** 2, 1e-12)


def _offsets(support: Support) -> tuple[tuple[int, int], ...]:
    if not isinstance(support, Sequence | np.ndarray):
        order = checked_count("The support's order", support, 1, _FARTHEST)
        span = range(-order, order + 1)
        return tuple((up, left) for up in range(order + 1) for left in span[::-1] if (up, left) > (0, 0))
    offsets = tuple((int(up), int(left)) for up, left in support)
    if not offsets or min(offsets) <= (0, 0) or len(set(offsets)) < len(offsets) or np.abs(offsets).max() > _FARTHEST:
        raise InputError(
            f"The support {offsets} must be distinct offsets (up, left) within {_FARTHEST} px, each causal: "
            "in a row above, or to the left in the same row."
        )
    return offsets
