"""The model of how a picture was spoilt."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tilerestore.display import Described
from tilerestore.errors import InputError, checked_number
from tilerestore.model.noise import ChannelNoise, GaussianNoise, Noise
from tilerestore.model.psf import PSF, as_psf
from tilerestore.model.sensors import LinearSensor, Sensor

Auto = Literal["auto"]
_LINEAR = LinearSensor()


class Degradation(Described):
    """``recorded = sensor(psf * exposure) + noise``, clipped at the saturation level.

    Parameters
    ----------
    psf
        A `GaussianPSF`, a `PSFGrid`, or a 2-D array: a true convolution kernel, centred at ``size // 2``.
    sensor
        The curve from exposure to recorded value.
    noise
        A Gaussian standard deviation in recorded units, a noise model, or "auto" to estimate it from the scan.
    saturation
        The recorded value at which the sensor is full, or None. "auto" is the top of an integer image's bit depth,
        and None for floats.
    soft_saturation
        A recorded value above which the curve bends by an unknown amount, as a plate's does. Such pixels and their
        surroundings are kept as they were recorded, so that bright stars stay solid.

    Examples
    --------
    >>> from tilerestore import GaussianPSF
    >>> Degradation(GaussianPSF(sigma=1.2), noise=2.0)
    Degradation
      psf         GaussianPSF(sigma=1.2)
      sensor      LinearSensor()
      noise       GaussianNoise(std=2)
      saturation  auto
    """

    def __init__(
        self,
        psf: PSF | ArrayLike,
        *,
        sensor: Sensor = _LINEAR,
        noise: Noise | float | Auto = "auto",
        saturation: float | Auto | None = "auto",
        soft_saturation: float | None = None,
    ) -> None:
        if not isinstance(sensor, Sensor):
            raise InputError(f"sensor must be a sensor such as LinearSensor() or FilmSensor(...), not {sensor!r}.")
        self.psf, self.sensor = as_psf(psf), sensor
        self.noise: Noise | Auto = "auto"
        if isinstance(noise, Noise):
            self.noise = noise
        elif not _is_auto(noise):
            self.noise = GaussianNoise(checked_number("The noise level", noise, least=0))
        self.saturation: float | Auto | None = "auto"
        if not _is_auto(saturation):
            self.saturation = None if saturation is None else checked_number("saturation", saturation)
        self.soft_saturation = None if soft_saturation is None else checked_number("soft_saturation", soft_saturation)

    def facts(self) -> dict[str, str]:
        facts = {name: str(value) for name, value in vars(self).items() if value is not None}
        return facts | {"saturation": facts.get("saturation", "none")}

    def settings(self) -> dict[str, str]:
        """Describe the model for a record, so that any change to it changes the text."""
        return self.facts() | {"digest": hashlib.sha256(_content(self).encode()).hexdigest()[:16]}

    def replace(self, **changes: Any) -> Degradation:
        """Return a copy with some arguments changed."""
        return Degradation(**vars(self) | changes)


Models = Degradation | Sequence[Degradation]


def per_channel(model: Models, channels: int, colours: int) -> list[Degradation]:
    """Return a model for each of the first `colours` channels. Any other is alpha."""
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model] * colours
    if not all(isinstance(each, Degradation) for each in models):
        raise InputError(
            "The model must be a Degradation, or a list with one for each channel. Wrap a PSF: Degradation(psf)."
        )
    if len(models) not in (colours, channels):
        raise InputError(f"There are {len(models)} models for {colours} channels. Give one, or one for each channel.")
    for c, each in enumerate(models[:colours]):
        if isinstance(each.noise, ChannelNoise):
            if len(each.noise.channels) != colours:
                raise InputError(f"The noise is for {len(each.noise.channels)} channels, but there are {colours}.")
            models[c] = each.replace(noise=each.noise.channels[c])
    return models[:colours]


def _content(value: object) -> str:
    """Spell out every public number of a model, which its short display rounds or leaves out."""
    if isinstance(value, np.ndarray):
        return f"{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    if not hasattr(value, "__dict__"):
        return repr(value)
    state: Any = value.__getstate__() or {}
    return str({name: _content(part) for name, part in state.items() if name[0] != "_"})


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
