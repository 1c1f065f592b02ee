"""What an image says about itself, as plain attributes, and how that changes when its pixels do.

docs/formats.md lists the keys.
"""

import base64
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

Metadata = dict[str, Any]

RECORD = "tilerestore"
LEFT_OUT = "left_out"
GEOMETRY = ("pixel_size", "pixel_units", "origin", "resolution_unit", "geotiff", "fits_header")
COLOUR = ("icc_profile", "colour_space")
VALUES = ("bit_depth", "nodata")
MICROMETRES = {
    "angstrom": 1e-4,
    "nanometer": 1e-3,
    "micrometer": 1.0,
    "millimeter": 1e3,
    "centimeter": 1e4,
    "inch": 25400.0,
    "meter": 1e6,
}
_FITS_CARD = 80


def without(metadata: Metadata, *keys: str) -> Metadata:
    return {key: value for key, value in metadata.items() if key not in keys}


def has_no_data(pixels: np.ndarray, metadata: Metadata) -> np.ndarray:
    """Mark the pixels that hold the no-data value, or that are wholly transparent. Channels come first."""
    missing = np.zeros(pixels.shape, bool)
    if (nodata := metadata.get("nodata")) is not None:
        with np.errstate(over="ignore"):
            missing |= np.isnan(pixels) if math.isnan(nodata) else pixels == nodata
    if metadata.get("alpha") and len(pixels) > 1:
        missing[:-1] |= pixels[-1] == 0
    return missing


def from_resolution(x: float, y: float, unit: str) -> Metadata:
    """Describe pixels per `unit`, which is an inch or a centimeter."""
    if not (x > 0 and y > 0):
        return {}
    return {
        "pixel_size": {"y": MICROMETRES[unit] / float(y), "x": MICROMETRES[unit] / float(x)},
        "pixel_units": {"y": "micrometer", "x": "micrometer"},
        "resolution_unit": unit,
    }


def resolution(metadata: Metadata, unit: str) -> tuple[float, float] | None:
    """Return pixels per `unit` along x and y, if known."""
    sizes, units = metadata.get("pixel_size", {}), metadata.get("pixel_units", {})
    if not all(dim in sizes and units.get(dim) in MICROMETRES for dim in "xy"):
        return None
    x, y = (MICROMETRES[unit] / (sizes[dim] * MICROMETRES[units[dim]]) for dim in "xy")
    return x, y


def from_profile(profile: bytes | None) -> Metadata:
    if not profile:
        return {}
    names = profile.replace(b"\0", b"").lower()  # Version 4 profiles write their names in UTF-16.
    encoded = b"srgb" in names and b"linear" not in names
    return {"icc_profile": bytes(profile)} | ({"colour_space": "srgb"} if encoded else {})


def resampled(metadata: Metadata, start: Mapping[str, int], step: Mapping[str, int]) -> Metadata:
    """Describe the image that keeps every `step`-th pixel from `start` on, along the named axes."""
    if not any(start.values()) and set(step.values()) <= {1}:
        return metadata
    sizes = metadata.get("pixel_size", {})
    result = dict(metadata)
    if sizes:
        origin = metadata.get("origin", {})
        result["origin"] = {dim: origin.get(dim, 0.0) + start.get(dim, 0) * size for dim, size in sizes.items()}
        result["pixel_size"] = {dim: size * abs(step.get(dim, 1)) for dim, size in sizes.items()}
    x, y = start.get("x", 0), start.get("y", 0)
    if (step.get("x", 1), step.get("y", 1)) != (1, 1):
        return without(result, "geotiff", "fits_header")
    if "geotiff" in metadata:
        result["geotiff"] = _shifted_geotiff(metadata["geotiff"], x, y)
    if "fits_header" in metadata:
        result["fits_header"] = _shifted_fits(metadata["fits_header"], x, y)
    return result


def _shifted_geotiff(tags: dict[str, Any], x: int, y: int) -> dict[str, Any]:
    tags = without(tags, "RPCCoefficientTag")
    if "ModelTransformationTag" in tags:
        matrix = np.reshape(tags["ModelTransformationTag"], (4, 4)).astype(float)
        matrix[:, 3] += matrix[:, 0] * x + matrix[:, 1] * y
        tags["ModelTransformationTag"] = matrix.ravel().tolist()
    if "ModelTiepointTag" in tags:
        points = np.reshape(tags["ModelTiepointTag"], (-1, 6)).astype(float)
        if "ModelPixelScaleTag" in tags:
            points[:, 3:5] += np.multiply((x, -y), tags["ModelPixelScaleTag"][:2])
        else:
            points[:, :2] -= x, y
        tags["ModelTiepointTag"] = points.ravel().tolist()
    return tags


def _shifted_fits(header: str, x: int, y: int) -> str:
    cards = [header[i : i + _FITS_CARD] for i in range(0, len(header), _FITS_CARD)]
    for i, card in enumerate(cards):
        # CRPIX is a world coordinate system's reference pixel; CNPIX is a survey plate's corner.
        if match := re.match(r"(CRPIX|CNPIX)([12])[A-Z ] ?= *([-+.\dEeDd]+)", card):
            shift = (x, y)[int(match[2]) - 1] * (-1 if match[1] == "CRPIX" else 1)
            cards[i] = f"{card[:10]}{float(match[3].upper().replace('D', 'E')) + shift:20.14G}".ljust(_FITS_CARD)
    return "".join(cards)


def to_json(metadata: Metadata) -> Metadata:
    """Return the attributes that strict JSON can hold."""
    plain = {}
    for key, value in metadata.items():
        if key == "icc_profile":
            value = base64.b64encode(value).decode()
        elif key == "nodata":
            value = repr(float(value))
        try:
            plain[str(key)] = json.loads(json.dumps(value, allow_nan=False, default=lambda item: item.tolist()))
        except (AttributeError, TypeError, ValueError):
            continue
    return plain


def from_json(plain: Metadata) -> Metadata:
    readers: dict[str, Any] = {"icc_profile": base64.b64decode, "nodata": float}
    return {key: readers[key](value) if key in readers else value for key, value in plain.items()}
