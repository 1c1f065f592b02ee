"""Chooses the filter's size, the cell and the shrinkage on cells that were left out, in a bounded sample.

Held-out pixels of the same cell would not do: they show the same content, so a filter that has learnt a blank cell's
blankness scores well on them and fails on the next page. A cell is instead predicted from the other pairs or, if there
are too few, from its neighbours alone.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilerestore.arrays import total
from tilerestore.correction.chain import Chain
from tilerestore.correction.training.moments import Design, solve, squared_error
from tilerestore.correction.training.pairs import Pairs
from tilerestore.errors import InputError
from tilerestore.tiling.running.schedulers import as_tasks, on_threads
from tilerestore.window import Shape, Window

_OPTIONS = ((0.03, True), (0.3, True), (3.0, True), (0.03, False))  # Shrinkage, and whether flat colours are pinned.
_PIN = 100.0
_ROUNDING = 1e-5  # Moments are float32. With no noise in the capture, their rounding would decide the finest weights.
_BLANK = 0.02  # The richness of a cell with nothing to teach.
_VARIED = 0.25  # The share of the reference's variance that a usual cell must hold to teach its own flat colours.
_MOST_BYTES = 2**27
_WORTHWHILE = 0.99  # A larger filter must leave less than this share of the error.


@dataclass(frozen=True)
class Choice:
    """What to fit in each cell."""

    design: Design
    cell: Shape
    overall: np.ndarray
    """The moments of an average cell."""
    shrinkage: float
    """How many average cells are added to each cell's pooled moments: 0 for none, and infinite for one filter."""
    pinned: bool = False
    """Whether every cell treats flat colours as the average cell does."""

    @functools.cached_property
    def prior(self) -> np.ndarray:
        """The moments that are added to every cell's."""
        design, prior = self.design, self.shrinkage * self.overall
        taps = np.arange(design.unknowns - 1)
        prior[taps, taps] += _ROUNDING * self.overall[taps, taps]
        if self.pinned:
            static, unknowns = design.static, design.unknowns
            pin = _PIN * self.overall[np.ix_(static, static)]
            prior[np.ix_(static, static)] += pin
            prior[static, unknowns:] += pin @ solve(self.overall, unknowns)[static]
        return prior.astype(np.float32)

    def richness(self, moments: np.ndarray) -> np.ndarray:
        """Return how much each cell counts. One with no detail would only teach the filter to blur."""
        count = self.design.unknowns - 1
        slopes = np.setdiff1d(np.arange(count), self.design.static)
        if not len(slopes):
            return np.ones((*moments.shape[:-2], 1, 1), np.float32)
        detail, usual = (
            each[..., slopes, slopes].sum(-1) / np.maximum(each[..., count, count], 1)
            for each in (moments, self.overall)
        )
        return np.square(np.minimum(2 * detail / usual, 1))[..., None, None].astype(np.float32)


def tent(distance: np.ndarray, width: int) -> np.ndarray:
    """Return how much a cell counts towards the fit of one this many cells away."""
    return np.maximum(1 - np.abs(distance) / (2 * width), 0)


