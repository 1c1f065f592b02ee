"""Moves rows between the picture's layout and the lane layout.

In the lane layout, one vector holds the same column of several bands of the picture. A pixel's neighbours are then
other vectors, so kernels need no shuffles and no sums across a vector.
"""

import numpy as np

from tilerestore.kernels.jit import helper
from tilerestore.kernels.simd import LANES, load_many, store_many, transpose

LANE_WIDTH = 32  # The columns that one lane of a scan finishes.


@helper
def to_lanes(picture: np.ndarray, y: int, width: int, lanes: np.ndarray) -> None:
    """Set ``lanes[x, lane] = picture[y, lane * width + x]``. Only whole squares of columns move."""
    for x in range(0, len(lanes) - LANES + 1, LANES):
        store_many(lanes, (x,), LANES, transpose(load_many(picture, (y, x), width, LANES)))


@helper
def from_lanes(lanes: np.ndarray, picture: np.ndarray, y: int, width: int) -> None:
    """Undo `to_lanes`."""
    for x in range(0, len(lanes) - LANES + 1, LANES):
        store_many(picture, (y, x), width, transpose(load_many(lanes, (x,), LANES, LANES)))
