"""Reads TOML as people type it, into dataclasses."""

import dataclasses
import difflib
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from tilerestore.errors import InputError

T = TypeVar("T")
_WORDS = ("do", "method", "domain", "colour", "white_balance")  # Keys whose values are words, in any letter case.
_LARGEST = 2**20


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
