"""Point spread functions, fixed or changing over the image."""

from __future__ import annotations

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from tilerestore.errors import InputError
from tilerestore.kernels.filters import Filter, gaussian_taps
from tilerestore.model.shapes import falling
from tilerestore.window import Shape, Window

LARGEST = 129
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
_WINGS = 0.008  # Of the peak.
_MOST_CELLS = 64
_NEGLIGIBLE = 1e-5  # The share of a PSF's light that trimming its border may drop.
_LADDER = 1.15  # Gaussians this far apart in sigma blend to within 0.6% of any between them.

Shares = Iterator[tuple[int, np.ndarray | None]]


class PSF(ABC):
    """Blur as a blend of fixed kernels: each recorded pixel takes a share of the picture convolved with each."""

    kernels: np.ndarray
    """Shape (count, y, x). Odd sides, centred, each summing to 1."""
    tolerance = 0.2
    """How far it may be from the truth, as a fraction, unless a `Degradation` says. An estimate has its own."""
    is_estimated = False
    soft_saturation: float | None = None
    """The recorded value above which the stars that it was measured from swell, and so do not follow it."""

    @abstractmethod
    def shares(self, window: Window, image: Shape) -> Shares:
        """Yield the index of each kernel that acts in `window`, with its share of each pixel, or None for all."""

    @property
    def radius(self) -> tuple[int, int]:
        return self.kernels.shape[1] // 2, self.kernels.shape[2] // 2

    @property
    def fwhm(self) -> float:
        """The median full width at half maximum in pixels: the diameter of a disc as large as the brighter part."""
        return float(np.median([_half_maximum_width(taps) for taps in self.kernels]))

    @property
    def text(self) -> str | None:
        """The option's text that gives it, if a few numbers do."""
        return None

    def core(self, rise: int, radius: int) -> np.ndarray:
        """Return each kernel's middle, mirrored: the weights of the pixels this near to a recorded one."""
        centre = Window.whole((1, 1))
        return centre.grow(rise, radius).take(self.kernels, centre.grow(*self.radius), "constant")[:, ::-1, ::-1]

    @functools.cached_property
    def widths(self) -> np.ndarray:
        return widths(self.kernels)

    @functools.cached_property
    def excess_spread(self) -> np.ndarray:
        return excess_spread(self.kernels)

    @functools.cached_property
    def mirrored(self) -> PSF:
        """The PSF with each kernel turned by half a turn, which takes light back to where it came from."""
        return self._with(self.kernels[:, ::-1, ::-1])

    @functools.cached_property
    def wings(self) -> PSF:
        """The PSF with its core cut off flat. These kernels sum to less than 1."""
        return self._with(np.minimum(self.kernels, _WINGS * self.kernels.max((1, 2), keepdims=True)))

    def _with(self, kernels: np.ndarray) -> PSF:
        changed = copy.copy(self)
        changed.kernels = kernels
        return changed

    @functools.cached_property
    def filters(self) -> list[Filter]:
        return [Filter(_trimmed(taps[None])[0]) for taps in self.kernels]

    def __getstate__(self) -> dict:
        """Leave out what is cached, so that a PSF is described and sent the same before and after use."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("filters", "widths", "excess_spread", "mirrored", "wings")
        }


class KernelPSF(PSF):
    """One kernel for the whole image: what a 2-D array becomes."""

    def __init__(self, kernel: ArrayLike) -> None:
        self.kernels = _prepared(_numbers(kernel, "The PSF", 2)[None])

    def shares(self, window: Window, image: Shape) -> Shares:
        yield 0, None

    def __repr__(self) -> str:
        return "KernelPSF({} x {} px)".format(*self.kernels.shape[:0:-1])


class UnknownPSF(KernelPSF):
    """Stands for a PSF that is yet to be found from the scan."""

    def __init__(self) -> None:
        super().__init__([[1]])

    def __repr__(self) -> str:
        return "auto"


class GaussianPSF(PSF):
    """A round Gaussian blur.

    Parameters
    ----------
    sigma, fwhm
        Give one: the width in pixels, as a number or as a 2-D map that is stretched over the image.

    Examples
    --------
    >>> GaussianPSF(fwhm=4.0)
    GaussianPSF(sigma=1.7)
    """

    def __init__(self, sigma: ArrayLike | None = None, *, fwhm: ArrayLike | None = None) -> None:
        if (sigma is None) == (fwhm is None):
            raise InputError("Give GaussianPSF either sigma or fwhm.")
        width = _numbers(fwhm if sigma is None else sigma, "The PSF's width", 0, 2)
        if width.min() < 0:
            raise InputError(f"The PSF's width must be 0 or more, not {width.min():g}.")
        width = width / (FWHM_PER_SIGMA if sigma is None else 1)
        check_size(2 * int(4 * width.max() + 0.5) + 1, f"A Gaussian PSF of sigma {width.max():g}")
        self.sigma: float | np.ndarray = width.astype(np.float32) if width.ndim else float(width)
        self._levels = _levels(np.asarray(self.sigma))
        side = len(gaussian_taps(self._levels[-1]))
        self.kernels = np.stack([np.pad(t, (side - len(t)) // 2) for t in map(gaussian_taps, self._levels)])

    @property
    def fwhm(self) -> float:
        return float(np.median(self.sigma)) * FWHM_PER_SIGMA

    @property
    def text(self) -> str | None:
        return None if np.ndim(self.sigma) else f"sigma:{self.sigma}"

    def shares(self, window: Window, image: Shape) -> Shares:
        if len(self._levels) == 1:
            yield 0, None
            return
        sigma = np.asarray(self.sigma)
        (y, down), (x, across) = (_between(window, image, sigma.shape, axis) for axis in (0, 1))
        part = np.pad(sigma[y[0] : y[-1] + 2, x[0] : x[-1] + 2], (0, 1), "edge")
        y, x = y - y[0], x - x[0]
        part = part[:, x] + across * (part[:, x + 1] - part[:, x])
        variance = np.square(part[y] + down[:, None] * (part[y + 1] - part[y]))
        # Blending by variance keeps the second moment exact.
        knots = np.square(self._levels.astype(np.float32))
        least, most = variance.min(), variance.max()
        reached = np.ones_like(variance)
        for index, (low, high) in enumerate(zip(knots, [*knots[1:], np.inf])):
            if high <= least:
                continue
            passed = np.clip((variance - low) / (high - low), 0, 1)
            if (share := reached - passed).any():
                yield index, share
            if low >= most:
                return
            reached = passed

    def __repr__(self) -> str:
        if np.ndim(self.sigma):
            return f"GaussianPSF(sigma=map of {np.min(self.sigma):.3g} to {np.max(self.sigma):.3g})"
        return f"GaussianPSF(sigma={self.sigma:.3g})"


class PSFGrid(PSF):
    """Kernels measured on a grid of equal cells that covers the image, blended linearly between cell centres.

    Parameters
    ----------
    kernels
        Shape (rows, columns, y, x). Each is centred at ``size // 2``, and is scaled to sum to 1.
    """

    def __init__(self, kernels: ArrayLike) -> None:
        grid = _numbers(kernels, "A PSF grid", 4)
        self.grid = grid.shape[:2]
        if max(self.grid) > _MOST_CELLS:
            raise InputError(f"The PSF grid has {max(self.grid)} cells along a side, but the limit is {_MOST_CELLS}.")
        self.kernels = _prepared(grid.reshape(-1, *grid.shape[2:]))

    def shares(self, window: Window, image: Shape) -> Shares:
        tents = []
        for axis in (0, 1):
            cell, past = _between(window, image, self.grid, axis)
            near = {i: np.maximum(1 - np.abs(cell - i + past), 0) for i in range(cell[0], cell[-1] + 2)}
            tents.append({i: tent.astype(np.float32) for i, tent in near.items() if tent.any()})
        for row, down in tents[0].items():
            for column, across in tents[1].items():
                yield row * self.grid[1] + column, np.outer(down, across)

    def __repr__(self) -> str:
        return "PSFGrid({} rows of {} kernels, {} x {} px)".format(*self.grid, *self.kernels.shape[:0:-1])


class EllipticalPSF(PSFGrid):
    """A grid of Gaussians, each given by its covariance (yy, yx, xx). With a `beta` they have Moffat's wings."""

    def __init__(self, covariances: ArrayLike, beta: float | None = None) -> None:
        self.beta = beta
        self.covariances = _numbers(covariances, "A grid of covariances", 3)
        yy, yx, xx = np.moveaxis(self.covariances, -1, 0)[..., None, None]
        if np.any((yy <= 0) | (yy * xx <= yx**2)):
            raise InputError("Each covariance (yy, yx, xx) of the PSF must be positive definite.")
        radius = int(4 * math.sqrt(self.covariances.max()) + 0.5)
        check_size(2 * radius + 1, "The PSF")
        radius = min(3 * radius, LARGEST // 2) if beta else radius
        y, x = np.indices((2 * radius + 1,) * 2) - radius
        super().__init__(falling((xx * y**2 - 2 * yx * y * x + yy * x**2) / (yy * xx - yx**2), beta))

    @property
    def fwhm(self) -> float:
        yy, yx, xx = np.moveaxis(self.covariances, -1, 0)
        return super().fwhm if self.beta else float(np.median((yy * xx - yx**2) ** 0.25)) * FWHM_PER_SIGMA


def widths(kernels: np.ndarray) -> np.ndarray:
    """Return the sigma of the Gaussian that averages as many pixels as each kernel does."""
    return 1 / np.sqrt(4 * np.pi * np.square(kernels).sum((1, 2)))


def sigma_of_width(width: float) -> float:
    """Undo `widths` for a Gaussian. Below half a pixel they part, and the narrowest are no blur at all."""
    return float(np.interp(width, *_narrow_gaussians(), 0, width))


@functools.cache
def _narrow_gaussians() -> tuple[list[float], np.ndarray]:
    sigmas = np.linspace(0.3, 1, 15)
    return [widths(gaussian_taps(each)[None])[0] for each in sigmas], sigmas


def excess_spread(kernels: np.ndarray) -> np.ndarray:
    """Return how much further each kernel's light lies than a Gaussian's would, as a log. Streaks and wings have it."""
    y, x = np.ix_(*(np.arange(size) - size // 2 for size in kernels.shape[1:]))
    variance = np.sum(np.abs(kernels) * (y**2 + x**2), axis=(1, 2)) / 2
    return np.log((variance + 1 / (4 * np.pi)) / np.square(widths(kernels))) / 2


def _between(window: Window, image: Shape, grid: Shape, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pixel along `axis`, the cell centre before it and how far past that it lies."""
    position = (np.arange(window.start[axis], window.stop[axis]) + 0.5) * (grid[axis] / image[axis]) - 0.5
    position = position.clip(0, grid[axis] - 1)
    cell = position.astype(int)
    return cell, (position - cell).astype(np.float32)


def _levels(sigma: np.ndarray) -> np.ndarray:
    """Return the sigmas to blend: a map's own values if they are few, with a ladder if it is stretched between them."""
    values = np.unique(sigma).astype(float)
    least = max(values[0], 0.25)  # Narrower Gaussians are all a single pixel.
    if values[-1] <= least:
        return values[-1:]
    ladder = np.geomspace(least, values[-1], 1 + math.ceil(math.log(values[-1] / least, _LADDER)))
    return np.unique(np.concatenate([values if len(values) <= 12 else values[[0, -1]], ladder[1:-1]]))


def _numbers(values: ArrayLike | None, name: str, *dimensions: int) -> np.ndarray:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be made of numbers, not {values!r:.60}.") from None
    if array.ndim not in dimensions or not array.size:
        raise InputError(f"{name} must have {' or '.join(map(str, dimensions))} axes, but its shape is {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinite values. Replace them, for example with 0.")
    return array


def _prepared(kernels: np.ndarray) -> np.ndarray:
    totals = kernels.sum((1, 2), keepdims=True)
    if (totals <= 0.2 * np.abs(kernels).sum((1, 2), keepdims=True)).any():
        raise InputError("The PSF is all zeros, or mostly negative. It must hold the light that a point spreads to.")
    if any(map(_has_corner_origin, kernels)):
        raise InputError("The PSF's origin is at its corner. Move it to the centre with numpy.fft.fftshift.")
    odd = np.pad(kernels / totals, [(0, 0)] + [(0, 1 - size % 2) for size in kernels.shape[1:]])
    trimmed = _trimmed(odd)
    check_size(max(trimmed.shape[1:]), "The PSF")
    return trimmed / trimmed.sum((1, 2), keepdims=True)


def _has_corner_origin(taps: np.ndarray) -> bool:
    y, x = np.ix_(*(np.arange(size) - size // 2 for size in taps.shape))
    as_given, recentred = (np.sum(np.abs(t) * (y**2 + x**2)) for t in (taps, np.fft.fftshift(taps)))
    return bool(min(taps.shape) > 2 and taps[0, 0] >= 0.5 * taps.max() and recentred < 0.25 * as_given)


def _trimmed(kernels: np.ndarray) -> np.ndarray:
    cuts = []
    for axis in (2, 1):
        profile = np.abs(kernels).sum(axis)
        outside = np.cumsum(profile + profile[:, ::-1], axis=1).max(0)
        cut = int(np.sum(outside[: len(outside) // 2] < _NEGLIGIBLE))
        cuts.append(slice(cut, len(outside) - cut))
    return kernels[:, cuts[0], cuts[1]]


def check_size(side: int, name: str) -> None:
    if side > LARGEST:
        raise InputError(f"{name} is {side} px wide, but the limit is {LARGEST}. Crop it, or scale the scan down.")


def _half_maximum_width(taps: np.ndarray, zoom: int = 8) -> float:
    from scipy import ndimage

    fine = ndimage.zoom(np.pad(taps, 2), zoom, order=3, grid_mode=True, mode="grid-constant")
    return 2 * math.sqrt(np.sum(fine >= fine.max() / 2) / math.pi) / zoom
