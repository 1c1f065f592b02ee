"""Registers a line camera's pairs, which may lie some way along the line from each other."""

from collections.abc import Sequence

import numpy as np

from tilerestore.io.raster import Raster
from tilerestore.window import Window

_LINES = 128
_LEAST = 2  # A filter takes up a smaller offset by itself.


def line_offset(references: Sequence[Raster], captures: Sequence[Raster]) -> int:
    """Return how many whole pixels further along its lines a capture shows its reference."""
    channels, height, width = references[0].shape
    window, crossed = Window.whole((channels, min(height, _LINES), width)), np.zeros(width + 1, complex)
    for pair in zip(references, captures):
        shown, seen = (np.fft.rfft(np.nan_to_num(np.diff(each.read(window).astype(float))), 2 * width) for each in pair)
        crossed += (seen * shown.conj()).sum((0, 1))
    lags = np.arange(-(width // 4), width // 4 + 1)
    offset = int(lags[np.fft.irfft(crossed)[lags].argmax()])
    return offset if abs(offset) >= _LEAST else 0
