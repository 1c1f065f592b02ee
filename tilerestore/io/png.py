"""PNG. Pillow reads the header, and imagecodecs the pixels, since it keeps all 16 bits of colour."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import PngImagePlugin

from tilerestore.errors import InputError
from tilerestore.io import small
from tilerestore.io.metadata import RECORD, Metadata, resolution
from tilerestore.io.profiles import SRGB_POINTS, of_gamma
from tilerestore.io.raster import Layout, Raster

_HEADER_END = 33  # The signature and the IHDR chunk, which must come first.
_SHIFTED = "bits_shifted"
_BEST_RATIO = 8 * 1032  # Deflate's limit, at one bit a pixel.


def read(path: Path) -> Raster:
    with PngImagePlugin.PngImageFile(path) as picture:
        small.check_claim(path, picture, _BEST_RATIO)
        if picture.n_frames > 1:
            raise InputError(f"{path} is an animation of {picture.n_frames} frames. Save them as a TIFF stack.")
        picture.verify()  # It checks every chunk's checksum, so a cut-off file is found before any decoding.
    pixels = imagecodecs.png_decode(path.read_bytes())
    info, found = picture.info, small.read_note(picture.info.get(RECORD))
    has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    if "nodata" in found and "transparency" in info:  # The decoder has made an alpha of it.
        pixels = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]
    elif has_alpha:
        found["alpha"] = True
    if found.pop(_SHIFTED, False):
        pixels >>= 16 - found["bit_depth"]
    if "srgb" in info:
        found["colour_space"] = "srgb"
    elif info.get("gamma") and "icc_profile" not in info:
        is_grey = pixels.ndim == 2 or pixels.shape[2] < 3
        info["icc_profile"] = of_gamma(round(1 / info["gamma"], 3), is_grey, info.get("chromaticity", SRGB_POINTS))
    return small.as_raster(path, pixels, picture, found)


def holds(layout: Layout) -> set[str]:
    """One transparent colour marks holes, and only in a picture with no alpha."""
    return {"icc_profile", "pixel_size", "catalogue", "alpha" if layout.meaning.has_alpha else "nodata"}


def check(layout: Layout) -> None:
    small.check_fits(layout, "PNG", ("uint8", "uint16"), 1_000_000)
    if layout.metadata.get("premultiplied"):
        raise InputError("PNG cannot hold colours that are premultiplied by alpha. Write a .tif or .zarr.")


def write(path: Path, levels: Sequence[Raster], metadata: Metadata, workers: int) -> None:
    pixels, meaning, chunks = small.whole_picture(levels[0]), replace(levels[0].layout, metadata=metadata).meaning, {}
    hole, bits = np.array(int(meaning.nodata or 0), np.uint16), metadata.get("bit_depth", 16)
    if pixels.dtype == np.uint16 and 8 < bits < 16:  # PNG's white is always the type's top.
        pixels, hole = (each << 16 - bits | each >> 2 * bits - 16 for each in (pixels, hole))
        chunks[b"sBIT"], metadata = bytes([bits] * len(meaning.roles)), metadata | {_SHIFTED: True}
    if meaning.nodata is not None and not meaning.has_alpha:
        chunks[b"tRNS"] = struct.pack(">H", hole) * len(meaning.roles)
    chunks[b"tEXt"] = RECORD.encode() + b"\0" + small.note(metadata).encode()
    if "icc_profile" in metadata:
        chunks[b"iCCP"] = b"profile\0\0" + zlib.compress(metadata["icc_profile"])
    elif metadata.get("colour_space") == "srgb":
        chunks[b"sRGB"] = b"\0"
    if exif := small.exif_of(metadata):
        chunks[b"eXIf"] = exif.removeprefix(b"Exif\0\0")
    if (dots := resolution(metadata, "meter")) and max(dots) < 2**31:
        chunks[b"pHYs"] = struct.pack(">IIB", *map(round, dots), 1)
    encoded = imagecodecs.png_encode(pixels, level=3)
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_END])
        for name, content in chunks.items():
            PngImagePlugin.putchunk(file, name, content)
        file.write(encoded[_HEADER_END:])
