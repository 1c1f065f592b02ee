"""Keeps freed memory for reuse.

Each block makes and frees hundreds of arrays of a megabyte or so. If glibc hands each back to the system and faults it
in again, as Dask's workers tell it to, that takes longer than the arithmetic.
"""

import ctypes
import functools
import multiprocessing
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_LARGEST_REUSED = 2**25 - 2**16


def keep_freed_memory() -> None:
    """Change the whole process's settings. This is only for processes that are there to run our jobs."""
    if platform.system() == "Linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, size in ((_MMAP_THRESHOLD, 2**24), (_TRIM_THRESHOLD, 2**27), (_TOP_PAD, 2**26)):
            set_option(option, size)


@functools.cache
def expect_large_arrays() -> None:
    """In a caller's own process, set nothing. glibc keeps more by itself once it has seen a large block freed."""
    if multiprocessing.current_process().name.startswith("Dask Worker"):
        keep_freed_memory()
    else:
        bytes(_LARGEST_REUSED)
