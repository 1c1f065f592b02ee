"""The scan of the `particle` method. Its particles are draws of the guide's error.

They start as a causal autoregressive field, which is rich in low frequencies. Assimilating the recorded pixels takes
out what the blur let through, and leaves the detail that it hid. So neighbouring pixels' errors are correlated as a
restoration's are, and each pixel's innovation is scaled so that the spread which remains is the guide's.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.arrays import look_up
from tilerestore.kernels import simd
from tilerestore.kernels.simd import LANES, WIDEST
from tilerestore.kernels.smoothing import doubled, halved, repeated, smooth
from tilerestore.model.prior import ARPrior
from tilerestore.model.psf import PSF
from tilerestore.restoration import ensemble
from tilerestore.restoration.channels import Colours
from tilerestore.restoration.guide import Guide, mixed
from tilerestore.restoration.lanes import LANE_WIDTH
from tilerestore.restoration.observation import Observation
from tilerestore.restoration.randomness import signs
from tilerestore.window import Window

_WARM_UP = 3  # Rows and columns that are scanned before the first that counts.
_WIDEST = 4  # The largest radius of the window.
_ENOUGH, _TOO_LITTLE = 0.95, 0.75  # Shares of the PSF's light inside the scan's window.
_TAPER = np.outer([0.76, 1, 0.76], [0.76, 1, 0.76]).astype(np.float32)
_PHOTOGRAPH = (0.45, -0.1, 0.4, 0.15)  # The coefficients of a spectrum that falls as the square of the frequency.
_MOST_MEMORY = 0.7  # Coefficients that sum to more spread an error further than the update can take it back.
_LOG_VARIANCES = (-8.0, 6.0)  # Of the guide's variance over the noise's: the range that innovations are tabulated over.
_EXCESS = 3.0  # A residual with this many times the power of the noise is half believed.
_UNSEEN = np.float32(1e25)
_NEWS = 0.03  # The guide has used the recorded pixels once, so only this share of what it left is news.


class Scanned(NamedTuple):
    """Each channel's particles over a block, as a mean, a variance and offsets; and those for the block below."""

    shifts: list[np.ndarray]
    variances: list[np.ndarray]
    offsets: list[np.ndarray]
    state: np.ndarray


