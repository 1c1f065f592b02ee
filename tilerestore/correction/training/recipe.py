"""The order in which a chain's steps are fitted, and the sizes that are tried."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.training import screening
from tilerestore.correction.training.colour import fit_colour
from tilerestore.correction.training.local_fits import fit_filters
from tilerestore.correction.training.moments import Design
from tilerestore.correction.training.mosaic import read_mosaic
from tilerestore.correction.training.pairs import Pairs, held_out_at
from tilerestore.correction.training.shading import fit_shading
from tilerestore.correction.training.validation import choose
from tilerestore.errors import InputError
from tilerestore.tiling.running.progress import Progress
from tilerestore.window import Shape

_USUAL_UNKNOWNS, _MOST_UNKNOWNS, _MOST_WEIGHTS = 400, 3000, 2**28
_GLANCE = 100_000  # Pixels in a small mosaic.


@dataclass(frozen=True)
class Recipe:
    """The caller's choices, with one side for each of the chain's axes."""

    size: Shape | None
    cell: Shape | None
    separable: bool
    regularize: bool
    stages: Collection[str]
    forced: bool
    spatial_ndim: int
    progress: Progress | None

    def announce(self, stage: str) -> None:
        if self.progress:
            self.progress(stage, 0, 1)

    def check(self, pairs: Pairs, chain: Chain) -> None:
        if self.size and not all(side % 2 for side in self.size):
            raise InputError(f"size must be odd, so that a filter has a middle tap, not {self.size[-1]}.")
        unknowns = pairs.channels * max(math.prod(sizes[0]) for sizes in self._passes(pairs, chain))
        cells = math.prod(math.ceil(size / side) for size, side in zip(chain.shape, self._cell(chain)))
        if unknowns > _MOST_UNKNOWNS or unknowns * pairs.channels * cells > _MOST_WEIGHTS:
            raise InputError(
                f"{cells:,} filters of {unknowns:,} weights are past the limits of {_MOST_UNKNOWNS:,} a filter "
                f"and {_MOST_WEIGHTS:,} in all. Use a smaller size, a larger cell or separable filters."
            )

    def prepare(self, pairs: Pairs, chain: Chain) -> tuple[Pairs, Chain]:
        """Fit the stages before the filters, and find the dust."""
        mosaic = read_mosaic(pairs, chain, _GLANCE)
        screening.check_determined(mosaic, self.spatial_ndim)
        if {"tone", "flat"} & set(self.stages):
            self.announce("shading")
            chain = fit_shading(pairs, chain, read_mosaic(pairs, chain), self.stages, self.forced, self.spatial_ndim)
            mosaic = read_mosaic(pairs, chain, _GLANCE)
        if self.regularize and self.spatial_ndim == 2:
            pairs = replace(pairs, screen=replace(pairs.screen, dust=screening.find_dust(mosaic)))
        return pairs, chain

    def finish(self, pairs: Pairs, chain: Chain, hold_out: bool) -> Chain:
        """Fit the filters, and the colour stage after them."""
        for sizes in self._passes(pairs, chain):
            self.announce("fit")
            both = np.array(read_mosaic(pairs, chain, _GLANCE // 4)[:2], float)
            means, scales = np.nanmean(both, axis=(1, 3, 4)), np.nanstd(both, axis=(1, 3, 4))
            designs = [Design(size, means, np.where(scales > 0, scales, 1)) for size in sizes]
            choice = choose(pairs, chain, designs, self._cell(chain), self.cell is None, hold_out)
            choice = choice if self.regularize else replace(choice, shrinkage=0, pinned=False)
            chain = replace(chain, filters=(*chain.filters, fit_filters(pairs, chain, choice, hold_out, self.progress)))
        if "colour" not in self.stages:
            return chain
        mosaic = read_mosaic(pairs, chain, 6 * _GLANCE)
        usable = [~held_out_at((mosaic.rows, mosaic.columns), pair) for pair in range(len(mosaic.seen))]
        return replace(chain, colour=fit_colour(mosaic, np.array(usable), self.forced))

    def _passes(self, pairs: Pairs, chain: Chain) -> list[list[Shape]]:
        """Return the sizes to choose among for each filter in turn."""
        axes = range(len(chain.shape))[-self.spatial_ndim :]
        passes = []
        for used in [[axis] for axis in axes[::-1]] if self.separable else [list(axes)]:
            longest = min(11 if len(used) > 1 else 21, *(chain.shape[axis] // 3 for axis in used))
            sides = [
                (side,) * len(chain.shape)
                for side in range(3, longest + 1, 2)
                if pairs.channels * side ** len(used) <= _USUAL_UNKNOWNS
            ]
            chosen = [self.size] if self.size else sides or [(3,) * len(chain.shape)]
            passes.append([tuple(side if axis in used else 1 for axis, side in enumerate(size)) for size in chosen])
        return passes

    def _cell(self, chain: Chain) -> Shape:
        usual = max(16 if self.spatial_ndim == 3 else 32, 16 * math.ceil(max(chain.shape[-self.spatial_ndim :]) / 1024))
        cell = tuple(map(min, self.cell or (usual,) * len(chain.shape), chain.shape))
        return (chain.shape[0], cell[1]) if self.spatial_ndim == 1 else cell
