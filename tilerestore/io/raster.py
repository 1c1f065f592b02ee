"""An image that can be read window by window, wherever its pixels are."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tilerestore.errors import InputError, RunError, TilerestoreError
from tilerestore.io.axes import Dims, standard_order
from tilerestore.io.identity import Opened, file_identity, pixel_hash
from tilerestore.io.meaning import Meaning
from tilerestore.io.metadata import Metadata, resampled
from tilerestore.window import Shape, Window

LONGEST_SIDE = 2_000_000
MOST_VALUES = 10**13
PAUSES = (0.25, 0.5, 1, 2, 4, 8)  # Seconds to wait for a share that has dropped out.


@dataclass(frozen=True)
class Layout:
    """Everything about an image but its pixels."""

    dims: Dims
    shape: Shape
    dtype: np.dtype
    metadata: Metadata = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape))

    @property
    def channels(self) -> int:
        return self.sizes.get("c", 1)

    @property
    def meaning(self) -> Meaning:
        return Meaning.of(self.metadata, self.channels)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def value_range(self) -> tuple[float, float]:
        """The least and greatest value of the type and bit depth."""
        if self.dtype.kind == "f":
            return float(np.finfo(self.dtype).min), float(np.finfo(self.dtype).max)
        limits = np.iinfo(self.dtype)
        return limits.min, min(limits.max, 2 ** self.metadata.get("bit_depth", 64) - 1)

    @property
    def full_scale(self) -> float | None:
        """The value of a full pixel, which floats do not have."""
        return None if self.dtype.kind == "f" else float(self.value_range[1])

    def transposed(self, dims: Sequence[str]) -> Layout:
        return replace(self, dims=tuple(dims), shape=tuple(self.sizes.get(dim, 1) for dim in dims))


class Raster(ABC):
    """Pixels with named axes. A raster is small and picklable: files are opened by whoever reads."""

    opened: Opened | None = None
    infrared: Raster | None = None
    """The page (y, x) that a film scanner saved beside the picture."""

    def __init__(self, layout: Layout, path: Path | None = None, unit: Shape | None = None) -> None:
        self.path = path
        self.name = str(path) if path else "The image"
        if layout.dtype.kind not in "buif":
            raise InputError(f"{self.name} holds {layout.dtype} values, but pixels must be real numbers.")
        if not math.prod(layout.shape):
            raise InputError(f"{self.name} is empty: its shape is {layout.shape}.")
        if max(layout.shape, default=0) > LONGEST_SIDE or math.prod(layout.shape) > MOST_VALUES:
            raise InputError(
                f"{self.name} claims a size of {layout.shape}. The limits are {LONGEST_SIDE:,} px a side "
                f"and {MOST_VALUES:.0e} values in all, so its header may be damaged."
            )
        dtype = np.dtype(np.uint8) if layout.dtype == bool else layout.dtype.newbyteorder("=")
        self.layout = replace(layout, shape=tuple(map(int, layout.shape)), dtype=dtype)
        self.dims, self.shape, self.dtype, self.metadata = layout.dims, self.layout.shape, dtype, layout.metadata
        self.unit = unit or (1,) * len(self.shape)
        """The shape of the smallest piece that can be decoded alone."""

    @abstractmethod
    def _read(self, window: Window) -> np.ndarray: ...

    def read(self, window: Window | None = None) -> np.ndarray:
        """Return the pixels of a window that lies inside the image. Callers must not write to them."""
        window = window or Window.whole(self.shape)
        if 0 in window.shape:
            return np.zeros(window.shape, self.dtype)
        with reading(self.path):
            return self._patiently(window).astype(self.dtype, copy=False)

    def _patiently(self, window: Window) -> np.ndarray:
        """Read again when the system fails. A decoder's errors, which have no number, would only recur."""
        pauses = list(PAUSES if self.opened else ())
        while True:
            try:
                self.check_unchanged()
                pixels = self._read(window)
                self.check_unchanged()  # Zarr takes a file that is away for one that holds zeros.
                return pixels
            except OSError as error:
                if error.errno is None or not self.opened:
                    raise
                if not pauses:
                    raise RunError(
                        f"{self.name} can no longer be read: {error.strerror}. The same command resumes."
                    ) from error
                time.sleep(pauses.pop(0))

    def check_unchanged(self) -> None:
        if self.opened:
            self.opened.check()

    def check_intact(self) -> None:
        """Refuse a file that is cut off, if that takes more work to find than opening it should."""
        return

    def read_many(self, windows: Sequence[Window]) -> list[np.ndarray]:
        """Read several windows, in one piece if that decodes less."""
        around = Window.around(windows)
        if math.prod(around.shape) > len(windows) * math.prod(self.unit):
            return [self.read(window) for window in windows]
        pixels = self.read(around)
        return [pixels[window.within(around)].copy() for window in windows]

    def reduced(self) -> Raster | None:
        """Return the smallest level of the whole image's pyramid, if it has one that can be read."""
        return None

    def identity(self, record_format: int = 2) -> str:
        """Return a text that changes when the pixels do."""
        assert self.path is not None
        self.check_unchanged()
        return file_identity(self.path, record_format)

    @property
    def root(self) -> Raster:
        """The raster that holds the pixels, beneath any views."""
        return self

    @property
    def files(self) -> list[Path]:
        """The files that these pixels come from."""
        return [self.path] if self.path else []

    def transposed(self, dims: Sequence[str]) -> Raster:
        """Reorder the axes. Any that are new have one pixel."""
        return self if tuple(dims) == self.dims else View(self, self.layout.transposed(dims), dims)

    def renamed(self, dims: Sequence[str], metadata: Metadata | None = None) -> Raster:
        metadata = self.metadata if metadata is None else metadata
        return View(self, replace(self.layout, dims=tuple(dims), metadata=metadata), self.dims)

    def cropped(self, window: Window) -> Raster:
        start = dict(zip(self.dims, window.start))
        metadata = resampled(self.metadata, start, {}, dict(zip(self.dims, window.shape)))
        return View(self, replace(self.layout, shape=window.shape, metadata=metadata), self.dims, start)

    def in_standard_order(self) -> Raster:
        return self.transposed(standard_order(self.dims))


