"""`fit_corrector`: checks and registers the pairs, follows the recipe, and scores the result."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from tilerestore.correction.chain import Chain
from tilerestore.correction.corrector import Corrector
from tilerestore.correction.stages import NAMES
from tilerestore.correction.training import screening
from tilerestore.correction.training.pairs import Pairs
from tilerestore.correction.training.recipe import Recipe
from tilerestore.correction.training.scoring import score
from tilerestore.errors import InputError, checked_choice, checked_count
from tilerestore.io.metadata import RECORD, to_json, without
from tilerestore.io.planes import planes_of
from tilerestore.io.raster import Raster
from tilerestore.tiling.binning import overview
from tilerestore.tiling.containers import ImageLike, as_image
from tilerestore.tiling.progress import Progress
from tilerestore.window import Shape

Sides = int | Sequence[int] | None
_THUMBNAIL = 1024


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
    recipe = Recipe(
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
            record["thumbnail_factor"] = math.ceil(max(chain.shape) / _THUMBNAIL)
            residual = found.residual.values[1:-1, 1:-1, 0]
            detailed = max(shown, key=lambda raster: float(np.nan_to_num(screening.glance([raster])).std()))
            thumbnail = overview(detailed, record["thumbnail_factor"]).pixels
        pairs, chain = recipe.prepare(pairs, chain)
        fitted = recipe.finish(pairs, chain, hold_out=True)
        recipe.announce("check")
        report = score(pairs, fitted, residual)
        if not regularize:  # The paper's fit uses every pixel, so the one that was scored is its twin.
            fitted = recipe.finish(pairs, chain, hold_out=False)
    return Corrector(fitted, spatial_ndim, report, (shown[0].dtype.name, seen[0].dtype.name), thumbnail, record)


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
