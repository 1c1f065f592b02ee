"""Fits one small model to many patches at once."""

from collections.abc import Callable

import numpy as np

_STEPS = 12


def patches_at(image: np.ndarray, points: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pixels within `radius` of points (window, y, x) as rows, and their offsets in y and x."""
    y, x = (np.argwhere(np.hypot(*np.indices((2 * radius + 1,) * 2) - radius) <= radius + 0.3) - radius).T
    return image[points[:, :1], points[:, 1:2] + y, points[:, 2:] + x], y, x


def peaks(strength: np.ndarray, least: float, spacing: int, margin: int, most: int) -> np.ndarray:
    """Return the strongest local maxima of windows (count, y, x), as rows (window, y, x)."""
    from scipy import ndimage

    inner = np.zeros(strength.shape, bool)
    inner[:, margin:-margin, margin:-margin] = True
    points = np.argwhere(
        inner & (strength > least) & (strength == ndimage.maximum_filter(strength, (1, spacing, spacing)))
    )
    return points[np.argsort(-strength[tuple(points.T)], kind="stable")[:most]]


def fit_shapes(
    values: np.ndarray, shape: Callable[[np.ndarray], np.ndarray], start: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit ``ground + height * shape(parameters)`` to each row by damped Gauss-Newton steps.

    Return the parameters, the heights and the RMS residuals.
    """
    centred = values - values.mean(1, keepdims=True)

    def misses(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        form = shape(parameters)
        form = form - form.mean(1, keepdims=True)
        height = np.sum(form * centred, 1) / (np.sum(form * form, 1) + 1e-12)
        return centred - height[:, None] * form, height

    parameters, steps = start.astype(float), np.eye(start.shape[1])
    for _ in range(_STEPS):
        here = misses(parameters)[0]
        slopes = np.stack([(here - misses(parameters + 1e-4 * step)[0]) / 1e-4 for step in steps], 1)
        gram = slopes @ slopes.swapaxes(1, 2)
        gram += (1e-3 * np.trace(gram, axis1=1, axis2=2)[:, None, None] / len(steps) + 1e-300) * steps
        parameters += np.linalg.solve(gram, slopes @ here[..., None])[..., 0].clip(-0.5, 0.5)
    left, heights = misses(parameters)
    return parameters, heights, np.sqrt(np.mean(np.square(left), 1))
