"""Finds a 24-patch colour chart with OpenCV, and knows what its colours should be."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from tilerestore.errors import InputError, require
from tilerestore.estimation.encoding import file_sensor
from tilerestore.io import profiles
from tilerestore.io.raster import Layout, Raster
from tilerestore.model.sensors import SRGBSensor
from tilerestore.model.tables import read_table
from tilerestore.tiling.binning import overview
from tilerestore.window import Window

# X-Rite's published L*a*b* under D50, for ColorChecker charts made since November 2014: row by row from dark skin.
PUBLISHED = np.array([
    [37.54, 14.37, 14.92], [64.66, 19.27, 17.50], [49.32, -3.82, -22.54], [43.46, -12.74, 22.72],
    [54.94, 9.61, -24.79], [70.48, -32.26, -0.37], [62.73, 35.83, 56.50], [39.43, 10.75, -45.17],
    [50.57, 48.64, 16.67], [30.10, 22.54, -20.87], [71.77, -24.13, 58.19], [71.51, 18.24, 67.37],
    [28.37, 15.42, -49.80], [54.38, -39.72, 32.27], [42.43, 51.05, 28.62], [81.80, 2.67, 80.41],
    [50.63, 51.28, -14.12], [49.57, -29.71, -28.32], [95.19, -1.03, 2.93], [81.29, -0.57, 0.44],
    [66.89, -0.75, -0.06], [50.76, -0.13, 0.14], [35.63, -0.46, -0.48], [20.64, 0.07, -0.46],
])  # fmt: skip
GREYS = slice(18, 24)
_SEARCH_SIDES = (3000, 1500, 750)
_WORST_COST = 0.025  # OpenCV's measure of how unlike the chart its colours are. Other sets of patches have twice this.


def find_patches(plane: Raster) -> list[Window] | None:
    """Return the middle of each patch of the one chart in a picture (channel, y, x), or None if it has none."""
    cv2 = require("cv2", "targets")
    if plane.shape[0] != 3:
        return None
    for factor in dict.fromkeys(math.ceil(max(plane.shape) / side) for side in _SEARCH_SIDES):
        light = file_sensor(plane.layout, 1).expose(np.nan_to_num(overview(plane, factor).pixels))
        shown = SRGBSensor(1).record(light / max(float(np.quantile(light[:, ::2, ::2], 0.995)), 1e-30))
        detector = cv2.mcc.CCheckerDetector_create()
        detector.process(np.ascontiguousarray(np.moveaxis(255 * shown[::-1].clip(0, 1), 0, -1), np.uint8), 4)
        charts = sorted(detector.getListColorChecker(), key=lambda chart: chart.getCost())
        found = [np.reshape(each.getColorCharts(), (24, 4, 2)) for each in charts if each.getCost() < _WORST_COST]
        if not found:
            continue
        middles = [np.rint(each.mean((0, 1)) * factor).astype(int).tolist() for each in found]
        if np.ptp(middles, axis=0).max() > factor * np.ptp(found[0], axis=(0, 1)).min():
            raise InputError(
                f"{plane.name} shows colour charts at both x, y = {middles[0]} and {middles[-1]}. Cover one."
            )
        centres = (found[0].mean(1)[:, ::-1] + 0.5) * factor
        half = max(int(np.linalg.norm(centres[1] - centres[0]) / 6), 1)
        return [
            Window(tuple(at), tuple(at)).grow(half, half).clip(plane.shape[1:]) for at in centres.astype(int).tolist()
        ]
    return None


def true_colours(colours: Path | np.ndarray | None) -> np.ndarray:
    """Return each patch's L*a*b*: the published one, or the caller's from a table. NaN leaves a patch out."""
    if colours is None:
        return PUBLISHED
    values = _lab_columns(colours) if isinstance(colours, Path) else np.asarray(colours, float)
    if values.shape != PUBLISHED.shape or np.any(np.diff(values[GREYS, 0]) > 0) or np.nanmin(values[:, 1:]) >= 0:
        raise InputError("The chart's colours must be 24 rows of L*, a* and b*, row by row from dark skin to black.")
    return values


def _lab_columns(path: Path) -> np.ndarray:
    table = read_table(path)
    names = [name.lower().removeprefix("lab_").strip("* ") for name in table.names]
    return table.values[:, [names.index(each) for each in "lab"] if set("lab") <= set(names) else slice(-3, None)]


def lab(light: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the L*a*b* under D50 of linear colours (..., 3), whose white is 1, in an image's primaries."""
    from skimage import color

    return color.xyz2lab(light @ profiles.primaries(layout.meaning.profile), "D50")
