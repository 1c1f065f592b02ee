"""The steps that commands and job files share. Each turns an image into a job, and says what type suits its output."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from tilerestore.choices import ColourMode, Domain, Method
from tilerestore.errors import InputError
from tilerestore.io.formats import open_raster
from tilerestore.io.paths import as_path
from tilerestore.io.raster import Layout
from tilerestore.jobs.model_file import ModelKeys
from tilerestore.tiling.containers import as_image
from tilerestore.tiling.copying import copy_job
from tilerestore.tiling.operation import Job

if TYPE_CHECKING:
    from tilerestore.jobs.model_text import ModelText

Planned = tuple[Job, np.dtype]


@dataclass(frozen=True, kw_only=True)
class Step:
    """`source` is the image to work on. `nominal` describes it in the type that its values are counted in."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def plan(self, source: Path, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
        raise NotImplementedError

    def files(self, folder: Path) -> list[Path]:
        """Check what can be checked without an image, and return the files that the step reads."""
        return []


@dataclass(frozen=True, kw_only=True)
class Convert(Step):
    """Changes only the format."""

    do: Literal["convert"] = "convert"

    def plan(self, source: Path, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
        raster = as_image(source).raster
        return copy_job(raster), (nominal or raster.layout).dtype


@dataclass(frozen=True, kw_only=True)
class Correct(Step):
    """Applies a trained corrector."""

    do: Literal["correct"] = "correct"
    corrector: str
    colour: ColourMode = "correct"
    realign: bool = False
    predistort: bool = False

    def plan(self, source: Path, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
        from tilerestore.correction.corrector import Corrector

        path = as_path(self.corrector, folder)
        corrector = Corrector.load(path)
        image = as_image(source, spatial=corrector.spatial_ndim)
        job = corrector.job(image, self.colour, self.realign, self.predistort)
        job.other_inputs = [path]
        return job, (nominal or image.raster.layout).dtype if self.colour == "keep" else np.dtype(corrector.dtypes[0])

    def files(self, folder: Path) -> list[Path]:
        from tilerestore.correction.corrector import Corrector

        Corrector.load(path := as_path(self.corrector, folder))
        return [path / "zarr.json"]  # It holds a checksum of all the rest.


@dataclass(frozen=True, kw_only=True)
class Restore(Step, ModelKeys):
    """Restores with a model that is given as text, in a model file, or both."""

    do: Literal["restore"] = "restore"
    model: str | None = None
    method: Method = "particle"
    particles: int | None = None
    domain: Domain = "input"
    white_balance: str | list[float] = "auto"
    exposure: float = 0.0
    exclude: str | None = None
    seed: int = 0

    def plan(self, source: Path, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
        from tilerestore.restoration.api import restore_job

        image, text = as_image(source), self._text(folder)
        layout = nominal or image.raster.layout
        exclude = as_path(self.exclude, folder) if self.exclude else None
        options = (self.method, self.particles, None, self.domain, with_std, exclude, self.seed)
        job = restore_job(
            image, text.read(layout, image.raster), *options, self._gains(), self.exposure, layout.full_scale
        )
        job.other_inputs = text.files
        if text.blurring:
            job.used["psf found from"] = f"{text.blurring.how}: FWHM {text.blurring.psf.fwhm:.2f} px"
        return job, np.dtype(np.float32) if self.domain == "exposure" else layout.dtype

    def files(self, folder: Path) -> list[Path]:
        text = self._text(folder)
        text.read(Layout(("y", "x"), (1, 1), np.dtype(np.float32)))
        return text.files + (open_raster(as_path(self.exclude, folder)).files if self.exclude else [])

    def _text(self, folder: Path) -> ModelText:
        if self.psf is None and self.model is None:
            raise InputError("Give the blur with --psf, such as sigma:1.2 or auto, or give a --model file.")
        return self.as_text(folder, as_path(self.model, folder) if self.model else None)

    def _gains(self) -> Any:
        if not isinstance(self.white_balance, str) or not self.white_balance[:1].isdigit():
            return self.white_balance
        try:
            return [float(gain) for gain in self.white_balance.split(",")]
        except ValueError:
            return self.white_balance
