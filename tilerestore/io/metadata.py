"""What an image says about itself, as plain attributes, and how that changes when its pixels do.

docs/formats.md lists the keys.
"""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from tilerestore.io.geo import shifted_geotiff

Metadata = dict[str, Any]

RECORD = "tilerestore"
LEFT_OUT = "left_out"
INFRARED_PAGE = "the infrared page"
GEOMETRY = ("pixel_size", "pixel_units", "origin", "resolution_unit", "geotiff", "fits_header")
COLOUR = ("icc_profile", "colour_space")
VALUES = ("bit_depth", "nodata")
UNITS = ("scale_factor", "add_offset", "units")
ALPHA = ("alpha", "premultiplied", "mask_band")
PER_CHANNEL = ("channel_names", "channel_colours", *UNITS)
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


def resampled(
    metadata: Metadata, start: Mapping[str, int], step: Mapping[str, int], kept: Mapping[str, int]
) -> Metadata:
    """Describe the image that has `kept` pixels, every `step`-th from `start` on, along the named axes."""
    sizes = metadata.get("pixel_size", {})
    result = dict(metadata)
    if sizes and (any(start.values()) or set(step.values()) - {1}):
        origin = metadata.get("origin", {})
        result["origin"] = {dim: origin.get(dim, 0.0) + start.get(dim, 0) * size for dim, size in sizes.items()}
        result["pixel_size"] = {dim: size * abs(step.get(dim, 1)) for dim, size in sizes.items()}
    x, y = start.get("x", 0), start.get("y", 0)
    if (step.get("x", 1), step.get("y", 1)) != (1, 1):
        return without(result, "geotiff", "fits_header")
    if "geotiff" in metadata and (x or y):
        result["geotiff"] = shifted_geotiff(metadata["geotiff"], x, y)
    if "fits_header" in metadata:
        result["fits_header"] = _shifted_fits(metadata["fits_header"], x, y, [kept.get(dim, 1) for dim in "xy"])
    return result


def _shifted_fits(header: str, x: int, y: int, size: list[int]) -> str:
    cards = [header[i : i + _FITS_CARD] for i in range(0, len(header), _FITS_CARD)]
    for i, card in enumerate(cards):
        # CRPIX is a world coordinate system's reference pixel, LTV is IRAF's, and CNPIX is a survey plate's corner.
        if (x or y) and (match := re.match(r"(CRPIX|CNPIX|LTV)([12])[A-Z ] *= *([-+.\dEeDd]+)", card)):
            shift = (x, y)[int(match[2]) - 1] * (1 if match[1] == "CNPIX" else -1)
            cards[i] = f"{card[:10]}{float(match[3].upper().replace('D', 'E')) + shift:20.14G}".ljust(_FITS_CARD)
        elif match := re.match(r"(?:DATA|TRIM|BIAS)SEC *= *'\[ *(\d+): *(\d+), *(\d+): *(\d+)\]", card):
            ends = [int(end) - shift for end, shift in zip(match.groups(), (x, x, y, y))]
            ends[::2], ends[1::2] = [max(end, 1) for end in ends[::2]], map(min, ends[1::2], size)
            is_inside = ends[0] <= ends[1] and ends[2] <= ends[3]
            cards[i] = "{}'[{}:{},{}:{}]'".format(card[:10], *ends).ljust(_FITS_CARD) if is_inside else ""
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
