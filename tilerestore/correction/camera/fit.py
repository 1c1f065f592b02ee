"""Fits a `Camera` to whatever was captured: a registered chart, targets, and white and dark frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilerestore.correction.camera import sharpness
from tilerestore.correction.camera.colour import fit_matrix
from tilerestore.correction.camera.frames import with_frames
from tilerestore.correction.camera.geometry import fit_geometry
from tilerestore.correction.camera.model import Camera
from tilerestore.correction.camera.surfaces import fit_surface, grid_over
from tilerestore.correction.chain import Chain
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.training.mosaic import read_mosaic
from tilerestore.correction.training.pairs import Pairs
from tilerestore.correction.training.shading import shade_at
from tilerestore.errors import InputError
from tilerestore.estimation.encoding import file_sensor
from tilerestore.io.metadata import COLOUR, Metadata, from_json, to_json
from tilerestore.io.raster import Layout, Raster
from tilerestore.targets.colour_chart import find_patches
from tilerestore.targets.grids import Crossings, find_corners, find_dots
from tilerestore.window import Shape, Window

_SHADING_NODES = 48
_EVEN_ENOUGH = 1.03  # Filters that would never gain more than this are left out.


@dataclass(frozen=True)
class Calibration:
    """A camera, and what else was learnt of it."""

    camera: Camera
    encoding: Metadata
    """The captures' profile and colour space, as JSON holds them."""
    facts: dict[str, str]
    blur: np.ndarray | None = None
    """Gaussians' covariances (channel, row, column, 3) over the capture."""
    sheet: Mesh | None = None
    sheet_shape: Shape = ()
    """Where each pixel of a chart lay in the capture, and the chart's shape."""

    @classmethod
    def of(cls, capture: Raster) -> Calibration:
        """Return one that changes nothing."""
        encoding = to_json({key: value for key, value in capture.metadata.items() if key in COLOUR})
        return cls(Camera(capture.shape[1:], capture.shape[1:]), encoding, {})

    def camera_for(self, layout: Layout, white: float) -> Camera:
        """Return the camera for an image. One that states no encoding is taken to have the captures'."""
        stated = {key: value for key, value in layout.metadata.items() if key in COLOUR} or from_json(self.encoding)
        layout = replace(layout, metadata=layout.metadata | stated)
        encodings = [file_sensor(layout, c, white) for c in range(layout.meaning.measured)]
        return replace(self.camera, encodings=encodings, white=white)

    def _for(self, capture: Raster) -> Camera:
        return self.camera_for(capture.layout, capture.layout.full_scale or 1.0)

    def _with(self, facts: dict[str, str], **changes: object) -> Calibration:
        return replace(self, camera=replace(self.camera, **changes), facts=self.facts | facts)  # type: ignore[arg-type]

    def with_frames(self, whites: Sequence[Raster], darks: Sequence[Raster]) -> Calibration:
        camera = with_frames(self._for([*whites, *darks][0]), whites, darks)
        said = f"each pixel's, from {len(whites)} white and {len(darks)} dark frame(s)"
        return self._with({"shading": said}, dark=camera.dark, gain=camera.gain)

    def with_grid(self, capture: Raster, kind: str) -> Calibration:
        light = np.nan_to_num(self._for(capture).evened(capture.read(), Window.whole(capture.shape[1:])))
        try:
            found = fit_geometry((find_dots if kind == "dots" else find_corners)(light), self.camera.frame, False)
        except InputError as error:
            raise InputError(f"{capture.name}: {error}") from None
        others = {name: text for name, text in self.facts.items() if name != "fringes"}
        return replace(self, facts=others)._with(found.facts, warp=found.warp)

    def with_colours(self, capture: Raster, true: np.ndarray) -> Calibration:
        if (windows := find_patches(capture)) is None:
            raise InputError(
                f"No 24-patch colour chart was found in {capture.name}, which has {capture.shape[0]} channel(s). "
                "Show all of it, in colour and free of glare, across a tenth of the frame or more."
            )
        camera, colours = self._for(capture), []
        for window in windows:
            pixels = capture.read(Window.whole([3]) + window)
            is_clipped = np.mean(pixels == capture.layout.full_scale, axis=(1, 2)).max() > 0.05
            colours.append(np.full(3, np.nan) if is_clipped else camera.evened(pixels, window).mean((1, 2), float))
        matrix, said = fit_matrix(np.array(colours), true, capture.layout)
        if not self.encoding and matrix.powers.mean() > 1.6:  # The file has a gamma, and does not say so.
            return replace(self, encoding={"colour_space": "srgb"}).with_colours(capture, true)
        return self._with({"colour": said}, colour=matrix)

    def with_chart(self, pairs: Pairs, chain: Chain, measured: np.ndarray, is_exact: bool) -> Calibration:
        """Learn from pairs that `chain` registers. `measured` marks the nodes of its warp that can be trusted."""
        assert chain.warp
        warp, camera = chain.warp, self._for(pairs.captures[0])
        flat, patches = warp.grid.nodes()[measured], sharpness.measure_patches(pairs, chain, camera.encodings)
        found, shifts = replace(self, sheet=warp, sheet_shape=chain.shape), np.zeros((1, len(flat), 2))
        if patches is not None:
            apart = patches.shifts - patches.shifts.mean(1, keepdims=True)
            shifts = np.array(
                [fit_surface(patches.places, each, chain.shape, (1, 3))(flat) for each in apart.swapaxes(0, 1)]
            )
            filters, most = sharpness.evening_filters(patches, warp, chain)
            said = f"fine detail is raised by up to {most:.1f} times, to that of the field's best part"
            found = found._with({"sharpness": said}, sharpening=filters) if most > _EVEN_ENOUGH else found
            found = replace(found, blur=sharpness.blur_grid(patches, warp, chain, is_exact))
        geometry = fit_geometry(Crossings(flat, warp.at(flat + shifts)), chain.frame, faces_the_target=True)
        found = found._with(geometry.facts, warp=geometry.warp)
        return found if self.camera.gain else found._with_shading(pairs, chain, camera)

    def _with_shading(self, pairs: Pairs, chain: Chain, camera: Camera) -> Calibration:
        assert chain.warp
        mosaic = read_mosaic(pairs, chain)
        light = np.stack([each.expose(mosaic.seen[:, c]) for c, each in enumerate(camera.encodings)], 1)
        places = np.stack(np.meshgrid(*(np.linspace(0, side - 1, 24) for side in chain.shape)), -1).reshape(-1, 2)
        if (shade := shade_at(mosaic._replace(seen=light), chain, places)) is None:
            return self
        grid, logs = grid_over(chain.frame, _SHADING_NODES), np.log(shade)
        logs = logs[logs.mean(1).argmax()] - logs
        gain = np.exp(fit_surface(chain.warp.at(places), logs, chain.frame, [4])(grid.nodes()))
        said = f"the light falls by up to {1 - math.exp(-logs.mean(1).max()):.0%} over the chart"
        return self._with({"shading": said}, gain=Mesh(grid, gain.astype(np.float32)))
