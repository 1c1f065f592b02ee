"""Reads a model from the short texts that options and job files use, such as ``sigma:1.2``."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilerestore.errors import InputError
from tilerestore.io.formats import open_raster
from tilerestore.io.paths import as_path
from tilerestore.io.raster import Layout
from tilerestore.model.curve import CurveSensor
from tilerestore.model.degradation import Auto, Degradation
from tilerestore.model.noise import HeavyTailedNoise, MultiplicativeNoise, Noise, PoissonGaussianNoise
from tilerestore.model.psf import LARGEST, PSF, GaussianPSF, KernelPSF, PSFGrid
from tilerestore.model.sensors import FilmSensor, GammaSensor, LinearSensor, Sensor, SRGBSensor
from tilerestore.model.tables import read_table

_TEXT = (".csv", ".tsv", ".txt", ".dat")
_NOISES: dict[str, Callable[..., Noise]] = {
    "poisson": PoissonGaussianNoise,
    "multiplicative": MultiplicativeNoise,
    "outliers": HeavyTailedNoise,
}
_MOST_PSF_VALUES = 2**26


@dataclass
class ModelText:
    """Each part is one text for all channels, or one for each. Files are sought from `folder`."""

    psf: Sequence[str]
    sensor: Sequence[str] = ("auto",)
    noise: Sequence[str] = ("auto",)
    saturation: Sequence[str] = ("auto",)
    folder: Path = Path()

    def __post_init__(self) -> None:
        self.files: list[Path] = []
        """The files that were read, which no output may replace."""

    def read(self, layout: Layout) -> Degradation | list[Degradation]:
        parts: dict[str, list] = {
            "psf": [self._psf(text) for text in self.psf],
            "sensor": [self._sensor(text, layout) for text in self.sensor],
            "noise": [_noise(text) for text in self.noise],
            "saturation": [_saturation(text) for text in self.saturation],
        }
        count = max(map(len, parts.values()))
        for name, values in parts.items():
            if len(values) not in (1, count):
                raise InputError(
                    f"{name} is given {len(values)} times. Give it once, or once for each of {count} channels."
                )
        models = [
            Degradation(**{name: values[c % len(values)] for name, values in parts.items()}) for c in range(count)
        ]
        return models if count > 1 else models[0]

    def _file(self, name: str) -> Path:
        self.files.append(as_path(name, self.folder))
        return self.files[-1]

    def _psf(self, text: str) -> PSF:
        kind, value = _split(text)
        if kind in ("sigma", "fwhm"):
            is_map = re.search(r"\.[a-zA-Z]{3,4}$", value)
            return GaussianPSF(**{kind: _array(self._file(value)) if is_map else _numbers("psf", text, value, 1)[0]})
        if not as_path(text, self.folder).exists():
            raise InputError(f"The PSF {text!r} is not sigma:WIDTH, fwhm:WIDTH, auto or a file that exists.")
        kernels = _array(self._file(text))
        return PSFGrid(kernels) if kernels.ndim == 4 else KernelPSF(kernels)

    def _sensor(self, text: str, layout: Layout) -> Sensor:
        kind, value = _split(text)
        white = layout.full_scale or 1.0
        if kind == "auto":
            kind = layout.metadata.get("colour_space", "linear")
        if kind == "linear":
            return LinearSensor()
        if kind == "srgb":
            return SRGBSensor(white)
        if kind == "gamma":
            return GammaSensor(_numbers("sensor", text, value, 1)[0], white)
        if kind == "film":
            return FilmSensor(*_numbers("sensor", text, value, 2))
        if table := re.fullmatch(rf"(.+?(?:{'|'.join(map(re.escape, _TEXT))}))(?::(.+))?", text, re.IGNORECASE):
            return CurveSensor.from_csv(self._file(table[1]), table[2])
        raise InputError(f"The sensor {text!r} is not auto, linear, srgb, gamma:G, film:ALPHA,BETA or FILE.csv.")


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
    colours = pixels[: len(pixels) - bool(raster.metadata.get("alpha"))]
    if (colours != colours[0]).any():
        raise InputError(
            f"{path} is in colour. Save each channel's PSF as a grey picture, and give --psf once for each."
        )
    return colours[0]


def _noise(text: str) -> Noise | float | Auto:
    kind, value = _split(text)
    if kind in _NOISES:
        return _NOISES[kind](*_numbers("noise", text, value, 1, 2))
    if value:
        raise InputError(f"The noise {text!r} is not auto, a number, or one of {', '.join(_NOISES)} with its numbers.")
    return "auto" if kind == "auto" else _numbers("noise", text, text, 1)[0]


def _saturation(text: str) -> float | Auto | None:
    kind = _split(text)[0]
    return None if kind == "none" else "auto" if kind == "auto" else _numbers("saturation", text, text, 1)[0]


def _split(text: str) -> tuple[str, str]:
    kind, _, value = text.partition(":")
    return kind.strip().lower(), value.strip()


def _numbers(name: str, text: str, values: str, *counts: int) -> list[float]:
    try:
        numbers = [float(value) for value in values.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in counts:
        wanted = " or ".join(map(str, counts))
        raise InputError(f"The {name} {text!r} needs {wanted} number(s), with a point for decimals and commas between.")
    return numbers
