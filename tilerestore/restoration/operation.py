"""Restoration as a tile or scan operation: block by block, on a grid anchored at the image's origin."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilerestore.film.preparation import Pixels, Preparation
from tilerestore.io.raster import Layout
from tilerestore.kernels import simd
from tilerestore.kernels.fourier import fast_length
from tilerestore.restoration.channels import Channel
from tilerestore.restoration.lanes import LANE_WIDTH
from tilerestore.restoration.methods import Method, Problem
from tilerestore.restoration.observation import Observation
from tilerestore.restoration.randomness import stream_key
from tilerestore.restoration.settling import Settling
from tilerestore.tiling.operation import Arrays, Operation, State, as_planes, plane_block, plane_number
from tilerestore.window import Window

BLOCK = simd.WIDEST * LANE_WIDTH
_BEYOND = 8  # The scene is solved for at least this far outside the image, so that its border is open.


class Plane(NamedTuple):
    """One plane's channels, and a method for each group of them."""

    channels: Sequence[Channel]
    methods: Sequence[Method]


@dataclass
class Restore(Operation):
    """Restores each block from the pixels around it. The channels after a plane's own are alpha, and are copied."""

    layout: Layout
    planes: Sequence[Plane]
    curves: Sequence[Callable | None]
    """For each channel, the way from exposure to the units that are wanted, if those differ."""
    preparation: Preparation
    offset: float = 0.0
    """A level that is taken from the scan, and added to the result."""

    name = "restore"

    def __post_init__(self) -> None:
        channels, methods = self.planes[0]
        self.block = plane_block(self.layout, BLOCK)
        self.scans = any(method.scans for plane in self.planes for method in plane.methods)
        self._radius = np.max([channel.psf.radius for channel in channels], axis=0).tolist()
        self._halo = [max(method.halo(r) for plane in self.planes for method in plane.methods) for r in self._radius]
        frame = self._frame(Window.whole((BLOCK, BLOCK)).shift((BLOCK, BLOCK)), (4 * BLOCK,) * 2)
        shares = min(max(len(channel.psf.kernels) for channel in channels), 16)
        planes = (methods[0].planes_of_work + shares) * len(channels) + methods[0].planes_of_work // 2
        self.working_bytes = 4 * math.prod(frame.shape) * planes

    def _frame(self, block: Window, image: Sequence[int]) -> Window:
        """Return the part of the scene that is solved for to restore `block`."""
        scene = Window.whole(image).grow(*(max(radius, _BEYOND) for radius in self._radius))
        least = block.grow(*self._halo) & scene
        sides = [fast_length(max(side, 64)) for side in least.shape]
        centred = np.subtract(least.start, np.subtract(sides, least.shape) // 2)
        return Window.whole(sides).shift(centred.tolist())

    def _blocks(self, window: Window) -> list[Window]:
        return [block & window[-2:] for _, block in window[-2:].cells((BLOCK, BLOCK))]

    def needs(self, window: Window) -> list[Window]:
        image, blocks = self.layout.shape[-2:], self._blocks(window)
        return self.preparation.needs(
            window[:-2] + Window.around([self._frame(each, image) for each in blocks]).clip(image)
        )

    def step(self, window: Window, inputs: Arrays, outputs: Arrays, state: State) -> State:
        return self.restore(window, inputs, outputs[:1], outputs[1] if outputs[1:] else None, state, draws=0)

    def restore(
        self, window: Window, inputs: Arrays, pictures: Arrays, std: np.ndarray | None, state: State, draws: int
    ) -> State:
        """Fill `pictures` with this many draws, or with none, its one picture with the mean."""
        image, held = self.layout.shape[-2:], self.needs(window)[0][-2:]
        number = plane_number(self.layout, window)
        channels, methods = self.planes[number]
        # Each column of blocks hands its particles down, within this tile and then to the next.
        states = dict(state or {})
        for block in self._blocks(window):
            frame, inside = self._frame(block, image), block.within(window[-2:])
            near = frame.clip(image)
            given = self.preparation.pixels(window[:-2] + near, inputs, held)
            results = [as_planes(picture)[:, *inside] for picture in pictures]
            lowered = given.recorded - np.float64(self.offset) if self.offset else given.recorded
            for method in methods:
                group = method.colours.channels
                seen = [
                    Observation(channels[c], lowered[c], given.excluded[c], frame, image, highlights)
                    for c, highlights in zip(group, method.highlights)
                ]
                keys = [stream_key(method.settings.seed, number, c) for c in group]
                name = f"{block.start[1]}-{group[0]}"
                found = method.solve(Problem(block, seen, keys, states.get(name), std is not None, draws))
                if found.state is not None:
                    states[name] = found.state
                for n, (c, observation) in enumerate(zip(group, seen)):
                    curve, settling = self.curves[c], Settling(observation, block)
                    for result, offset in zip(results, found.offsets[n] if draws else [None]):
                        light = settling.exposure(found.means[n] if offset is None else found.means[n] + offset)
                        result[c] = curve(light) if curve else light
                    if std is not None:
                        spread = settling.std(found.variances[n], light)
                        as_planes(std)[c, *inside] = _through_curve(curve, light, spread) if curve else spread
            own = given.cut(block, near)
            self._finish(results, None if std is None else as_planes(std)[:, *inside], own, channels)
        return states if self.scans else None

    def _finish(self, results: Arrays, std: np.ndarray | None, given: Pixels, channels: Sequence[Channel]) -> None:
        """Give a block's results the scan's level, holder, holes and alpha."""
        count, nodata = 3 if self.preparation.is_monochrome else len(channels), self.layout.meaning.nodata
        passed = given.missing.copy()
        passed[count:] = True
        for result in results:
            if self.offset:
                result += self.offset
            for c, (channel, curve) in enumerate(zip(channels, self.curves)) if given.foreign is not None else ():
                light = channel.sensor.expose(given.recorded[c][given.foreign].astype(np.float32))
                result[c][given.foreign] = curve(light) if curve else light
            result[len(channels) : count] = result[0]
            if nodata is not None and abs(nodata) < 1e30:
                result[result == nodata] += np.float32(max(abs(nodata) * 1e-6, 1e-30))  # These are not holes.
            if passed.any():
                with np.errstate(over="ignore"):
                    np.copyto(result, given.recorded, where=passed)
        if std is not None:
            std[len(channels) : count] = std[0]
            np.copyto(std, 0 if nodata is None else np.nan, where=passed)


class Draw(Operation):
    """Writes a restore's particles along a new first axis."""

    name, scans = "sample", True

    def __init__(self, restore: Restore, count: int) -> None:
        self._restore, self.block = restore, (count, *restore.block)
        self.working_bytes = restore.working_bytes + 12 * count * math.prod(restore.block)

    def needs(self, window: Window) -> list[Window]:
        return self._restore.needs(window[1:])

    def step(self, window: Window, inputs: Arrays, outputs: Arrays, state: State) -> State:
        return self._restore.restore(window[1:], inputs, list(outputs[0]), None, state, len(outputs[0]))


def _through_curve(curve: Callable, exposure: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Carry a standard deviation through a curve, by the secant, which stays finite where the slope does not."""
    below = np.minimum(std, exposure / 2)
    return np.abs(curve(exposure + std) - curve(exposure - below)) * (std / np.maximum(std + below, 1e-37))
