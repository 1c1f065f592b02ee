"""Local means at several scales, and filling holes with them."""

import functools

import numpy as np

from tilerestore.kernels.filters import Filter, gaussian_taps
from tilerestore.window import Shape


@functools.lru_cache(16)
def _smoother(sigma: float) -> Filter:
    return Filter(gaussian_taps(sigma, reach=2.5))


def smooth(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return a Gaussian local mean of the same shape, mirroring the edges."""
    smoother = _smoother(sigma)
    return smoother(np.pad(image, len(smoother.taps) // 2, "symmetric"))


def halved(image: np.ndarray) -> np.ndarray:
    """Return the means of 2 x 2 pixels, repeating an odd last row or column."""
    if image.shape[0] % 2 or image.shape[1] % 2:
        image = np.pad(image, [(0, size % 2) for size in image.shape], "edge")
    rows = image[::2] + image[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) * np.float32(0.25)


def doubled(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Undo `halved`, smoothly."""
    return smooth(image.repeat(2, 0).repeat(2, 1)[: shape[0], : shape[1]], 1.0)


def widely(image: np.ndarray, sigma: float = 3.0) -> np.ndarray:
    """Return a local mean over four times `sigma`, computed at a quarter of the size."""
    half = halved(image)
    return doubled(doubled(smooth(halved(half), sigma), half.shape), image.shape)


def fill_holes(image: np.ndarray, known: np.ndarray, default: float) -> np.ndarray:
    """Replace the pixels that are not `known` by the mean of the nearest that are, or by `default` if none is."""
    if not known.any():
        return np.full(image.shape, default, np.float32)
    values = np.where(known, image, 0).astype(np.float32)
    if known.all():
        return values
    share = halved(known.astype(np.float32))
    coarse = fill_holes(halved(values) / np.maximum(share, 0.25), share > 0, default)
    return np.where(known, values, doubled(coarse, image.shape))
