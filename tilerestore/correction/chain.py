"""The chain from a capture to the reference's grid and units, and how it is cut into each task's own slices."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilerestore.correction.filter_field import FilterField
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.stages import Colour, Flat, Tone
from tilerestore.correction.warp import footprint, has_gaps, outside, resample
from tilerestore.kernels import simd
from tilerestore.window import Shape, Window


@dataclass(frozen=True)
class Chain:
    """Warp, tone, flat field, filters and colour, in that order. Any may be missing.

    Shapes have two axes, or three for volumes. A line camera's lines are the first of two.
    """

    shape: Shape
    frame: Shape
    """The capture's shape."""
    warp: Mesh | None = None
    binning: int = 1
    tone: Tone | None = None
    flat: Flat | None = None
    filters: tuple[FilterField, ...] = ()
    colour: Colour | None = None
    keeps_colour: bool = False
    offset: int = 0
    """How far along its lines a line camera shows the reference."""

    def keeping_colour(self) -> Chain:
        """Return the chain that sharpens and straightens, but leaves flat colours as they were captured."""
        return replace(
            self, flat=None, filters=tuple(each.neutral() for each in self.filters), colour=None, keeps_colour=True
        )

    @property
    def meshes(self) -> list[Mesh]:
        return [mesh for mesh in (self.warp, self.flat and self.flat.gain) if mesh] + [
            each.mesh for each in self.filters
        ]

    def with_meshes(self, meshes: Sequence[Mesh]) -> Chain:
        given: Iterator[Mesh] = iter(meshes)
        warp = self.warp and next(given)
        flat = self.flat and replace(self.flat, gain=next(given))
        return replace(
            self, warp=warp, flat=flat, filters=tuple(replace(each, mesh=next(given)) for each in self.filters)
        )

    def reach(self, window: Window) -> Window:
        """Return `window` with the border that the filters read."""
        for each in self.filters:
            window = window.grow(*each.radius)
        return window

    def mesh_areas(self, window: Window, captured: Window) -> list[Window]:
        """Return the part of each mesh's grid that `window` needs, if it is computed from `captured`."""
        return [self.reach(window)] * len(self.meshes)

    def moving(self) -> Chain:
        """Return the chain that only brings a capture onto the reference's grid."""
        return Chain(self.shape, self.frame, self.warp, self.binning, offset=self.offset)

    @functools.cached_property
    def has_gaps(self) -> bool:
        """Whether some of the reference may lie outside the capture."""
        return has_gaps(self.warp, self.shape, self.frame) if self.warp else bool(self.offset)

    def _in_capture(self, window: Window) -> Window:
        return window.shift([0] * (len(window.start) - 1) + [self.offset])

    def needs(self, window: Window) -> Window:
        """Return the capture's pixels that `window` is computed from."""
        if self.warp:
            return footprint(self.warp, self.reach(window), self.frame, self.binning)
        return self._in_capture(self.reach(window)).grow(abs(self.offset)).clip(self.frame)

    def apply(self, pixels: np.ndarray, held: Window, window: Window, mark: bool = True) -> np.ndarray:
        """Correct `pixels`, which are (channel, ...) over `held`, which `needs` gave. Gaps are marked NaN."""
        reach = self.reach(window)
        if self.warp:
            planes = resample(pixels, held, self.warp, reach, self.binning)
        else:
            inner = np.s_[abs(self.offset) : abs(self.offset) + reach.shape[-1]]  # The rest only keeps `held` in reach.
            planes = simd.filled(self._in_capture(reach).grow(abs(self.offset)).take(pixels, held)[..., inner])
        with np.errstate(all="ignore"):
            planes = self.tone.apply(planes) if self.tone else planes
            planes = self.flat.apply(planes, reach) if self.flat else planes
            for each in self.filters:
                reach = reach.grow(*(-radius for radius in each.radius))
                planes = each.apply(planes, reach)
            planes = self.colour.apply(planes) if self.colour else planes
            planes = self.tone.undo(planes) if self.tone and self.keeps_colour else planes
        if mark and self.warp and (uncovered := outside(self.warp, window, self.frame)) is not None:
            planes[:, uncovered] = np.nan
        if mark and self.offset:
            columns = np.arange(window.start[-1], window.stop[-1]) + self.offset
            planes[..., (columns < 0) | (columns >= self.frame[-1])] = np.nan
        return planes