class View(Raster):
    """Another raster's axes `axes`, from `start` on, with those named in `flipped` reversed.

    An axis that the other lacks has one pixel. One that is left out is read at its `start`.
    """

    def __init__(
        self,
        base: Raster,
        layout: Layout,
        axes: Sequence[str],
        start: Mapping[str, int] | None = None,
        flipped: Sequence[str] = (),
    ) -> None:
        self.base, self._axes, self._start = base, tuple(axes), [(start or {}).get(dim, 0) for dim in base.dims]
        self._flipped = tuple(layout.dims.index(dim) for dim in flipped)
        self.from_base = functools.partial(_reoriented, dims=base.dims, axes=self._axes, flipped=self._flipped)
        super().__init__(layout, base.path, tuple(dict(zip(base.dims, base.unit)).get(dim, 1) for dim in axes))

    def in_base(self, window: Window) -> Window:
        spans = dict(zip(self._axes, zip(window.start, window.stop)))
        for axis in self._flipped:
            spans[self._axes[axis]] = self.shape[axis] - window.stop[axis], self.shape[axis] - window.start[axis]
        return Window(*zip(*(spans.get(dim, (0, 1)) for dim in self.base.dims))).shift(self._start)

    def _read(self, window: Window) -> np.ndarray:
        return self.from_base(self.base.read(self.in_base(window)))

    def read_many(self, windows: Sequence[Window]) -> list[np.ndarray]:
        return [self.from_base(pixels) for pixels in self.base.read_many([self.in_base(w) for w in windows])]

    def identity(self, record_format: int = 2) -> str:
        plain = self._axes == self.base.dims and not any(self._start)
        return self.base.identity(record_format) + ("" if plain else f" {self._start} {self._axes}")

    def reduced(self) -> Raster | None:
        whole = sorted(self._axes) == sorted(self.base.dims) and self.layout.nbytes == self.base.layout.nbytes
        smaller = self.base.reduced() if whole and not self._flipped else None
        return smaller and smaller.transposed(self._axes).renamed(self.dims, self.metadata)

    @property
    def root(self) -> Raster:
        return self.base.root

    @property
    def files(self) -> list[Path]:
        return self.base.files


class ArrayRaster(Raster):
    """Pixels in memory."""

    def __init__(self, pixels: np.ndarray, dims: Dims, metadata: Metadata | None = None, path: Path | None = None):
        super().__init__(Layout(dims, pixels.shape, pixels.dtype, metadata or {}), path)
        self.pixels = pixels

    def _read(self, window: Window) -> np.ndarray:
        return self.pixels[window.slices]

    def identity(self, record_format: int = 2) -> str:
        return super().identity(record_format) if self.path else f"{pixel_hash(self.pixels, (0,) * self.pixels.ndim):x}"


class MappedRaster(Raster):
    """Uncompressed pixels in one run of a file. Each read maps the file anew, so that no pages stay resident."""

    def __init__(self, path: Path, layout: Layout, offset: int) -> None:
        super().__init__(layout, path)
        self._stored, self._offset = layout.dtype, offset
        check_length(path, offset + layout.nbytes)

    def _read(self, window: Window) -> np.ndarray:
        mapped = np.memmap(self.name, self._stored, "r", self._offset, self.shape)
        return np.array(mapped[window.slices], self.dtype)


def _reoriented(pixels: np.ndarray, dims: Dims, axes: Dims, flipped: Shape) -> np.ndarray:
    kept = pixels[tuple(slice(None) if dim in axes else 0 for dim in dims)]
    ordered = kept.transpose(np.argsort([axes.index(dim) for dim in dims if dim in axes]))
    return np.flip(ordered[tuple(slice(None) if dim in dims else None for dim in axes)], flipped)


def check_length(path: Path, needed: int) -> None:
    if (length := path.stat().st_size) < needed:
        raise InputError(f"{path} is cut off: it has {length:,} bytes and needs {needed:,}. Copy it again.")


@contextlib.contextmanager
def reading(path: Path | None) -> Iterator[None]:
    """Report whatever a decoder raises as a fault of the file."""
    try:
        yield
    except (TilerestoreError, MemoryError):
        raise
    except Exception as error:
        if path is None:
            raise
        cause = error.strerror if isinstance(error, OSError) and error.strerror else None
        raise InputError(f"{path} cannot be read: {cause or f'it is damaged or cut off ({error})'}.") from error
