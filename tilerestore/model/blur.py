"""A PSF's action on one window of the image, with its adjoint."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tilerestore import simd
from tilerestore.jit import Rows, kernel
from tilerestore.model.filters import Filter
from tilerestore.model.psf import PSF
from tilerestore.simd import LANES, load, store
from tilerestore.window import Shape, Window

_ALIKE = 0.08  # Kernels whose taps differ by this much in all are like Gaussians 5% apart in width.
_UNLIKE = 0.2  # Beyond this, patches would cost the picture over 0.1 dB.
_LEAST_PATCH = 64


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

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the zeros that `adjoint` and `gram` take, and the view of them that holds `window`."""
        outer = self.scene.grow(*self.psf.radius)
        zeros = simd.zeros(outer.shape[0], outer.shape[1] + simd.LANES)[:, : outer.shape[1]]  # Room to overrun.
        return zeros, zeros[self.window.within(outer)]

    def adjoint(self, padded: np.ndarray) -> np.ndarray:
        """Spread values at recorded pixels back over the scene."""
        if self._single:
            return self._single.mirrored(padded)
        values = padded[self.window.within(self.scene.grow(*self.psf.radius))]
        scene = simd.zeros(*self.scene.shape)
        for term in self.terms:
            outer = term.box.grow(*(size - 1 for size in term.filter.taps.shape))
            weighted = simd.zeros(*outer.shape)
            share = np.float32(1) if term.share is None else term.share
            np.multiply(values[term.box.within(self.window)], share, out=weighted[term.box.within(outer)])
            scene[self._reach(term).within(self.scene)] += term.filter.mirrored(weighted)
        return scene

    def gram(self, padded: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Apply `adjoint`, then `forward`. Where the PSF changes slowly, this is only close: enough to aim a step."""
        if self._patches:
            out = simd.empty(*self.window.shape) if out is None else out
            for source, target, squared in self._patches:
                squared(padded[source], out[target])
            return out
        if self._single and self._single.squared.cost <= 2 * self._single.cost:
            return self._single.squared(padded, out)
        return self.forward(self.adjoint(padded), out)

    @functools.cached_property
    def gram_bound(self) -> float:
        """An upper bound on the eigenvalues of `gram`."""
        peak = max(np.abs(term.filter.taps).sum() for term in self.terms) ** 2
        if len(self.terms) == 1 or self._patches:
            return float(peak)
        padded, ones = self.padded()
        ones[...] = 1
        return float(peak * max(self.gram(padded).max(), 1))

    def local(self, values: np.ndarray) -> np.ndarray | float:
        """Blend one number for each kernel of the PSF by its share, at each pixel of the scene."""
        if len(self.terms) == 1:
            return float(values[self.terms[0].number])
        blended = np.zeros(self.window.shape, np.float32)
        for term in self.terms:
            blended[term.box.within(self.window)] += float(values[term.number]) * np.asarray(term.share)
        return self.scene.take(blended, self.window, "edge")

    def blend(self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Blend one value or array for each kernel of the PSF by its share, at a grid of the image's pixels."""
        blended = np.zeros((len(rows), len(columns), *values.shape[1:]), np.float32)
        at = [p.clip(a, b - 1) for p, a, b in zip((rows, columns), self.window.start, self.window.stop)]
        for term in self.terms:
            inside = [(p >= a) & (p < b) for p, a, b in zip(at, term.box.start, term.box.stop)]
            picked = np.ix_(*(p[keep] - a for p, keep, a in zip(at, inside, term.box.start)))
            shares = np.ones((1, 1), np.float32) if term.share is None else term.share[picked]
            blended[np.ix_(*inside)] += np.multiply.outer(shares, values[term.number].astype(np.float32))
        return blended

    @functools.cached_property
    def _single(self) -> Filter | None:
        """The one filter that does all the work, if there is one."""
        only = self.terms[0].filter
        return only if len(self.terms) == 1 and only.taps.shape == self.psf.kernels.shape[1:] else None

    @functools.cached_property
    def _patches(self) -> list[tuple[tuple[slice, ...], tuple[slice, ...], Filter]]:
        """A few boxes over each of which one kernel stands for a varying PSF, or none if it varies too fast."""
        if len(self.terms) == 1:
            return []
        for count in range(1, max(min(self.window.shape) // _LEAST_PATCH, 1) + 1):
            # Odd entries are the boxes' middles, and even ones their corners.
            ys, xs = (
                np.linspace(*ends, 2 * count + 1).astype(int) for ends in zip(self.window.start, self.window.stop)
            )
            kernels = self.blend(self.psf.kernels, ys, xs)
            around = np.lib.stride_tricks.sliding_window_view(kernels, (3, 3), (0, 1))[::2, ::2]
            if (unlike := np.abs(around - around[..., 1:2, 1:2]).sum((2, 3)).max()) <= _ALIKE:
                break
        if unlike > _UNLIKE:
            return []
        patches = []
        for row, column in np.ndindex(count, count):
            box = Window((int(ys[2 * row]), int(xs[2 * column])), (int(ys[2 * row + 2]), int(xs[2 * column + 2])))
            near = np.moveaxis(around[row, column], (2, 3), (0, 1)).reshape(9, *kernels.shape[2:]).astype(float)
            # Aimed with too wide a kernel, a step could overshoot. With the narrowest, it only falls a little short.
            taps = near[4 if unlike <= _ALIKE else np.square(near).sum((1, 2)).argmax()]
            separable = np.outer(taps.sum(1), taps.sum(0)) / taps.sum()
            squared = Filter(separable if np.abs(separable - taps).sum() < _ALIKE / 2 else taps).squared
            source = box.grow(*(2 * radius for radius in self.psf.radius)).within(self.scene.grow(*self.psf.radius))
            patches.append((source, box.within(self.window), squared))
        return patches

    def _term(self, index: int, share: np.ndarray | None) -> Term:
        if share is None:
            return Term(index, self.psf.filters[index], self.window, None)
        rows, columns = np.flatnonzero(share.any(1)), np.flatnonzero(share.any(0))
        box = Window((int(rows[0]), int(columns[0])), (int(rows[-1]) + 1, int(columns[-1]) + 1))
        return Term(index, self.psf.filters[index], box.shift(self.window.start), simd.filled(share[box.slices]))

    @staticmethod
    def _reach(term: Term) -> Window:
        return term.box.grow(*(size // 2 for size in term.filter.taps.shape))
