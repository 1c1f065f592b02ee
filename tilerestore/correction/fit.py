"""`fit_corrector`: registers the pairs, then fits each step of the chain in turn."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from tilerestore.correction.chain import Chain
from tilerestore.correction.corrector import Corrector
from tilerestore.correction.stages import NAMES
from tilerestore.correction.training import screening
from tilerestore.correction.training.colour import fit_colour
from tilerestore.correction.training.local_fits import fit_filters
from tilerestore.correction.training.moments import Design
from tilerestore.correction.training.mosaic import read_mosaic
from tilerestore.correction.training.pairs import Pairs, held_out_at
from tilerestore.correction.training.scoring import score
from tilerestore.correction.training.shading import fit_shading
from tilerestore.correction.training.validation import choose
from tilerestore.errors import InputError, checked_choice, checked_count
from tilerestore.io.metadata import RECORD, to_json, without
from tilerestore.io.planes import planes_of
from tilerestore.io.raster import Raster
from tilerestore.tiling.binning import overview
from tilerestore.tiling.containers import ImageLike, as_image
from tilerestore.tiling.progress import Progress
from tilerestore.window import Shape

Sides = int | Sequence[int] | None
_USUAL_UNKNOWNS, _MOST_UNKNOWNS, _MOST_WEIGHTS = 400, 3000, 2**28
_THUMBNAIL, _GLANCE = 1024, 100_000


def fit_corrector(
    *,
    references: Sequence[ImageLike],
    captures: Sequence[ImageLike],
    size: Sides = None,
    cell: Sides = None,
    separable: bool = False,
    register: bool = True,
    regularize: bool = True,
    stages: Literal["auto"] | Collection[str] = "auto",
    spatial_ndim: int = 2,
    channel_axis: int | str | None = None,
    progress: Progress | None = None,
) -> Corrector:
    """Learn to undo a device from pictures and its captures of them, by Krell and Michaelis's local least squares.

    Parameters
    ----------
    references, captures
        Lists of equal length, of arrays or paths. One chart is enough. Nothing may move between captures.
    size, cell
        A filter's taps along each axis (odd), and the spacing of the local fits. Chosen by validation if left out.
    separable
        Fit one filter along each axis in turn, rather than one full filter.
    register
        Find the warp. Without it, each pair must already be on one grid. Only 2-D pairs are registered.
    regularize
        Shrink each cell towards its neighbours and the whole image, as far as held-out cells say, and leave out dust.
    stages
        Which of "tone", "flat" and "colour" to fit around the filters. "auto" keeps those that help.
    spatial_ndim
        1 for a line camera, whose lines all train one filter; 2 for images; 3 for volumes.
    channel_axis
        The axis of unlabelled arrays that holds channels.
    progress
        Called with a stage's name, its finished steps and its total.

    Examples
    --------
    >>> import tilerestore as tr
    >>> chart = tr.make_chart((200, 200))
    >>> captured = tr.degrade(chart, tr.Degradation(tr.GaussianPSF(1.0), noise=1), channel_axis=-1)
    >>> corrector = fit_corrector(references=[chart], captures=[captured], register=False, channel_axis=-1)
    >>> corrector.report.gain_db > 3
    True
    """
    spatial_ndim = checked_count("spatial_ndim", spatial_ndim, 1, 3)
    registers = register and spatial_ndim == 2
    shown, seen = (
        _rasters(name, images, channel_axis, spatial_ndim)
        for name, images in (("references", references), ("captures", captures))
    )
    _check_pairs(shown, seen, registers)
    forced = not (isinstance(stages, str) and stages == "auto")
    named = [stages] if isinstance(stages, str) else stages
    wanted = [checked_choice("A stage", name, NAMES) for name in named] if forced else NAMES
    recipe = _Recipe(
        _sides("size", size, spatial_ndim),
        _sides("cell", cell, spatial_ndim),
        separable,
        regularize,
        wanted,
        forced,
        spatial_ndim,
        progress,
    )
    pairs, chain = Pairs(shown, seen, screening.screen_for(seen)), Chain(shown[0].shape[1:], seen[0].shape[1:])
    recipe.check(pairs, chain)
    settings = {
        "size": size,
        "cell": cell,
        "separable": separable,
        "register": register,
        "regularize": regularize,
        "stages": list(named),
    }
    record: dict[str, Any] = {"settings": to_json(settings), "reference": to_json(without(shown[0].metadata, RECORD))}
    residual, thumbnail = None, None
    with threadpool_limits(1):  # Dask's threads do the work, and BLAS gives other bits with more than one.
        if registers:
            from tilerestore.correction.registration.dense import register as find_warp

            recipe.announce("register")
            found = find_warp(shown, seen)
            chain = replace(chain, warp=found.warp, binning=max(int(found.scale / 1.25), 1))
            record["scale"] = round(found.scale, 2)
            residual, record["thumbnail_factor"] = (
                found.residual.values[1:-1, 1:-1, 0],
                math.ceil(max(chain.shape) / _THUMBNAIL),
            )
            detailed = max(shown, key=lambda raster: float(np.nan_to_num(screening.glance([raster])).std()))
            thumbnail = overview(detailed, record["thumbnail_factor"]).pixels
        pairs, chain = recipe.prepare(pairs, chain)
        fitted = recipe.finish(pairs, chain, hold_out=True)
        recipe.announce("check")
        report = score(pairs, fitted, residual)
        if not regularize:  # The paper's fit uses every pixel, so the one that was scored is its twin.
            fitted = recipe.finish(pairs, chain, hold_out=False)
    return Corrector(fitted, spatial_ndim, report, (shown[0].dtype.name, seen[0].dtype.name), thumbnail, record)


@dataclass(frozen=True)
class _Recipe:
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


def _sides(name: str, value: Sides, spatial_ndim: int) -> Shape | None:
    if value is None:
        return None
    sides = list(value) if isinstance(value, Sequence) else [value] * spatial_ndim
    if len(sides) != spatial_ndim:
        raise InputError(f"{name} must be one number, or one for each of {spatial_ndim} axes, not {value!r}.")
    return (1,) * (spatial_ndim == 1) + tuple(checked_count(name, side, 1) for side in sides)


def _rasters(name: str, images: Sequence[ImageLike], channel_axis: int | str | None, spatial_ndim: int) -> list[Raster]:
    if not isinstance(images, list | tuple) or not images:
        raise InputError(f"{name} must be a list of one or more images, such as {name}=[image].")
    return [
        plane
        for image in images
        for plane in planes_of(as_image(image, channel_axis, spatial_ndim).raster, max(spatial_ndim, 2))
    ]


def _is_chart(raster: Raster) -> bool:
    return raster.path is not None and raster.metadata.get(RECORD, {}).get("operation") == "chart"


def _check_pairs(references: Sequence[Raster], captures: Sequence[Raster], registers: bool) -> None:
    if len(references) != len(captures):
        raise InputError(
            f"There are {len(references)} reference(s) and {len(captures)} capture(s). Give them in pairs."
        )
    for reference, capture in zip(references, captures):
        if _is_chart(capture) and reference.path and not _is_chart(reference):
            raise InputError(
                f"{capture.name} is the chart itself, so it is the reference. Swap it with {reference.name}."
            )
    for name, rasters in (("references", references), ("captures", captures)):
        shapes, depths = {raster.shape for raster in rasters}, {raster.layout.full_scale for raster in rasters} - {None}
        if len(shapes) > 1 or len(depths) > 1:
            found = ", ".join(sorted({f"{raster.shape} {raster.dtype}" for raster in rasters}))
            raise InputError(f"All {name} must have one shape and bit depth, but there are: {found}.")
    (shown, *shape), (seen, *frame) = references[0].shape, captures[0].shape
    if shown != seen:
        raise InputError(f"The reference has {shown} channel(s) and the capture has {seen}. They must be the same.")
    if not registers and shape != frame:
        raise InputError(
            f"Pairs that are not registered, as only 2-D ones can be, must match: {tuple(shape)} is not {tuple(frame)}."
        )
