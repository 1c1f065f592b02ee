"""A PSF's action on one window of the image."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilerestore.kernels import simd
from tilerestore.kernels.filters import Filter
from tilerestore.kernels.jit import Rows, kernel
from tilerestore.kernels.simd import LANES, load, store
from tilerestore.model.psf import PSF
from tilerestore.window import Shape, Window


@kernel
def _add_product(a: Rows, b: Rows, out: Rows) -> None:
    whole = out.shape[1] // LANES * LANES
    for y in range(len(out)):
        for x in range(0, whole, LANES):
            store(out, (y, x), load(out, (y, x)) + load(a, (y, x)) * load(b, (y, x)))
        for x in range(whole, out.shape[1]):
            out[y, x] += a[y, x] * b[y, x]


class Term(NamedTuple):
    """One kernel, the box of recorded pixels that it helps to form, and its share of each."""

    number: int
    filter: Filter
    box: Window
    share: np.ndarray | None


class Blur:
    """Forms the recorded pixels of `window` from the scene around it, which is wider by the PSF's radius."""

    def __init__(self, psf: PSF, window: Window, image: Shape) -> None:
        self.psf, self.window, self.scene = psf, window, window.grow(*psf.radius)
        self.terms = [self._term(index, share) for index, share in psf.shares(window, image)]
        if len(self.terms) == 1:
            self.terms = [self.terms[0]._replace(share=None)]

    def forward(self, scene: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = simd.empty(*self.window.shape) if out is None else out
        if len(self.terms) == 1:
            return self.terms[0].filter(scene[self._reach(self.terms[0]).within(self.scene)], out)
        out[...] = 0
        for term in self.terms:
            blurred = term.filter(scene[self._reach(term).within(self.scene)])
            assert term.share is not None
            _add_product(blurred, term.share, out[term.box.within(self.window)])
        return out

    def lattice(self, step: int) -> list[np.ndarray]:
        """Return the middle row and column of each `step` of the scene's."""
        return [np.arange(start + step // 2, stop, step) for start, stop in zip(self.scene.start, self.scene.stop)]

    def shares_at(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[int, tuple[slice, ...], Any]]:
        """For a grid of the image's pixels, yield each kernel's number, the part that it reaches, and its shares."""
        at = [p.clip(a, b - 1) for p, a, b in zip((rows, columns), self.window.start, self.window.stop)]
        for number, _, box, share in self.terms:
            part = tuple(slice(*np.searchsorted(p, ends)) for p, ends in zip(at, zip(box.start, box.stop)))
            y, x = (p[inside] - start for p, inside, start in zip(at, part, box.start))
            yield number, part, np.float32(1) if share is None else share[y][:, x]

    def blend(self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Blend one value or array for each kernel of the PSF by its share, at a grid of the image's pixels."""
        blended = np.zeros((len(rows), len(columns), *values.shape[1:]), np.float32)
        for number, part, shares in self.shares_at(rows, columns):
            blended[part] += np.multiply.outer(shares, values[number].astype(np.float32))
        return blended

    def _term(self, index: int, share: np.ndarray | None) -> Term:
        if share is None:
            return Term(index, self.psf.filters[index], self.window, None)
        rows, columns = np.flatnonzero(share.any(1)), np.flatnonzero(share.any(0))
        box = Window((int(rows[0]), int(columns[0])), (int(rows[-1]) + 1, int(columns[-1]) + 1))
        return Term(index, self.psf.filters[index], box.shift(self.window.start), simd.filled(share[box.slices]))

    @staticmethod
    def _reach(term: Term) -> Window:
        return term.box.grow(*(size // 2 for size in term.filter.taps.shape))
