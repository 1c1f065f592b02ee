"""`fit_corrector`: checks and registers the pairs, follows the recipe, and scores the result."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import dask
import numpy as np
from threadpoolctl import threadpool_limits

from tilerestore.choices import Target
from tilerestore.correction.camera.fit import Calibration
from tilerestore.correction.chain import Chain
from tilerestore.correction.corrector import Corrector
from tilerestore.correction.projecting import matched_levels
from tilerestore.correction.registration.dense import Registration
from tilerestore.correction.registration.dense import register as find_warp
from tilerestore.correction.registration.lines import line_offset
from tilerestore.correction.report import Report
from tilerestore.correction.stages import NAMES
from tilerestore.correction.training import screening
from tilerestore.correction.training.inputs import Captures, sorted_captures
from tilerestore.correction.training.local_fits import ROOM
from tilerestore.correction.training.mosaic import read_mosaic
from tilerestore.correction.training.pairs import Pairs
from tilerestore.correction.training.recipe import Recipe
from tilerestore.correction.training.scoring import error_elsewhere, score
from tilerestore.errors import InputError, checked_choice, checked_count
from tilerestore.io.metadata import RECORD, to_json, without
from tilerestore.io.paths import as_path, is_path
from tilerestore.targets.colour_chart import true_colours
from tilerestore.tiling.binning import overview
from tilerestore.tiling.containers import ImageLike
from tilerestore.tiling.graph import GraphRaster
from tilerestore.tiling.running.memory import PROCESS_BYTES, check_room, machine_memory, memory_budget
from tilerestore.tiling.running.progress import Progress
from tilerestore.tiling.running.schedulers import active_client
from tilerestore.window import Shape

Sides = int | Sequence[int] | None
Images = Sequence[ImageLike]
_THUMBNAIL = 1024
_SHARED_BYTES, _WORKER_BYTES = 200 * 2**20, 200 * 2**20


def fit_corrector(
    *,
    references: Images = (),
    captures: Images = (),
    target: Target | Sequence[Target] = (),
    white: Images | ImageLike = (),
    dark: Images | ImageLike = (),
    colours: Any = None,
    mirrored: bool = False,
    size: Sides = None,
    cell: Sides = None,
    separable: bool = False,
    register: bool = True,
    regularize: bool = True,
    stages: Literal["auto"] | Collection[str] = "auto",
    spatial_ndim: int = 2,
    channel_axis: int | str | None = None,
    progress: Progress | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
) -> Corrector:
    """Learn to undo a device from its captures of a chart, of targets, or of white and dark frames.

    An exact reference, such as a projector's picture, is fitted by Krell and Michaelis's local least squares. A chart
    whose file says that it is for print teaches only geometry, shading and sharpness, since its colours and its ink
    spread are the printer's.

    Parameters
    ----------
    references, captures
        Lists of arrays or paths: a capture for each reference, and then one for each target. One chart is enough.
        Nothing may move between the references' captures.
    target
        What each capture with no reference shows: "dots", "chessboard" or "colorchecker".
    white, dark
        Frames of an even white, and frames with no light. Each is an image or a list, whose mean is taken.
    colours
        The colour chart's own L*a*b* under D50, as 24 rows or a table's path. By default, the published ones.
    mirrored
        Accept a capture that shows its reference as a mirror image.
    size, cell
        A filter's taps along each axis (odd), and the spacing of the local fits. Chosen by validation if left out.
    separable
        Fit one filter along each axis in turn, rather than one full filter.
    register
        Find the warp. Without it, each pair must already be on one grid. Lines get an offset, and volumes nothing.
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
    workers, memory
        The most threads, and the most memory, such as "2GB". An active `distributed` client is used as it is.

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
    given = sorted_captures(references, captures, target, white, dark, channel_axis, spatial_ndim, register)
    true = true_colours(as_path(colours) if is_path(colours) else colours)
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
    settings = {"size": size, "cell": cell, "separable": separable, "register": register, "regularize": regularize}
    first, shown = given.all[0], (given.references or given.all)[0]
    record: dict[str, Any] = {"settings": to_json(settings | {"stages": list(named)}), "channels": first.shape[0]}
    record |= {"reference": to_json(without(shown.metadata, RECORD)), "white": first.layout.full_scale}
    chain = report = thumbnail = calibration = None
    with _running(given, workers, memory):
        if given.whites or given.darks:
            calibration = Calibration.of(first).with_frames(given.whites, given.darks)
        if given.references:
            pairs = Pairs(given.references, given.captures, screening.screen_for(given.captures))
            chain, found = _registered(pairs, recipe, register, mirrored)
            if found:
                record |= {"scale": round(found.scale, 2), "thumbnail_factor": math.ceil(max(chain.shape) / _THUMBNAIL)}
                # An exact reference's corrector stands without the camera's, which a rough surface may not allow.
                with contextlib.suppress(*[InputError] * given.is_exact):
                    measured = np.isfinite(found.residual.values[..., 0]) & (found.failed == 0)
                    calibration = (calibration or Calibration.of(first)).with_chart(
                        pairs, chain, measured, not given.is_printed
                    )
            if given.is_exact:
                chain, report = _fit_chain(pairs, chain, recipe, found)
            if given.is_exact and found:
                thumbnail = np.array([overview(each, record["thumbnail_factor"]).pixels for each in given.references])
                mosaic = read_mosaic(pairs, chain.moving(), 100_000)
                record["levels"] = matched_levels(mosaic.shown, mosaic.seen)
        for kind, capture in given.targets:
            recipe.announce(kind)
            known = calibration or Calibration.of(first)
            calibration = (
                known.with_colours(capture, true) if kind == "colorchecker" else known.with_grid(capture, kind)
            )
    dtypes = (shown if given.is_exact else first).dtype.name, first.dtype.name
    return Corrector(chain if given.is_exact else None, spatial_ndim, report, dtypes, thumbnail, record, calibration)


