"""The commands `info` and `compare`, which write nothing."""

import math
from dataclasses import asdict
from typing import Any

from tilerestore.cli.running import show, used_facts


def info(source: str, /, *, json: bool = False) -> None:
    """Say what was understood of a file, and what made it.

    Parameters
    ----------
    source
        An image or a corrector.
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
        show({"format": "corrector"} | corrector.facts(), {"format": "corrector"} | corrector.summary(), json)
        return
    raster, kind = open_raster(path), input_format(path).name
    layout, metadata = raster.layout, raster.metadata
    facts = {
        "format": kind,
        "size": ", ".join(f"{dim} {size}" for dim, size in layout.sizes.items()) + f" ({format_bytes(layout.nbytes)})",
        "type": f"{layout.dtype}" + ("" if layout.full_scale is None else f", full at {layout.full_scale:.0f}"),
        "encoding": "sRGB" if metadata.get("colour_space") == "srgb" else "not stated, so taken as linear",
    }
    for key, value in without(metadata, "colour_space", "pixel_units", "resolution_unit").items():
        facts["made by" if key == RECORD else key.replace("_", " ")] = _describe(key, value, metadata)
    facts |= used_facts(metadata[RECORD]["used"]) if RECORD in metadata else {}
    data = {"format": kind, "dims": layout.dims, "shape": layout.shape, "dtype": layout.dtype.name}
    show(facts, data | to_json(metadata), json)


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
    return ", ".join(value) if key in ("geotiff", "channel_names") else str(value)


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
