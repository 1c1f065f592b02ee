"""The steps that commands and job files share. Each turns an image into a job, and says what type suits its output."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from tilerestore.choices import ColourMode, GridChoice, optional, stated
from tilerestore.io.formats import open_raster
from tilerestore.io.paths import as_path
from tilerestore.io.raster import Layout, Raster
from tilerestore.jobs.model_file import ModelKeys
from tilerestore.restoration.settings import RestoreSettings
from tilerestore.tiling.containers import as_image, as_mask
from tilerestore.tiling.copying import copy_job
from tilerestore.tiling.operation import Job

if TYPE_CHECKING:
    from tilerestore.jobs.model_text import ModelText

_IDLE_ZEROS = re.compile(r'(?<=[\d:,"])(?:(\.\d*[1-9])|\.)0+(?=[,"])')
Planned = tuple[Job, np.dtype]


@dataclass(frozen=True, kw_only=True)
class Step:
    """`source` is the image to work on. `nominal` describes it in the type that its values are counted in."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def plan(self, source: Raster, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
        raise NotImplementedError

    def files(self, folder: Path) -> list[Path]:
        """Check what can be checked without an image, and return the files that the step reads."""
        return []

    def keys(self) -> dict[str, Any]:
        """Return what a finished output is recognised by. ``1.20`` and ``1.2`` are one number."""
        return json.loads(_IDLE_ZEROS.sub(r"\1", json.dumps(stated(self))))


@dataclass(frozen=True, kw_only=True)
class Convert(Step):
    """Changes only the format."""

    do: Literal["convert"] = "convert"

    def plan(self, source: Raster, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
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
    only: str | list[str] | None = optional(None)
    grid: GridChoice | None = optional(None)

    def plan(self, source: Raster, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
        from tilerestore.correction.corrector import Corrector

        path = as_path(self.corrector, folder)
        corrector = Corrector.load(path)
        image = as_image(source, spatial=corrector.spatial_ndim)
        job = corrector.job(image, self.colour, self.realign, self.predistort, self.only, self.grid)
        job.other_inputs = [path]
        is_in_references_units = job.settings.get("colour") == "correct"
        return job, np.dtype(corrector.dtypes[0]) if is_in_references_units else (nominal or image.raster.layout).dtype

    def files(self, folder: Path) -> list[Path]:
        from tilerestore.correction.corrector import Corrector

        Corrector.load(path := as_path(self.corrector, folder))
        return [path / "zarr.json"]  # It holds a checksum of all the rest.


@dataclass(frozen=True, kw_only=True)
class Restore(Step, ModelKeys, RestoreSettings):
    """Restores with a model that is given as text, in a model file, or both."""

    do: Literal["restore"] = "restore"
    model: str | None = None
    exclude: str | None = None

    def plan(self, source: Raster, nominal: Layout | None, folder: Path, with_std: bool = False) -> Planned:
        from tilerestore.restoration.job import restore_job

        image, text = as_image(source), self._text(folder)
        layout = nominal or image.raster.layout
        exclude = as_mask(as_path(self.exclude, folder) if self.exclude else None, image)
        model = text.read(layout, image.raster, exclude)
        job = restore_job(image.raster, model, self, None, with_std, exclude, layout, text.levels)
        job.other_inputs = text.files
        return job, np.dtype(np.float32) if self.domain == "exposure" else layout.dtype

    def files(self, folder: Path) -> list[Path]:
        text = self._text(folder)
        text.read(Layout(("y", "x"), (1, 1), np.dtype(np.float32)))
        return text.files + (open_raster(as_path(self.exclude, folder)).files if self.exclude else [])

    def _text(self, folder: Path) -> ModelText:
        return self.as_text(folder, as_path(self.model, folder) if self.model else None)
