"""The keys that give a model, and the file that `tilerestore estimate` saves them in."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from tilerestore.jobs.toml_files import checked, read_toml

if TYPE_CHECKING:
    from tilerestore.jobs.model_text import ModelText
    from tilerestore.model.degradation import Degradation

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

    def as_text(self, folder: Path, model_file: Path | None = None) -> ModelText:
        """Take what is not given here from a model file."""
        from tilerestore.jobs.model_text import ModelText

        saved = checked(_ModelFile, read_toml(model_file), str(model_file)) if model_file else ModelKeys()
        parts = {}
        folders: dict[str, Path] = {}
        for name in (key.name for key in fields(ModelKeys)):
            value = getattr(saved, name) if getattr(self, name) is None else getattr(self, name)
            if value is not None:
                parts[name] = [str(each) for each in (value if isinstance(value, list) else [value])]
            if model_file and getattr(self, name) is None:
                folders |= dict.fromkeys(parts.get(name, ()), model_file.parent)
        text = ModelText(**parts, folder=folder, folders=folders)
        text.files += [model_file] if model_file else []
        return text


@dataclass(frozen=True, kw_only=True)
class _ModelFile(ModelKeys):
    version: Literal[1] = 1


def model_toml(text: ModelText, models: Sequence[Degradation]) -> str:
    """Spell out completed models, one for each channel, keeping what `text` gave."""
    from tilerestore.model.film import ScannedFilm
    from tilerestore.model.noise import MeasuredNoise
    from tilerestore.model.psf import EllipticalPSF, GaussianPSF

    parts = {key.name: [text.absolute(each) for each in getattr(text, key.name)] for key in fields(ModelKeys)}
    psf = models[0].psf
    if text.blurring and isinstance(psf, GaussianPSF | EllipticalPSF):
        parts["psf"] = [
            f"sigma:{psf.sigma}" if isinstance(psf, GaussianPSF) else f"covariances:{psf.covariances.tolist()}"
        ]
    noises = [model.noise for model in models if isinstance(model.noise, MeasuredNoise)]
    if len(noises) == len(models):
        described = (
            {"levels": n.levels, "span": n.span} | dict(zip(("grain", "white"), n.grain or ())) for n in noises
        )
        parts["noise"] = [f"measured:{json.dumps(each)}" for each in described]
    if all(model.soft_saturation is not None for model in models):
        parts["saturation"] = [f"soft:{model.soft_saturation}" for model in models]
    parts["film_base"] = [str(model.sensor.base) for model in models if isinstance(model.sensor, ScannedFilm)]
    quoted = {name: [_quoted(each) for each in texts] for name, texts in parts.items() if texts}
    lines = [
        f"{name} = " + ("[\n" + "".join(f"    {each},\n" for each in texts) + "]" if texts[1:] else texts[0])
        for name, texts in quoted.items()
    ]
    return "\n".join(
        ["# A tilerestore model. Use it with `tilerestore restore IN OUT --model FILE`.", "version = 1", *lines, ""]
    )


def _quoted(text: str) -> str:
    """Return a TOML string, with no escapes if it can do without."""
    return (
        f"'{text}'" if '"' in text and "'" not in text and text.isprintable() else json.dumps(text, ensure_ascii=False)
    )
