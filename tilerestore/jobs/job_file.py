"""Reads and checks a job file. docs/job-files.md describes the format."""

from __future__ import annotations

import dataclasses
import difflib
import string
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from tilerestore.errors import InputError
from tilerestore.jobs.steps import Convert, Correct, Restore, Step
from tilerestore.tiling.clusters import Cluster

T = TypeVar("T")
_STEPS: dict[str, type[Step]] = {"convert": Convert, "correct": Correct, "restore": Restore}
_WORDS = ("do", "method", "domain", "colour")  # Keys whose values are words, in any letter case.
_PLACES = ("stem", "name", "parent")
_LARGEST = 2**20


@dataclass(frozen=True, kw_only=True)
class Outline:
    """A job file's top-level keys."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    version: Literal[1] = 1
    inputs: str | list[str]
    output: str
    std: str | None = None
    report: str | None = None
    dtype: str | None = None
    tile: int | None = None
    overwrite: bool = False
    settle: float = 60
    steps: list[dict[str, Any]]
    cluster: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class JobFile:
    """A checked job file. Its paths count from its own folder."""

    path: Path
    outline: Outline
    steps: list[Step]
    cluster: Cluster


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST:
            raise InputError(f"{path} is over 1 MB, so it is not a job or model file.")
        return _tidied(tomllib.loads(path.read_text("utf-8-sig")), path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = "Put text in straight quotes, Windows paths in single ones, and write decimals with a point."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from error


def _tidied(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_tidied(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    tidy = {key.lower().replace("-", "_"): _tidied(item, path) for key, item in value.items()}
    if len(tidy) < len(value):
        raise InputError(f"{path} gives one of the keys {', '.join(value)} twice.")
    return {key: item.lower() if key in _WORDS and isinstance(item, str) else item for key, item in tidy.items()}


def checked(kind: type[T], values: dict[str, Any], where: str) -> T:
    """Build a dataclass from a table, naming any key that is misspelt, missing or of the wrong type."""
    import pydantic

    known = [each.name for each in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for key in values:
        if key not in known:
            near = difflib.get_close_matches(key, known, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The keys there are {', '.join(known)}."
            raise InputError(f"{where} has the unknown key {key!r}. {hint}")
    try:
        return pydantic.TypeAdapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = f"{first['loc'][0]!r}" if first["loc"] else ""
        problem = (
            f"needs the key {key}"
            if first["type"] == "missing"
            else f"has a bad value {key and 'for '}{key}: {first['msg']}"
        )
        raise InputError(f"{where} {problem.rstrip('.')}.") from None


def read_job(path: Path) -> JobFile:
    outline = checked(Outline, read_toml(path), str(path))
    steps = []
    for number, table in enumerate(outline.steps, 1):
        if (kind := str(table.get("do"))) not in _STEPS:
            raise InputError(
                f"Step {number} of {path} needs `do` to be one of {', '.join(_STEPS)}, not {table.get('do')!r}."
            )
        steps.append(checked(_STEPS[kind], table, f"Step {number} of {path}"))
    if not steps or (outline.std and not isinstance(steps[-1], Restore)):
        raise InputError(f"{path} needs at least one [[steps]] table, and with `std` the last must be a restore.")
    for pattern in filter(None, (outline.output, outline.std)):
        try:
            places = {place for _, place, *_ in string.Formatter().parse(pattern) if place is not None}
        except ValueError:
            places = {pattern}
        if not places <= set(_PLACES):
            raise InputError(f"The pattern {pattern!r} in {path} may hold only {{stem}}, {{name}} and {{parent}}.")
    return JobFile(path, outline, steps, checked(Cluster, outline.cluster, f"[cluster] in {path}"))
