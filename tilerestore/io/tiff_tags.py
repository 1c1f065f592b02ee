"""Metadata to and from TIFF tags, OME-XML and the descriptions of ImageJ and Aperio."""

import json
import re
from typing import Any
from xml.etree import ElementTree

from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from tilerestore.io.catalogue import TAGS, UNKEPT, catalogue_tags, read_catalogue
from tilerestore.io.geo import gdal_tag, read_gdal_tag
from tilerestore.io.metadata import (
    ALPHA,
    LEFT_OUT,
    UNITS,
    Metadata,
    from_json,
    from_resolution,
    resolution,
    to_json,
    without,
)
from tilerestore.io.profiles import profile_of, with_profile
from tilerestore.io.raster import Layout

_OURS = 65112  # A private tag, for the run's record and whatever has no standard tag.
_GDAL, _NODATA, _XMP, _DESCRIPTION = 42112, 42113, 700, TAGS["description"]
_LAYOUT_NOTE = re.compile(r'<\?xml|<OME|ImageJ=|Aperio |shape=|\{.*"shape"')  # Descriptions that programs write.
_GEO = {
    "ModelPixelScaleTag": (33550, "d"),
    "ModelTiepointTag": (33922, "d"),
    "ModelTransformationTag": (34264, "d"),
    "GeoKeyDirectoryTag": (34735, "H"),
    "GeoDoubleParamsTag": (34736, "d"),
    "GeoAsciiParamsTag": (34737, "s"),
    "RPCCoefficientTag": (50844, "d"),
}
_SYMBOLS = {
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "centimeter": "cm",
    "inch": "in",
    "meter": "m",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
}
_UNITS = {symbol: unit for unit, symbol in _SYMBOLS.items()} | {unit: unit for unit in _SYMBOLS}
_UNITS |= dict.fromkeys(("um", "micron", "microns", "\\u00B5m", "\u03bcm"), "micrometer") | {"sec": "second"}
_OME_SIZES = {"x": "PhysicalSizeX", "y": "PhysicalSizeY", "z": "PhysicalSizeZ", "t": "TimeIncrement"}
_RESOLUTION_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "centimeter"}


def read_metadata(file: Any, page: Any) -> Metadata:
    tags = page.tags
    metadata = with_profile(from_json(json.loads(tags.valueof(_OURS, "{}"))), page.iccprofile)
    archive = _from_archive(page)  # Standard tags win, since other programs edit only those.
    if catalogue := metadata.get("catalogue", {}) | archive.get("catalogue", {}):
        archive["catalogue"] = catalogue
    metadata |= archive
    if _GDAL in tags:
        bands = read_gdal_tag(tags.valueof(_GDAL), page.samplesperpixel)
        metadata = metadata | bands if len(file.series[0].pages) == 1 else bands | metadata
    if unkept := [words for code, words in UNKEPT.items() if code in tags]:
        metadata[LEFT_OUT] = unkept
    if (tags.valueof("ExifTag") or {}).get("ColorSpace") == 1 and not page.iccprofile:
        metadata["colour_space"] = "srgb"
    if "XResolution" in tags and page.resolutionunit in _RESOLUTION_UNITS and page.resolution != (1, 1):
        metadata |= from_resolution(page.resolution[0], page.resolution[1], _RESOLUTION_UNITS[page.resolutionunit])
    described = _from_ome(file) if file.is_ome else _from_imagej(file, page) if file.is_imagej else _from_aperio(page)
    if described.get("pixel_size"):
        metadata = without(metadata, "resolution_unit")
    described |= _imagej_calibration(file.imagej_metadata, metadata) if file.is_imagej else {}
    metadata |= {key: value for key, value in described.items() if value}
    if geo := {name: tags.valueof(code) for name, (code, _) in _GEO.items() if code in tags}:
        metadata["geotiff"] = {name: v if isinstance(v, str | tuple) else (v,) for name, v in geo.items()}
        metadata["geotiff"] = to_json(metadata["geotiff"])
    if _NODATA in tags:
        metadata["nodata"] = float(tags.valueof(_NODATA).replace(",", "."))
    extra = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if extra != EXTRASAMPLE.UNSPECIFIED:
        metadata |= {"alpha": True} | ({"premultiplied": True} if extra == EXTRASAMPLE.ASSOCALPHA else {})
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel - metadata.get("alpha", False) > 3:
        metadata["extra_samples"] = True
    if page.dtype.kind in "bu" and isinstance(page.bitspersample, int) and page.bitspersample < 8 * page.dtype.itemsize:
        metadata["bit_depth"] = page.bitspersample
    return metadata


