"""Moves an estimate towards the recorded pixels: weighted least squares, with a cost on the distance moved.

The move is ``P H' u``, where ``(H P H' + R) u = residual``. H is the blur, P the spectrum of the estimate's error, and
R each pixel's noise over that error's size, which is infinite where nothing was recorded. The first term is inverted
exactly by the FFT, and the second pixel by pixel. Peaceman and Rachford's method alternates between the two, and needs
no sums over the block. A pixel therefore acts only on its neighbourhood, and neighbouring blocks agree.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from tilerestore.kernels import fourier, layers, simd
from tilerestore.kernels.jit import Rows, kernel
from tilerestore.kernels.simd import LANES, Vector, load, store, unrolled
from tilerestore.kernels.smoothing import halved
from tilerestore.model.blur import Blur
from tilerestore.model.noise import Grain
from tilerestore.restoration.channels import Channel
from tilerestore.restoration.network import NODES, Stage, stages, terms
from tilerestore.restoration.observation import Evidence
from tilerestore.window import Shape, Window

_ALIKE = 0.12  # Kernels whose taps differ by this much in all are like Gaussians 8% apart in width.
_MARGIN = 8  # Beyond the PSF's own reach, how far a kernel's part of the frame extends past the pixels that it forms.
_GRID = (64, 64)


@unrolled
def _within_bound(pull: Vector, bound: Vector) -> Vector:
    """A clipped pixel pulls only one way."""
    return (pull * bound).choose("<", 0, 0, pull)


@kernel
def _sweep(
    residual: Rows,
    known: Rows,
    bound: Rows,
    ratio: Rows,
    dual: Rows,
    last: float,
    shift: float,
    pace: float,
    side: Rows,
) -> None:
    """Solve each pixel's half of the problem, and leave in `side` the right-hand side of the FFT's half.

    `dual` is what the FFT made of `side` with the shift `last`, which is 0 in the first sweep. `ratio` is at half size,
    and `bound` is empty if nothing is clipped.
    """
    for y in range(len(side)):
        for left in range(0, side.shape[1], 2 * LANES):
            weight = shift / (load(ratio, (y // 2, left // 2)) + shift)
            weights = layers.interleaved(weight, weight)
            for n in range(2):
                at = (y, left + n * LANES)
                own = blurred = simd.splat(0.0)
                if last:
                    own, blurred = shift * load(dual, at), load(side, at) - last * load(dual, at)
                pull = load(known, at) * weights[n] * (load(residual, at) - blurred + own)
                if len(bound):
                    pull = _within_bound(pull, load(bound, at))
                store(side, at, blurred + own + pace * (pull - own))


class Sweeps(NamedTuple):
    """One stage's solver for one kernel: each sweep's shift and relaxation, and the spectra of H P H' and P H'."""

    shifts: np.ndarray
    paces: np.ndarray
    power: np.ndarray
    back: np.ndarray

    @classmethod
    def of(cls, response: np.ndarray, prior: np.ndarray, shifts: np.ndarray, paces: np.ndarray) -> Sweeps:
        power = prior * (np.square(response[:1]) + np.square(response[1:]))
        back = response * (prior / (power + shifts[-1]))
        back[1] *= -1
        return cls(shifts, paces, power, back)

    def solve(self, residual: np.ndarray, known: np.ndarray, bound: np.ndarray | None, ratio: np.ndarray) -> np.ndarray:
        side, dual, last = simd.empty(*residual.shape), simd.empty(*residual.shape), 0.0
        for shift, pace in zip(self.shifts, self.paces):
            if last:
                fourier.divided(side, self.power, last, dual)
            _sweep(residual, known, side[:0] if bound is None else bound, ratio, dual, last, shift, pace, side)
            last = shift
        return fourier.filtered(side, self.back, dual)


class Move(NamedTuple):
    """The change to the estimate, and two maps at a quarter of its size."""

    change: np.ndarray
    gain: np.ndarray
    """How much the change amplifies the noise."""
    left: np.ndarray
    """The share of the estimate's error that the data cannot remove."""


class _Fixed:
    """The data steps of every stage, for one kernel and one shape of frame."""

    def __init__(
        self, taps: np.ndarray, shape: Shape, grain: Grain | None, tolerance: float, noise_share: float
    ) -> None:
        self._stages = stages(tolerance)
        self._terms = terms(taps, self._stages[0].doubt, noise_share)
        response = fourier.response(taps, shape)
        self._sweeps = [
            Sweeps.of(response, _prior(stage, shape, grain), stage.shifts(self._terms), stage.paces)
            for stage in self._stages
        ]
        # A coarse grid of frequencies will do for the means over them.
        grid = tuple(max(side, fourier.fast_length(2 * size)) for side, size in zip(_GRID, taps.shape))
        power = np.square(fourier.response(taps, grid)).sum(0)
        self._histograms = [_histograms(power, _prior(stage, grid, grain), grid, grain) for stage in self._stages]

    def move(self, number: int, residual: np.ndarray, evidence: Evidence, odds: np.ndarray) -> Move:
        ratio = self._stages[number].ratio(odds, self._terms)
        change = self._sweeps[number].solve(residual, evidence.known, evidence.bound, ratio)
        coarse, (noisy, every) = halved(ratio), self._histograms[number]
        inverse = 1 / (NODES[:, None, None] + coarse)
        gain, left = np.einsum("n,nyx->yx", noisy * NODES, np.square(inverse)), np.einsum("n,nyx->yx", every, inverse)
        return Move(change, np.sqrt(gain), np.sqrt(left * coarse))


