"""Reads a model from the short texts that options and job files use, such as ``sigma:1.2``."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tilerestore.errors import InputError, checked_number
from tilerestore.estimation.sampling import mask_window, usual_sample
from tilerestore.film.positive import Levels
from tilerestore.io.formats import open_raster
from tilerestore.io.paths import as_path
from tilerestore.io.raster import Layout, Raster
from tilerestore.model.curve import CurveSensor
from tilerestore.model.degradation import Auto, Degradation, Models
from tilerestore.model.film import ScannedFilm
from tilerestore.model.named import DiscPSF, MoffatPSF, MotionPSF
from tilerestore.model.noise import (
    CorrelatedNoise,
    HeavyTailedNoise,
    MeasuredNoise,
    MultiplicativeNoise,
    Noise,
    PoissonGaussianNoise,
)
from tilerestore.model.psf import LARGEST, PSF, EllipticalPSF, GaussianPSF, KernelPSF, PSFGrid
from tilerestore.model.sensors import FilmSensor, GammaSensor, LinearSensor, Sensor, SRGBSensor, StatedByFile
from tilerestore.model.tables import read_table
from tilerestore.tiling.region import parse_region

_AUTO = ("auto",)
_YES_OR_NO = {"true": "yes", "false": "no"}
_TEXT = (".csv", ".tsv", ".txt", ".dat")
_NOISES: dict[str, Callable[..., Noise]] = {
    "poisson": PoissonGaussianNoise,
    "multiplicative": MultiplicativeNoise,
    "outliers": HeavyTailedNoise,
    "grain": CorrelatedNoise,
}
_NAMED: dict[str, Callable[..., PSF]] = {"disc": DiscPSF, "moffat": MoffatPSF, "motion": MotionPSF}
_PSFS = "auto, none, sigma:WIDTH, fwhm:WIDTH, disc:RADIUS, moffat:FWHM,BETA, motion:LENGTH,DEGREES"
_MOST_PSF_VALUES = 2**26


@dataclass
class ModelText:
    """Each part is one text for all channels, or one for each. Files are sought from `folder`."""

    psf: Sequence[str] = _AUTO
    sensor: Sequence[str] = _AUTO
    noise: Sequence[str] = _AUTO
    saturation: Sequence[str] = _AUTO
    film: Sequence[str] = ("none",)
    film_base: Sequence[str] = _AUTO
    tolerance: Sequence[str] = ()
    monochrome: Sequence[str] = ()
    levels: Levels | None = None
    folder: Path = Path()
    folders: Mapping[str, Path] = field(default_factory=dict)
    """Where to seek instead for the texts that came from a model file."""

    def __post_init__(self) -> None:
        self.files: list[Path] = []
        """The files that were read, which no output may replace."""
        self._absolute: dict[str, str] = {}

    def read(self, layout: Layout, raster: Raster | None = None, exclude: Raster | None = None) -> Models:
        """`layout` gives the range of values. Without a `raster` to measure, the texts are only checked."""
        sensors = self._scanned([self._sensor(text, layout) for text in self.sensor], raster, exclude)
        parts: dict[str, list] = {"sensor": sensors, "noise": list(map(_noise, self.noise))}
        parts["psf"] = list(map(self._psf, self.psf))
        parts["saturation"], parts["soft_saturation"] = map(list, zip(*map(_saturation, self.saturation)))
        parts["tolerance"] = [_numbers("tolerance", text, text, 1)[0] for text in self.tolerance] or [None]
        models = [Degradation(**each) for each in _by_channel(parts)]
        return models if len(models) > 1 else models[0]

    def _scanned(self, encodings: list[Sensor], raster: Raster | None, exclude: Raster | None) -> list[Sensor]:
        """Put the film, if there is one, in front of the file's encoding."""
        if [text.lower() for text in self.film] == ["none"]:
            if [text.lower() for text in self.film_base] != ["auto"] or self.monochrome:
                raise InputError("A film base, or monochrome, needs a film. Give one, such as --film gamma:0.6.")
            return encodings
        parts: dict[str, list] = {"curve": list(map(self._film, self.film)), "encoding": encodings}
        parts["base"] = [base for text in self.film_base for base in _film_base(text, raster, exclude)]
        parts["monochrome"] = [_YES_OR_NO.get(text.lower(), text.lower()) for text in self.monochrome or _AUTO]
        return [ScannedFilm(**each) for each in _by_channel(parts)]

    def _film(self, text: str) -> CurveSensor | float:
        kind, value = _split(text)
        if kind not in ("gamma", "slide"):
            return self._curve(text, "film", "gamma:G, slide:G")
        gamma = checked_number("The film's gamma", _numbers("film", text, value, 1)[0], above=0)
        return gamma if kind == "gamma" else -gamma

    def _curve(self, text: str, name: str, others: str) -> CurveSensor:
        if table := re.fullmatch(rf"(.+?(?:{'|'.join(map(re.escape, _TEXT))}))(?::(.+))?", text, re.IGNORECASE):
            return CurveSensor.from_csv(self._file(text, table[1]), table[2])
        raise InputError(f"The {name} {text!r} is not {others} or FILE.csv.")

    def _file(self, text: str, name: str) -> Path:
        self.files.append(as_path(name, self.folders.get(text, self.folder)))
        self._absolute[text] = text.replace(name, str(self.files[-1]), 1)
        return self.files[-1]

    def absolute(self, text: str) -> str:
        """Return a text that was read, with the whole path of any file in it."""
        return self._absolute.get(text, text)

    def _psf(self, text: str) -> PSF | str:
        kind, value = _split(text)
        if kind in ("sigma", "fwhm"):
            is_map = re.search(r"\.[a-zA-Z]{3,4}$", value)
            return GaussianPSF(
                **{kind: _array(self._file(text, value)) if is_map else _numbers("psf", text, value, 1)[0]}
            )
        if kind in ("auto", "none"):
            return kind
        if kind in _NAMED:
            return _NAMED[kind](*_numbers("psf", text, value, *((1,) if kind == "disc" else (1, 2))))
        if kind == "sigmas":
            return GaussianPSF(_json(text, value))
        if kind == "kernels":
            return PSFGrid(_json(text, value))
        if kind == "covariances":
            return EllipticalPSF(_json(text, value))
        if not (path := self._file(text, text)).exists():
            hint = f" Did you mean sigma:{text}?" if re.fullmatch(r"[\d.]+", text) else ""
            raise InputError(f"The PSF {text!r} is not {_PSFS} or a file that exists.{hint}")
        if path.is_dir() and (corrector := _corrector(path)):
            self.files[-1] = path / "zarr.json"  # It holds a checksum of all the rest.
            return corrector.psf()
        kernels = _array(path)
        return PSFGrid(kernels) if kernels.ndim == 4 else KernelPSF(kernels)

    def _sensor(self, text: str, layout: Layout) -> Sensor:
        kind, value = _split(text)
        white = layout.full_scale or 1.0
        if kind == "auto":
            return StatedByFile()
        if kind == "linear":
            return LinearSensor()
        if kind == "srgb":
            return SRGBSensor(white)
        if kind == "gamma":
            return GammaSensor(_numbers("sensor", text, value, 1)[0], white)
        if kind == "film":
            return FilmSensor(*_numbers("sensor", text, value, 2))
        return self._curve(text, "sensor", "auto, linear, srgb, gamma:G, film:ALPHA,BETA")


