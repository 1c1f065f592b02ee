"""Encodes one whole Zarr 3 shard in the calling thread.

Zarr's own writer passes every chunk through one event loop, which caps the speed of all threads together, and it
reads an existing shard to merge with it, which fails on a damaged one.
"""

import google_crc32c
import imagecodecs
import numpy as np

from tilerestore.window import Shape, Window

_ABSENT = 2**64 - 1


def encode_shard(pixels: np.ndarray, shard: Shape, chunk: Shape, compressor: str) -> bytes:
    """Return Blosc chunks and their index, each followed by its CRC-32C. `pixels` may stop short of the shard."""
    index = np.full((*np.floor_divide(shard, chunk), 2), _ABSENT, "<u8")
    parts, offset = [], 0
    for place, window in Window.whole(pixels.shape).cells(chunk):
        values = np.ascontiguousarray(window.take(pixels, Window.whole(pixels.shape), "constant"))
        packed = imagecodecs.blosc_encode(
            values, 1, compressor=compressor, shuffle=1, typesize=values.itemsize, numthreads=1
        )
        parts.append(_sealed(bytes(packed)))
        index[place] = offset, len(parts[-1])
        offset += len(parts[-1])
    return b"".join([*parts, _sealed(index.tobytes())])


def _sealed(content: bytes) -> bytes:
    return content + google_crc32c.value(content).to_bytes(4, "little")