def _from_archive(page: Any) -> Metadata:
    """Return the catalogue and the XMP, without what describes only how this file is laid out."""
    words = next((text for text in (page.description, page.description1) if not _LAYOUT_NOTE.match(text)), None)
    metadata = read_catalogue(lambda code: words if code == _DESCRIPTION else page.tags.valueof(code))
    if isinstance(xmp := page.tags.valueof(_XMP), bytes):
        metadata["xmp"] = re.sub(
            r"(tiff:Orientation(?:=.|>))\d", r"\g<1>1", xmp.decode(errors="replace")
        )  # Now upright.
    return metadata


def _sizes(found: dict[str, tuple[Any, str]]) -> Metadata:
    known = {dim: (float(size), unit) for dim, (size, unit) in found.items() if size and float(size) > 0}
    return {
        "pixel_size": {dim: size for dim, (size, _) in known.items()},
        "pixel_units": {dim: _UNITS[unit] for dim, (_, unit) in known.items() if unit in _UNITS},
    }


def _from_ome(file: Any) -> Metadata:
    pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    if pixels is None:
        return {}
    found = {
        dim: (pixels.get(key), pixels.get(f"{key}Unit", "s" if dim == "t" else "µm")) for dim, key in _OME_SIZES.items()
    }
    names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    colours = [channel.get("Color") for channel in pixels.findall("{*}Channel")]
    bits = int(pixels.get("SignificantBits", 0))
    return _sizes(found) | {
        "channel_names": names if all(names) and len(names) == int(pixels.get("SizeC", 1)) else [],
        "channel_colours": [f"{int(each or 0) >> 8 & 0xFFFFFF:06X}" for each in colours] if all(colours) else [],
        "bit_depth": bits if 8 < bits < 16 else 0,
    }


def _from_imagej(file: Any, page: Any) -> Metadata:
    notes = file.imagej_metadata
    if (unit := notes.get("unit")) not in _UNITS or not all(page.resolution):
        return {}
    x, y = page.resolution
    found = {"x": (1 / x, unit), "y": (1 / y, notes.get("yunit", unit))}
    found |= {
        "z": (notes.get("spacing"), notes.get("zunit", unit)),
        "t": (notes.get("finterval"), notes.get("tunit", "s")),
    }
    return _sizes(found)


def _imagej_calibration(notes: dict[str, Any], metadata: Metadata) -> Metadata:
    """Return ImageJ's function 0, a straight line, as a scale and an offset. Outputs give those to GDAL."""
    if "cf" not in notes:
        return {}
    line = {"scale_factor": notes.get("c1"), "add_offset": notes.get("c0"), "units": notes.get("vunit")}
    lost = "ImageJ's form of the calibration" if notes["cf"] == 0 else "ImageJ's calibration curve"
    return (line if notes["cf"] == 0 else {}) | {LEFT_OUT: [*metadata.get(LEFT_OUT, ()), lost]}


def _from_aperio(page: Any) -> Metadata:
    match = re.search(r"\|MPP = ([\d.]+)", page.description) if page.is_svs else None
    return _sizes(dict.fromkeys("yx", (match[1], "µm"))) if match else {}


