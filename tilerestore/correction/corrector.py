"""A trained corrector: what users apply, save and load."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Unpack, get_args

import numpy as np

from tilerestore.choices import ColourMode, GridChoice
from tilerestore.correction.camera.fit import Calibration
from tilerestore.correction.camera.model import PARTS, Camera, Matrix
from tilerestore.correction.chain import Chain
from tilerestore.correction.filter_field import FilterField
from tilerestore.correction.jobs import camera_job, chain_job, undone
from tilerestore.correction.mesh import Grid, Mesh
from tilerestore.correction.report import Report
from tilerestore.correction.stages import NAMES, Colour, Flat, Tone
from tilerestore.display import Described
from tilerestore.errors import InputError, checked_choice
from tilerestore.io.paths import PathLike, as_path
from tilerestore.model.named import ChannelPSF
from tilerestore.model.psf import PSF, EllipticalPSF
from tilerestore.tiling.containers import Image, ImageLike, as_image
from tilerestore.tiling.operation import Job
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.run import run
from tilerestore.window import Shape, Window

Parts = str | Collection[str] | None
_WASTEFUL = 1.4  # With this many capture pixels to a reference pixel, half of them are thrown away.


@dataclass(frozen=True, repr=False, eq=False)
class Corrector(Described):
    """Undoes one device, as `fit_corrector` found it.

    Attributes
    ----------
    chain
        The warp, the stages and the filters, onto an exact reference's grid. A printed chart or a target gives none.
    report
        The chain's held-out scores, with maps and a picture.
    dtypes
        The types of the usual output, which for an exact reference is its own, and of the captures.
    thumbnail
        A small copy of each reference, for realigning.
    record
        The settings and files that it was fitted with, and the reference's metadata.
    calibration
        The camera's own geometry, shading, colour and sharpness, on the capture's grid.
    """

    chain: Chain | None
    spatial_ndim: int
    report: Report | None
    dtypes: tuple[str, str]
    thumbnail: np.ndarray | None
    record: dict[str, Any]
    calibration: Calibration | None = None

    @property
    def filters(self) -> tuple[FilterField, ...]:
        """The chain's filters in the order that they run: one, or one for each axis if separable."""
        return self.chain.filters if self.chain else ()

    @property
    def channels(self) -> int:
        return self.filters[0].channels if self.chain else self.record["channels"]

    @property
    def usual(self) -> Chain | Camera:
        """What `apply` uses unless it is told otherwise."""
        if self.chain:
            return self.chain
        assert self.calibration
        return self.calibration.camera

    @property
    def frame(self) -> Shape:
        return self.usual.frame

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(name for name in NAMES if getattr(self.chain, name, None))

    def facts(self) -> dict[str, str]:
        def sides(shape: tuple[int, ...]) -> str:
            return " x ".join(map(str, shape[::-1][: self.spatial_ndim]))

        facts = {"capture": f"{sides(self.frame)} px, {self.channels} channel(s), {self.dtypes[1]}"}
        if not (self.chain and self.report):
            assert self.calibration
            facts |= {"output": "the capture's frame, resolution and encoding"}
            return facts | {"undoes": ", ".join(self.calibration.camera.parts)} | self.calibration.facts
        scale = self.record.get("scale", 1)
        finer = f". The capture is {scale:.1f} times as fine: a larger chart would keep that" * (scale > _WASTEFUL)
        filters = [f"{sides(each.size)} taps in {sides(each.mesh.grid.counts)} cells" for each in self.filters]
        facts["output"] = f"{sides(self.chain.shape)} px, the reference's area and size{finer}"
        return facts | {"undoes": undone(self.chain), "filters": ", then ".join(filters)} | self.report.facts()

    def summary(self) -> dict[str, Any]:
        """Return the main figures as what JSON holds."""
        names = ("error_before", "error_after", "error_elsewhere", "registration_residual", "unregistered", "coverage")
        shapes = {"shape": self.usual.shape, "frame": self.frame, "sizes": [each.size for each in self.filters]}
        found = self.calibration.facts if self.calibration else {}
        return (
            shapes
            | {"stages": self.stages, "found": found}
            | {name: getattr(self.report, name, None) for name in names}
        )

    def maps(self, channel: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each output pixel's x and y in the capture, as `cv2.remap` takes them.

        They are the middle channel's, unless you ask for each `channel` in turn to remove fringes too.
        """
        warps = self.usual.warps if isinstance(self.usual, Camera) else [self.usual.warp]
        if not (warps and (warp := warps[(len(warps) // 2 if channel is None else channel) % len(warps)])):
            raise InputError("This corrector has no geometry. Fit it with registration, or to dots or a chessboard.")
        y, x = warp.over(Window.whole(self.usual.shape))
        return np.ascontiguousarray(x), np.ascontiguousarray(y)

    def psf(self) -> PSF:
        """Return the blur that a chart showed, for restoring a capture before it is corrected.

        A print's ink spread cannot be told from the lens's blur, so for a print it is the blur beyond the best part's.
        """
        if self.calibration is None or self.calibration.blur is None:
            raise InputError("This corrector has not measured the blur. Fit it to a chart, with registration.")
        found = [EllipticalPSF(each.round(4)) for each in self.calibration.blur]
        return found[0] if len(found) == 1 else ChannelPSF(found)

    def apply(
        self,
        capture: ImageLike,
        *,
        only: Parts = None,
        grid: GridChoice | None = None,
        colour: ColourMode = "correct",
        realign: bool | ImageLike = False,
        out: PathLike | None = None,
        channel_axis: int | str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Correct a capture. What it does not cover is NaN.

        Parameters
        ----------
        capture
            A NumPy or Dask array, a DataArray or a path, of the size that the corrector was fitted to.
        only
            Some of "geometry", "shading", "colour" and "sharpness". The result is then on the capture's grid.
        grid
            "capture" keeps the frame, its resolution and its encoding, and is the default for printed charts and
            targets. "reference" gives the chart's area and size, and for an exact reference its units too.
        colour
            "keep" sharpens and straightens, but leaves flat colours as they were captured.
        realign
            Follow a sheet that has moved: True if it shows the reference, or else a picture of what it shows.
        out, channel_axis, **options
            As for `restore`.
        """
        image = as_image(capture, channel_axis, self.spatial_ndim)
        sheet = realign if isinstance(realign, bool) else as_image(realign, channel_axis)
        return run(self.job(image, colour, sheet, only=only, grid=grid), image, [] if out is None else [out], options)

    def predistort(
        self,
        wanted: ImageLike,
        *,
        out: PathLike | None = None,
        channel_axis: int | str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Return what to send to a projector or printer, so that `wanted` is what is then captured.

        `wanted` is on the capture's grid and in its units. A picture of any other size or depth is fitted into the
        lit area and the device's range. If the references were integers, the result is clipped to their range.
        """
        image = as_image(wanted, channel_axis, self.spatial_ndim)
        return run(self.job(image, predistort=True), image, [] if out is None else [out], options)

    def job(
        self,
        image: Image,
        colour: ColourMode = "correct",
        realign: bool | Image = False,
        predistort: bool = False,
        only: Parts = None,
        grid: GridChoice | None = None,
    ) -> Job:
        keep = checked_choice("colour", colour, get_args(ColourMode)) == "keep"
        checked_choice("grid", grid or "capture", get_args(GridChoice))
        is_grey_on_colour = self.channels == 1 < image.raster.layout.meaning.measured and bool(self.calibration)
        on_camera = only is not None or grid == "capture" or is_grey_on_colour
        if realign is not False or predistort:
            if on_camera:
                raise InputError("Realigning and predistorting are on the reference's grid, with all the parts.")
        elif on_camera or not self.chain:
            named = re.findall(r"\w+", only.lower()) if isinstance(only, str) else list(PARTS if only is None else only)
            parts = [checked_choice("A part", name.replace("color", "colour"), list(PARTS)) for name in named]
            return camera_job(
                self, image.raster, [each for each in parts if not keep or each != "colour"], grid == "reference"
            )
        return chain_job(self, image.raster, keep, realign, predistort)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a Zarr folder, which appears only when it is whole."""
        from tilerestore.correction import storage

        storage.save(self, as_path(path), overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Corrector:
        from tilerestore.correction import storage

        return storage.load(
            as_path(path),
            (cls, Chain, Mesh, Grid, Tone, Flat, FilterField, Colour, Report, Calibration, Camera, Matrix),
        )
