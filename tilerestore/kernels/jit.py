"""Numba's options, set once, and a disk cache that is safe to share.

Numba's own cache misses edits to callees in other files, and can be poisoned when two processes save different
signatures at once. So each kernel has one signature, and the cache folder is named after the sources and the CPU.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import re
import sys
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, get_type_hints

import numba
import numpy as np
import platformdirs
from llvmlite import binding
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from tilerestore.kernels.allocator import expect_large_arrays

P = ParamSpec("P")
R = TypeVar("R")
log = logging.getLogger(__name__)

# No fastmath: it makes sums depend on the tile's width, and assumes away NaN.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_SCALARS = {int: types.int64, float: types.float32, bool: types.boolean}
_TARGET_SETTINGS = ("NUMBA_CPU", "NUMBA_BOUNDS", "TILERESTORE_LANES")
_compiling = threading.RLock()

# What a kernel's arguments may be annotated with. Rows may be a view of a wider array; the rest are contiguous.
Rows = Annotated[np.ndarray, types.Array(types.float32, 2, "A")]
RowStack = Annotated[np.ndarray, types.Array(types.float32, 3, "A")]
Floats1 = Annotated[np.ndarray, types.float32[::1]]
Floats2 = Annotated[np.ndarray, types.float32[:, ::1]]
Floats3 = Annotated[np.ndarray, types.float32[:, :, ::1]]
Floats4 = Annotated[np.ndarray, types.float32[:, :, :, ::1]]
Ints1 = Annotated[np.ndarray, types.int64[::1]]
Ints2 = Annotated[np.ndarray, types.int64[:, ::1]]


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function into the kernels that call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def routine(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a long function once, for kernels to call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a serial, GIL-free function on its first call, for the one signature that its annotations give."""
    compiled: Any = None

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        nonlocal compiled
        if compiled is None:
            with _compiling:
                compiled = compiled or _compile(function)
        return compiled(*arguments, **keywords)

    return call


@functools.cache
def cache_folder() -> Path:
    """Return where this version's kernels are kept for this CPU: under NUMBA_CACHE_DIR, or the user's cache."""
    settings = [item for item in sorted(os.environ.items()) if item[0].startswith(_TARGET_SETTINGS)]
    machine = (sys.version, numba.__version__, binding.get_host_cpu_features().flatten(), binding.get_host_cpu_name())
    digest = hashlib.sha256(repr((machine, settings)).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if re.search(rb"kernels\.(jit|simd) import|numba", source := path.read_bytes()):
            digest.update(source)
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()
    return Path(root, "tilerestore", digest.hexdigest()[:16])


def _compile(function: Callable) -> Any:
    expect_large_arrays()
    hints = get_type_hints(function, include_extras=True)
    names = inspect.signature(function).parameters
    signature = tuple(_SCALARS.get(hints[name]) or hints[name].__metadata__[0] for name in names)
    for cached in (True, True, False):  # A damaged, full or unwritable cache costs time, never the run.
        try:
            was_sound = cached and _drop_unless_sound(function)
            dispatcher = _dispatcher(function, cached)
            _load_quickly(dispatcher, signature)
            dispatcher.compile(signature)
            if cached and not was_sound:
                _seal(function).touch()
            break
        except Exception:
            if not cached:
                raise
            with contextlib.suppress(OSError):
                for path in _cached_files(function):
                    path.unlink()
    dispatcher.disable_compile()
    return dispatcher


def _dispatcher(function: Callable, cached: bool) -> Any:
    dispatcher: Any = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    if cached:
        config: Any = numba.config
        usual, config.CACHE_DIR = config.CACHE_DIR, str(cache_folder())
        try:
            dispatcher.enable_caching()
        finally:
            config.CACHE_DIR = usual
    if not cached or not _cached_files(function):
        _announce()
    return dispatcher


def _load_quickly(dispatcher: Any, signature: tuple) -> None:
    """Load a cached kernel without Numba's compiler and SciPy, whose imports would be a third of a short command.

    Numba has no public way to. If this one is gone, `compile` loads the kernel as usual.
    """
    with global_compiler_lock, contextlib.suppress(AttributeError, TypeError):
        rtsys.initialize(dispatcher.targetctx)
        if found := dispatcher._cache._load_overload(signature, dispatcher.targetctx):
            dispatcher.add_overload(found)


def _seal(function: Callable) -> Path:
    """Return the marker that vouches for a kernel's cached files as they are now."""
    content = b"".join(path.read_bytes() for path in sorted(_cached_files(function)))
    return cache_folder() / f"{function.__qualname__}-{zlib.crc32(content):08x}.sound"


def _drop_unless_sound(function: Callable) -> bool:
    """Numba would run damaged machine code, and crash."""
    if not (is_sound := _seal(function).exists()):
        for path in _cached_files(function):
            path.unlink(missing_ok=True)
    return is_sound


def _cached_files(function: Callable) -> list[Path]:
    return list(cache_folder().glob(f"*/{function.__module__.rpartition('.')[2]}.{function.__qualname__}-*.nb[ic]"))


@functools.cache
def _announce() -> None:
    log.info("Compiling kernels for this CPU. Later runs reuse them.")