def has_interleaved_samples(layout: Layout) -> bool:
    """Tell whether channels are stored as the samples of one page, as photo editors and GIS tools expect."""
    meaning, is_for_gdal = layout.meaning, {"geotiff", "gdal_tags", "scale_factor", "add_offset"} & set(layout.metadata)
    return layout.channels > 1 and bool(meaning.has_alpha or meaning.is_rgb or is_for_gdal)


def needs_ome(layout: Layout) -> bool:
    """Tell whether the image says things that only OME-XML tells other programs."""
    pages = set(layout.dims) - {"y", "x"} - ({"c"} if has_interleaved_samples(layout) else set())
    measured = "pixel_size" in layout.metadata and "resolution_unit" not in layout.metadata
    typed = layout.dtype.name not in ("float16", "int64", "uint64")
    is_for_gis = {"geotiff", "mask_band"} & set(layout.metadata)
    return typed and bool(pages or measured or "channel_names" in layout.metadata) and not is_for_gis


def write_options(layout: Layout, axes: str, ome: bool) -> dict[str, Any]:
    """Return the arguments of `TiffWriter.write` that carry the metadata."""
    metadata = layout.metadata
    described: dict[str, Any] = {"axes": axes}
    tagged = ["icc_profile", "geotiff", "nodata", *ALPHA, "xmp", "gdal_tags", "white_is_zero", "extra_samples"]
    samples = layout.channels if "S" in axes else 1
    # GDAL's bands are one page's samples, so it is told of channels only if they are those.
    for_gdal = metadata if samples == layout.channels else without(metadata, "channel_names")
    tagged += [key for key in UNITS if samples == layout.channels]
    texts = catalogue_tags(metadata)
    if ome:
        if words := metadata.get("catalogue", {}).get("description"):
            described["Description"] = words
        for dim, size in metadata.get("pixel_size", {}).items():
            if symbol := _SYMBOLS.get(metadata.get("pixel_units", {}).get(dim)):
                described |= {_OME_SIZES[dim]: size, f"{_OME_SIZES[dim]}Unit": symbol}
        described |= {"SignificantBits": metadata["bit_depth"]} if "bit_depth" in metadata else {}
        if "S" not in axes:
            colours = [
                int.from_bytes(bytes.fromhex(f"{each}FF"), signed=True) for each in metadata.get("channel_colours", ())
            ]
            channels = {"Name": list(metadata.get("channel_names", ())), "Color": colours}
            described["Channel"] = {key: values for key, values in channels.items() if values}
    options: dict[str, Any] = {"metadata": described if ome or len(axes.strip("S")) > 2 else None}
    private = without(metadata, *tagged, "catalogue")
    if (words := texts.pop(_DESCRIPTION, None)) and options["metadata"]:
        private["catalogue"] = {"description": words.decode()}
    elif words:
        options["description"] = words
    extra: list[tuple] = [(_OURS, "s", 0, json.dumps(to_json(private)), True)]
    if xml := gdal_tag(for_gdal, samples):
        extra.append((_GDAL, "s", 0, xml, True))
    for name, value in metadata.get("geotiff", {}).items():
        code, kind = _GEO[name]
        extra.append((code, kind, 0, value.encode(), True) if kind == "s" else (code, kind, len(value), value, True))
    if "nodata" in metadata:
        extra.append((_NODATA, "s", 0, f"{metadata['nodata']:.17g}", True))
    if "xmp" in metadata:
        extra.append((_XMP, "B", len(xmp := metadata["xmp"].encode()), xmp, True))
    options["extratags"] = extra + [(code, "s", 0, text, True) for code, text in texts.items()]
    unit = metadata.get("resolution_unit", "centimeter")
    if (dots := resolution(metadata, unit)) and max(dots) < 2**31:
        options |= {"resolution": dots, "resolutionunit": RESUNIT[unit.upper()]}
    return options | {"iccprofile": profile_of(metadata, not layout.meaning.is_rgb)}
