"""What GIS tools keep beside a picture: GDAL's tag of band properties, world files, and how both follow a crop."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from tilerestore.errors import InputError

_KEYS = {"scale": "scale_factor", "offset": "add_offset", "unittype": "units", "description": "channel_names"}
_USUAL: dict[str, Any] = {"scale": 1.0, "offset": 0.0, "unittype": "", "description": ""}
_STALE = ("STATISTICS_", "COLORINTERP")  # These describe one file's pixels.
_RPC_LINE_AND_SAMPLE = slice(2, 4)


def read_gdal_tag(text: str, channels: int) -> dict[str, Any]:
    bands = {role: [usual] * channels for role, usual in _USUAL.items()}
    tags = []
    for item in ElementTree.fromstring(text).iter("Item"):
        role, band = item.get("role", ""), int(item.get("sample", 0))
        if role in bands and band < channels:
            bands[role][band] = type(_USUAL[role])(item.text or _USUAL[role])
        elif not item.get("name", "").startswith(_STALE) and item.get("domain") != "IMAGE_STRUCTURE":
            tags.append(item.attrib | {"value": item.text or ""})
    found: dict[str, Any] = {"gdal_tags": tags} if tags else {}
    for role, values in bands.items():
        if set(values) != {_USUAL[role]}:
            found[_KEYS[role]] = values if role == "description" or len(set(values)) > 1 else values[0]
    return found


def gdal_tag(metadata: dict[str, Any], channels: int) -> bytes | None:
    root = ElementTree.Element("GDALMetadata")
    for tag in metadata.get("gdal_tags", ()):
        ElementTree.SubElement(root, "Item", {key: tag[key] for key in tag if key != "value"}).text = tag["value"]
    for role, key in _KEYS.items():
        for band, value in enumerate(np.resize(metadata[key], channels).tolist() if key in metadata else ()):
            ElementTree.SubElement(root, "Item", name=role.upper(), sample=str(band), role=role).text = str(value)
    return ElementTree.tostring(root, "unicode").encode() if len(root) else None


def read_world_file(path: Path) -> dict[str, Any]:
    """Return the GeoTIFF tags that say what the world file beside a picture does, if there is one."""
    ending = path.suffix[1:].lower()
    endings = [f".{ending[:1]}{ending[-1:]}w", f".{ending}w", ".wld"]
    for world in (path.with_suffix(case(each)) for each in endings for case in (str.lower, str.upper)):
        if world.is_file():
            try:
                a, d, b, e, x, y = map(float, world.read_text("utf-8-sig").replace(",", ".").split())
            except ValueError:
                raise InputError(f"The world file {world} is not six numbers. Correct it, or move it away.") from None
            # It gives the first pixel's centre, and GeoTIFF its corner.
            return {"ModelTransformationTag": [a, b, 0, x - (a + b) / 2, d, e, 0, y - (d + e) / 2, *[0] * 7, 1]}
    return {}


def shifted_geotiff(tags: dict[str, Any], x: int, y: int) -> dict[str, Any]:
    tags = dict(tags)
    if "RPCCoefficientTag" in tags:
        numbers = np.array(tags["RPCCoefficientTag"], float)
        numbers[_RPC_LINE_AND_SAMPLE] -= y, x
        tags["RPCCoefficientTag"] = numbers.tolist()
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
