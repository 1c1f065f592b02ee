"""The even ground under stars, beads or fluorescent cells. Nothing is darker, which is what keeps rings away."""

import numpy as np

from tilerestore.arrays import ranked
from tilerestore.model.smoothing import doubled, halved, smooth

_CELL = 8


def has_sky(windows: np.ndarray, noise: float) -> bool:
    """Tell whether most windows of exposure have nothing much darker than their median, and some have bright spots."""
    whole = [window for window in windows if np.isfinite(window).mean() > 0.9]
    if not whole:
        return False
    low, middle, high = np.transpose([ranked(window[~np.isnan(window)], [0.01, 0.5, 1]) for window in whole])
    return bool(
        np.quantile(middle - low, 0.85) < 4.5 * noise and np.max((high - middle) - 4 * (middle - low)) > 5 * noise
    )


def sky_level(exposure: np.ndarray) -> np.ndarray:
    """Return a smooth level just under the darkest ground within about 28 px."""
    half = halved(exposure)
    cells = halved(halved(half))
    around = np.lib.stride_tricks.sliding_window_view(np.pad(cells, 3, "symmetric"), (7, 7))
    least, low = np.quantile(around, [0, 0.25], axis=(2, 3)).astype(np.float32)
    level = smooth(2 * least - low, 1.0)  # Where the ground is uneven, there may be darker detail in it.
    return doubled(level.repeat(_CELL // 2, 0).repeat(_CELL // 2, 1)[: half.shape[0], : half.shape[1]], exposure.shape)