def choose(
    pairs: Pairs, chain: Chain, designs: Sequence[Design], cell: Shape, may_widen: bool, hold_out: bool
) -> Choice:
    """Choose among `designs`, which grow, and between `cell` and, if allowed, twice that."""
    largest = designs[-1]
    counts = tuple(math.ceil(size / side) for size, side in zip(chain.shape, cell))
    folds = 2 if len(pairs) > 2 else 1
    side = 4 if may_widen else 3
    wanted = max(2 ** (19 if may_widen else 18) // math.prod(cell), 9 * side**2)  # At least three patches each way.
    most = min(_MOST_BYTES // (4 * folds * largest.unknowns**2), wanted, 600)

    def measure(cells: Window) -> np.ndarray:
        area = Window(*(tuple(np.multiply(corner, cell).tolist()) for corner in (cells.start, cells.stop)))
        held = area.grow(*largest.radius).clip(chain.shape)
        both, numbers = pairs.read(chain, held), range(len(pairs))
        return np.stack(
            [largest.moments(both[k::folds], held, cell, cells, hold_out, numbers[k::folds]) for k in range(folds)]
        )

    patches = as_tasks(measure, _patches(counts, most, side), "validate")
    cells = [patch.reshape(-1, *patch.shape[-2:]) for patch in patches]
    pixels = np.concatenate([each[:, largest.unknowns - 1, largest.unknowns - 1] for each in cells])
    if pixels.sum() < 2 * designs[0].unknowns:
        raise InputError(
            f"Only {pixels.sum():.0f} pixels can be used, which cannot determine {designs[0].unknowns} weights. "
            "The rest are clipped or not covered. Capture a larger chart without clipping, or choose a smaller size."
        )
    whole, half = (np.sum([each[::step].sum(0, dtype=float) for each in cells], axis=0) for step in (1, 2))
    # On one mostly blank page, nothing can tell what the device does in a place from what happened to be shown there.
    richness = np.concatenate([Choice(largest, cell, whole, 0).richness(each).ravel() for each in cells])
    blank = folds == 1 and np.quantile(richness[pixels > 0], 0.35) < _BLANK
    design = designs[len(designs) // 2] if blank or len(pixels) == 1 else _best_design(designs, half, whole - half)
    used = np.ix_(*(design.within(largest),) * 2)
    choice = Choice(design, cell, whole[used] * folds / np.count_nonzero(pixels), math.inf)
    if blank:
        return choice
    if design is not largest:
        patches = [patch[..., *used] for patch in patches]  # type: ignore[arg-type]
    return _best_locality(choice, patches, (1, 2) if may_widen else (1,))


def _patches(counts: Shape, most: int, side: int) -> list[Window]:
    """Return all the cells if they are few, or else square patches of them, evenly spread."""
    if math.prod(counts) <= most:
        return [Window.whole(counts)]
    shape = [min(side, count) for count in counts]
    room = [count // length for count, length in zip(counts, shape)]
    while math.prod(room) * math.prod(shape) > max(1.3 * most, math.prod(shape)):
        room[int(np.argmax(np.divide(room, counts) * (np.array(room) > 1)))] -= 1
    starts = [
        [int((k + 0.5) * count / n - length / 2) for k in range(n)] for count, n, length in zip(counts, room, shape)
    ]
    return [Window.whole(shape).shift(start) for start in itertools.product(*starts)]


def _best_design(designs: Sequence[Design], *halves: np.ndarray) -> Design:
    errors = []
    for design in designs:
        first, second = (half[np.ix_(*(design.within(designs[-1]),) * 2)] for half in halves)
        errors.append(sum(squared_error(b, solve(a, design.unknowns)) for a, b in ((first, second), (second, first))))
    return next(
        design
        for design, error in zip(designs, errors)
        if error * _WORTHWHILE <= max(min(errors), 0) or error == min(errors)
    )


def _best_locality(choice: Choice, patches: Sequence[np.ndarray], widths: Sequence[int]) -> Choice:
    """Score each option on some of the cells of `patches`, which are (fold of pairs, *cells, feature, feature)."""
    unknowns, folds = choice.design.unknowns, len(patches[0])
    count, axes = unknowns - 1, sum(size > 1 for size in patches[0].shape[1:-2])
    places = [
        (patch, index) for patch in patches for index in np.ndindex(patch.shape[:-2]) if patch[index][count, count]
    ]
    if len(places) < 2 * folds:
        return choice
    varied = np.median([_variance(patch[index], count) for patch, index in places]) > _VARIED * _variance(
        choice.overall, count
    )
    options = [(width, *option) for width in widths for option in _OPTIONS if option[1] or varied or folds > 1]
    means = [
        total(patch[k].reshape(-1, *choice.overall.shape).sum(0, dtype=float) for patch in patches)
        * folds
        / len(places)
        for k in range(folds)
    ]
    priors = [
        [replace(choice, overall=mean, shrinkage=shrinkage, pinned=pinned).prior for _, shrinkage, pinned in options]
        for mean in means
    ]
    one_filter = [solve(mean, unknowns) for mean in means]

    def errors(place: tuple[np.ndarray, Shape]) -> np.ndarray:
        patch, (fold, *index) = place
        other, around = (fold + 1) % folds, {}
        for width in widths:
            near = (
                Window.whole([1] * len(index)).shift(index).grow(*(2 * width - 1,) * len(index)).clip(patch.shape[1:-2])
            )
            cells = patch[other][near.slices]
            weights: Any = math.prod(
                np.ix_(*(tent(np.arange(a, b) - i, width) for a, b, i in zip(near.start, near.stop, index)))
            )
            weights[tuple(np.subtract(index, near.start))] = folds > 1
            weights = weights.astype(np.float32).ravel() * choice.richness(cells).ravel() / width**axes
            around[width] = (weights @ cells.reshape(len(weights), -1)).reshape(choice.overall.shape)
        local = solve(np.array([around[width] + prior for (width, *_), prior in zip(options, priors[other])]), unknowns)
        return squared_error(patch[(fold, *index)], np.array([one_filter[other], *local]))

    # Cells with much detail say most about a filter, but the others must not be made worse.
    places.sort(key=lambda place: -float(place[0][place[1]][0, 0]))
    scored = 20 * (len(widths) * folds) ** 2 // (2 if folds * len(widths) > 2 else 1)
    picked = sorted({int(len(places) * (k / scored) ** 1.5) for k in range(scored)})
    unchanged, *local = np.sum(on_threads(errors, (places[k] for k in picked)), axis=0)
    if min(local) >= 0.998 * unchanged:
        return choice
    width, shrinkage, pinned = options[int(np.argmin(local))]
    return Choice(
        choice.design, tuple(side * width for side in choice.cell), choice.overall * width**axes, shrinkage, pinned
    )


def _variance(moments: np.ndarray, count: int) -> float:
    """Return the variance of the reference's pixels, whose features follow the one at `count`."""
    pixels, sums, squares = moments[count, count], moments[count, count + 1 :], np.diag(moments)[count + 1 :]
    return float(np.mean(squares / pixels - np.square(sums / pixels)))
