"""Reads NumPy's .npy files by window. Nothing in them is ever unpickled."""

from pathlib import Path

import numpy as np

from tilerestore.io.axes import guessed_dims
from tilerestore.io.raster import Layout, MappedRaster, Raster


def read(path: Path) -> Raster:
    with path.open("rb") as file:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        order = -1 if by_column else 1
        return MappedRaster(path, Layout(guessed_dims(shape)[::order], shape[::order], dtype), file.tell())
