"""The commands `info`, `measure` and `compare`, which describe files."""

import io
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tilerestore.cli.running import show, used_facts
from tilerestore.errors import InputError


def info(source: str, /, *, export: str | None = None, overwrite: bool = False, json: bool = False) -> None:
    """Say what was understood of a file, and what made it.

    Parameters
    ----------
    source
        An image or a corrector.
    export
        Write a corrector's geometry to this .npz file, as the tables `x` and `y` that OpenCV's remap takes; or its
        blur to this .toml model file.
    overwrite
        Replace the exported file.
    json
        Print as JSON.
    """
    from dask.utils import format_bytes

    from tilerestore.correction.storage import read_header
    from tilerestore.io.formats import input_format, open_raster
    from tilerestore.io.metadata import RECORD, to_json, without
    from tilerestore.io.paths import as_path

    path = as_path(source)
    if path.is_dir() and read_header(path):
        from tilerestore.correction.corrector import Corrector

        corrector = Corrector.load(path)
        wrote = {"wrote": _export(corrector, path, as_path(export), overwrite)} if export else {}
        show({"format": "corrector"} | corrector.facts() | wrote, {"format": "corrector"} | corrector.summary(), json)
        return
    if export:
        raise InputError(f"{path} is not a corrector, so it has nothing to export.")
    raster, kind = open_raster(path), input_format(path).name
    layout, metadata = raster.layout, raster.metadata
    facts = {
        "format": kind,
        "size": ", ".join(f"{dim} {size}" for dim, size in layout.sizes.items()) + f" ({format_bytes(layout.nbytes)})",
        "type": f"{layout.dtype}" + ("" if layout.full_scale is None else f", full at {layout.full_scale:.0f}"),
        "encoding": _encoding(layout),
    }
    for key, value in without(metadata, "colour_space", "pixel_units", "resolution_unit").items():
        facts["made by" if key == RECORD else key.replace("_", " ")] = _describe(key, value, metadata)
    facts |= used_facts(metadata[RECORD]["used"]) if RECORD in metadata else {}
    data = {"format": kind, "dims": layout.dims, "shape": layout.shape, "dtype": layout.dtype.name}
    show(facts, data | to_json(metadata), json)


def _export(corrector: Any, source: Path, path: Path, overwrite: bool) -> str:
    import numpy as np

    from tilerestore.io.paths import make_folder, write_whole
    from tilerestore.jobs.model_file import psf_toml
    from tilerestore.tiling.storing.destinations import check_destinations, check_replaceable

    check_destinations([path], [source])
    check_replaceable(path, overwrite, lambda folder: False)
    content = io.BytesIO()
    if path.suffix.lower() == ".npz":
        np.savez(content, **dict(zip("xy", corrector.maps())))
    elif path.suffix.lower() == ".toml":
        content.write(psf_toml(corrector.psf()).encode())
    else:
        raise InputError(f"{path} must end with .npz for the geometry, or .toml for the blur.")
    make_folder(path.parent)
    write_whole(path, content.getvalue())
    return str(path)


def measure(
    source: str,
    /,
    *,
    region: str | None = None,
    colours: str | None = None,
    plot: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Measure slanted-edge sharpness, a colour chart's error, evenness and noise.

    Parameters
    ----------
    source
        A scan of a test target.
    region
        X,Y,WIDTH,HEIGHT: measure only this part.
    colours
        A table of the colour chart's own L*, a* and b*, in 24 rows. By default the published values are used.
    plot
        Also draw the results to this .png file.
    overwrite
        Replace another drawing.
    json
        Print as JSON, with each edge's whole response.
    """
    import tilerestore as tr
    from tilerestore.io.formats import open_raster
    from tilerestore.io.paths import as_path
    from tilerestore.tiling.region import parse_region
    from tilerestore.tiling.storing.picture import Picture

    raster = open_raster(source)
    picture = Picture(plot, as_path(source), raster.files, overwrite) if plot else None
    found = tr.measure(raster.cropped(parse_region(region, raster.shape)) if region else raster, colours=colours)
    if picture:
        picture.save(found.plot())
    show(found.facts() | ({"drew": str(picture.path)} if picture else {}), found.summary(), json)


def _encoding(layout: Any) -> str:
    from tilerestore.estimation.encoding import file_sensor
    from tilerestore.io.profiles import light

    if layout.meaning.is_srgb or not layout.meaning.profile:
        return "sRGB" if layout.meaning.is_srgb else "not stated, so taken as linear"
    is_broken = light(layout.meaning.profile) is None
    return "an ICC profile that cannot be read" if is_broken else f"{file_sensor(layout, 1)}, from its ICC profile"


def _describe(key: str, value: Any, metadata: dict[str, Any]) -> str:
    from tilerestore.io.metadata import resolution

    if key == "pixel_size":
        units, dots = metadata.get("pixel_units", {}), "resolution_unit" in metadata and resolution(metadata, "inch")
        sizes = ", ".join(f"{dim} {size:.6g} {units.get(dim, '')}".strip() for dim, size in value.items())
        return sizes + (f" ({dots[0]:.6g} dpi)" if dots else "")
    if key == "tilerestore":
        made = f"tilerestore {value['version']} {value['operation']}"
        return made + "".join(f", from {first['path'] or 'an array'}" for first in value["inputs"][:1])
    if key in ("icc_profile", "fits_header", "xmp"):
        return f"{len(value):,} bytes"
    if key == "catalogue":
        return "; ".join(f"{name} {text!r}" for name, text in value.items())
    if key == "gdal_tags":
        return "; ".join(f"{tag.get('name')} {tag['value']!r}" for tag in value)
    return ", ".join(value) if key in ("geotiff", "channel_names", "left_out") else str(value)


def compare(
    reference: str, image: str, /, *, degraded: str | None = None, data_range: float | None = None, json: bool = False
) -> None:
    """Score an image against its reference: PSNR, SSIM and ISNR.

    Parameters
    ----------
    reference
        The true picture.
    image
        The picture to score.
    degraded
        The scan before it was restored. ISNR is the gain over it.
    data_range
        The range of values for PSNR and SSIM. By default, the reference's bit depth, or for floats its span.
    json
        Print as JSON.
    """
    from tilerestore import metrics

    scores = metrics.compare(reference, image, degraded=degraded, data_range=data_range)
    finite = {
        name: value if value is not None and math.isfinite(value) else None for name, value in asdict(scores).items()
    }
    show(scores.facts(), finite, json)
