"""Compares a reference with its warped capture, pixel by pixel, whatever the device did to tone, shading and colour."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.jit import Rows, RowStack, kernel
from tilerestore.kernels.simd import LANES, add_products, load, load_many, store_many
from tilerestore.kernels.smoothing import smooth

_NEAR, _FAR = 1.0, 5.0


class Weight(NamedTuple):
    """1 at valid pixels and 0 elsewhere, and what turns a local mean of weighted pixels into one of valid pixels."""

    values: np.ndarray
    near: np.ndarray
    far: np.ndarray

    @classmethod
    def of(cls, valid: np.ndarray) -> Weight:
        values = simd.filled(valid)
        return cls(values, *(1 / np.maximum(smooth(values, sigma), 1e-3) for sigma in (_NEAR, _FAR)))


def features(images: np.ndarray, weight: Weight, black: float, slight: float) -> list[np.ndarray]:
    """Return each image's fine detail over its local contrast. Differences below `slight` are too small to matter."""
    values = np.where(weight.values > 0, images, black)
    if len(images) > 2:  # A patterned surface multiplies every capture alike, so it cancels between their logs.
        values = np.log(np.maximum(values - black, 0) + 3 * slight)
        values, slight = values - values.mean(0), 0.03
    found = []
    for image in values * weight.values:
        detail = smooth(image, _NEAR) * weight.near - smooth(image, _FAR) * weight.far
        contrast = np.sqrt(smooth(np.square(detail) * weight.values, _FAR) * weight.far + np.float32(slight) ** 2)
        found.append(np.divide(detail, contrast, out=simd.empty(*image.shape)))
    return found


@kernel
def add_moments(ours: Rows, theirs: Rows, weight: Rows, own: int, sums: RowStack) -> None:
    """Add yy, yx, xx, ye, xe and ee to the first planes of `sums`, and rc, rr and cc to those from `own` on.

    r and c are the two features, e is their difference, and y and x are their slopes. The rim has no weight.
    """
    plane = sums.strides[0] // 4
    for row in range(1, len(ours) - 1):
        for left in range(0, ours.shape[1], LANES):
            at, share = (row, left), load(weight, (row, left))
            r, c = share * load(ours, at), share * load(theirs, at)
            y = load(ours, (row + 1, left)) - load(ours, (row - 1, left))
            y = 0.25 * share * (y + load(theirs, (row + 1, left)) - load(theirs, (row - 1, left)))
            x = load(ours, (row, left + 1)) - load(ours, (row, left - 1))
            x = 0.25 * share * (x + load(theirs, (row, left + 1)) - load(theirs, (row, left - 1)))
            e, found = r - c, load_many(sums, (0, row, left), plane, 6)
            store_many(sums, (0, row, left), plane, add_products(found, (y, y, x, y, x, e), (y, x, x, e, e, e)))
            three = load_many(sums, (own, row, left), plane, 3)
            store_many(sums, (own, row, left), plane, add_products(three, (r, r, c), (c, r, c)))
