"""What is done to a scan's pixels before they are measured or restored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tilerestore.estimation.sampling import mask_window
from tilerestore.film import dust
from tilerestore.io.axes import Dims
from tilerestore.io.raster import Layout, Raster
from tilerestore.model.sensors import Sensor
from tilerestore.tiling.operation import Arrays, as_planes
from tilerestore.window import Window

INFRARED = 3  # The channel that holds it, if one does.
_SOFT_EDGE = 4  # The pixels beside a holder or a hole that it spoils.


class Pixels(NamedTuple):
    """A window of one plane. Masks are (y, x), or have the channels first."""

    recorded: np.ndarray
    """The picture's channels, and then any alpha."""
    missing: np.ndarray
    """The file's own holes."""
    excluded: np.ndarray
    """Those, and whatever else is not to be believed."""
    foreign: np.ndarray | None = None
    """The holder and bare light, which are not restored."""
    dusty: np.ndarray | None = None

    def cut(self, window: Window, held: Window) -> Pixels:
        parts: list = [None if each is None else each[..., *window.within(held)] for each in self]
        return Pixels(*parts)


@dataclass(frozen=True)
class Preparation:
    """Its sources are the scan, then the caller's mask if there is one, then the infrared page if that is used."""

    layout: Layout
    mask_dims: Dims | None
    encodings: Sequence[Sensor] = ()
    frame: Window | None = None
    film_light: tuple[float, float] | None = None
    """The least and the most light that film lets through, summed over the channels."""
    infrared_in: Literal["channel", "page"] | None = None
    repair: dust.Infrared | Literal["specks"] | None = None
    is_monochrome: bool = False

    def needs(self, window: Window) -> list[Window]:
        reach = dust.REACH if self.repair else _SOFT_EDGE if self.film_light else 0
        around = window[-2:].grow(reach, reach).clip(self.layout.shape[-2:])
        needed = window[:-2] + around
        if "c" in self.layout.dims:
            needed = window[:-3] + Window.whole([self.layout.channels]) + around
        masks = [] if self.mask_dims is None else [mask_window(needed, self.layout.dims, self.mask_dims)]
        return [needed, *masks, *([around] if self.infrared_in == "page" else [])]

    def pixels(self, window: Window, inputs: Arrays, held: Window) -> Pixels:
        """Prepare `window` from `inputs`, which hold the area `held`."""
        around = self.needs(window)[0][-2:]
        recorded, *others = (as_planes(each)[:, *around.within(held)] for each in inputs)
        missing = self.layout.meaning.holes(recorded)
        excluded = missing if self.mask_dims is None else missing | (others[0] != 0)
        found = Pixels(recorded, missing, excluded)
        if self.infrared_in == "channel":
            found = Pixels(*(np.delete(each, INFRARED, 0) for each in found[:3]))
        if self.repair:
            found = self._dusted(found, others[-1][0] if self.infrared_in == "page" else recorded[INFRARED:][:1].sum(0))
        if self.film_light and self.frame and around & self.frame != around:
            found = self._without_holder(found, recorded, around)
        if self.is_monochrome:
            found = self._mixed(found)
        return found.cut(window[-2:], around)

    def _light(self, recorded: np.ndarray) -> np.ndarray:
        return np.sum([each.expose(plane.astype(np.float32)) for each, plane in zip(self.encodings, recorded)], 0)

    def _dusted(self, found: Pixels, infrared: np.ndarray) -> Pixels:
        count, recorded = len(self.encodings), found.recorded.astype(np.float32)
        if isinstance(self.repair, dust.Infrared):
            repair = self.repair.repair(recorded[:count], infrared.astype(np.float32), self.encodings)
        else:
            repair = dust.specks(recorded[:count], may_be_bright=self.film_light is None)
        np.copyto(recorded[:count], repair.colours, where=~found.missing[:count])
        return found._replace(recorded=recorded, excluded=found.excluded | repair.hidden, dusty=repair.dusty)

    def _without_holder(self, found: Pixels, recorded: np.ndarray, around: Window) -> Pixels:
        """Taken as film, a holder would be a light far brighter than the picture, and would send ripples into it."""
        assert self.film_light
        assert self.frame
        light = self._light(recorded)
        foreign = (light < self.film_light[0]) | (light > self.film_light[1])
        foreign[(around & self.frame).within(around)] = False
        foreign = dust.grown(foreign, _SOFT_EDGE)
        return found._replace(excluded=found.excluded | foreign, foreign=foreign)

    def _mixed(self, found: Pixels) -> Pixels:
        """Add up the channels' light, so that each counts for as much as it has."""
        recorded, excluded = found.recorded.astype(np.float32), found.excluded.copy()
        with np.errstate(over="ignore", invalid="ignore"):
            np.copyto(recorded[:3], self.encodings[1].record(self._light(recorded) / 3), where=~found.missing[:3])
        excluded[:3] = excluded[:3].any(0)
        return found._replace(recorded=recorded, excluded=excluded)


class Prepared(Raster):
    """The channels that are solved for, as they are measured: NaN where excluded, and outside the frame."""

    def __init__(self, preparation: Preparation, sources: Sequence[Raster], channels: int) -> None:
        self._preparation, self._sources, scan = preparation, sources, sources[0]
        shape = tuple(channels if dim == "c" else size for dim, size in scan.layout.sizes.items())
        super().__init__(replace(scan.layout, shape=shape, dtype=np.dtype(np.float32), metadata={"alpha": False}))
        self.name = scan.name

    def _read(self, window: Window) -> np.ndarray:
        """Read a window that lies in one plane."""
        needed = self._preparation.needs(window)
        inputs = [source.read(part) for source, part in zip(self._sources, needed)]
        values = self._values(self._preparation.pixels(window, inputs, needed[0][-2:]))
        frame = (self._preparation.frame or window[-2:]) & window[-2:]
        framed = np.full(values.shape, np.nan, np.float32)
        framed[:, *frame.within(window[-2:])] = values[:, *frame.within(window[-2:])]
        return framed[window.slices[-3] if "c" in self.dims else 0].reshape(window.shape)

    def _values(self, found: Pixels) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.where(found.excluded, np.float32(np.nan), found.recorded.astype(np.float32))


class Dusty(Prepared):
    """1 where dust is repaired, and NaN outside the frame."""

    def _values(self, found: Pixels) -> np.ndarray:
        assert found.dusty is not None
        return found.dusty[None]
