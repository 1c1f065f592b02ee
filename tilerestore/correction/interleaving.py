"""Copies channels between separate planes and interleaved pixels, which NumPy does one value at a time."""

from collections.abc import Sequence

import numpy as np

from tilerestore.kernels.jit import RowStack, kernel
from tilerestore.kernels.simd import LANES, Vector, load, store_many, unrolled


@unrolled
def _woven(planes: Sequence[Vector]) -> tuple[Vector, ...]:
    woven = []
    for first in range(0, 3 * LANES, LANES):
        sources = [divmod(first + lane, 3) for lane in range(LANES)]
        two = planes[0].shuffle(planes[1], [pixel + LANES * (channel == 1) for pixel, channel in sources])
        woven.append(two.shuffle(planes[2], [LANES + p if c == 2 else lane for lane, (p, c) in enumerate(sources)]))
    return tuple(woven)


@kernel
def _weave(planes: RowStack, out: RowStack) -> None:
    width = planes.shape[2]
    for y in range(planes.shape[1]):
        for left in range(0, width, LANES):
            x = min(left, width - LANES)
            store_many(
                out,
                (0, y, x),
                LANES,
                _woven((load(planes, (0, y, x)), load(planes, (1, y, x)), load(planes, (2, y, x)))),
            )


def copy_planes(planes: np.ndarray, out: np.ndarray) -> None:
    """Do ``out[...] = planes`` for arrays (channel, ...), whichever of them is interleaved in memory."""
    if out.strides[0] != out.itemsize or planes.strides[0] == planes.itemsize:
        out[...] = planes
    elif (
        (len(planes), planes.ndim, planes.dtype, planes.strides[-1], out.strides[-1])
        == (3, 3, np.dtype(np.float32), 4, 12)
        and planes.shape[-1] >= LANES
        and planes.flags.writeable
    ):
        _weave(planes, out)
    else:
        for plane, target in zip(planes, out):
            target[...] = plane
