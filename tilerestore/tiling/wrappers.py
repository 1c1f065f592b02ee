"""Arrays that come with a mask or a unit: NumPy's masked arrays, and astropy's Quantity and CCDData."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tilerestore.io.metadata import Metadata


def is_instance(value: object, module: str, name: str) -> bool:
    """Test a type without importing its library: if that is not loaded, the value cannot be of it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_frame(image: Any) -> bool:
    return is_instance(image, "astropy.nddata", "NDData")


def is_wrapped(image: Any) -> bool:
    return np.ma.isMaskedArray(image) or _is_frame(image) or is_instance(image, "astropy.units", "Quantity")


def unwrapped(image: Any) -> tuple[np.ndarray, Metadata]:
    """Return the plain pixels, with NaN where they are masked, and their unit."""
    pixels, mask = np.asarray(image.data if _is_frame(image) else image), getattr(image, "mask", None)
    metadata = {} if getattr(image, "unit", None) is None else {"units": str(image.unit)}
    if mask is None or not np.any(mask):
        return pixels, metadata
    return np.where(mask, np.nan, pixels.astype(np.result_type(pixels.dtype, np.float32))), metadata | {
        "nodata": np.nan
    }


def rewrapped(image: Any, pixels: Any, metadata: Metadata, regridded: bool) -> Any:
    """Give a result the kind of `image`, and as much of what it said as still holds."""
    pixels = np.asarray(pixels)
    unit = image.unit if "units" in metadata else ""
    if not _is_frame(image) and not np.ma.isMaskedArray(image):
        return type(image)(pixels, unit, copy=False)
    mask: Any = np.isnan(pixels) if regridded else None if image.mask is None else np.array(image.mask)
    if np.ma.isMaskedArray(image):
        return np.ma.MaskedArray(pixels, mask)
    return type(image)(pixels, unit=unit, mask=mask, wcs=None if regridded else image.wcs, meta=image.meta.copy())
