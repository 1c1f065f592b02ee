"""What the tiler asks of a computation. Operations know nothing of Dask or files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tilerestore.io.identity import digest
from tilerestore.io.raster import Layout, Raster
from tilerestore.window import Shape, Window

Arrays = Sequence[np.ndarray]
State = dict[str, np.ndarray] | None


class Operation(ABC):
    """A small picklable object that computes any window of its outputs that is made of whole blocks."""

    name: str
    """What its tasks are called."""
    block: Shape
    """The unit of work along each axis. Blocks lie on a fixed grid, so the size of a tile changes no result."""
    scans = False
    """Whether a tile needs the state that the tile above it left."""
    working_bytes = 0
    """The memory that a block needs, beyond the tile's inputs and outputs."""
    usual_tile = 1024

    @abstractmethod
    def needs(self, window: Window) -> list[Window]:
        """Return the window of each source that `window` is computed from."""

    @abstractmethod
    def step(self, window: Window, inputs: Arrays, outputs: Arrays, state: State) -> State:
        """Fill `outputs`, which hold `window`, and return the state for the tile below."""


class TileOperation(Operation):
    """An operation whose tiles are independent."""

    @abstractmethod
    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None: ...

    def step(self, window: Window, inputs: Arrays, outputs: Arrays, state: State) -> State:
        self.compute(window, inputs, outputs)
        return None


class Wrapper(Operation):
    """A job's own operation, with something done to its outputs."""

    def __init__(self, job: Job) -> None:
        self.inner, self.layouts = job.operation, job.outputs
        self.name, self.block, self.scans = self.inner.name, self.inner.block, self.inner.scans
        self.working_bytes, self.usual_tile = self.inner.working_bytes, self.inner.usual_tile

    def needs(self, window: Window) -> list[Window]:
        return self.inner.needs(window)

    def blank_outputs(self, window: Window) -> list[np.ndarray]:
        return [np.empty(window.shape, layout.dtype) for layout in self.layouts]


def plane_block(layout: Layout, side: int, spatial: int = 2) -> Shape:
    """Return a block of one plane, with all its channels, that is `side` long on each of the last axes."""
    return (*(size if dim == "c" else 1 for dim, size in list(layout.sizes.items())[:-spatial]), *(side,) * spatial)


def plane_number(layout: Layout, window: Window) -> int:
    """Count the planes before the one that `window` lies in."""
    number = 0
    for dim, size, start in zip(layout.dims[:-2], layout.shape, window.start):
        number = number if dim == "c" else number * size + start
    return number


def as_planes(pixels: np.ndarray, spatial: int = 2) -> np.ndarray:
    """View one plane's pixels as (channel, y, x)."""
    return pixels[None][(0,) * (pixels.ndim - spatial)]


@dataclass
class Job:
    """An operation with its inputs, and everything that its outputs record."""

    operation: Operation
    sources: list[Raster]
    outputs: list[Layout]
    settings: dict[str, Any] = field(default_factory=dict)
    """What the caller chose. A stored run is reused only if these and the sources are the same."""
    used: dict[str, Any] = field(default_factory=dict)
    """What that came to, with estimates filled in."""
    regrids: bool = False
    """Whether the outputs' pixels lie elsewhere than the source's."""
    brightens: bool = False
    """Whether values may rise far above the source's, as stars' peaks do."""
    dithers: bool = False
    """Whether values are so small that plain rounding would change their sum."""
    marks: Raster | None = None
    """Above zero at the pixels that a preview should point out."""
    other_inputs: list[Path] = field(default_factory=list)
    """Files besides the sources that no output may replace."""

    @property
    def files(self) -> list[Path]:
        """Every file that the job reads."""
        return [*self.other_inputs, *(path for source in self.sources for path in source.files)]

    def identity(self) -> tuple[str, list[str]]:
        """Return a text that changes whenever the outputs' pixels would, and one such for each source."""
        sources = [source.identity() for source in self.sources]
        kinds = [(source.shape, source.dtype.name) for source in self.sources]
        return digest([self.operation.name, self.settings, sources, kinds]), sources
