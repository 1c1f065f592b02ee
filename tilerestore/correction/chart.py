"""A dead-leaves chart: overlapping discs of every size, which has the statistics of photographs.

The chart is the corrector's prior, so filters fitted to it suit photographs. Each disc's place and colour are a
function of the seed and its position, so any tile of a chart of any size can be drawn alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from tilerestore.errors import InputError, checked_count
from tilerestore.io.paths import PathLike
from tilerestore.io.raster import LONGEST_SIDE, Layout
from tilerestore.jit import Floats2, Floats3, kernel
from tilerestore.tiling.containers import Image
from tilerestore.tiling.operation import Arrays, Job, TileOperation, as_planes, plane_block
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.run import run
from tilerestore.window import Window

_BLOCK = 512
_SMALLEST, _OPAQUE_OCTAVES = 1.5, 5
_LAYERS = 1.3  # How many times each octave of opaque discs covers the chart.
_CHROMA, _VIVID, _VIVID_SHARE = 14.0, 60.0, 0.12
_SHADE = 9.0


@kernel
def _paint(discs: Floats2, opaque: bool, canvas: Floats3) -> None:
    """Paint discs (y, x, radius, colours) with smooth edges, each over the last or added to it."""
    for n in range(len(discs)):
        cy, cx, radius = discs[n, 0], discs[n, 1], discs[n, 2]
        for y in range(max(int(cy - radius - 1), 0), min(int(cy + radius + 2), canvas.shape[0])):
            for x in range(max(int(cx - radius - 1), 0), min(int(cx + radius + 2), canvas.shape[1])):
                cover = min(radius + 0.5 - math.sqrt((y - cy) ** 2 + (x - cx) ** 2), 1.0)
                if cover > 0:
                    for c in range(canvas.shape[2]):
                        canvas[y, x, c] += cover * (discs[n, 3 + c] - opaque * canvas[y, x, c])


@dataclass
class Chart(TileOperation):
    """Draws a chart block by block."""

    layout: Layout
    seed: int

    name = "chart"
    working_bytes = 2**25

    def __post_init__(self) -> None:
        self.block = plane_block(self.layout, _BLOCK)

    def needs(self, window: Window) -> list[Window]:
        return []

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        area = window[-2:]
        # Larger opaque discs would leave cells with nothing to learn from. Faint ones make a big chart findable.
        octaves = range(_OPAQUE_OCTAVES, int(math.log2(max(self.layout.shape[-2:]) / 16 / _SMALLEST)) + 1)
        for _, cell in area.cells((_BLOCK, _BLOCK)):
            block = cell & area
            canvas = np.full((*block.shape, self.layout.channels), 128, np.float32)
            discs = np.concatenate([self._discs(block, octave, _LAYERS) for octave in range(_OPAQUE_OCTAVES)])
            _paint(np.ascontiguousarray(discs[np.argsort(discs[:, 0]), 1:], np.float32), True, canvas)
            for octave in octaves:
                discs = self._discs(block, octave, 1.0)[:, 1:].astype(np.float32, order="C")
                discs[:, 3:] = _SHADE * np.sign(discs[:, 3:4] - 128)
                _paint(discs, False, canvas)
            as_planes(outputs[0])[:, *block.within(area)] = np.moveaxis(np.rint(canvas).clip(0, 255), -1, 0)

    def _discs(self, block: Window, octave: int, layers: float) -> np.ndarray:
        """Return the discs of one octave of radii that touch `block`: depth, y, x, radius and colours."""
        least, channels = _SMALLEST * 2**octave, self.layout.channels
        side, found = max(_BLOCK // 4, int(16 * least)), []
        for index, cell in block.grow(*(int(2 * least) + 2,) * 2).cells((side, side)):
            random = np.random.default_rng([self.seed, octave, index[0] + 1, index[1] + 1])
            count = round(layers * side**2 / (1.85 * math.pi * least**2))
            depth, y, x, size, lightness, vivid = random.random((6, count))
            radius = least / np.sqrt(1 - 0.75 * size)  # A density of 1 / radius**3 looks the same at every scale.
            chroma = random.normal(size=(channels, count)) * np.where(vivid < _VIVID_SHARE, _VIVID, _CHROMA)
            colours = np.clip(12 + 231 * lightness + chroma - chroma.mean(0), 4, 251)
            top, left = np.subtract(cell.start, block.start)
            found.append(np.vstack([depth, top + side * y, left + side * x, radius, colours]).T)
        return np.concatenate(found)


def make_chart(
    shape: Sequence[int],
    *,
    seed: int = 0,
    channels: int = 3,
    out: PathLike | None = None,
    **options: Unpack[RunOptions],
) -> Any:
    """Draw a chart to print or display, and then capture.

    Parameters
    ----------
    shape
        (height, width) in pixels.
    seed
        The same seed gives the same chart.
    channels
        3 for colour, 1 for grey, or any other number.
    out
        A file to write to, for a chart too large for memory.

    Returns
    -------
    chart
        uint8, (height, width, channels), with no last axis if grey. With `out`, the stored image.

    Examples
    --------
    >>> make_chart((300, 400)).shape
    (300, 400, 3)
    """
    job = chart_job(shape, seed, channels)
    layout = job.outputs[0]
    caller = Image(None, ("y", "x", "c")[: len(layout.dims)], lazy=False)  # type: ignore[arg-type]
    return run(job, caller, [] if out is None else [out], options)


def chart_job(shape: Sequence[int], seed: int = 0, channels: int = 3) -> Job:
    if np.shape(shape) != (2,):
        raise InputError(f"A chart's shape is (height, width), not {shape!r}.")
    sides = tuple(checked_count("A chart's side", side, 1, LONGEST_SIDE) for side in shape)
    colour = checked_count("channels", channels, 1, 64) > 1
    layout = Layout(("c", "y", "x")[not colour :], (channels, *sides)[not colour :], np.dtype(np.uint8))
    return Job(Chart(layout, checked_count("seed", seed, 0)), [], [layout], {"seed": seed}, {"seed": seed})
