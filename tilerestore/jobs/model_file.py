"""The keys that give a model, and the file that `tilerestore estimate` saves them in."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tilerestore.choices import optional
from tilerestore.errors import InputError
from tilerestore.jobs.toml_files import checked, read_toml

if TYPE_CHECKING:
    from tilerestore.film.roll import Roll
    from tilerestore.jobs.model_text import ModelText

VERSION = 2
_HEADING = "# A tilerestore model. Use it with `tilerestore restore IN OUT --model FILE`.\n"
Texts = str | float | list[str | float] | None


@dataclass(frozen=True, kw_only=True)
class ModelKeys:
    """Each is one text or number for all channels, or a list with one for each."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    psf: Texts = None
    sensor: Texts = None
    noise: Texts = None
    saturation: Texts = None
    film: Texts = None
    film_base: Texts = None
    tolerance: Texts = optional(None)
    monochrome: str | bool | None = optional(None)

    def as_text(self, folder: Path, model_file: Path | None = None) -> ModelText:
        """Take what is not given here from a model file."""
        from tilerestore.film.positive import Levels
        from tilerestore.jobs.model_text import ModelText

        saved = checked(_ModelFile, read_toml(model_file), str(model_file)) if model_file else _ModelFile()
        if model_file and not any(getattr(saved, key.name) is not None for key in fields(ModelKeys)):
            raise InputError(f"{model_file} holds no model. Make one with `tilerestore estimate`.")
        parts: dict[str, Any] = {}
        folders: dict[str, Path] = {}
        for name in (key.name for key in fields(ModelKeys)):
            value = getattr(saved, name) if getattr(self, name) is None else getattr(self, name)
            if value is not None:
                parts[name] = [_as_text(each) for each in (value if isinstance(value, list) else [value])]
            if model_file and getattr(self, name) is None:
                folders |= dict.fromkeys(parts.get(name, ()), model_file.parent)
        text = ModelText(
            **parts, levels=Levels(**vars(saved.levels)) if saved.levels else None, folder=folder, folders=folders
        )
        text.files += [model_file] if model_file else []
        return text


@dataclass(frozen=True, kw_only=True)
class _MeasuredPSF:
    """A PSF that is too many numbers for a text. It has one of these."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    sigmas: list[list[float]] | None = None
    covariances: list[list[list[float]]] | None = None
    kernels: list[list[list[list[float]]]] | None = None


@dataclass(frozen=True, kw_only=True)
class _MeasuredNoise:
    """The arguments of `MeasuredNoise`."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    levels: list[float]
    span: tuple[float, float] = (0, 1)
    grain: float = 0
    white: float = 0


@dataclass(frozen=True, kw_only=True)
class _Levels:
    """A roll's `Levels`."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    black: list[float]
    gain: list[float]

    def __post_init__(self) -> None:
        if len(self.black) != len(self.gain) or not all(gain > 0 for gain in self.gain):
            raise ValueError("it needs a black, and a gain above 0, for each channel")


@dataclass(frozen=True, kw_only=True)
class _ModelFile(ModelKeys):
    """Version 1 has texts alone, and version 2 may also have tables."""

    version: Literal[1, 2] = 1
    psf: Texts | list[str | _MeasuredPSF] = None  # type: ignore[assignment]
    noise: Texts | list[str | _MeasuredNoise] = None  # type: ignore[assignment]
    levels: _Levels | None = None


def _as_text(value: Any) -> str:
    if isinstance(value, _MeasuredNoise):
        return f"measured:{json.dumps(asdict(value))}"
    if isinstance(value, _MeasuredPSF):
        return " ".join(f"{key}:{json.dumps(numbers)}" for key, numbers in asdict(value).items() if numbers)
    return str(value)


def model_toml(text: ModelText, roll: Roll) -> str:
    """Spell out what was measured, keeping what `text` gave."""
    import tomli_w

    from tilerestore.model.noise import MeasuredNoise

    models = roll.models
    parts: dict[str, list] = {key.name: list(map(text.absolute, getattr(text, key.name))) for key in fields(ModelKeys)}
    if "auto" in map(str.lower, text.psf):
        parts["psf"] = [model.psf.text or _psf_table(model.psf) for model in models]
        parts["tolerance"] = [model.tolerance for model in models]
    noises = [model.noise for model in models if isinstance(model.noise, MeasuredNoise)]
    if len(noises) == len(models):
        parts["noise"] = [
            {"levels": n.levels, "span": n.span} | ((n.grain and dict(zip(("grain", "white"), n.grain))) or {})
            for n in noises
        ]
    if all(model.soft_saturation is not None for model in models):
        parts["saturation"] = [f"soft:{model.soft_saturation}" for model in models]
    parts["film_base"] = list(map(str, roll.base))
    if roll.levels:
        parts["monochrome"] = ["yes" if roll.is_monochrome else "no"]
    content: dict[str, Any] = {"version": VERSION}
    for name, values in ((name, values) for name, values in parts.items() if values):
        values = values[:1] if all(each == values[0] for each in values) else values
        content[name] = values if values[1:] or isinstance(values[0], dict) else values[0]
    content |= {"levels": roll.levels._asdict()} if roll.levels else {}
    return _HEADING + tomli_w.dumps(content)


def psf_toml(psf: Any) -> str:
    """Return a model file that holds only a PSF, or one for each channel."""
    import tomli_w

    return _HEADING + tomli_w.dumps({"version": VERSION, "psf": list(map(_psf_table, getattr(psf, "channels", [psf])))})


def _psf_table(psf: Any) -> dict[str, list]:
    if hasattr(psf, "sigma"):
        return {"sigmas": psf.sigma.astype(float).round(4).tolist()}
    if hasattr(psf, "covariances") and not psf.beta:
        return {"covariances": psf.covariances.tolist()}
    return {"kernels": psf.kernels.reshape(*getattr(psf, "grid", (1, 1)), *psf.kernels.shape[1:]).round(8).tolist()}