@contextlib.contextmanager
def _running(given: Captures, workers: int | None, memory: int | str | None) -> Iterator[None]:
    """Use as many threads as the memory allows."""
    frames = 4 * (bool(given.whites) + bool(given.darks)) + 16 * any(
        kind != "colorchecker" for kind, _ in given.targets
    )
    held = _SHARED_BYTES + frames * math.prod(given.all[0].shape)
    check_room("Fitting", held + _WORKER_BYTES, memory, "Use smaller captures")
    room = (memory_budget(memory) or machine_memory()) - PROCESS_BYTES - held
    count = min(
        dask.system.CPU_COUNT if workers is None else checked_count("workers", workers, 1), room // _WORKER_BYTES
    )
    # A task cannot wait for other tasks, so a lazy image is fitted here.
    is_lazy = any(isinstance(each.root, GraphRaster) for each in (*given.all, *given.references))
    here = {"scheduler": "threads"} if is_lazy and active_client() else {}
    # Dask's threads do the work, and BLAS gives other bits with more than one.
    with dask.config.set({**here, ROOM: room - count * _WORKER_BYTES}, num_workers=count), threadpool_limits(1):
        yield


def _registered(pairs: Pairs, recipe: Recipe, register: bool, mirrored: bool) -> tuple[Chain, Registration | None]:
    chain = Chain(pairs.references[0].shape[1:], pairs.captures[0].shape[1:])
    recipe.check(pairs, chain)
    if register and recipe.spatial_ndim == 1:
        return replace(chain, offset=line_offset(pairs.references, pairs.captures)), None
    if not register or recipe.spatial_ndim == 3:
        return chain, None
    recipe.announce("register")
    found = find_warp(pairs.references, pairs.captures, mirrored)
    return replace(chain, warp=found.warp, binning=max(int(found.scale / 1.25), 1)), found


def _fit_chain(pairs: Pairs, moving: Chain, recipe: Recipe, found: Registration | None) -> tuple[Chain, Report]:
    screened, chain = recipe.prepare(pairs, moving)
    fitted = recipe.finish(screened, chain, hold_out=True)
    recipe.announce("check")
    report = score(screened, fitted, found.residual.values[1:-1, 1:-1, 0] if found else None)
    if not recipe.regularize:  # The paper's fit uses every pixel, so the one that was scored is its twin.
        fitted = recipe.finish(screened, chain, hold_out=False)
    again = recipe if recipe.separable else replace(recipe, size=fitted.filters[0].size)
    elsewhere = error_elsewhere(pairs, lambda some: again.finish(*again.prepare(some, moving), hold_out=False))
    return fitted, replace(report, error_elsewhere=elsewhere, failed_map=found.failed[1:-1, 1:-1] if found else None)


def _sides(name: str, value: Sides, spatial_ndim: int) -> Shape | None:
    if value is None:
        return None
    sides = list(value) if isinstance(value, Sequence) else [value] * spatial_ndim
    if len(sides) != spatial_ndim:
        raise InputError(f"{name} must be one number, or one for each of {spatial_ndim} axes, not {value!r}.")
    return (1,) * (spatial_ndim == 1) + tuple(checked_count(name, side, 1) for side in sides)
