"""PNG. Pillow reads the header, and imagecodecs the pixels, since it keeps all 16 bits of colour."""

import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import imagecodecs
from PIL import PngImagePlugin

from tilerestore.errors import InputError
from tilerestore.io import small
from tilerestore.io.metadata import RECORD, Metadata, resolution
from tilerestore.io.raster import Layout, Raster

_HEADER_END = 33  # The signature and the IHDR chunk, which must come first.
_BEST_RATIO = 8 * 1032  # Deflate's limit, at one bit a pixel.


def read(path: Path) -> Raster:
    with PngImagePlugin.PngImageFile(path) as picture:
        small.check_claim(path, picture, _BEST_RATIO)
        if picture.n_frames > 1:
            raise InputError(f"{path} is an animation of {picture.n_frames} frames. Save them as a TIFF stack.")
        picture.verify()  # It checks every chunk's checksum, so a cut-off file is found before any decoding.
    pixels = imagecodecs.png_decode(path.read_bytes())
    found: Metadata = {"alpha": True} if pixels.ndim == 3 and pixels.shape[2] in (2, 4) else {}
    found |= {"colour_space": "srgb"} if "srgb" in picture.info else {}
    return small.as_raster(path, pixels, picture, picture.info.get(RECORD), found)


def check(layout: Layout) -> None:
    small.check_fits(layout, "PNG", ("uint8", "uint16"), 1_000_000)
    if layout.metadata.get("premultiplied"):
        raise InputError("PNG cannot hold colours that are premultiplied by alpha. Write a .tif or .zarr.")


def write(path: Path, levels: Sequence[Raster], metadata: Metadata, workers: int) -> None:
    chunks = {b"tEXt": RECORD.encode() + b"\0" + small.note(metadata).encode()}
    if "icc_profile" in metadata:
        chunks[b"iCCP"] = b"profile\0\0" + zlib.compress(metadata["icc_profile"])
    elif metadata.get("colour_space") == "srgb":
        chunks[b"sRGB"] = b"\0"
    if exif := small.exif_of(metadata):
        chunks[b"eXIf"] = exif.removeprefix(b"Exif\0\0")
    if (dots := resolution(metadata, "meter")) and max(dots) < 2**31:
        chunks[b"pHYs"] = struct.pack(">IIB", *map(round, dots), 1)
    encoded = imagecodecs.png_encode(small.whole_picture(levels[0]), level=3)
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_END])
        for name, content in chunks.items():
            PngImagePlugin.putchunk(file, name, content)
        file.write(encoded[_HEADER_END:])
