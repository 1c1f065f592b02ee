"""Sorts what a fit is given into pairs, targets and frames, and refuses what does not belong together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from tilerestore.choices import Target
from tilerestore.errors import InputError, checked_choice
from tilerestore.io.metadata import RECORD
from tilerestore.io.planes import planes_of
from tilerestore.io.raster import Raster
from tilerestore.tiling.containers import ImageLike, as_image


class Captures(NamedTuple):
    """Each raster is (channel, *spatial). `captures` are those of the `references`."""

    references: list[Raster]
    captures: list[Raster]
    targets: list[tuple[str, Raster]]
    whites: list[Raster]
    darks: list[Raster]

    @property
    def all(self) -> list[Raster]:
        return [*self.captures, *(capture for _, capture in self.targets), *self.whites, *self.darks]

    @property
    def is_printed(self) -> bool:
        return any(_is_chart(each) and "medium" in each.metadata[RECORD]["settings"] for each in self.references)

    @property
    def is_exact(self) -> bool:
        """Whether there are only pairs, whose references are just what the device was shown."""
        return len(self.captures) == len(self.all) and not self.is_printed


def sorted_captures(
    references: Sequence[ImageLike],
    captures: Sequence[ImageLike],
    target: str | Sequence[str],
    white: Any,
    dark: Any,
    channel_axis: int | str | None,
    spatial_ndim: int,
    register: bool,
) -> Captures:
    named = {"references": references, "captures": captures}
    named |= {
        name: each if isinstance(each, list | tuple) else [each] for name, each in (("white", white), ("dark", dark))
    }
    shown, seen, whites, darks = (_rasters(*each, channel_axis, spatial_ndim) for each in named.items())
    kinds = [
        checked_choice("A target", each.lower(), get_args(Target))
        for each in ([target] if isinstance(target, str) else target)
    ]
    if len(seen) != len(shown) + len(kinds) or not (seen or whites or darks):
        raise InputError(
            f"There are {len(shown)} reference(s), {len(kinds)} target(s) and {len(seen)} capture(s). "
            "Give references and captures in pairs, and then one capture for each target."
        )
    if max(kinds.count("colorchecker"), len(kinds) - kinds.count("colorchecker")) > 1:
        raise InputError("Give one grid or chessboard and one colour chart at the most.")
    given = Captures(shown, seen[: len(shown)], list(zip(kinds, seen[len(shown) :])), whites, darks)
    if not given.is_exact and (spatial_ndim != 2 or (shown and not register)):
        raise InputError(
            "Printed charts, targets, and white and dark frames are for 2-D images, with registration. "
            "For the plain fit, draw the chart with --medium display."
        )
    _check_alike("references", shown)
    _check_alike("captures", given.all)
    if shown:
        _check_pairs(shown, given.captures, register and spatial_ndim == 2)
    return given


def _rasters(name: str, images: Sequence[ImageLike], channel_axis: int | str | None, spatial_ndim: int) -> list[Raster]:
    if not isinstance(images, list | tuple):
        raise InputError(f"{name} must be a list of one or more images, such as {name}=[image].")
    return [
        plane
        for image in images
        for plane in planes_of(as_image(image, channel_axis, spatial_ndim).raster, max(spatial_ndim, 2))
    ]


def _is_chart(raster: Raster) -> bool:
    return raster.path is not None and raster.metadata.get(RECORD, {}).get("operation") == "chart"


def _check_pairs(references: Sequence[Raster], captures: Sequence[Raster], registers: bool) -> None:
    for reference, capture in zip(references, captures):
        if _is_chart(capture) and reference.path and not _is_chart(reference):
            raise InputError(
                f"{capture.name} is the chart itself, so it is the reference. Swap it with {reference.name}."
            )
    (shown, *shape), (seen, *frame) = references[0].shape, captures[0].shape
    if shown != seen:
        raise InputError(f"The reference has {shown} channel(s) and the capture has {seen}. They must be the same.")
    if not registers and shape != frame:
        raise InputError(
            f"Pairs that are not registered, as only 2-D ones can be, must match: {tuple(shape)} is not {tuple(frame)}."
        )


def _check_alike(name: str, rasters: Sequence[Raster]) -> None:
    shapes, depths = {raster.shape for raster in rasters}, {raster.layout.full_scale for raster in rasters} - {None}
    if len(shapes) > 1 or len(depths) > 1:
        found = ", ".join(sorted({f"{raster.shape} {raster.dtype}" for raster in rasters}))
        raise InputError(f"All {name} must have one shape and bit depth, but there are: {found}.")
