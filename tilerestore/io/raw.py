"""Cameras' raw files, through rawpy."""

from pathlib import Path

from tilerestore.errors import InputError, require
from tilerestore.io.metadata import LEFT_OUT
from tilerestore.io.raster import ArrayRaster, Raster


def read(path: Path) -> Raster:
    """Give linear light from the black level to the white, alike for every frame of a roll.

    The channels stay the camera's own, since a matrix would push a negative's orange below zero.
    """
    rawpy = require("rawpy", "raw")
    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            linear = {"gamma": (1, 1), "no_auto_bright": True, "adjust_maximum_thr": 0, "output_bps": 16}
            pixels = raw.postprocess(**linear, output_color=rawpy.ColorSpace.raw)
    except rawpy.LibRawError as error:
        raise InputError(f"{path} is damaged, or is from a camera that LibRaw does not know: {error}.") from error
    metadata = {LEFT_OUT: ["the camera's tags and colour matrix"]}
    return ArrayRaster(pixels, ("y", "x", "c"), metadata, path).in_standard_order()
