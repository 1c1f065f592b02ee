"""Correction as a tile operation. The meshes are sources like the image, so a task holds only its own slice of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilerestore.correction.camera.model import Camera
from tilerestore.correction.chain import Chain
from tilerestore.correction.interleaving import copy_planes
from tilerestore.correction.mesh import Mesh
from tilerestore.io.identity import digest
from tilerestore.io.raster import ArrayRaster, Layout, Raster
from tilerestore.tiling.operation import Arrays, TileOperation, as_planes, plane_block
from tilerestore.window import Window

_BLOCK = {2: 512, 3: 64}


class ChainOperation(TileOperation):
    """Computes blocks with a chain whose meshes arrive as the last sources."""

    def __init__(self, chain: Chain | Camera, layout: Layout, block: Sequence[int], channels: int) -> None:
        self.block, self._shape, self._axes = tuple(block), layout.shape, len(chain.shape)
        self._hollow = chain.with_meshes(
            [
                replace(mesh, values=np.empty((0,) * self._axes + mesh.values.shape[self._axes :]))
                for mesh in chain.meshes
            ]
        )
        # Where each block lies in the capture is all that is kept of the warp.
        counts = [-(-size // side) for size, side in zip(layout.shape[-self._axes :], self.block[-self._axes :])]
        self._footprints = np.empty((*counts, 2, self._axes), int)
        for index, window in self.blocks(Window.whole(layout.shape)):
            needed = chain.needs(window)
            self._footprints[index] = needed.start, needed.stop
        largest = np.prod(np.diff(self._footprints, axis=-2), axis=-1).max()
        self.working_bytes = 4 * channels * int(3 * largest + 6 * math.prod(self.block[-self._axes :]))

    def blocks(self, window: Window) -> list[tuple[tuple[int, ...], Window]]:
        area = window[-self._axes :]
        return [(index, cell & area) for index, cell in area.cells(self.block[-self._axes :])]

    def capture_window(self, window: Window) -> Window:
        corners = np.array([self._footprints[index] for index, _ in self.blocks(window)])
        return Window(tuple(corners[:, 0].min(0).tolist()), tuple(corners[:, 1].max(0).tolist()))

    def mesh_windows(self, window: Window) -> list[Window]:
        areas = self._hollow.mesh_areas(window[-self._axes :], self.capture_window(window))
        return [
            mesh.grid.around(area) + Window.whole(mesh.values.shape[self._axes :])
            for mesh, area in zip(self._hollow.meshes, areas)
        ]

    def chain(self, window: Window, inputs: Arrays) -> Any:
        hollow = self._hollow.meshes
        parts = zip(hollow, inputs[len(inputs) - len(hollow) :], self.mesh_windows(window))
        return self._hollow.with_meshes([Mesh(mesh.grid, values, nodes.start) for mesh, values, nodes in parts])


class _MeshValues(ArrayRaster):
    def identity(self, record_format: int = 2) -> str:
        return digest(self.pixels)  # Much faster than an image's hash, which must not depend on its chunks.


def mesh_sources(chain: Chain | Camera) -> list[Raster]:
    return [_MeshValues(mesh.values, tuple(f"dim_{n}" for n in range(mesh.values.ndim))) for mesh in chain.meshes]


class Correct(ChainOperation):
    """Applies a chain to the first `channels` channels. One after them is alpha, and is only moved."""

    name = "correct"

    def __init__(
        self,
        chain: Chain | Camera,
        layout: Layout,
        channels: int,
        nodata: float | None,
        limits: tuple[float, float] | None = None,
        response: np.ndarray | None = None,
    ):
        """With `limits`, the output is for a device: clipped to them, and filled rather than marked.

        `response` (channel, 2, point) first takes values from the image's range to the capture's.
        """
        self._response = response
        super().__init__(
            chain, layout, plane_block(layout, _BLOCK[len(chain.shape)], len(chain.shape)), layout.channels
        )
        self._marks = limits is None and chain.has_gaps
        self._channels, self._nodata, self._limits = channels, nodata, limits

    def needs(self, window: Window) -> list[Window]:
        return [window[: -self._axes] + self.capture_window(window), *self.mesh_windows(window)]

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        chain, held = self.chain(window, inputs), self.capture_window(window)
        pixels, results = as_planes(inputs[0], self._axes), as_planes(outputs[0], self._axes)
        for _, block in self.blocks(window):
            needed = self.capture_window(block)
            part = pixels[:, *needed.within(held)]
            colours = part[: self._channels]
            if self._nodata is not None:
                colours = np.where(colours == self._nodata, np.float32(np.nan), colours)
            if self._response is not None:
                colours = np.array([np.interp(plane, *each) for plane, each in zip(colours, self._response)], "f4")
            planes = chain.apply(colours, needed, block, mark=self._marks or self._response is not None)
            if self._response is not None:  # Around the picture, nothing is sent.
                planes = np.nan_to_num(planes)
            target = results[:, *block.within(window[-self._axes :])]
            copy_planes(planes if self._limits is None else planes.clip(*self._limits), target[: self._channels])
            if len(part) > self._channels:
                target[self._channels :] = np.nan_to_num(chain.moving().apply(part[self._channels :], needed, block))
