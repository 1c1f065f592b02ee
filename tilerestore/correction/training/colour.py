"""Fits the stage after the filters: what is left of the colour error, as a polynomial."""

import numpy as np

from tilerestore.correction.stages import Colour, monomials
from tilerestore.correction.training.mosaic import Mosaic

_WORTHWHILE = 0.97


def fit_colour(mosaic: Mosaic, usable: np.ndarray, forced: bool) -> Colour | None:
    """Fit to the `usable` pixels, unless a fit to half of the mosaic's squares does not help the other half."""
    usable = usable & np.isfinite(mosaic.seen).all(1) & np.isfinite(mosaic.shown).all(1)
    pair, y, x = np.nonzero(usable)
    seen, shown = (images[pair, :, y, x].T.astype(float) for images in (mosaic.seen, mosaic.shown))
    if len(pair) < 1000:
        return None
    margin = 0.1 * np.ptp(shown, axis=1) + 1e-30
    low, high = shown.min(1) - margin, shown.max(1) + margin
    terms, misses = np.array(monomials(seen, low, high)).T, (shown - seen).T

    def fitted(pixels: np.ndarray | slice) -> np.ndarray:
        part = terms[pixels]
        return np.linalg.solve(part.T @ part + 1e-4 * len(terms) * np.eye(part.shape[1]), part.T @ misses[pixels])

    half, left = (pair + y // 48 + x // 48) % 2 == 0, misses.copy()
    for side in (half, ~half):
        left[side] -= terms[side] @ fitted(~side)
    # A polynomial also gains by clamping the overshoot at a chart's edges, which does not carry over to other pictures.
    # A real colour error is still there in the means of small squares.
    square = np.unique((pair * 2**20 + y // 8) * 2**20 + x // 8, return_inverse=True)[1]
    before, after = (
        sum(np.sum(np.square(np.bincount(square, each))) for each in errors.T) for errors in (misses, left)
    )
    if not forced and (after >= 0.9 * before or np.sum(np.square(left)) >= _WORTHWHILE * np.sum(np.square(misses))):
        return None
    return Colour(*(values.astype(np.float32, order="C") for values in (fitted(np.s_[:]), low, high)))
