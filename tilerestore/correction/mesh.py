"""Values on a coarse regular grid, blended linearly in between. Warps, flat fields and filters are all meshes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.jit import Floats1, Floats3, Ints1, RowStack, kernel
from tilerestore.kernels.simd import LANES, load, scratch, store
from tilerestore.window import Shape, Window


@kernel
def _blend(
    values: Floats3, above: Ints1, down: Floats1, left: Ints1, across: Floats1, less: Floats1, out: RowStack
) -> None:
    """Write the blend of `values` (y, x, plane) to `out`; or if `less` is given, subtract that from `out` and scale."""
    height, width = out.shape[1:]
    rows = scratch(len(values) * -(-width // LANES)).reshape(len(values), -1)
    for k in range(len(out)):
        for y in range(len(values)):
            row, last = values[y, :, k], values.shape[1] - 1
            for x in range(np.uint64(width)):
                first = row[np.uint64(left[x])]
                rows[y, x] = first + across[x] * (row[np.uint64(min(left[x] + 1, last))] - first)
        for y in range(height):
            upper, lower = above[y], min(above[y] + 1, len(rows) - 1)
            for x in range(0, width, LANES):
                value = load(rows, (upper, x))
                value += down[y] * (load(rows, (lower, x)) - value)
                store(out, (k, y, x), (load(out, (k, y, x)) - less[k]) * value if len(less) else value)


@dataclass(frozen=True)
class Grid:
    """Where a mesh's nodes lie, in pixels."""

    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    counts: Shape

    @classmethod
    def of_cells(cls, shape: Sequence[int], cell: Sequence[int], rim: int = 0) -> Grid:
        """Put a node at the centre of each cell of an image, and `rim` more beyond each edge."""
        origin = tuple((0.5 - rim) * side - 0.5 for side in cell)
        return cls(origin, tuple(cell), tuple(-(-size // side) + 2 * rim for size, side in zip(shape, cell)))

    def nodes(self) -> np.ndarray:
        """Return each node's position, along the last axis."""
        return np.moveaxis(np.indices(self.counts), 0, -1) * self.spacing + self.origin

    def locate(self, axis: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the node before each position and how far past it that lies. Beyond the ends, values stay level."""
        steps = np.minimum(np.maximum((positions - self.origin[axis]) / self.spacing[axis], 0), self.counts[axis] - 1)
        before = steps.astype(np.int64)
        return before, (steps - before).astype(np.float32)

    def around(self, window: Window) -> Window:
        """Return the nodes that the pixels of `window` are blended from."""
        ends = [
            [int(min(max((position - origin) / spacing, 0), count - 1)) for position in (a, b - 1)]
            for a, b, origin, spacing, count in zip(window.start, window.stop, self.origin, self.spacing, self.counts)
        ]
        return Window(tuple(first for first, _ in ends), tuple(last + 2 for _, last in ends)).clip(self.counts)

    def binned(self, factor: int) -> Grid:
        """Return the same nodes in the pixels of an image whose blocks of `factor` were averaged."""
        origin = tuple((start + 0.5) / factor - 0.5 for start in self.origin)
        return Grid(origin, tuple(step / factor for step in self.spacing), self.counts)


@dataclass(frozen=True)
class Mesh:
    """The values at a grid's nodes, or at those from `first` on. The grid's axes come first."""

    grid: Grid
    values: np.ndarray
    first: Shape = (0, 0, 0)

    def locate(self, axis: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Grid.locate`, counting only the nodes held."""
        before, past = self.grid.locate(axis, positions)
        return np.minimum(before - self.first[axis], self.values.shape[axis] - 1), past

    def part(self, window: Window) -> Mesh:
        nodes = self.grid.around(window)
        return Mesh(self.grid, self.values[nodes.shift([-a for a in self.first]).slices], nodes.start)

    def plane(self, z: int) -> Mesh:
        """Return the 2-D mesh at one depth of a 3-D one."""
        (before,), (past,) = self.locate(0, np.array([z]))
        lower, upper = self.values[before], self.values[min(before + 1, len(self.values) - 1)]
        grid = Grid(self.grid.origin[1:], self.grid.spacing[1:], self.grid.counts[1:])
        return Mesh(grid, lower + past * (upper - lower), self.first[1:])

    def over(self, window: Window) -> np.ndarray:
        """Return a 2-D mesh's values at every pixel of `window`, as (value, y, x)."""
        out = simd.empty(self.values.shape[-1], *window.shape)
        self._blend(window, out, np.empty(0, np.float32))
        return out

    def scale(self, planes: np.ndarray, window: Window, less: np.ndarray) -> None:
        """Set each of `planes`, which come from `simd.empty`, to ``(plane - less) * value``."""
        if len(window.start) == 2:
            self._blend(window, planes, less)
        for k, z in enumerate(range(window.start[0], window.stop[0]) if len(window.start) == 3 else ()):
            self.plane(z).scale(planes[:, k], window[1:], less)

    def _blend(self, window: Window, out: np.ndarray, less: np.ndarray) -> None:
        part = self.part(window)
        (y, down), (x, across) = (
            part.locate(axis, np.arange(window.start[axis], window.stop[axis])) for axis in (0, 1)
        )
        _blend(part.values.astype(np.float32, order="C"), y, down, x, across, less, out)

    def at(self, points: np.ndarray, extend: bool = False) -> np.ndarray:
        """Return a whole 2-D mesh's values at any points (..., 2). With `extend`, slopes go on beyond its edge."""
        steps = (points - self.grid.origin) / self.grid.spacing
        last = np.subtract(self.grid.counts, 1)
        before = np.clip(np.floor(steps), 0, np.maximum(last - 1, 0)).astype(int)
        past = steps - before if extend else np.clip(steps - before, 0, 1)
        after, spare = np.minimum(before + 1, last), (None,) * (self.values.ndim - 2)
        down, across = past[(..., 0, *spare)], past[(..., 1, *spare)]
        upper, lower = (
            (1 - across) * self.values[y, before[..., 1]] + across * self.values[y, after[..., 1]]
            for y in (before[..., 0], after[..., 0])
        )
        return (1 - down) * upper + down * lower
