"""The model of how a picture was spoilt."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tilerestore.display import Described
from tilerestore.errors import InputError, checked_number, checked_share
from tilerestore.model.named import ChannelPSF
from tilerestore.model.noise import ChannelNoise, GaussianNoise, Noise
from tilerestore.model.psf import PSF, GaussianPSF, KernelPSF, UnknownPSF
from tilerestore.model.sensors import Sensor, StatedByFile

Auto = Literal["auto"]
_STATED = StatedByFile()


class Degradation(Described):
    """``recorded = sensor(psf * exposure) + noise``, clipped at the saturation level.

    Parameters
    ----------
    psf
        A `GaussianPSF`, `DiscPSF`, `MoffatPSF`, `MotionPSF` or `PSFGrid`; a 2-D array, which is a true convolution
        kernel centred at ``size // 2``; "none" for no blur; or "auto" to find it from the scan.
    sensor
        The curve from exposure to recorded value. By default it is what the file says: the curve of its ICC profile,
        sRGB for an untagged JPEG, and otherwise linear.
    noise
        A Gaussian standard deviation in recorded units, a noise model, or "auto" to estimate it from the scan.
    saturation
        The recorded value at which the sensor is full, or None. "auto" is the top of an integer image's bit depth,
        and None for floats.
    soft_saturation
        A recorded value above which the curve bends by an unknown amount, as a plate's does. Such pixels and their
        surroundings are kept as they were recorded, so that bright stars stay solid.
    tolerance
        How far, as a fraction, the PSF and the noise may be from the truth. 0 is for simulations and fine
        measurements. If left out it is 0.2, or an estimated PSF's own.

    Examples
    --------
    >>> from tilerestore import GaussianPSF
    >>> Degradation(GaussianPSF(sigma=1.2), noise=2.0)
    Degradation
      psf         GaussianPSF(sigma=1.2)
      sensor      auto
      noise       GaussianNoise(std=2)
      saturation  auto
      tolerance   0.2
    """

    def __init__(
        self,
        psf: PSF | ArrayLike | Auto = "auto",
        *,
        sensor: Sensor = _STATED,
        noise: Noise | float | Auto = "auto",
        saturation: float | Auto | None = "auto",
        soft_saturation: float | None = None,
        tolerance: float | None = None,
    ) -> None:
        if not isinstance(sensor, Sensor):
            raise InputError(f"sensor must be a sensor such as LinearSensor() or FilmSensor(...), not {sensor!r}.")
        self.psf, self.sensor = as_psf(psf), sensor
        self.noise: Noise | Auto = "auto"
        if isinstance(noise, Noise):
            self.noise = noise
        elif not _is_auto(noise):
            self.noise = GaussianNoise(checked_number("The noise level", noise))
        self.saturation: float | Auto | None = "auto"
        if not _is_auto(saturation):
            self.saturation = None if saturation is None else checked_number("saturation", saturation)
        self.soft_saturation = None if soft_saturation is None else checked_number("soft_saturation", soft_saturation)
        self._tolerance = None if tolerance is None else checked_share("tolerance", tolerance)

    @property
    def finds_psf(self) -> bool:
        return isinstance(self.psf, UnknownPSF)

    @property
    def tolerance(self) -> float:
        return self.psf.tolerance if self._tolerance is None else self._tolerance

    def facts(self) -> dict[str, str]:
        facts = {name: str(value) for name, value in vars(self).items() if value is not None and name[0] != "_"}
        return facts | {"saturation": facts.get("saturation", "none"), "tolerance": f"{self.tolerance:g}"}

    def settings(self) -> dict[str, str]:
        """Describe the model for a record, so that any change to it changes the text."""
        given = {
            name: text for name, text in self.facts().items() if name != "tolerance" or self._tolerance is not None
        }
        return given | {"digest": hashlib.sha256(_content(self).encode()).hexdigest()[:16]}

    def replace(self, **changes: Any) -> Degradation:
        """Return a copy with some arguments changed."""
        return Degradation(**{name.lstrip("_"): value for name, value in vars(self).items()} | changes)


Models = Degradation | Sequence[Degradation] | PSF


def per_channel(model: Models, channels: int, colours: int) -> list[Degradation]:
    """Return a model for each of the first `colours` channels. Any other is alpha."""
    model = Degradation(model) if isinstance(model, PSF) else model
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model] * colours
    if not all(isinstance(each, Degradation) for each in models):
        raise InputError(
            "The model must be a Degradation, or a list with one for each channel. Wrap a PSF: Degradation(psf)."
        )
    if len(models) not in (colours, channels):
        raise InputError(f"There are {len(models)} models for {colours} channels. Give one, or one for each channel.")
    for c, name in itertools.product(range(colours), ("psf", "noise")):
        if isinstance(part := getattr(models[c], name), ChannelPSF | ChannelNoise):
            if len(part.channels) != colours:
                raise InputError(f"The {name} is for {len(part.channels)} channels, but there are {colours}.")
            models[c] = models[c].replace(**{name: part.channels[c]})
    return models[:colours]


def as_psf(psf: PSF | ArrayLike) -> PSF:
    if isinstance(psf, str) and psf in ("auto", "none"):
        return UnknownPSF() if psf == "auto" else GaussianPSF(0)
    return psf if isinstance(psf, PSF) else KernelPSF(psf)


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
