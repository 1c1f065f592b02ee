"""The words that options take. They are apart so that --help can list them without importing the work."""

from collections.abc import Sequence
from dataclasses import field, fields
from typing import Any, Literal, TypeVar

Method = Literal["particle", "iterative", "wiener", "bootstrap"]
Domain = Literal["input", "exposure", "display"]
WhiteBalance = str | Sequence[float]
Dust = Literal["infrared", "auto", "none"]
Frame = str | Sequence[int]
GridChoice = Literal["capture", "reference"]
Medium = Literal["print", "display"]
Target = Literal["dots", "chessboard", "colorchecker"]
ColourMode = Literal["correct", "keep"]
T = TypeVar("T")


def optional(default: T) -> T:
    """Declare a setting that is recorded only if changed, so that outputs which never had it still count as done."""
    return field(default=default, metadata={"optional": True})


def stated(settings: Any, kind: Any = None) -> dict[str, Any]:
    """Return the fields that are recorded of a dataclass, or of its base class `kind`."""
    values = [(each, getattr(settings, each.name)) for each in fields(kind or settings)]
    return {each.name: value for each, value in values if not each.metadata or value != each.default}
