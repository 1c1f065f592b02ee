"""A box of pixels in an image of any number of axes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Shape = tuple[int, ...]
PLASTIC = 1.324717957244746  # Steps of its inverse powers spread points evenly over a square, however many are taken.


@dataclass(frozen=True)
class Window:
    """The pixels from `start` up to `stop`. It may reach outside the image."""

    start: Shape
    stop: Shape

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Window:
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def around(cls, windows: Sequence[Window]) -> Window:
        return cls(tuple(map(min, zip(*(w.start for w in windows)))), tuple(map(max, zip(*(w.stop for w in windows)))))

    @property
    def shape(self) -> Shape:
        return tuple(max(0, b - a) for a, b in zip(self.start, self.stop))

    @property
    def slices(self) -> tuple[Any, ...]:
        return tuple(map(slice, self.start, self.stop))

    def __getitem__(self, axes: slice) -> Window:
        return Window(self.start[axes], self.stop[axes])

    def __add__(self, other: Window) -> Window:
        """Join the axes of two windows."""
        return Window(self.start + other.start, self.stop + other.stop)

    def __and__(self, other: Window) -> Window:
        start = tuple(map(max, self.start, other.start))
        return Window(start, tuple(map(max, start, map(min, self.stop, other.stop))))

    def grow(self, *margins: int) -> Window:
        """Widen the last axes on both sides."""
        full = (0,) * (len(self.start) - len(margins)) + margins
        return Window(tuple(a - m for a, m in zip(self.start, full)), tuple(b + m for b, m in zip(self.stop, full)))

    def shift(self, offset: Sequence[int] | np.ndarray) -> Window:
        return Window(tuple(a + d for a, d in zip(self.start, offset)), tuple(b + d for b, d in zip(self.stop, offset)))

    def transposed(self, order: Iterable[int]) -> Window:
        return Window(*zip(*((self.start[axis], self.stop[axis]) for axis in order)))

    def clip(self, shape: Sequence[int]) -> Window:
        return self & Window.whole(shape)

    def within(self, outer: Window) -> tuple[Any, ...]:
        """Return the slices that cut this window from an array holding `outer`."""
        return self.shift([-a for a in outer.start]).slices

    def cells(self, size: Sequence[int]) -> Iterator[tuple[Shape, Window]]:
        """Yield the index and window of each cell that this window touches, on a grid anchored at the origin."""
        spans = [range(a // step, -(-b // step)) for a, b, step in zip(self.start, self.stop, size)]
        for index in itertools.product(*spans):
            start = tuple(i * step for i, step in zip(index, size))
            yield index, Window(start, tuple(a + step for a, step in zip(start, size)))

    def take(self, pixels: np.ndarray, held: Window, mode: str = "symmetric") -> np.ndarray:
        """Cut this window from `pixels`, which hold `held`, and fill what is missing as `numpy.pad` does."""
        common = self & held
        widths = [(c - a, b - d) for a, b, c, d in zip(self.start, self.stop, common.start, common.stop)]
        part = pixels[..., *common.within(held)]
        if common == self:
            return part
        return np.pad(part, [(0, 0)] * (part.ndim - len(widths)) + widths, mode)  # type: ignore[call-overload]
