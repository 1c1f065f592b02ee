"""Measures how a scan's infrared goes with its picture, from a sample of both."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilerestore.film.dust import Infrared
from tilerestore.kernels.smoothing import smooth
from tilerestore.window import Window

SILVER = 0.5  # Silver stops infrared as it stops light. Dyes leave a ghost of far less than this.
_FURTHEST = 24  # The most pixels by which two passes of a scanner may be out of register.
_CLEAR_PEAK = 5.0  # In standard deviations of the correlation.
_SOFTNESSES = (0.3, 1.0, 1.6, 2.5)
_LAG = 6  # The ghost is measured between pixels this far apart, which the light's unevenness does not reach.
_LEAST_NOISE = 5e-4


def measure_infrared(red: np.ndarray, infrared: np.ndarray) -> Infrared:
    """Both are logs of light, as (window, y, x)."""
    details = [np.array([smooth(window, 0.7) - smooth(window, 2.5) for window in each]) for each in (red, infrared)]
    # Dust is rare and strong, so it decides the details' own correlation, and the ghost decides that of their signs.
    shift, held = _shift(*details) or (0, 0), Window.whole(red.shape[1:])
    dye = _shift(*map(np.sign, details)) or shift
    aligned = held.shift(dye).take(infrared, held, "edge")
    _, ghost, softness = min((*_ghost(red, aligned, each), each) for each in _SOFTNESSES)
    found = Infrared(shift, (dye[0] - shift[0], dye[1] - shift[1]), ghost, softness)
    if ghost >= SILVER:
        return found
    for _ in range(2):  # The first round counts the dust as clear film.
        shadows = np.array([smooth(found.shadow(*pair)[0], 1.0) for pair in zip(red, infrared)])
        noise = 1.48 * np.median(np.abs(shadows - np.median(shadows)))
        found = replace(found, noise=max(float(noise), _LEAST_NOISE))
    return found


def _shift(red: np.ndarray, infrared: np.ndarray) -> tuple[int, int] | None:
    """Return the peak of their correlation, if it has a clear one."""
    shape = red.shape[1:]
    taper = np.sqrt(np.outer(*map(np.hanning, shape)))
    correlation = np.fft.irfft2((np.fft.rfft2(taper * infrared) * np.fft.rfft2(taper * red).conj()).sum(0), shape)
    down, across = (np.arange(-(reach := min(_FURTHEST, side // 4)), reach + 1) for side in shape)
    near = correlation[np.ix_(down, across)]
    y, x = np.unravel_index(near.argmax(), near.shape)
    return (int(down[y]), int(across[x])) if near.max() > _CLEAR_PEAK * correlation.std() else None


def _ghost(red: np.ndarray, infrared: np.ndarray, softness: float) -> tuple[float, float]:
    """Return what a ghost of this softness leaves unexplained, and its strength. Medians ignore the dust."""
    soft = np.array([smooth(window, softness) for window in red])
    calm = np.array([smooth(window, 0.7) for window in infrared])
    steps, answers = ((each[:, ::2, _LAG:] - each[:, ::2, :-_LAG]).ravel() for each in (soft, calm))
    if not steps.any():
        return 0.0, 0.0
    large = np.abs(steps) >= np.median(np.abs(steps[steps != 0]))
    ghost = max(float(np.median(answers[large] / steps[large])), 0)
    return float(np.median(np.abs(answers - ghost * steps))), ghost
