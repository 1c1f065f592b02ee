"""A dead-leaves chart: overlapping discs of every size, which has the statistics of photographs.

The chart is the corrector's prior, so filters fitted to it suit photographs. Each disc's place and colour are a
function of the seed and its position, so any tile of a chart of any size can be drawn alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack, get_args

import numpy as np

from tilerestore.choices import Medium
from tilerestore.errors import InputError, checked_choice, checked_count, checked_number
from tilerestore.io.metadata import from_resolution
from tilerestore.io.paths import PathLike
from tilerestore.io.raster import Layout
from tilerestore.kernels.jit import Floats2, Floats3, kernel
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
_PRINTABLE = (40, 235)  # Darker inks run together, and lighter ones drop out.
PAPERS = {"a2": (420, 594), "a3": (297, 420), "a4": (210, 297), "a5": (148, 210), "a6": (105, 148)}
PAPERS |= {"letter": (216, 279), "legal": (216, 356), "tabloid": (279, 432)}
_MARGIN, _INCH = 10, 25.4  # In millimetres, as papers are.
USUAL_DPI = 300
_LONGEST = 100_000  # Over two metres, at 1,200 dpi.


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
    is_printed: bool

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
            if self.is_printed:
                canvas[...] = np.interp(canvas, (0, 255), _PRINTABLE)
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
    medium: Medium = "display",
    dpi: float | None = None,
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
    medium
        "print" keeps within a printer's range. Its file records that, so that the fit does not learn the printer.
    dpi
        The resolution that its file records: for a print, 300 unless given.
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
    job = chart_job(shape, seed, channels, medium, dpi)
    layout = job.outputs[0]
    caller = Image(None, ("y", "x", "c")[: len(layout.dims)], lazy=False)  # type: ignore[arg-type]
    return run(job, caller, [] if out is None else [out], options)


def paper_shape(paper: str, dpi: float) -> tuple[int, int]:
    """Return the pixels (height, width) that fill a sheet, lying on its long side, but for a printer's margins."""
    sides = PAPERS[checked_choice("The paper", paper.lower(), list(PAPERS))]
    height, width = (round((side - 2 * _MARGIN) / _INCH * checked_number("dpi", dpi, above=0)) for side in sides)
    return height, width


def chart_job(shape: Sequence[int], seed: int, channels: int, medium: Medium, dpi: float | None) -> Job:
    is_printed = checked_choice("medium", medium, get_args(Medium)) == "print"
    dpi = USUAL_DPI * is_printed if dpi is None else checked_number("dpi", dpi, above=0)
    if np.shape(shape) != (2,):
        raise InputError(f"A chart's shape is (height, width), not {shape!r}.")
    sides = tuple(checked_count("A chart's side", side, 1, _LONGEST) for side in shape)
    colour = checked_count("channels", channels, 1, 64) > 1
    metadata = from_resolution(dpi, dpi, "inch") | ({"colour_space": "srgb"} if is_printed else {})
    layout = Layout(("c", "y", "x")[not colour :], (channels, *sides)[not colour :], np.dtype(np.uint8), metadata)
    settings = {"seed": checked_count("seed", seed, 0)} | ({"medium": medium} if is_printed else {})
    return Job(Chart(layout, seed, is_printed), [], [layout], settings, dict(settings))
