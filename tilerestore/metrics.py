"""Scores a picture against its reference, tile by tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilerestore.display import Described
from tilerestore.errors import InputError, checked_number
from tilerestore.io.raster import Layout
from tilerestore.kernels.filters import Filter
from tilerestore.tiling.containers import ImageLike, as_image
from tilerestore.tiling.graph import TileGraph
from tilerestore.tiling.operation import Arrays, Job, TileOperation, as_planes, plane_block
from tilerestore.tiling.plan import make_plan
from tilerestore.tiling.running.schedulers import run_graph
from tilerestore.window import Window

_SIDE = 7  # Of SSIM's window.


@dataclass(frozen=True, repr=False)
class Scores(Described):
    """PSNR and ISNR in dB, SSIM, and the range of values that PSNR and SSIM assume."""

    psnr: float
    ssim: float
    isnr: float | None
    data_range: float

    def facts(self) -> dict[str, str]:
        scores = {"PSNR": f"{self.psnr:.2f} dB (range {self.data_range:g})", "SSIM": f"{self.ssim:.4f}"}
        return scores | ({} if self.isnr is None else {"ISNR": f"{self.isnr:.2f} dB"})


def compare(
    reference: ImageLike,
    image: ImageLike,
    *,
    degraded: ImageLike | None = None,
    data_range: float | None = None,
    channel_axis: int | str | None = None,
) -> Scores:
    """Score `image` against `reference`, leaving out pixels that any of them has no data for.

    SSIM is Wang et al.'s, in uniform 7 x 7 windows as in scikit-image. ISNR is the gain over `degraded`.
    `data_range` is the reference's bit depth if it holds integers, and otherwise its greatest value less its least.

    Examples
    --------
    >>> ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    >>> round(compare(ramp, ramp + 1.0, degraded=ramp + 10.0).isnr)
    20
    """
    sources = [as_image(each, channel_axis).raster for each in (reference, image, degraded) if each is not None]
    layout = sources[0].layout
    for other in sources[1:]:
        if other.shape != layout.shape:
            raise InputError(f"{other.name} has the shape {other.shape}, but the reference has {layout.shape}.")
    job = Job(_Neighbourhoods(layout, len(sources)), sources, [layout])
    layouts = [source.layout for source in sources]
    if data_range is None and layout.full_scale is not None:
        data_range = layout.full_scale - layout.value_range[0]
    elif data_range is None:
        extremes = _gather(job, _extremes, layouts)
        data_range = float(extremes[:, 1].max() - extremes[:, 0].min()) or 1.0
    data_range = checked_number("The range of the reference's values", data_range, above=0)
    count, error, before, windows, similarity = _gather(job, _sums, (layouts, data_range)).sum(0)
    if not count:
        raise InputError("The images have no pixel with data in common.")
    ssim = float(similarity / windows) if windows else math.nan
    return Scores(_decibels(count, error), ssim, None if degraded is None else _decibels(before, error), data_range)


def _decibels(signal: float, error: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(10 * np.log10(np.float64(signal) / error))


class _Neighbourhoods(TileOperation):
    """Only says what a tile reads: scores are sums, not pixels."""

    name = "compare"
    working_bytes = 2**27

    def __init__(self, layout: Layout, sources: int) -> None:
        self.block, self._shape, self._sources = plane_block(layout, 1024), layout.shape, sources

    def needs(self, window: Window) -> list[Window]:
        return [_with_margin(window, self._shape)] * self._sources

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        raise NotImplementedError


def _with_margin(window: Window, shape: Sequence[int]) -> Window:
    return window.grow(_SIDE // 2, _SIDE // 2).clip(shape)


def _gather(job: Job, function: Callable, shared: object) -> np.ndarray:
    plan = make_plan(job, {})
    graph = TileGraph(job, plan, function, shared)
    return np.array(run_graph(graph.whole(), list(graph.keys.values()), plan.workers, lambda _: None))


def _values(fetch: Callable, layout: Layout) -> np.ndarray:
    pixels = as_planes(fetch())
    return np.where(layout.meaning.holes(pixels) | ~np.isfinite(pixels), np.nan, pixels.astype(float))


def _extremes(layouts: list[Layout], window: Window, fetchers: Sequence[Callable], above: None) -> list[float]:
    values = _values(fetchers[0], layouts[0])
    return [np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)]


def _sums(shared: tuple[list[Layout], float], window: Window, fetchers: Sequence[Callable], above: None) -> list[float]:
    """Return the count, the two squared errors, and the count and sum of SSIM's windows, for values scaled to 1."""
    layouts, data_range = shared
    images = [_values(fetch, layout) / data_range for fetch, layout in zip(fetchers, layouts)]
    valid = ~np.isnan(sum(images))
    inner = (..., *window[-2:].within(_with_margin(window, layouts[0].shape)[-2:]))
    errors = [np.sum(np.square(other - images[0])[inner], where=valid[inner]) for other in (images[1], images[-1])]
    maps = [_similarity(*planes) for planes in zip(*images[:2], valid)] if min(valid.shape[1:]) >= _SIDE else []
    return [
        valid[inner].sum(),
        *errors,
        sum(found.size for found in maps),
        sum(found.sum(dtype=float) for found in maps),
    ]


def _similarity(a: np.ndarray, b: np.ndarray, valid: np.ndarray) -> np.ndarray:
    mean, count = Filter(np.full((_SIDE, _SIDE), _SIDE**-2)), _SIDE**2
    level = a[valid].mean() if valid.any() else 0.0  # Taken out so that variances keep their digits in float32.
    a, b = np.where(valid, a - level, 0), np.where(valid, b - level, 0)
    mean_a, mean_b = mean(a), mean(b)
    variances = (mean(a * a + b * b) - mean_a**2 - mean_b**2) * (count / (count - 1))
    covariance = (mean(a * b) - mean_a * mean_b) * (count / (count - 1))
    mean_a, mean_b = mean_a + level, mean_b + level
    brightness = (2 * mean_a * mean_b + 0.01**2) / (mean_a**2 + mean_b**2 + 0.01**2)
    return (brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2))[mean(~valid) == 0]
