"""A few things that NumPy does slowly."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np


def total(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Add arrays, without the pass that `sum` spends on adding the first to zero."""
    return functools.reduce(np.add, arrays)


def normal(shape: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """Return standard normal float32s by Box and Muller's method, which vectorises where NumPy's ziggurat does not."""
    count = math.prod(shape)
    words = random.bit_generator.random_raw((count + 1) // 2).view(np.uint32).reshape(2, -1).astype(np.float32)
    radius, angle = np.sqrt(-2 * np.log((words[0] + 0.5) * 2.0**-32)), words[1] * (2 * math.pi * 2.0**-32)
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count].reshape(shape)


def ranked(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Return the nearest quantiles. NumPy sorts faster than it selects."""
    return np.sort(values, axis=None)[np.rint(np.multiply(shares, values.size - 1)).astype(int)]


def look_up(table: np.ndarray, values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    """Interpolate a table, or each of a stack, whose entries lie evenly over `span`. `numpy.interp` would search."""
    last = table.shape[-1] - 1
    steps = np.clip((values - span[0]) * (last / (span[1] - span[0])), 0, last)
    table, whole = table.astype(steps.dtype), np.fmin(np.floor(steps), last - 1)
    index = whole.astype(np.intp)
    return table.take(index, -1) + (steps - whole) * np.diff(table).take(index, -1)