class Filter:
    """A square-root particle filter for one group of channels."""

    def __init__(self, psfs: Sequence[PSF], prior: ARPrior | None, particles: int) -> None:
        for self.radius in range(1, _WIDEST + 1):
            self.light = min(float(psf.core(self.radius, self.radius).sum((1, 2)).min()) for psf in psfs)
            if self.light >= _ENOUGH:
                break
        self.holds_the_psf, self.particles = self.light >= _TOO_LITTLE, particles
        fitted = prior and ARPrior.from_spectrum(prior.spectrum((64, 64)), 0, ensemble.SUPPORT).coefficients
        coefficients = np.array(fitted or _PHOTOGRAPH)
        self._prior = tuple(coefficients * min(_MOST_MEMORY / max(abs(coefficients.sum()), 1e-9), 1))

    def scan(
        self,
        seen: Sequence[Observation],
        colours: Colours,
        guide: Guide,
        block: Window,
        keys: Sequence[int],
        state: np.ndarray | None,
        draws: int,
    ) -> Scanned:
        """Scan each of the block's unrelated pictures, going on from the particles in `state`."""
        frame, radius, weights = seen[0].frame, self.radius, np.square(colours.matrix)
        # The scan runs 2 * radius rows ahead of the row that it finishes.
        first = block.start[0] + (2 * radius if state is not None else -radius - _WARM_UP)
        rows = _rows(first, block.stop[0] + 2 * radius, block.start[1], radius)
        bands = (np.arange(first // ensemble.BAND, rows.stop[0] // ensemble.BAND + 1) + 0.5) * ensemble.BAND - radius
        lanes = block.start[1] + LANE_WIDTH * np.arange(WIDEST) + LANE_WIDTH // 2
        cores = [each.blur.blend(each.channel.psf.core(radius, radius), bands.astype(int), lanes) for each in seen]
        rings = _rings(radius, self.particles, len(seen)) if state is None else simd.filled(state)
        out = simd.empty(len(seen), 2 + draws, rows.shape[0], WIDEST * LANE_WIDTH)
        residuals = mixed(colours.matrix, [each.misfit(mean) for each, mean in zip(seen, guide.means)])
        precisions = mixed(weights, list(map(_precision, seen, guide.noise_variances)))
        for k, (std, residual, precision) in enumerate(zip(guide.stds, residuals, precisions)):
            precision = precision / np.float32(colours.noise_shares[k])
            residual = _news(residual, precision)
            innovation, precision = self._innovation(seen[0], std, precision)
            planes, recorded = simd.empty(3, *rows.shape), rows.shift((-radius, 0))
            np.multiply(rows.take(innovation, frame, "edge"), signs(keys[k], rows), out=planes[ensemble.INNOVATION])
            planes[ensemble.RESIDUAL] = recorded.take(residual, frame, "constant")
            np.divide(1, recorded.take(precision, frame, "constant") + 1 / _UNSEEN, out=planes[ensemble.VARIANCE])
            taps = np.einsum("c,cblyx->byxl", weights[k], cores)
            _scan_lanes(planes, first, self._prior, taps, self.particles, block[1:], rings[k], out[k])
        out = out[..., -block.shape[0] :, : block.shape[1]]
        offsets = mixed(colours.matrix.T, out[:, 2:] * np.float32(np.sqrt(self.particles - 1)))
        return Scanned(mixed(colours.matrix.T, out[:, 0]), mixed(weights.T, out[:, 1]), offsets, rings)

    def _innovation(self, lead: Observation, std: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the innovations that leave a spread of `std`, and the precision, lowered where none could."""
        variance = smooth(halved(np.square(std)), 1.0)
        wanted = np.log(variance * smooth(halved(precision), 1.0) + np.float32(1e-30))
        cores, blended = lead.channel.psf.core(self.radius, self.radius), np.zeros((2, *wanted.shape), "f")
        for number, part, shares in lead.blur.shares_at(*lead.blur.lattice(2)):
            tables = _table(cores[number].tobytes(), self.radius, self._prior, self.particles)
            blended[:, *part] += shares * look_up(tables, wanted[part], _LOG_VARIANCES)
        scale, loosening = blended
        return std * doubled(scale, std.shape), precision * doubled(loosening, std.shape)


def _precision(observation: Observation, variance: np.ndarray) -> np.ndarray:
    """Return one over the noise's power at the lowest frequencies, and 0 where a pixel gives no value."""
    (_, known, bound), grain = observation.evidence, observation.channel.noise.grain
    known = known if bound is None else known * (bound == 0)
    return known / (variance * np.float32(grain.peak if grain else 1))


def _news(residual: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Where the guide left far more than noise, it has found the model wrong, and the scan must not overrule it."""
    excess = smooth(halved(np.square(residual) * precision), 2.0) / np.float32(_EXCESS)
    return residual * repeated(np.float32(_NEWS) / (1 + np.square(excess)))


def _rows(first: int, stop: int, left: int, radius: int) -> Window:
    """Return the pixels that a scan reads, with room for its last lane's vectors."""
    left -= radius + _WARM_UP
    return Window((first, left), (stop, left + WIDEST * LANE_WIDTH + 2 * WIDEST))


def _rings(radius: int, particles: int, pictures: int) -> np.ndarray:
    count = -(-particles // ensemble.GROUP) * ensemble.GROUP
    return simd.zeros(pictures, 2 * radius + 1, LANE_WIDTH + 2 * (radius + _WARM_UP), count + 1, WIDEST)


def _scan_lanes(
    planes: np.ndarray,
    first: int,
    prior: tuple,
    taps: np.ndarray,
    particles: int,
    columns: Window,
    rings: np.ndarray,
    out: np.ndarray,
) -> None:
    model, (patterns, stride) = np.array(prior, np.float32), _patterns(particles, rings.shape[2] - 1)
    for lane in range(0, -(-columns.shape[0] // LANE_WIDTH), LANES):
        some, onward = np.s_[..., lane : lane + LANES], np.s_[..., lane * LANE_WIDTH :]
        # A pixel has the same pattern in every lane that scans it, so each particle is one picture across them.
        lefts = columns.start[0] + LANE_WIDTH * np.arange(lane, lane + LANES)
        basis = simd.filled(patterns[(np.arange(len(patterns))[:, None] + lefts) % len(patterns)].mT)
        ring, cores = simd.filled(rings[some]), simd.filled(taps[some])
        ensemble.scan_rows(planes[onward], first, model, cores, _TAPER, basis, stride, LANE_WIDTH, ring, out[onward])
        rings[some] = ring


@functools.lru_cache(256)
def _table(core: bytes, radius: int, prior: tuple, particles: int) -> np.ndarray:
    """Return, over `_LOG_VARIANCES`, the innovation for a spread of 1, and the share of the precision that allows it.

    It is measured by scanning a strip whose innovations rise from left to right, under a noise of 1.
    """
    rows = _rows(0, 48, 0, radius)
    logs = (np.arange(rows.start[1], rows.stop[1]) / (WIDEST * LANE_WIDTH) - 0.5) * 22
    planes = simd.zeros(3, *rows.shape)
    planes[ensemble.INNOVATION], planes[ensemble.VARIANCE] = np.exp(logs / 2) * signs(0, rows), 1
    taps = np.broadcast_to(
        np.frombuffer(core).reshape(2 * radius + 1, -1, 1), (4, 2 * radius + 1, 2 * radius + 1, WIDEST)
    )
    out = simd.empty(2, rows.shape[0], WIDEST * LANE_WIDTH)
    _scan_lanes(
        planes, 0, prior, taps, particles, Window.whole([WIDEST * LANE_WIDTH]), _rings(radius, particles, 1)[0], out
    )
    spreads = np.log(out[1, 20:].mean(0)).reshape(WIDEST, -1).mean(1)
    innovations = logs[-rows.start[1] :][: WIDEST * LANE_WIDTH].reshape(WIDEST, -1).mean(1)
    # Under a narrow PSF the data cap the spread. A guide that is less sure than that doubts the data.
    rising = np.append(True, np.cumprod(np.diff(spreads) > 0.5 * np.diff(innovations))).astype(bool)
    wanted = np.linspace(*_LOG_VARIANCES, 256)
    scale = np.exp(np.interp(wanted, spreads[rising], (innovations - spreads)[rising]) / 2)
    return np.array([scale, np.exp(np.minimum(spreads[rising][-1] - wanted, 0))], np.float32)


@functools.cache
def _patterns(particles: int, count: int) -> tuple[np.ndarray, int]:
    """Return the innovations' patterns over the particles, and how far the choice of pattern moves on each row.

    The patterns are orthonormal and sum to zero, and pixels that share one lie as far apart as they can. So near pixels
    are exactly uncorrelated in the sample, which independent draws would need hundreds of particles for.
    """
    vectors = np.random.default_rng(0).normal(size=(particles, particles))
    vectors[:, 0] = 1
    basis = np.pad(np.linalg.qr(vectors)[0].T[1:], ((0, 0), (0, count - particles)))
    rows = np.arange(1, particles)

    def nearest_repeat(stride: int) -> int:
        across = rows * stride % len(basis)
        return int(np.min(rows**2 + np.minimum(across, len(basis) - across) ** 2))

    return np.ascontiguousarray(basis, np.float32), max(range(len(basis)), key=nearest_repeat)
