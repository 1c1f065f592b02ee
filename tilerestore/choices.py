"""The words that options take. They are apart so that --help can list them without importing the work."""

from collections.abc import Sequence
from typing import Literal

Method = Literal["particle", "iterative", "wiener", "bootstrap"]
Domain = Literal["input", "exposure", "display"]
WhiteBalance = Literal["auto", "none"] | Sequence[float]
ColourMode = Literal["correct", "keep"]
