"""Asks the C library to keep freed memory for reuse.

Each block makes and frees hundreds of arrays of a megabyte or so. By default, and more so in Dask's workers,
glibc hands each back to the system and faults it in again, which takes longer than the arithmetic.
"""

import ctypes
import functools
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


@functools.cache
def keep_freed_memory() -> None:
    if platform.system() == "Linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, size in ((_MMAP_THRESHOLD, 2**24), (_TRIM_THRESHOLD, 2**27), (_TOP_PAD, 2**26)):
            set_option(option, size)
