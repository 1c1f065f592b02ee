"""The dense warp: Lucas-Kanade steps pooled over all pairs, from coarse to fine, a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore.correction.mesh import Grid, Mesh
from tilerestore.correction.registration.comparing import Weight, add_moments, features
from tilerestore.correction.registration.matching import Match, check_unique, find_match, project
from tilerestore.correction.registration.thin_plate import Measured, best_stiffness, smooth_field
from tilerestore.correction.warp import footprint, outside, resample
from tilerestore.errors import InputError
from tilerestore.io.raster import ArrayRaster, Raster
from tilerestore.kernels import simd
from tilerestore.kernels.smoothing import smooth
from tilerestore.tiling.binning import Binned, binned, overview
from tilerestore.tiling.running.schedulers import as_tasks, on_threads, with_one_blas_thread
from tilerestore.window import Shape, Window

_COARSEST_SIDE, _HELD_SIDE = 200, 1200
_MATCHING = ((360, True), (720, False))  # The side of the overviews to match, and whether only quickly.
_CELL, _MOST_CELLS, _MOST_BINNED_CELLS = 8, 100, 80
_MOST_BINNED = 4  # A large chart is placed to a fiftieth of a pixel at this binning, so it is never matched finer.
_TILE, _HALO = 640, 24
_LEAST_AGREEMENT = 0.4


class Registration(NamedTuple):
    """Each reference pixel's position in the capture, and how well that is known."""

    warp: Mesh
    scale: float
    """Capture pixels to a reference pixel."""
    residual: Mesh
    """What each cell still measures as displaced, in reference pixels; NaN where it has too little detail."""
    failed: np.ndarray
    """1 at the nodes where the pictures do not agree, 0 where they do, and NaN where the references are blank."""