@functools.lru_cache(12)
def _prior(stage: Stage, shape: Shape, grain: Grain | None) -> np.ndarray:
    down, across = fourier.frequencies(shape)
    return stage.prior(down, across, grain.power_at(down, across) if grain else np.ones(1, np.float32))


def _histograms(power: np.ndarray, prior: np.ndarray, grid: Shape, grain: Grain | None) -> np.ndarray:
    """Return the noise's weight, and the share of all frequencies, near each of `NODES` in blurred power."""
    down, across = fourier.frequencies(grid)
    row = np.rint(down * grid[0] / (2 * np.pi))
    counts = np.select([row % (grid[0] // 2) == 0, row < grid[0] // 2], [1, 2]) / np.prod(grid)
    power, colour = power * prior, grain.power_at(down, across) if grain else 1
    shares = np.maximum(1 - np.abs(np.log10(power.clip(NODES[0], NODES[-1])[..., None] / NODES)), 0)
    weights = np.broadcast_arrays(counts * prior * colour * np.minimum(power / NODES[0], 1), counts)
    return np.einsum("kgxl,gxln->kn", weights, shares).astype(np.float32)


@functools.lru_cache(3)
def _remembered(taps: bytes, sides: Shape, shape: Shape, *model: Any) -> _Fixed:
    return _Fixed(np.frombuffer(taps).reshape(sides), shape, *model)


class DataStep:
    """One channel's data steps over a frame.

    Where the PSF changes, each of its kernels solves for its own part of the frame, and the moves are blended. The
    residual is always that of the true PSF, so each stage mends what this left.
    """

    def __init__(self, blur: Blur, channel: Channel, tolerance: float) -> None:
        model = channel.noise.grain, tolerance, channel.noise_share
        self._frame, self._radius = blur.scene, blur.psf.radius
        self._parts: list[tuple[_Fixed, Window, np.ndarray]] = []
        self._whole = None
        if (taps := _one_kernel(blur, tolerance)) is not None:
            self._whole = _remembered(taps.tobytes(), taps.shape, self._frame.shape, *model)
            return
        for term in blur.terms:
            assert term.share is not None
            box = self._around(term.box)
            share = self._frame.take(blur.window.take(term.share, term.box, "constant"), blur.window, "edge")
            solver = _Fixed(blur.psf.kernels[term.number], box.shape, *model)
            self._parts.append((solver, box, share[box.slices]))

    def _around(self, box: Window) -> Window:
        """Return a part of the frame, in the frame's own pixels, that holds `box` and can be transformed."""
        box = box.grow(*(radius + _MARGIN for radius in self._radius)) & self._frame
        start, sides = [], []
        for first, size, origin, whole in zip(box.start, box.shape, self._frame.start, self._frame.shape):
            sides.append(min(fourier.fast_length(size + 3), whole))
            start.append(min((first - origin) // 4 * 4, whole - sides[-1]))
        return Window.whole(sides).shift(start)

    def move(self, number: int, residual: np.ndarray, evidence: Evidence, odds: np.ndarray) -> Move:
        """Take stage `number`'s step. `odds`, at half size, is the noise's variance over the estimate's."""
        if self._whole:
            return self._whole.move(number, residual, evidence, odds)
        quarter = [side // 4 for side in residual.shape]
        total = Move(simd.zeros(*residual.shape), simd.zeros(*quarter), simd.zeros(*quarter))
        for solver, box, share in self._parts:
            known = simd.zeros(*box.shape)
            inside = box.grow(*(-radius for radius in self._radius))  # The rim keeps opposite borders' light apart.
            known[inside.within(box)] = evidence.known[inside.slices]
            part = Evidence(evidence.scan, known, None if evidence.bound is None else evidence.bound[box.slices])
            found = solver.move(number, residual[box.slices], part, odds[_shrunk(box, 2)])
            total.change[box.slices] += share * found.change
            total.gain[_shrunk(box, 4)] += halved(halved(share)) * found.gain
            total.left[_shrunk(box, 4)] += halved(halved(share)) * found.left
        return total


def _shrunk(box: Window, factor: int) -> tuple[slice, ...]:
    return tuple(slice(start // factor, stop // factor) for start, stop in zip(box.start, box.stop))


def _one_kernel(blur: Blur, tolerance: float) -> np.ndarray | None:
    """Return a kernel that can stand for the PSF over the whole frame, if any is as near as the PSF is known."""
    if len(blur.terms) == 1:
        return blur.psf.kernels[blur.terms[0].number]
    places = [np.linspace(start, stop - 1, 9).astype(int) for start, stop in zip(blur.window.start, blur.window.stop)]
    kernels = blur.blend(blur.psf.kernels, *places).astype(float)
    mean = kernels.mean((0, 1))
    return mean if np.abs(kernels - mean).sum((2, 3)).max() <= _ALIKE + tolerance else None
