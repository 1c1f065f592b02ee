"""Local means at several scales, and filling holes with them."""

import functools

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.filters import Filter, gaussian_taps
from tilerestore.kernels.jit import Rows, kernel
from tilerestore.kernels.simd import LANES, load, store
from tilerestore.window import Shape


@functools.lru_cache(16)
def _smoother(sigma: float) -> Filter:
    return Filter(gaussian_taps(sigma, reach=2.5))


@kernel
def _mirror(margin: int, image: Rows) -> None:
    """Fill an image's margin with the mirror image of what is inside it, as often as that takes."""
    height, width = len(image) - 2 * margin, image.shape[1] - 2 * margin
    for step in range(margin):
        back = 2 * (step % width) + 1
        for y in range(margin, margin + height):
            image[y, margin - 1 - step] = image[y, margin - 1 - step + back]
            image[y, margin + width + step] = image[y, margin + width + step - back]
    for step in range(margin):
        back = 2 * (step % height) + 1
        for x in range(0, image.shape[1], LANES):
            store(image, (margin - 1 - step, x), load(image, (margin - 1 - step + back, x)))
            store(image, (margin + height + step, x), load(image, (margin + height + step - back, x)))


def smooth(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return a Gaussian local mean of the same shape, mirroring the edges."""
    smoother = _smoother(sigma)
    margin = len(smoother.taps) // 2
    padded = simd.empty(*(side + 2 * margin for side in image.shape))
    padded[margin : margin + len(image), margin : margin + image.shape[1]] = image
    _mirror(margin, padded)
    return smoother(padded)


def halved(image: np.ndarray) -> np.ndarray:
    """Return the means of 2 x 2 pixels, repeating an odd last row or column."""
    if image.shape[0] % 2 or image.shape[1] % 2:
        image = np.pad(image, [(0, size % 2) for size in image.shape], "edge")
    rows = image[::2] + image[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) * np.float32(0.25)


def repeated(image: np.ndarray) -> np.ndarray:
    """Make each pixel 2 x 2. `numpy.repeat` is slow along a row."""
    return np.stack([image, image], -1).reshape(len(image), -1).repeat(2, 0)


def doubled(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Undo `halved`, smoothly."""
    return smooth(repeated(image)[: shape[0], : shape[1]], 1.0)


def widely(image: np.ndarray, sigma: float = 3.0) -> np.ndarray:
    """Return a local mean over four times `sigma`, computed at a quarter of the size."""
    half = halved(image)
    return doubled(doubled(smooth(halved(half), sigma), half.shape), image.shape)


def least_within(image: np.ndarray, side: int) -> np.ndarray:
    """Return the minimum over a square of odd `side`. Doubling a span is several times faster than SciPy's filter."""
    least, span = np.pad(image, side // 2, "edge"), 1
    while span < side:
        step = min(span, side - span)
        least = np.minimum(least[step:], least[:-step])
        least, span = np.minimum(least[:, step:], least[:, :-step]), span + step
    return least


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
