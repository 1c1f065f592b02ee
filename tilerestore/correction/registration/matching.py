"""The global match: SIFT features, and the homography that most of them agree with."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.errors import InputError
from tilerestore.kernels.smoothing import fill_holes, smooth

_FEWEST, _PLENTY = 12, 50
_MOST_PAIRS, _MOST_FEATURES = 3, 4000
_REPEATS = 0.7  # Detail that is this like itself elsewhere is a pattern.
_BEND = 0.02  # How far, as a share of the capture's size, a match may lie from the homography.


class Match(NamedTuple):
    """A homography from reference to capture, and the points (y, x) in each that support it."""

    homography: np.ndarray
    reference: np.ndarray
    capture: np.ndarray


def project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


def fit_homography(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the least-squares homography between two sets of points (n, 2)."""
    scales = [
        np.array([[p.std(), 0, p[:, 0].mean()], [0, p.std(), p[:, 1].mean()], [0, 0, 1]]) for p in (source, target)
    ]
    a, b = (project(np.linalg.inv(scale), points) for scale, points in zip(scales, (source, target)))
    a, none = np.column_stack([a, np.ones(len(a))]), np.zeros((len(a), 3))
    equations = np.block([[a, none, -b[:, :1] * a], [none, a, -b[:, 1:] * a]])
    return scales[1] @ np.linalg.eigh(equations.T @ equations)[1][:, 0].reshape(3, 3) @ np.linalg.inv(scales[0])


def check_unique(references: Sequence[np.ndarray]) -> None:
    """Refuse references (channel, y, x) that all repeat themselves, since they match in many ways."""
    for image in references:
        grey = _grey(image)
        detail = grey - smooth(grey, 4.0)
        likeness = np.fft.irfft2(np.abs(np.fft.rfft2(detail, np.multiply(detail.shape, 2))) ** 2)
        lags = [np.minimum(np.arange(side), side - np.arange(side)) for side in likeness.shape]
        if likeness[np.maximum.outer(*lags) > 3].max(initial=0) < _REPEATS * likeness[0, 0]:
            return
    if np.ptp(references):
        raise InputError(
            "The reference repeats itself, so it matches the capture in many ways. For a chessboard or a grid of dots, "
            "leave the reference out and give --target. For anything else, use a chart."
        )


def find_match(references: Sequence[np.ndarray], captures: Sequence[np.ndarray], quick: bool) -> Match | None:
    """Match overviews (channel, y, x) of the most detailed pairs, at any rotation, and mirrored if need be.

    A `quick` search gives None unless plenty of features match at once.
    """
    greys = [[_grey(image) for image in images] for images in (references, captures)]
    if len(captures) > 2:  # What all captures share is the surface that they were shown on.
        shared = np.mean([grey / grey.mean() for grey in greys[1]], axis=0)
        greys[1] = [grey / (shared + 0.1 * shared.mean()) for grey in greys[1]]
    order = np.argsort([-np.std(grey - smooth(grey, 4.0)) for grey in greys[0]])[:_MOST_PAIRS]
    seen: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    best = 0
    for mirrored in (False, True):
        points: list[np.ndarray] = []
        for pair in order:
            seen[pair] = seen.get(pair) or _features(greys[1][pair], quick)
            where, what = _features(greys[0][pair][:, ::-1] if mirrored else greys[0][pair], quick)
            where[:, 1] = greys[0][pair].shape[1] - 1 - where[:, 1] if mirrored else where[:, 1]
            points.append(_matched(where, what, *seen[pair]))
            match = _consensus(np.concatenate(points), _BEND * max(greys[1][0].shape))
            if len(match.reference) >= _PLENTY:
                return match
            if quick:
                return None
        if (best := max(best, len(match.reference))) >= _FEWEST:
            return match
    if not any(len(where) for where, _ in seen.values()):
        raise InputError("The capture is blank: it shows no features to find the reference by. Check the exposure.")
    raise InputError(
        f"The reference was not found in the capture: only {best} features match. Check that they show the same "
        "picture, in focus, and that it fills at least a quarter of the capture's width."
    )


def _grey(image: np.ndarray) -> np.ndarray:
    grey = image.mean(0)
    grey = fill_holes(grey, np.isfinite(grey), 0)
    return grey - grey.min() + 1e-6 * (np.ptp(grey) or 1)


def _features(grey: np.ndarray, quick: bool) -> tuple[np.ndarray, np.ndarray]:
    from skimage.feature import SIFT

    # A linear capture is mostly dark. A gamma that centres its brighter half makes it look like the reference.
    scaled = np.minimum(grey / np.quantile(grey, 0.995), 1)
    middle = np.clip(np.median(scaled[scaled >= 0.3 * scaled.mean()]), 0.05, 0.5)
    sift = SIFT(upsampling=2 if max(grey.shape) < 400 and not quick else 1)
    try:
        sift.detect_and_extract(scaled ** np.float32(np.log(0.5) / np.log(middle)))
    except (RuntimeError, IndexError, ValueError):  # It raises when it finds no feature.
        return np.empty((0, 2)), np.empty((0, 128), np.float32)
    largest = np.argsort(-sift.sigmas, kind="stable")[:_MOST_FEATURES]
    roots = np.sqrt(sift.descriptors[largest] / np.maximum(sift.descriptors[largest].sum(1, keepdims=True), 1))
    return sift.positions[largest].astype(float), roots.astype(np.float32)


def _matched(where: np.ndarray, what: np.ndarray, other_where: np.ndarray, other_what: np.ndarray) -> np.ndarray:
    """Return rows (y, x, y, x) for features that are each other's nearest, and clearly so."""
    if min(len(what), len(other_what)) < 2:
        return np.empty((0, 4))
    distances = np.maximum(2 - 2 * what @ other_what.T, 0)
    nearest, (first, second) = distances.argmin(1), np.partition(distances, 1, axis=1)[:, :2].T
    clear = (first < 0.85**2 * second) & (distances.argmin(0)[nearest] == np.arange(len(what)))
    return np.unique(np.hstack([where[clear], other_where[nearest[clear]]]), axis=0)


def _consensus(points: np.ndarray, tolerance: float) -> Match:
    from skimage.measure import ransac
    from skimage.transform import AffineTransform

    source, target = points[:, :2], points[:, 2:]
    none = Match(np.eye(3), source[:0], target[:0])
    if len(points) < _FEWEST:
        return none
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of degenerate samples, and of finding nothing.
        agreeing = ransac(
            (source, target), AffineTransform, 3, tolerance, max_trials=3000, stop_probability=0.9999, rng=0
        )[1]
    for _ in range(5):  # The affine match grows outwards into a homography.
        if agreeing is None or agreeing.sum() < 6:
            return none
        homography = fit_homography(source[agreeing], target[agreeing])
        agreeing = np.linalg.norm(project(homography, source) - target, axis=1) < tolerance
    return Match(homography, source[agreeing], target[agreeing])
