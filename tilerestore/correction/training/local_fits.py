"""The local least-squares fits. They are independent, so they map over tiles with halos."""

from __future__ import annotations

import itertools
import math
from typing import Any

import dask
import dask.array as da
import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.filter_field import FilterField
from tilerestore.correction.mesh import Grid, Mesh
from tilerestore.correction.training.moments import solve
from tilerestore.correction.training.pairs import Pairs
from tilerestore.correction.training.validation import Choice, tent
from tilerestore.tiling.lazy import lazy_outputs
from tilerestore.tiling.plan import make_plan
from tilerestore.tiling.running.progress import Progress
from tilerestore.window import Shape, Window

ROOM = "tilerestore.room-for-tiles"  # In Dask's configuration: the bytes that a group of tiles may take.
_TILE_BYTES = 2**25
_GROUP = 4  # Tiles each way. map_overlap may hold every tile that it is asked for, so they are fitted in groups.
_SOLVED_TOGETHER = 16
_LEADING = 3  # The pair, the side and the channel.


def fit_filters(
    pairs: Pairs, chain: Chain, choice: Choice, hold_out: bool, progress: Progress | None = None
) -> FilterField:
    """Fit what follows `chain`, in every cell."""
    design = choice.design
    fits = lazy_fits(pairs, chain, choice, hold_out)
    tile_bytes = 8 * len(pairs) * design.channels * math.prod(_tile(chain.shape, choice, _halo(choice), len(pairs)))
    side = int(np.clip(math.sqrt(dask.config.get(ROOM, math.inf) / tile_bytes) - 2, 1, _GROUP))
    rows, columns = (range(0, count, side) for count in fits.numblocks[-2:])
    parts: list[list[np.ndarray]] = [[] for _ in rows]
    for done, (top, left) in enumerate(itertools.product(rows, columns), 1):
        group = (slice(None),) * (fits.ndim - 2) + (slice(top, top + side), slice(left, left + side))
        parts[top // side].append(fits.blocks[group].compute())
        if progress:
            progress("fit", done, len(rows) * len(columns))
    found = np.moveaxis(np.block(parts)[0], (0, 1), (-2, -1))
    if math.isinf(choice.shrinkage):
        total = found.sum(tuple(range(len(chain.shape))), keepdims=True, dtype=float)
        return FilterField(
            Mesh(Grid.of_cells(chain.shape, chain.shape), design.weights(solve(total, design.unknowns))), design.size
        )
    grid = Grid.of_cells(chain.shape, choice.cell)
    return FilterField(Mesh(grid, np.ascontiguousarray(found[Window.whole(grid.counts).slices])), design.size)


def lazy_fits(pairs: Pairs, chain: Chain, choice: Choice, hold_out: bool) -> da.Array:
    """Return each cell's filter as (1, output, weight, *cells); or for one filter, each tile's moments."""
    design, overall = choice.design, math.isinf(choice.shrinkage)
    halo = _halo(choice)
    tile = _tile(chain.shape, choice, halo, len(pairs))
    job = pairs.job(chain, tile)
    (both,) = lazy_outputs(job, make_plan(job, {"tile": 1}))
    halo = tuple(depth * (count > 1) for depth, count in zip(halo, both.numblocks[_LEADING:]))
    each = (
        (*choice.overall.shape, *(1,) * len(tile))
        if overall
        else (design.channels, design.unknowns, *np.floor_divide(tile, choice.cell).tolist())
    )
    return da.map_overlap(
        _fit_tile,
        both,
        depth=(0,) * _LEADING + halo,
        boundary="none",
        trim=False,
        allow_rechunk=False,
        chunks=(1, *each),
        meta=np.empty((0,) * both.ndim, np.float32),
        token="fit",
        choice=choice,
        tile=tile,
        halo=halo,
        hold_out=hold_out,
    )


def _halo(choice: Choice) -> Shape:
    pooled = 0 < choice.shrinkage < math.inf
    return tuple(radius + side * pooled for radius, side in zip(choice.design.radius, choice.cell))


def _tile(shape: Shape, choice: Choice, halo: Shape, pairs: int) -> Shape:
    """Return whole cells whose pixels and moments fit in memory, in tiles that divide the image evenly."""
    counts = [math.ceil(size / side) for size, side in zip(shape, choice.cell)]
    cell_bytes = 4 * choice.overall.size + 16 * pairs * choice.design.channels * math.prod(choice.cell)
    most = int((_TILE_BYTES / cell_bytes) ** (1 / max(sum(count > 1 for count in counts), 1)))
    least = [math.ceil(depth / side) for depth, side in zip(halo, choice.cell)]
    cells = [max(math.ceil(count / math.ceil(count / max(most, 1))), floor) for count, floor in zip(counts, least)]
    return tuple(count * side for count, side in zip(cells, choice.cell))


def _fit_tile(
    both: np.ndarray, choice: Choice, tile: Shape, halo: Shape, hold_out: bool, block_id: Any = None
) -> np.ndarray:
    # block_info would describe the array with its halos, so the position comes from the block's number.
    design, start = choice.design, np.multiply(block_id[_LEADING:], tile)
    held = Window.whole(both.shape[_LEADING:]).shift(np.maximum(start - halo, 0).tolist())
    if math.isinf(choice.shrinkage):
        found = design.moments(both, held, tile, Window.whole([1] * len(tile)).shift(block_id[_LEADING:]), hold_out)
        return np.moveaxis(found, (-2, -1), (0, 1))[None]
    cells = Window.whole(np.floor_divide(tile, choice.cell).tolist()).shift((start // choice.cell).tolist())
    around = cells.grow(*(int(choice.shrinkage > 0 and depth > 0) for depth in halo))
    moments = design.moments(both, held, choice.cell, around, hold_out)
    if choice.shrinkage:
        moments *= choice.richness(moments)
    found = np.empty((*cells.shape, design.channels, design.unknowns), np.float32)
    for index in np.ndindex(cells.shape[:-1]):
        row = _pooled_row(moments, np.add(index, cells.start[:-1]) - around.start[:-1], choice)[
            cells[-1:].within(around[-1:])
        ]
        for first in range(0, len(row), _SOLVED_TOGETHER):
            part = np.s_[first : first + _SOLVED_TOGETHER]
            found[index][part] = design.weights(solve(row[part], design.unknowns))
    return np.moveaxis(found, (-2, -1), (0, 1))[None]


def _pooled_row(moments: np.ndarray, index: np.ndarray, choice: Choice) -> np.ndarray:
    """Return one row of cells' moments, shrunk towards their neighbours' and the whole image's."""
    unknowns = choice.design.unknowns
    if not choice.shrinkage:
        row = moments[tuple(index)]
        # A cell with fewer pixels than weights has no solution of its own.
        return np.where(
            row[:, unknowns - 1 : unknowns, unknowns - 1 : unknowns] < unknowns,
            row + choice.overall.astype(np.float32),
            row,
        )
    neighbour = np.float32(tent(np.array(1), 1))
    for at in index:
        pooled = moments[at].copy()
        for other in (at - 1, at + 1):
            if 0 <= other < len(moments):
                pooled += neighbour * moments[other]
        moments = pooled
    row = moments + choice.prior
    row[1:] += neighbour * moments[:-1]
    row[:-1] += neighbour * moments[1:]
    return row
