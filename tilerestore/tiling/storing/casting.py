"""Turns results into the type that is stored, and counts what does not fit."""

import numpy as np
from numpy.typing import DTypeLike

from tilerestore.errors import InputError
from tilerestore.io.raster import Layout
from tilerestore.window import PLASTIC, Window


def checked_dtype(dtype: DTypeLike) -> np.dtype:
    try:
        if (checked := np.dtype(dtype)).kind in "uif":
            return checked.newbyteorder("=")
    except TypeError:
        pass
    raise InputError(f"dtype must be a type such as uint8, uint16 or float32, not {dtype!r}.")


def dithered(pixels: np.ndarray, window: Window, layout: Layout) -> np.ndarray:
    """Add up to half a count either way, by position, so that rounding keeps the sum of any small area."""
    y, x = np.ix_(*(np.arange(a, b) for a, b in zip(window.start[-2:], window.stop[-2:])))
    steps = 0.999 * ((y / PLASTIC**2 + x / PLASTIC) % 1 - 0.5)
    return np.where(layout.meaning.is_nodata(pixels), pixels, pixels + steps.astype(pixels.dtype))


def cast(pixels: np.ndarray, hole: float | None, layout: Layout) -> tuple[np.ndarray, int]:
    """Round and clip `pixels` to fit `layout`. Return them, and how many were clipped.

    Pixels that hold `hole`, their own no-data value, get the layout's.
    """
    if pixels.dtype == layout.dtype or (hole is None and np.can_cast(pixels.dtype, layout.dtype)):
        return pixels.astype(layout.dtype, copy=False), 0
    low, high = layout.value_range
    nodata = layout.metadata.get("nodata")
    missing = None if nodata is None else (pixels == hole) | np.isnan(pixels)
    values = pixels if layout.dtype.kind == "f" or pixels.dtype.kind != "f" else np.rint(pixels)
    if layout.dtype.itemsize >= values.dtype.itemsize and values.dtype.kind == "f":
        values = values.astype(np.float64)
        high = np.nextafter(float(high), 0) if high > 2**53 else high
    clipped, least, most = 0, values.min(), values.max()
    if not (least >= low and most <= high):
        outside = (values < low) | (values > high)
        values = np.clip(values, low, high)
        if np.isnan(least) and layout.dtype.kind != "f":
            outside |= (unknown := np.isnan(values))
            np.copyto(values, 0, where=unknown)
        clipped = int(np.count_nonzero(outside if missing is None else outside & ~missing))
    result = values.astype(layout.dtype)
    if nodata is not None and layout.dtype.kind != "f":
        result[result == nodata] = nodata + (1 if nodata < high else -1)  # A real pixel must not turn into a hole.
        result[missing] = nodata
    return result, clipped
