"""A trained corrector: what users apply, save and load."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Unpack, get_args

import numpy as np

from tilerestore.choices import ColourMode
from tilerestore.correction.chain import Chain
from tilerestore.correction.filter_field import FilterField
from tilerestore.correction.mesh import Grid, Mesh
from tilerestore.correction.operation import Correct, mesh_sources
from tilerestore.correction.report import Report
from tilerestore.correction.stages import NAMES, Colour, Flat, Tone
from tilerestore.display import Described
from tilerestore.errors import InputError, checked_choice
from tilerestore.io.identity import digest
from tilerestore.io.metadata import COLOUR, GEOMETRY, RECORD, Metadata, from_json, without
from tilerestore.io.paths import PathLike, as_path
from tilerestore.io.planes import planes_of
from tilerestore.io.raster import ArrayRaster, Layout, Raster
from tilerestore.tiling.containers import Image, ImageLike, as_image
from tilerestore.tiling.operation import Job
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.run import run

_WASTEFUL = 1.4  # With this many capture pixels to a reference pixel, half of them are thrown away.


def _undone(chain: Chain) -> str:
    steps: dict[str, Any] = {
        "distortion": chain.warp,
        "blur": True,
        "shading": chain.flat,
        "colour": not chain.keeps_colour,
    }
    steps |= {"tone curve": chain.tone and not chain.keeps_colour, "non-linear colour": chain.colour}
    return ", ".join(name for name, step in steps.items() if step)


@dataclass(frozen=True, repr=False, eq=False)
class Corrector(Described):
    """Undoes one device, as `fit_corrector` found it.

    Attributes
    ----------
    chain
        The warp, the stages and the filters.
    report
        Held-out scores, with maps and a picture.
    dtypes
        The references' and the captures' types.
    thumbnail
        A small copy of the reference, for realigning.
    record
        The settings and files that it was fitted with, and the reference's metadata.
    """

    chain: Chain
    spatial_ndim: int
    report: Report
    dtypes: tuple[str, str]
    thumbnail: np.ndarray | None
    record: dict[str, Any]

    @property
    def filters(self) -> tuple[FilterField, ...]:
        """The filters in the order that they run: one, or one for each axis if separable."""
        return self.chain.filters

    @property
    def channels(self) -> int:
        return self.filters[0].channels

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(name for name in NAMES if getattr(self.chain, name))

    def facts(self) -> dict[str, str]:
        def sides(shape: tuple[int, ...]) -> str:
            return " x ".join(map(str, shape[::-1][: self.spatial_ndim]))

        scale = self.record.get("scale", 1)
        finer = f". The capture is {scale:.1f} times as fine: a larger chart would keep that" * (scale > _WASTEFUL)
        filters = [f"{sides(each.size)} taps in {sides(each.mesh.grid.counts)} cells" for each in self.filters]
        return {
            "capture": f"{sides(self.chain.frame)} px, {self.channels} channel(s), {self.dtypes[1]}",
            "output": f"{sides(self.chain.shape)} px, the reference's area and size{finer}",
            "undoes": _undone(self.chain),
            "filters": ", then ".join(filters),
        } | self.report.facts()

    def summary(self) -> dict[str, Any]:
        """Return the main figures as what JSON holds."""
        names = ("error_before", "error_after", "registration_residual", "coverage")
        shapes = {"shape": self.chain.shape, "frame": self.chain.frame, "sizes": [each.size for each in self.filters]}
        return shapes | {"stages": self.stages} | {name: getattr(self.report, name) for name in names}

    def apply(
        self,
        capture: ImageLike,
        *,
        colour: ColourMode = "correct",
        realign: bool | ImageLike = False,
        out: PathLike | None = None,
        channel_axis: int | str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Correct a capture, onto the reference's grid and into its units. What it does not cover is NaN.

        Parameters
        ----------
        capture
            A NumPy or Dask array, a DataArray or a path, of the size that the corrector was fitted to.
        colour
            "keep" sharpens and straightens, but leaves flat colours as they were captured.
        realign
            Follow a sheet that has moved: True if it shows the reference, or else a picture of what it shows.
        out, channel_axis, **options
            As for `restore`.
        """
        image = as_image(capture, channel_axis, self.spatial_ndim)
        sheet = realign if isinstance(realign, bool) else as_image(realign, channel_axis)
        return run(self.job(image, colour, sheet), image, [] if out is None else [out], options)

    def predistort(
        self,
        wanted: ImageLike,
        *,
        out: PathLike | None = None,
        channel_axis: int | str | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Return what to send to a projector or printer, so that `wanted` is what is then captured.

        `wanted` is on the capture's grid and in its units. If the references were integers, the result is clipped
        to their range, since the device can show no more.
        """
        image = as_image(wanted, channel_axis, self.spatial_ndim)
        return run(self.job(image, predistort=True), image, [] if out is None else [out], options)

    def job(
        self, image: Image, colour: ColourMode = "correct", realign: bool | Image = False, predistort: bool = False
    ) -> Job:
        raster, keep = image.raster, checked_choice("colour", colour, get_args(ColourMode)) == "keep"
        chain = self._chain_for(raster, check_type=not predistort)
        if realign is not False:
            chain = self._realigned(chain, raster, realign)
        chain = chain.keeping_colour() if keep else chain
        shape = (*raster.shape[: -len(chain.shape)], *chain.shape)
        metadata = self._metadata(raster.metadata, chain, keep, marks=not predistort)
        layout = Layout(raster.dims, shape, np.dtype(np.float32), metadata)
        sent = Layout((), (), np.dtype(self.dtypes[0]))
        operation = Correct(
            chain, layout, self.channels, raster.metadata.get("nodata"), sent.value_range if predistort else None
        )
        stages = [
            chain.tone,
            chain.flat and chain.flat.black,
            chain.colour and vars(chain.colour),
            [mesh.grid for mesh in chain.meshes],
        ]
        settings = {"corrector": digest(stages), "colour": colour, "predistort": predistort}
        used = {"undoes": _undone(chain)}
        return Job(operation, [raster, *mesh_sources(chain)], [layout], settings, used, regrids=chain.warp is not None)

    def _chain_for(self, raster: Raster, check_type: bool) -> Chain:
        """Refuse an image that this corrector was not fitted for."""
        frame, expected = raster.shape[-self.spatial_ndim :], self.chain.frame[-self.spatial_ndim :]
        if frame != expected:
            raise InputError(
                f"{raster.name} has the shape {frame}, but the corrector was fitted to captures of {expected}. "
                "Capture the chart and the scans with the same frame and resolution."
            )
        if (channels := raster.layout.channels - bool(raster.metadata.get("alpha"))) != self.channels:
            raise InputError(
                f"{raster.name} has {channels} channel(s), but the corrector was fitted to {self.channels}."
            )
        if (
            check_type
            and raster.dtype.name != self.dtypes[1]
            and "f" not in (raster.dtype.kind, np.dtype(self.dtypes[1]).kind)
        ):
            raise InputError(
                f"{raster.name} holds {raster.dtype}, but the chart's capture held {self.dtypes[1]}. Use one bit depth."
            )
        if self.spatial_ndim > 1:
            return self.chain
        return replace(self.chain, shape=raster.shape[-2:], frame=raster.shape[-2:])

    def _realigned(self, chain: Chain, raster: Raster, sheet: bool | Image) -> Chain:
        from tilerestore.correction.realign import realigned

        scans = list(planes_of(raster, 2)) if self.spatial_ndim == 2 else []
        if len(scans) != 1 or self.thumbnail is None:
            raise InputError("Realigning needs one 2-D scan, and a corrector that was fitted with registration.")
        if not isinstance(sheet, Image):
            return realigned(
                chain, ArrayRaster(self.thumbnail, ("c", "y", "x")), self.record["thumbnail_factor"], scans[0]
            )
        (picture, *others) = planes_of(sheet.raster, 2)
        if others or picture.shape != (self.channels, *chain.shape):
            raise InputError(f"The picture to realign to must be shaped as the reference is, not {sheet.raster.shape}.")
        return realigned(chain, picture, 1, scans[0])

    def _metadata(self, captured: Metadata, chain: Chain, keep: bool, marks: bool) -> Metadata:
        """The output's geometry and colour are the reference's, wherever the chain changes them."""
        taken = (*(GEOMETRY if chain.warp else ()), *(() if keep else (*COLOUR, "bit_depth")))
        metadata = without(captured, RECORD, "nodata", *taken)
        metadata |= {key: value for key, value in from_json(self.record["reference"]).items() if key in taken}
        holes = "nodata" in captured or (marks and chain.has_gaps)
        return metadata | ({"nodata": np.nan} if holes else {})

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a Zarr folder, which appears only when it is whole."""
        from tilerestore.correction import storage

        storage.save(self, as_path(path), overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Corrector:
        from tilerestore.correction import storage

        return storage.load(as_path(path), (cls, Chain, Mesh, Grid, Tone, Flat, FilterField, Colour, Report))
