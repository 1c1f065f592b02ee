"""TIFF and Exif orientation."""

from dataclasses import replace

from tilerestore.io.raster import Raster, View

# For each code: whether rows become columns, and which axes are then reversed.
_TURNS = {
    2: (False, "x"),
    3: (False, "yx"),
    4: (False, "y"),
    5: (True, ""),
    6: (True, "x"),
    7: (True, "yx"),
    8: (True, "y"),
}


def upright(raster: Raster, code: int) -> Raster:
    """Return the raster as a viewer shows it. Georeferenced pixels stay put, as they do in GIS tools."""
    if code not in _TURNS or "geotiff" in raster.metadata:
        return raster
    swapped, flipped = _TURNS[code]
    other = {"y": "x", "x": "y"} if swapped else {}
    axes = [other.get(dim, dim) for dim in raster.dims]
    metadata = dict(raster.metadata)
    if "pixel_size" in metadata:
        metadata["pixel_size"] = {other.get(dim, dim): size for dim, size in metadata["pixel_size"].items()}
    layout = replace(raster.layout.transposed(axes), dims=raster.dims, metadata=metadata)
    return View(raster, layout, axes, flipped=flipped)
