"""Looks at the pairs before fitting: what must be refused, and which pixels must be left out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilerestore.correction.training.mosaic import Mosaic
from tilerestore.correction.training.pairs import Dust, Screen
from tilerestore.errors import InputError
from tilerestore.io.raster import Raster
from tilerestore.window import Window

_SIDE, _PER_AXIS = 96, 3


def glance(rasters: Sequence[Raster]) -> np.ndarray:
    """Return a few windows of each image (channel, ...), as (channel, window, y, x)."""
    shape = rasters[0].shape
    size = (shape[0], *(1,) * (len(shape) - 3), *(min(side, _SIDE) for side in shape[-2:]))
    places = [
        np.unique(np.linspace(0, whole - part, _PER_AXIS + 2)[1:-1].astype(int)).tolist()
        for whole, part in zip(shape, size)
    ]
    windows = [
        Window.whole(size).shift([axis[k] for axis, k in zip(places, index)]) for index in np.ndindex(*map(len, places))
    ]
    parts = [part for raster in rasters[:: max(len(rasters) // 8, 1)] for part in raster.read_many(windows)]
    return np.stack(parts, 1).reshape(shape[0], -1, *size[-2:])


def screen_for(captures: Sequence[Raster]) -> Screen:
    """Integers clip at the ends of their range. Floats are clipped where many pixels share the greatest value."""
    layout, nodata = captures[0].layout, captures[0].metadata.get("nodata")
    values = glance(captures)
    top = np.max(values, initial=-np.inf, where=np.isfinite(values)) if layout.dtype.kind == "f" else values.max()
    noisy = np.mean(np.diff(values, axis=-1) != 0) > 0.5
    plateau = noisy and np.count_nonzero(values == top) > max(0.002 * values.size, 20)
    low, high = layout.value_range if layout.dtype.kind != "f" else (-np.inf, np.inf)
    return Screen((low, float(top) if plateau else high), nodata)


def check_determined(mosaic: Mosaic, spatial_ndim: int) -> None:
    """Refuse pairs that many different filters would fit equally well."""
    if not np.isfinite(mosaic.seen).any():
        raise InputError(
            "The capture is blank or wholly clipped, so nothing can be learnt from it. Check the exposure."
        )
    for name, images in (("reference", mosaic.shown), ("capture", mosaic.seen)):
        if not np.all(np.fmax.reduce(images, (0, 2, 3)) > np.fmin.reduce(images, (0, 2, 3))):
            raise InputError(f"The {name} is blank, or one of its channels is, so it cannot determine the fit.")
    shown = np.nan_to_num(mosaic.shown)
    colours = np.moveaxis(shown, 1, 0).reshape(shown.shape[1], -1)
    if np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(colours)))[0] < 1e-4:
        raise InputError(
            "The reference is grey, or its channels repeat, so it cannot determine a colour fit. Use make_chart."
        )
    side = (1, 7) if spatial_ndim == 1 else (3, 3)
    if min(np.subtract(shown.shape[2:], side)) < 0:
        return
    # Stripes and waves have only a few different neighbourhoods. Those across a seam of the mosaic do not count.
    y, x = (
        np.flatnonzero(np.ptp(sliding_window_view(at, n), axis=1) < n)[::2]
        for at, n in zip((mosaic.rows, mosaic.columns), side)
    )
    samples = sliding_window_view(shown.mean(1), side, (1, 2))[:, y[:, None], x].reshape(-1, side[0] * side[1])
    spread = np.linalg.eigvalsh(np.cov(samples.T)) if len(samples) > 20 else np.ones(9)
    if np.sum(spread > 1e-6 * spread[-1]) <= len(spread) // 2:
        raise InputError(
            "The reference is too regular or too smooth to determine a filter. Use make_chart, or a sharp photograph."
        )


def find_dust(mosaic: Mosaic) -> Dust | None:
    """Return a detector set well above what blur and noise explain, or None if nothing can be told."""
    seen, shown = (np.array([Dust.softened(each) for each in images]) for images in (mosaic.seen, mosaic.shown))
    usable = np.isfinite(seen).all(1) & np.isfinite(shown).all(1)
    if usable.sum() < 1000:
        return None
    targets, design = (np.moveaxis(images, 1, -1)[usable][::3].astype(float) for images in (seen, shown))
    design = np.column_stack([design, np.ones(len(design))])
    matrix = np.linalg.lstsq(design.T @ design, design.T @ targets)[0]
    dust = Dust(matrix.astype(np.float32), 0.0)
    misses = np.array([dust.miss(*pair) for pair in zip(mosaic.seen, mosaic.shown)])[usable]
    return replace(dust, limit=float(max(3 * np.quantile(misses, 0.95), 0.4 * targets.std(0).mean())))
