"""The names of an image's axes."""

from collections.abc import Sequence

from tilerestore.window import Shape

Dims = tuple[str, ...]
_NAMES = {name: name for name in "tczyx"} | {"time": "t"}
_NAMES |= dict.fromkeys(("channel", "channels", "band", "bands", "rgb", "colour", "color"), "c")
_NAMES |= dict.fromkeys(("row", "rows", "lat", "latitude"), "y")
_NAMES |= dict.fromkeys(("col", "cols", "column", "columns", "lon", "longitude"), "x")


def axis_name(label: object) -> str | None:
    """Return our name for the axis that a file or a DataArray labels so, if it is one that we know."""
    return _NAMES.get(str(label).lower())


def standard_order(dims: Sequence[str]) -> Dims:
    return tuple(sorted(dims, key=lambda dim: {"c": 1, "y": 2, "x": 3}.get(dim, 0)))


def named(dims: Sequence[str | None]) -> Dims:
    """Name the unnamed axes: from the last, x, y, z and t as far as they are free."""
    free = [dim for dim in "xyzt" if dim not in dims]
    names = [dim or (free.pop(0) if free else f"dim_{axis}") for axis, dim in reversed(list(enumerate(dims)))]
    return tuple(names[::-1])


def guessed_dims(shape: Shape, labels: Sequence[object] = ()) -> Dims:
    """Name a file's axes, as far as its labels do not. No scan is four pixels wide, so such an axis is channels."""
    dims = [axis_name(label) for label in labels or [None] * len(shape)]
    if len(shape) > 2 and shape[-1] <= 4 and dims[-1] is None and "c" not in dims:
        dims[-1] = "c"
    return named(dims)
