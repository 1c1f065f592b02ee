"""The errors that tilerestore raises on purpose."""

import importlib
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any


class TilerestoreError(Exception):
    """The base of every error below."""


class InputError(TilerestoreError, ValueError):
    """A file, value or option cannot be used. The message names it, the cause and the way out."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


class RunError(TilerestoreError, RuntimeError):
    """A run on valid input could not finish."""


class BusyError(RunError):
    """Another program is writing the output or the input. A later run may succeed."""


class ChangedError(BusyError):
    """An input is no longer what it was when it was opened."""


class ClusterError(RunError):
    """The cluster cannot be reached, or has no workers."""


def checked_number(
    name: str, value: object, *, above: float = -math.inf, least: float = -math.inf, most: float = math.inf
) -> float:
    """Return `value` as a finite float within its bounds, or refuse it by name."""
    if not isinstance(value, Real) or isinstance(value, bool) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    number = float(value)
    if number <= above:
        raise InputError(f"{name} must be above {above:g}, not {number:g}.")
    if number < least:
        raise InputError(f"{name} must be {least:g} or more, not {number:g}.")
    if number > most:
        raise InputError(f"{name} must be {most:g} or less, not {number:g}.")
    return number


def checked_share(name: str, value: object) -> float:
    """Return `value` as a number from 0 to 1, or refuse it by name."""
    if not 0 <= (number := checked_number(name, value)) <= 1:
        raise InputError(f"{name} is a fraction from 0 to 1, such as 0.2, not {number:g}.")
    return number


def checked_count(name: str, value: object, least: int, most: float = math.inf) -> int:
    """Return `value` as a whole number within its bounds, or refuse it by name."""
    number = checked_number(name, value, least=least)
    if not number.is_integer() or number > most:
        limit = f" from {least} to {most:.0f}" if math.isfinite(most) else ""
        raise InputError(f"{name} must be a whole number{limit}, not {value!r}.")
    return int(number)


def checked_choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        message = f"This needs {module}, from the '{extra}' extra. In tilerestore's folder: pip install '.[{extra}]'"
        raise MissingExtraError(message) from error
