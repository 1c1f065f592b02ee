"""Restoration as a tile or scan operation: block by block, on a grid anchored at the image's origin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilerestore import simd
from tilerestore.estimation.sampling import mask_window
from tilerestore.io.axes import Dims
from tilerestore.io.metadata import has_no_data
from tilerestore.io.raster import Layout
from tilerestore.restoration import bootstrap, guide, particle, uncertainty, wiener
from tilerestore.restoration.channels import Group
from tilerestore.restoration.lanes import LANE_WIDTH
from tilerestore.restoration.observation import Channel, Observation
from tilerestore.restoration.randomness import stream_key
from tilerestore.tiling.operation import Arrays, Operation, State, as_planes, plane_block, plane_number
from tilerestore.window import Window

BLOCK = simd.WIDEST * LANE_WIDTH
_HALO = 20  # Beyond the PSF's own reach, a block's answer depends on pixels about this far outside it.
_BEYOND = 8  # The scene is solved for at least this far outside the image, so that its border is open.
_PLANES_OF_WORK = 48


@dataclass
class Restore(Operation):
    """Restores each block from the pixels around it. The channels after `channels` are alpha, and are copied."""

    layout: Layout
    channels: Sequence[Channel]
    groups: Sequence[Group]
    method: str
    particles: int
    seed: int
    curves: Sequence[Callable | None]
    """For each channel, the way from exposure to the units that are wanted, if those differ."""
    mask_dims: Dims | None

    name = "restore"

    def __post_init__(self) -> None:
        psfs = [channel.psf for channel in self.channels]
        self.block = plane_block(self.layout, BLOCK)
        self.reach = particle.Reach.of(psfs)
        self.scans = self.method == "bootstrap" or (self.method == "particle" and self.reach.scans)
        self._radius = np.max([psf.radius for psf in psfs], axis=0).tolist()
        frame = np.prod(self._frame(Window.whole((BLOCK, BLOCK)).shift((BLOCK, BLOCK)), (4 * BLOCK,) * 2).shape)
        rings = 3 * self.particles * len(self.channels) * 20 * 2 * BLOCK * self.scans
        shares = min(max(len(psf.kernels) for psf in psfs), 16)
        self.working_bytes = 4 * int(frame * (_PLANES_OF_WORK // 2 + shares) * (len(self.channels) + 1) + rings)

    def _frame(self, block: Window, image: Sequence[int]) -> Window:
        """Return the part of the scene that is solved for to restore `block`."""
        scene = Window.whole(image).grow(*(max(radius, _BEYOND) for radius in self._radius))
        frame = block.grow(*(_HALO + radius * 5 // 2 for radius in self._radius)) & scene
        width = -(-max(frame.shape[1], 64) // simd.WIDEST) * simd.WIDEST
        return Window(frame.start, (frame.stop[0], frame.start[1] + width))

    def _blocks(self, window: Window) -> list[Window]:
        return [block & window[-2:] for _, block in window[-2:].cells((BLOCK, BLOCK))]

    def needs(self, window: Window) -> list[Window]:
        image, blocks = self.layout.shape[-2:], self._blocks(window)
        needed = window[:-2] + Window.around([self._frame(block, image) for block in blocks]).clip(image)
        masks = [] if self.mask_dims is None else [mask_window(needed, self.layout.dims, self.mask_dims)]
        return [needed, *masks]

    def step(self, window: Window, inputs: Arrays, outputs: Arrays, state: State) -> State:
        image, held = self.layout.shape[-2:], self.needs(window)[0][-2:]
        plane = plane_number(self.layout, window)
        # Each column of blocks hands its particles down, within this tile and then to the next.
        states = dict(state or {})
        for block in self._blocks(window):
            frame = self._frame(block, image)
            near = frame.clip(image)
            pixels = as_planes(inputs[0])[:, *near.within(held)]
            missing = has_no_data(pixels, self.layout.metadata)
            excluded = missing | (as_planes(inputs[1])[:, *near.within(held)] != 0) if inputs[1:] else missing
            results = [as_planes(output)[:, *block.within(window[-2:])] for output in outputs]
            for group in self.groups:
                seen = [Observation(self.channels[c], pixels[c], excluded[c], frame, image) for c in group.channels]
                keys = [stream_key(self.seed, plane, c) for c in group.channels]
                name = f"{block.start[1]}-{group.channels[0]}"
                found = self._solve(seen, group, block, keys, states.get(name), with_std=len(outputs) > 1)
                if found.state is not None:
                    states[name] = found.state
                for c, observation, exposure, variance in zip(group.channels, seen, found.exposure, found.variance):
                    light, curve = observation.settled(exposure, block), self.curves[c]
                    results[0][c] = curve(light) if curve else light
                    for result in results[1:]:
                        std = np.sqrt(variance) * np.float32(observation.channel.unit)
                        result[c] = uncertainty.through_curve(curve, light, std) if curve else std
            if (nodata := self.layout.metadata.get("nodata")) is not None and abs(nodata) < 1e30:
                results[0][results[0] == nodata] += np.float32(max(abs(nodata) * 1e-6, 1e-30))  # These are not holes.
            passed = missing[:, *block.within(near)]
            passed[len(self.channels) :] = True
            if passed.any():
                with np.errstate(over="ignore"):
                    np.copyto(results[0], pixels[:, *block.within(near)], where=passed)
                for std in results[1:]:
                    np.copyto(std, np.nan if "nodata" in self.layout.metadata else 0, where=passed)
        return states if self.scans else None

    def _solve(
        self,
        seen: list[Observation],
        group: Group,
        block: Window,
        keys: list[int],
        state: np.ndarray | None,
        with_std: bool,
    ) -> particle.Refined:
        inside, none = block.within(seen[0].frame), [None] * len(seen)
        if self.method == "wiener":
            return particle.Refined([wiener.solve(seen[0])[inside]], none, None)
        if self.method == "bootstrap":
            (exposure, variance), state = bootstrap.scan(seen[0], block, self.particles, keys[0], state)
            return particle.Refined([exposure], [variance], state)
        guides = guide.solve(seen, group.colours)
        if self.method == "iterative":
            return particle.Refined([scene[inside] for scene in guides], none, None)
        predicted = particle.predict(seen, group.colours, guides)
        if self.scans:
            found = particle.scan(seen, group.colours, predicted, block, self.particles, keys, state)
        else:
            found = particle.without_scan(seen, predicted, block)
        if with_std:
            unseen = [uncertainty.unseen_variance(*pair)[inside] for pair in zip(seen, predicted)]
            found = found._replace(variance=[a + b for a, b in zip(found.variance, unseen)])
        return found