@dataclass
class _Level:
    """The pairs with the reference binned by `factor`, and the captures by `capture_factor`."""

    references: Sequence[Raster]
    captures: Sequence[Raster]
    factor: int
    capture_factor: int
    floors: np.ndarray
    """For the references and the captures: each channel's black, and a difference that is too small to matter."""

    def __post_init__(self) -> None:
        self.shape = self.references[0].shape[-2:]
        self.cell = max(_CELL, math.ceil(max(self.shape) / (_MOST_CELLS if self.factor == 1 else _MOST_BINNED_CELLS)))
        whole = [size * self.factor for size in self.shape]
        self.grid = Grid.of_cells(whole, (self.cell * self.factor,) * 2, rim=1)

    def measure(self, positions: np.ndarray) -> np.ndarray:
        """Return `_cell_sums` at every node, with the nodes at these positions in the capture."""
        warp = Mesh(self.grid.binned(self.factor), (positions + 0.5) / self.capture_factor - 0.5)
        side = max(_TILE // len(self.captures) ** 0.5 // self.cell, 1) * self.cell
        tiles = list(Window.whole(self.shape).cells((int(side),) * 2))
        sums = np.zeros((*self.grid.counts, 6 + 3 * len(self.captures)))

        def measure_tile(item: tuple[Shape, Window]) -> np.ndarray:
            return self._cell_sums(warp, item[1].clip(self.shape))

        # Overviews are quicker to match here than to send to a cluster.
        is_held = any(isinstance(each[0], ArrayRaster) for each in (self.references, self.captures))
        for (_, tile), found in zip(
            tiles, on_threads(measure_tile, tiles) if is_held else as_tasks(measure_tile, tiles, "register")
        ):
            sums[Window.whole(found.shape[:2]).shift([a // self.cell + 1 for a in tile.start]).slices] = found
        return sums

    def _cell_sums(self, warp: Mesh, tile: Window) -> np.ndarray:
        """Return each cell's means of what `add_moments` sums."""
        window, frame = tile.grow(_HALO, _HALO).clip(self.shape), self.captures[0].shape[-2:]
        held, channels = footprint(warp, window, frame, 1), Window.whole(self.captures[0].shape[:1])
        seen = np.array([resample(each.read(channels + held), held, warp, window, 1) for each in self.captures])
        shown = np.array([each.read(channels + window) for each in self.references], np.float32)
        valid = np.isfinite(seen).all((0, 1)) & np.isfinite(shown).all((0, 1))
        if (uncovered := outside(warp, window, frame)) is not None:
            valid &= ~uncovered
        valid[:2], valid[-2:], valid[:, :2], valid[:, -2:] = False, False, False, False
        sums, weight = simd.zeros(6 + 3 * len(seen), *window.shape), Weight.of(valid)
        for c in range(seen.shape[1]):
            ours, theirs = (
                features(images[:, c], weight, *floors[:, c]) for images, floors in zip((shown, seen), self.floors)
            )
            for pair in range(len(seen)):
                add_moments(ours[pair], theirs[pair], weight.values, 6 + 3 * pair, sums)
        cells = Window(
            tile.start, tuple(a + -(-size // self.cell) * self.cell for a, size in zip(tile.start, tile.shape))
        )
        return np.moveaxis(binned(cells.take(sums, window, "constant"), self.cell), 0, -1)


def _floors(images: Sequence[np.ndarray]) -> np.ndarray:
    low, high = np.nanquantile(
        np.concatenate([image[:, ::2, ::2].reshape(len(image), -1) for image in images], 1), [0.001, 0.999], axis=1
    )
    return np.array([low, 0.01 * np.maximum(high - low, 1e-30)], np.float32)


def _measured(sums: np.ndarray, field: np.ndarray, factor: int) -> Measured:
    """Weight each cell by how well its pictures agree, and scale the whole to a mean precision of 1."""
    detail = sums[..., 0] + sums[..., 2]
    weight = 1 / (sums[..., 5] + np.average(sums[..., 5], weights=detail + 1e-30) + 1e-12)
    weight /= max(np.mean(weight * detail) / 2, 1e-30)
    precision = sums[..., [[0, 1], [1, 2]]] * weight[..., None, None]
    return Measured(
        precision, np.einsum("yxij,yxj->yxi", precision, field) + factor * sums[..., 3:5] * weight[..., None]
    )


def _first_field(match: Match, shape: Shape) -> Mesh:
    """Bend the homography to the matched features, trusting less those that stay far from it."""
    grid = Grid.of_cells(shape, (math.ceil(max(shape) / 20),) * 2, rim=1)
    shifts = project(np.linalg.inv(match.homography), match.capture) - match.reference
    nodes = tuple(np.rint((match.reference - grid.origin) / grid.spacing).astype(int).T)
    field = np.zeros((*grid.counts, 2))
    for tolerance in max(shape) * np.array([0.02, 0.01, 0.005, 0.003]):
        weight = 1 / (1 + np.sum(np.square(shifts - Mesh(grid, field).at(match.reference)), 1) / tolerance**2) ** 2
        measured = Measured(np.zeros((*grid.counts, 2, 2)), np.zeros((*grid.counts, 2)))
        np.add.at(measured.precision, nodes, weight[:, None, None] * np.eye(2))
        np.add.at(measured.pull, nodes, weight[:, None] * shifts)
        field = smooth_field(measured, 3.0)
    return Mesh(grid, field)


def _halvings(side: int, most: int) -> int:
    return 2 ** max(math.ceil(math.log2(side / most)), 0)


def register(references: Sequence[Raster], captures: Sequence[Raster], may_mirror: bool = False) -> Registration:
    """Register pairs of (channel, y, x) images that share one geometry. Only overviews are ever in memory."""
    # BLAS's threads only hinder each other on these small bands.
    return with_one_blas_thread(_register, references, captures, may_mirror)


def _register(references: Sequence[Raster], captures: Sequence[Raster], may_mirror: bool) -> Registration:
    shape, rasters = references[0].shape[-2:], (references, captures)
    held = [_halvings(max(images[0].shape[-2:]), _HELD_SIDE) for images in rasters]
    overviews = [[overview(image, factor) for image in images] for images, factor in zip(rasters, held)]
    check_unique([binned(image.pixels, _halvings(max(image.shape), _MATCHING[0][0])) for image in overviews[0]])
    for side, quick in _MATCHING:
        extra = [_halvings(max(images[0].shape[-2:]), side) for images in overviews]
        shown, seen = ([binned(image.pixels, factor) for image in images] for images, factor in zip(overviews, extra))
        if found := find_match(shown, seen, quick):
            break
    assert found
    if np.linalg.det(found.homography) * found.homography[2, 2] < 0 and not may_mirror:
        raise InputError(
            "The capture matches the reference only as a mirror image. If the device really mirrors, "
            "give --mirrored (mirrored=True). Otherwise check that the chart is not face down."
        )
    enlarge = [np.array([[k, 0, (k - 1) / 2], [0, k, (k - 1) / 2], [0, 0, 1]]) for k in np.multiply(held, extra)]
    homography = enlarge[1] @ found.homography @ np.linalg.inv(enlarge[0])
    match = Match(homography, project(enlarge[0], found.reference), project(enlarge[1], found.capture))
    corner = project(homography, match.reference.mean(0) + np.array([[0, 0], [1, 0], [0, 1]]))
    scale = math.sqrt(abs(np.linalg.det(corner[1:] - corner[0])))
    floors = np.array([_floors([image.pixels for image in images]) for images in overviews])

    def at(side: int, factor: int, channels: slice) -> list[Raster]:
        images = rasters[side] if factor < held[side] else overviews[side]
        images = [image.cropped(Window((channels.start, 0, 0), (channels.stop, *image.shape[1:]))) for image in images]
        return [
            Binned(each, factor) if factor < held[side] else overview(each, factor // held[side]) for each in images
        ]

    field, factor = _first_field(match, shape), _halvings(max(shape), _COARSEST_SIDE)
    finest = 2 ** max(int(-math.log2(scale)), 0)  # Finer than the capture's own pixels, there is nothing to match.
    finest, stiffness, is_reduced = max(finest, min(held[0], _MOST_BINNED)), 3.0, held[0] > 1
    while True:
        factor = max(factor, finest)
        capture_factor = 2 ** max(int(math.log2(factor * scale * 1.2)), 0)
        # A large chart's cells have so many pixels that one channel, and one step from the last level, will do.
        is_large, middle = max(shape) / factor > _HELD_SIDE, len(floors[0, 0]) // 2
        used = slice(middle, middle + 1) if is_large else slice(0, len(floors[0, 0]))
        level = _Level(at(0, factor, used), at(1, capture_factor, used), factor, capture_factor, floors[..., used])
        nodes = level.grid.nodes()
        values, stiffness = field.at(nodes, extend=True), stiffness if is_large else 3.0
        for turn in range(1 if is_large else 2 if is_reduced else 4):
            sums = level.measure(project(homography, nodes + values))
            measured = _measured(sums, values, factor)
            if turn == 1 and not (is_reduced and factor > max(held[0], finest)):  # Coarser levels are only a start.
                stiffness = best_stiffness(measured)
            values = smooth_field(measured, stiffness)
        field = Mesh(level.grid, values)
        if factor == finest:
            break
        factor //= 2 if factor > held[0] else 4
    _check_agreement(sums)
    warp, residual = (
        Mesh(level.grid, each) for each in (project(homography, nodes + values), _residual(measured, values))
    )
    return Registration(warp, scale, residual, _failed(sums))


def _check_agreement(sums: np.ndarray) -> None:
    """Refuse pairs that agree poorly as a whole, or one that agrees far less than the others."""
    shared, ours, theirs = sums[..., 6:].sum((0, 1)).reshape(-1, 3).T
    agreement, detailed = shared / np.sqrt(np.maximum(ours * theirs, 1e-30)), ours >= 0.3 * ours.max()
    best = agreement[detailed].max()
    for pair in np.flatnonzero(detailed & ((best < _LEAST_AGREEMENT) | (agreement < min(best / 3, _LEAST_AGREEMENT)))):
        which = f"Pair {pair + 1}" if len(ours) > 1 else "The capture"
        raise InputError(
            f"{which} could not be registered: its detail and the reference's correlate by only {agreement[pair]:.2f}. "
            "Each capture must show its reference, and nothing may move between captures."
        )


def _failed(sums: np.ndarray) -> np.ndarray:
    shared, ours, theirs = (smooth(sums[..., first::3].sum(-1), 1.0) for first in (6, 7, 8))
    failed = shared < _LEAST_AGREEMENT * np.sqrt(ours * theirs)
    return np.where((ours > 0.3 * np.quantile(ours, 0.9)) & (sums[..., 7] > 0), failed, np.nan).astype(np.float32)


def _residual(measured: Measured, field: np.ndarray) -> np.ndarray:
    left = measured.pull - np.einsum("yxij,yxj->yxi", measured.precision, field)
    distance = np.linalg.norm(np.linalg.solve(measured.precision + 0.05 * np.eye(2), left[..., None])[..., 0], axis=-1)
    return np.where(np.trace(measured.precision, axis1=2, axis2=3) > 0.5, distance, np.nan)[..., None].astype(
        np.float32
    )
