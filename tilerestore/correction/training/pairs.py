"""The training pairs, as windows on the reference's grid with everything that must not be fitted marked NaN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.operation import ChainOperation, mesh_sources
from tilerestore.io.raster import Layout, Raster
from tilerestore.kernels.smoothing import smooth
from tilerestore.tiling.operation import Arrays, Job
from tilerestore.window import Shape, Window

HELD_SIDE, _HELD_ONE_IN = 4, 16


@dataclass(frozen=True)
class Dust:
    """Finds specks: places where the softened capture is far from what the softened reference predicts."""

    matrix: np.ndarray
    """From the reference's channels, and a constant, to the prepared capture's."""
    limit: float

    @staticmethod
    def softened(planes: np.ndarray) -> np.ndarray:
        return np.array([smooth(plane, 1.5) for plane in planes])

    def miss(self, seen: np.ndarray, shown: np.ndarray, floor: float = -np.inf) -> np.ndarray:
        """Return the difference, less what blur could explain at the reference's edges. Below `floor`, it is rough."""
        expected = np.einsum("c...,co->o...", shown, self.matrix[:-1]) + self.matrix[-1][:, None, None]
        difference = np.abs(self.softened(_known(seen - expected))).mean(0)
        if difference.max() <= floor:
            return difference
        soft = self.softened(_known(expected))
        return difference - 1.5 * smooth(np.abs(soft - self.softened(soft)).mean(0), 1.5)

    def found(self, seen: np.ndarray, shown: np.ndarray) -> np.ndarray:
        specks = self.miss(seen, shown, self.limit) > self.limit
        return smooth(specks, 1.0) > 0 if specks.any() else specks


def _known(values: np.ndarray) -> np.ndarray:
    """Zero what is not finite, in place. `numpy.nan_to_num` takes several times as long."""
    values[~np.isfinite(values)] = 0
    return values


@dataclass(frozen=True)
class Screen:
    """Which pixels are left out of a fit."""

    clipped_at: tuple[float, float]
    nodata: float | None
    dust: Dust | None = None

    def prepared(self, chain: Chain, capture: np.ndarray, shown: np.ndarray, window: Window) -> np.ndarray:
        """Send the capture through `chain`. Clipped pixels are NaN, and so is whatever is computed from them."""
        low, high = self.clipped_at
        if not (low < capture.min() and capture.max() < high) or self.nodata is not None:
            # A lone black pixel is noise that just touched the floor. It is runs of them that have lost something.
            crushed = capture <= low
            crushed[..., 1:] &= crushed[..., :-1].copy()
            crushed[..., 1:, :] &= crushed[..., :-1, :].copy()
            capture = np.where(crushed | (capture >= high) | (capture == self.nodata), np.float32(np.nan), capture)
        seen = chain.apply(capture, chain.needs(window), window)
        if self.dust and not chain.filters:
            seen[:, self.dust.found(seen, shown)] = np.nan
        return seen


@dataclass(frozen=True)
class Pairs:
    """References and captures, each with the axes (channel, *spatial)."""

    references: Sequence[Raster]
    captures: Sequence[Raster]
    screen: Screen

    def __len__(self) -> int:
        return len(self.references)

    @property
    def channels(self) -> int:
        return self.references[0].shape[0]

    def chosen(self, numbers: Sequence[int]) -> Pairs:
        return Pairs([self.references[n] for n in numbers], [self.captures[n] for n in numbers], self.screen)

    def read(self, chain: Chain, window: Window) -> np.ndarray:
        """Return (pair, prepared capture or reference, channel, *window.shape), with NaN outside the image."""
        inside, channels = window.clip(chain.shape), Window.whole([self.channels])
        arrays = [each.read(channels + chain.needs(inside)) for each in self.captures]
        arrays += [each.read(channels + inside) for each in self.references]
        both = np.empty((len(self), 2, self.channels, *window.shape), np.float32)
        _fill(both, self.screen, chain, window, arrays)
        return both

    def job(self, chain: Chain, tile: Shape) -> Job:
        """Return the job that gives what `read` does for the whole image, padded to whole tiles."""
        spatial = tuple(math.ceil(size / side) * side for size, side in zip(chain.shape, tile))
        shape = (len(self), 2, self.channels, *spatial)
        layout = Layout(("pair", "side", "c", *"zyx"[-len(tile) :]), shape, np.dtype(np.float32))
        return Job(
            _Prepare(chain, self.screen, shape[:3], tile),
            [*self.captures, *self.references, *mesh_sources(chain)],
            [layout],
        )


def _fill(both: np.ndarray, screen: Screen, chain: Chain, window: Window, arrays: Arrays) -> None:
    inside = window.clip(chain.shape)
    if inside != window:
        both[...] = np.nan
    for pair, capture, reference in zip(both[..., *inside.within(window)], arrays, arrays[len(both) :]):
        pair[1] = reference
        pair[0] = screen.prepared(chain, capture, pair[1], inside)


class _Prepare(ChainOperation):
    name = "warp"

    def __init__(self, chain: Chain, screen: Screen, leading: Shape, tile: Shape) -> None:
        super().__init__(chain, Layout((), chain.shape, np.dtype(np.float32)), (*leading, *tile), leading[2])
        self._screen, self._pairs, self._channels = screen, leading[0], Window.whole(leading[2:])

    def needs(self, window: Window) -> list[Window]:
        inside = window[3:].clip(self._shape)
        return [
            self._channels + part for part in (self.capture_window(inside), inside) for _ in range(self._pairs)
        ] + self.mesh_windows(inside)

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        _fill(outputs[0], self._screen, self.chain(window[3:].clip(self._shape), inputs), window[3:], inputs)


def held_out(window: Window, pair: int) -> np.ndarray:
    """Mark the one pixel in 16 that judges a fit rather than forming it: small squares, elsewhere in each pair."""
    return held_out_at(list(map(np.arange, window.start, window.stop)), pair)


def held_out_at(positions: Sequence[np.ndarray], pair: int) -> np.ndarray:
    strides = (3, 5, 1)[-len(positions) :]
    phases = np.ix_(
        *((at // HELD_SIDE * stride % _HELD_ONE_IN).astype(np.uint8) for at, stride in zip(positions, strides))
    )
    return (sum(phases) + np.uint8((7 * pair + 9) % _HELD_ONE_IN)) % _HELD_ONE_IN == 0
