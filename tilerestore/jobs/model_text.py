"""Reads a model from the short texts that options and job files use, such as ``sigma:1.2``."""

from __future__ import annotations

from pathlib import Path

from tilerestore.errors import InputError
from tilerestore.io.formats import open_raster
from tilerestore.io.paths import as_path
from tilerestore.io.raster import Layout
from tilerestore.model.degradation import Auto, Degradation
from tilerestore.model.psf import PSF, GaussianPSF, KernelPSF
from tilerestore.model.sensors import FilmSensor, GammaSensor, LinearSensor, Sensor, SRGBSensor


def read_model(layout: Layout, psf: str, sensor: str, noise: str, saturation: str) -> Degradation:
    level = None if saturation.lower() == "none" else _number_or_auto("saturation", saturation)
    return Degradation(
        read_psf(psf), sensor=read_sensor(sensor, layout), noise=_number_or_auto("noise", noise), saturation=level
    )


def model_files(*texts: str) -> list[Path]:
    """Return the files that the texts name."""
    return [as_path(text) for text in texts if as_path(text).exists()]


def read_psf(text: str) -> PSF:
    kind, _, value = text.lower().partition(":")
    if kind in ("sigma", "fwhm"):
        return GaussianPSF(**{kind: _numbers("psf", text, value, 1)[0]})
    if not as_path(text).exists():
        raise InputError(f"The PSF {text!r} is not sigma:WIDTH, fwhm:WIDTH or a file that exists.")
    return KernelPSF(open_raster(text).read())


def read_sensor(text: str, layout: Layout) -> Sensor:
    kind, _, value = text.lower().partition(":")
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
    raise InputError(f"The sensor {text!r} is not auto, linear, srgb, gamma:G or film:ALPHA,BETA.")


def _numbers(name: str, text: str, values: str, count: int) -> list[float]:
    try:
        numbers = [float(value) for value in values.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise InputError(f"The {name} {text!r} needs {count} number(s), with a point for decimals and commas between.")
    return numbers


def _number_or_auto(name: str, text: str) -> float | Auto:
    return "auto" if text.lower() == "auto" else _numbers(name, text, text, 1)[0]
