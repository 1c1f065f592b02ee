"""What undoes a camera, and leaves a picture on the capture's own grid and in its own encoding."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilerestore.correction.filter_field import FilterField
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.warp import footprint, has_gaps, outside, resample
from tilerestore.kernels import simd
from tilerestore.kernels.filters import Filter
from tilerestore.model.sensors import Sensor
from tilerestore.window import Shape, Window

PARTS = {"geometry": ("warp",), "shading": ("dark", "gain"), "colour": ("colour",), "sharpness": ("sharpening",)}
_RIM = 5
_POLE = 3**0.5 - 2  # Filtering by the powers of this undoes the cubic B-spline's blur, so that it interpolates.


@dataclass(frozen=True)
class Matrix:
    """``matrix @ light ** powers``, for light whose white is 1."""

    powers: np.ndarray
    matrix: np.ndarray

    def apply(self, light: np.ndarray) -> np.ndarray:
        """Channels come first."""
        powers = self.powers.reshape(-1, *(1,) * (light.ndim - 1)).astype(light.dtype)
        return np.einsum("oc,c...->o...", self.matrix.astype(light.dtype), np.copysign(np.abs(light) ** powers, light))


@dataclass(frozen=True)
class Camera:
    """Dark frame, gain, sharpening, warp and colour, in that order, on light whose white is 1. Any may be missing.

    A mesh has one value for all channels, or one for each. All but the warp lie on the capture's grid.
    """

    shape: Shape
    frame: Shape
    dark: Mesh | None = None
    gain: Mesh | None = None
    sharpening: tuple[FilterField, ...] = ()
    warp: Mesh | None = None
    colour: Matrix | None = None
    binning: int = 1
    encodings: Sequence[Sensor] = ()
    white: float = 1.0
    """These two describe the image that it is applied to, and are not stored."""

    @property
    def parts(self) -> list[str]:
        return [name for name, fields in PARTS.items() if any(getattr(self, each) for each in fields)]

    def only(self, parts: Collection[str]) -> Camera:
        left = {field: None for name, fields in PARTS.items() if name not in parts for field in fields}
        return replace(self, **left | ({"sharpening": ()} if "sharpening" in left else {}))  # type: ignore[arg-type]

    def moving(self) -> Camera:
        """Return what alpha goes through."""
        return Camera(self.shape, self.frame, warp=self.warp and self.warps[len(self.warps) // 2], binning=self.binning)

    @functools.cached_property
    def warps(self) -> list[Mesh]:
        if not self.warp:
            return []
        pairs = range(0, self.warp.values.shape[-1], 2)
        return [replace(self.warp, values=self.warp.values[..., first : first + 2]) for first in pairs]

    @property
    def meshes(self) -> list[Mesh]:
        return [mesh for mesh in (self.warp, self.dark, self.gain) if mesh] + [each.mesh for each in self.sharpening]

    def with_meshes(self, meshes: Sequence[Mesh]) -> Camera:
        given = iter(meshes)
        warp, dark, gain = (next(given) if each else None for each in (self.warp, self.dark, self.gain))
        sharpening = tuple(replace(each, mesh=next(given)) for each in self.sharpening)
        return replace(self, warp=warp, dark=dark, gain=gain, sharpening=sharpening)

    def mesh_areas(self, window: Window, captured: Window) -> list[Window]:
        return [window if mesh is self.warp else captured for mesh in self.meshes]

    @property
    def has_gaps(self) -> bool:
        return any(has_gaps(warp, self.shape, self.frame) for warp in self.warps)

    def needs(self, window: Window) -> Window:
        margin = max((each.radius[0] for each in self.sharpening), default=0) + _RIM * bool(self.warp)
        margin = -(-margin // self.binning) * self.binning
        sampled = [footprint(warp, window, self.frame, self.binning) for warp in self.warps]
        return Window.around(sampled or [window]).grow(margin, margin).clip(self.frame)

    def evened(self, pixels: np.ndarray, held: Window) -> np.ndarray:
        """Return the light of `pixels` (channel, y, x) over `held`, with its shading removed."""
        light = simd.filled(pixels)
        for plane, encoding in zip(light, self.encodings):
            plane[...] = encoding.expose(plane) / np.float32(self.white)
        if self.dark:
            light -= self.dark.over(held)
        if self.gain:
            light *= self.gain.over(held)
        return light

    def apply(self, pixels: np.ndarray, held: Window, window: Window, mark: bool = True) -> np.ndarray:
        """Correct `pixels`, which are (channel, y, x) over `held`, which `needs` gave. Gaps are marked NaN."""
        with np.errstate(all="ignore"):
            light = self.evened(pixels, held)
            for plane, each in zip(light, self.sharpening):
                plane[...] = each.apply(simd.filled(held.grow(*each.radius).take(plane[None], held)), held)[0]
            light = self._warped(light, held, window, mark) if self.warp else window.take(light, held)
            light = self.colour.apply(light) if self.colour else light
            for plane, encoding in zip(light, self.encodings):
                plane[...] = encoding.record(plane * np.float32(self.white))
        return light

    def _warped(self, light: np.ndarray, held: Window, window: Window, mark: bool) -> np.ndarray:
        for plane in light if self.binning == 1 else ():
            plane[...] = _prefilter()(np.pad(plane, _RIM, "edge"))
        groups = np.split(light, len(self.warps))
        light = np.concatenate(
            [resample(each, held, warp, window, self.binning) for each, warp in zip(groups, self.warps)]
        )
        for warp in self.warps if mark else ():
            if (uncovered := outside(warp, window, self.frame)) is not None:
                light[:, uncovered] = np.nan
        return light


@functools.cache
def _prefilter() -> Filter:
    taps = _POLE ** np.abs(np.arange(-_RIM, _RIM + 1))
    return Filter(np.outer(taps, taps) / taps.sum() ** 2)
