"""Scores a chain on the held-out pixels of every pair, a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.report import Report
from tilerestore.correction.training.mosaic import read_mosaic
from tilerestore.correction.training.pairs import Pairs, held_out
from tilerestore.correction.training.screening import glance
from tilerestore.correction.warp import outside
from tilerestore.errors import InputError
from tilerestore.tiling.running.schedulers import as_tasks
from tilerestore.window import Window

_MAP_SIDE, _CROP = 64, 160
_FOLDS = 3
_TILE = {2: 512, 3: 64}


def score(pairs: Pairs, chain: Chain, residual_map: np.ndarray | None) -> Report:
    """Return the report, or refuse a chain that is no better than none.

    "Before" is the capture on the reference's grid, with the best gain and offset for each channel.
    """
    bare, area = chain.moving(), chain.shape[-2:]
    step = max(math.ceil(max(area) / _MAP_SIDE), 16)
    counts = tuple(math.ceil(size / step) for size in area)
    clean = replace(pairs, screen=replace(pairs.screen, dust=None))
    # Without a warp, there is nothing beyond the border for the filters to read.
    inner = Window.whole(chain.shape).grow(*(() if chain.warp else chain.reach(Window.whole(chain.shape)).start))

    def measure(tile: Window) -> tuple[np.ndarray, np.ndarray, int]:
        products, cells = np.zeros((pairs.channels, 3, 3)), np.zeros((2, math.prod(counts)))
        for pair, ((after, shown), (before, _)) in enumerate(zip(clean.read(chain, tile), clean.read(bare, tile))):
            at = np.nonzero(held_out(tile, pair))
            values = np.array([images[:, *at] for images in (after, before, shown)], float)
            kept = np.isfinite(values).all((0, 1))
            after, before, shown = values[..., kept]
            terms = np.stack([np.ones_like(before), before, shown], 1)
            products += terms @ terms.swapaxes(1, 2)
            cell = (at[-2][kept] + tile.start[-2]) // step * counts[1] + (at[-1][kept] + tile.start[-1]) // step
            cells += [
                np.bincount(cell, weights, cells.shape[1]) for weights in (None, np.square(after - shown).mean(0))
            ]
        uncovered = outside(chain.warp, tile, chain.frame) if chain.warp else None
        return products, cells, 0 if uncovered is None else int(uncovered.sum())

    tiles = [tile & inner for _, tile in inner.cells((_TILE[len(chain.shape)],) * len(chain.shape))]
    products, (count, squares), uncovered = (np.sum(each, axis=0) for each in zip(*as_tasks(measure, tiles, "score")))
    if count.sum() < 4:
        raise InputError("Too few pixels are left to check the fit on. Use a larger chart, or a smaller size.")
    means = products[:, 0] / count.sum()
    moments = products / count.sum() - means[:, :, None] * means[:, None]
    gains = moments[:, 1, 2] / np.maximum(moments[:, 1, 1], 1e-300)
    spread, after = math.sqrt(moments[:, 2, 2].mean()), math.sqrt(squares.sum() / count.sum())
    before = math.sqrt(max(np.mean(moments[:, 2, 2] - gains * moments[:, 1, 2]), 0))
    _check_gain(before, after, spread)
    sides = tuple(map(min, chain.shape, (1, _CROP, _CROP)[-len(chain.shape) :]))
    crop = Window.whole(sides).shift([(size - side) // 2 for size, side in zip(chain.shape, sides)])
    unscreened = replace(pairs, screen=replace(clean.screen, clipped_at=(-np.inf, np.inf)))
    corrected, captured = (
        unscreened.read(each, crop).reshape(len(pairs), 2, pairs.channels, *crop.shape[-2:]) for each in (chain, bare)
    )
    pair = int(np.argmax(np.nan_to_num(corrected[:, 1]).std((1, 2, 3))))
    matched = (captured[pair, 0] - means[:, 1, None, None]) * gains[:, None, None] + means[:, 2, None, None]
    nodes = np.moveaxis(np.indices(counts), 0, -1) * step + (step - 1) / 2
    positions = chain.warp.at(nodes) if chain.warp else np.zeros(nodes.shape)
    with np.errstate(invalid="ignore"):
        error_map = np.sqrt(squares / count).reshape(counts)
    return Report(
        error_before=before,
        error_after=after,
        coverage=float(1 - uncovered / math.prod(chain.shape)),
        error_map=error_map.astype(np.float32),
        residual_map=residual_map,
        coverage_map=np.all((positions >= -0.5) & (positions <= np.subtract(chain.frame[-2:], 0.5)), axis=-1),
        crops=np.array([matched, *corrected[pair]], np.float32),
    )


def error_elsewhere(pairs: Pairs, fit: Callable[[Pairs], Chain]) -> float | None:
    """Return the error on pairs that `fit` did not see, or None if too few have detail. Blank ones only teach."""
    spreads = np.array([np.nanstd(glance([each]), axis=(1, 2, 3)).mean() for each in pairs.references])
    if len(pictures := np.flatnonzero(spreads > 0.1 * spreads.max()).tolist()) < _FOLDS:
        return None
    errors = []
    for fold in range(_FOLDS):
        out = pictures[fold::_FOLDS]
        try:
            chain = fit(pairs.chosen([n for n in range(len(pairs)) if n not in out]))
        except InputError:
            return None
        # Clipped pixels count too, since a user's pictures will have them.
        unscreened = replace(pairs.chosen(out), screen=replace(pairs.screen, clipped_at=(-np.inf, np.inf)))
        mosaic = read_mosaic(unscreened, chain)
        errors += [np.sqrt(np.nanmean(np.square(each))) for each in mosaic.seen - mosaic.shown]
    return float(np.mean(errors))


def _check_gain(before: float, after: float, spread: float) -> None:
    if before > 0.95 * spread and after > 0.9 * spread:
        raise InputError(
            "The capture does not predict the reference: it is blank, unrelated or out of register. "
            "Check that each pair shows the same picture, and let the fit register them."
        )
    if after > 1.02 * before + 1e-3 * spread:
        raise InputError(
            f"The corrector is worse than none on held-out pixels: its error is {after:.3g}, against {before:.3g}. "
            "Let the fit regularise, or use a smaller size, a larger cell or a more detailed chart."
        )