def _by_channel(parts: dict[str, list]) -> list[dict[str, Any]]:
    count = max(map(len, parts.values()))
    for name, values in parts.items():
        if len(values) not in (1, count):
            raise InputError(f"The {name} is given {len(values)} times. Give it once, or for each of {count} channels.")
    return [{name: values[c % len(values)] for name, values in parts.items()} for c in range(count)]


def _film_base(text: str, raster: Raster | None, exclude: Raster | None) -> Sequence[float | str]:
    kind, value = _split(text)
    if kind not in ("auto", "region"):
        return _numbers("film base", text, text, 1, 3)
    if kind == "auto" or raster is None:
        return _AUTO
    region = parse_region(value, raster.shape)
    exclude = exclude and exclude.cropped(mask_window(region, raster.dims, exclude.dims))
    sample = usual_sample(raster.cropped(region), exclude)[: raster.layout.meaning.measured]
    if np.isnan(sample).all():
        raise InputError(f"The film base's region {value} has no pixels with data.")
    return np.nanmedian(sample, axis=(1, 2, 3)).tolist()


def _corrector(path: Path) -> Any:
    from tilerestore.correction.corrector import Corrector
    from tilerestore.correction.storage import read_header

    return read_header(path) and Corrector.load(path)


def _array(path: Path) -> np.ndarray:
    """Read a PSF, a grid of them or a map of widths."""
    if path.suffix.lower() in _TEXT:
        return read_table(path).values
    raster = open_raster(path)
    if raster.layout.nbytes > _MOST_PSF_VALUES * raster.dtype.itemsize:
        raise InputError(f"{path} has the shape {raster.shape}, which is too large for a PSF of at most {LARGEST} px.")
    if path.suffix.lower() == ".npy":  # Its axes are as saved, even where one is as short as channels are.
        return np.load(path, allow_pickle=False)
    pixels = raster.read()
    if raster.dims != ("c", "y", "x"):
        return pixels.reshape(
            [size for size in pixels.shape[:-2] if size > 1 or pixels.ndim == 4] + list(pixels.shape[-2:])
        )
    colours = pixels[: raster.layout.meaning.measured]
    if (colours != colours[0]).any():
        raise InputError(
            f"{path} is in colour. Save each channel's PSF as a grey picture, and give --psf once for each."
        )
    return colours[0]


def _noise(text: str) -> Noise | float | Auto:
    kind, value = _split(text)
    if kind in _NOISES:
        return _NOISES[kind](*_numbers("noise", text, value, *((2, 3) if kind == "grain" else (1, 2))))
    if kind == "measured":
        try:
            return MeasuredNoise(**_json(text, value))
        except TypeError:
            raise InputError(f"The noise {text!r} may hold only levels, span, grain and white.") from None
    if value:
        raise InputError(f"The noise {text!r} is not auto, a number, or one of {', '.join(_NOISES)} with its numbers.")
    return "auto" if kind == "auto" else _numbers("noise", text, text, 1)[0]


def _saturation(text: str) -> tuple[float | Auto | None, float | None]:
    """Return the hard level and the soft one."""
    kind, value = _split(text)
    if kind == "soft":
        return "auto", _numbers("saturation", text, value, 1)[0]
    return None if kind == "none" else "auto" if kind == "auto" else _numbers("saturation", text, text, 1)[0], None


def _json(text: str, value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError as error:
        raise InputError(f"{text[:60]!r} is not as `tilerestore estimate` wrote it: {error}.") from None


def _split(text: str) -> tuple[str, str]:
    kind, _, value = text.partition(":")
    return kind.strip().lower(), value.strip()


def _numbers(name: str, text: str, values: str, *counts: int) -> list[float]:
    try:
        numbers = [float(value) for value in values.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in counts:
        wanted = "one number" if counts == (1,) else f"{' or '.join(map(str, counts))} numbers with commas between"
        raise InputError(f"The {name} {text!r} needs {wanted}. Use a point for decimals, as in 1.3.")
    return numbers
