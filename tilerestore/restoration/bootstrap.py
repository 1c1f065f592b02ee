"""The `bootstrap` method: Sadhar and Rajagopalan's particle filter, step for step.

The paper does not say how a causal scan meets a PSF that is not causal. Here the PSF stays centred, and the inverted
recording stands in for the pixels that have no particles yet.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilerestore.kernels.jit import Floats1, Floats2, Floats3, Floats4, Ints2, helper, kernel
from tilerestore.kernels.smoothing import smooth
from tilerestore.model.noise import MeasuredNoise
from tilerestore.model.prior import ARPrior
from tilerestore.model.sensors import Sensor
from tilerestore.restoration.lanes import LANE_WIDTH
from tilerestore.restoration.observation import Observation
from tilerestore.restoration.randomness import draws, scramble
from tilerestore.window import Window

OVERLAP = 6  # Columns on each side of a lane that are scanned and thrown away.
WIDEST = 8  # Beyond this radius, the PSF falls on the inverted recording rather than on particles.
_STAND_IN, _BLURRED, _RECORDED, _KIND, _FLOOR = range(5)
_IGNORED, _VALUE, _BOUND, _SUSPECT = range(4)
# The sensor's table has 256 steps an octave from 2**-30 to 2**34, indexed by a float's own bits.
_STEP_BITS, _LOWEST, _ENTRIES = 15, (127 - 30) << 23, 64 * 256


def _tabulate(sensor: Sensor, unit: float) -> np.ndarray:
    sizes = (_LOWEST + (np.arange(_ENTRIES + 1, dtype=np.int32) << _STEP_BITS)).view(np.float32).astype(float)
    return sensor.record(np.outer([unit, -unit], sizes))


@helper
def _look_up(curve: np.ndarray, exposure: float) -> float:
    bits: Any = min(max(np.float32(abs(exposure)).view(np.int32) - _LOWEST, 0), (_ENTRIES << _STEP_BITS) - 1)
    row, index = int(exposure < 0), bits >> _STEP_BITS
    past = (bits - (index << _STEP_BITS)) * 2.0**-_STEP_BITS
    return curve[row, index] + past * (curve[row, index + 1] - curve[row, index])


@helper
def _log_likelihood(recorded: float, clean: float, kind: float, floor: float, law: np.ndarray) -> float:
    gain, relative, outliers, spread, least = law[0], law[1], law[2], law[3], law[4]
    variance = max(floor + gain * max(clean, 0) + relative * clean * clean, least)
    miss = recorded - clean
    if kind == _IGNORED:
        return 0.0
    if kind == _BOUND:
        return math.log(math.erfc(miss / math.sqrt(2 * variance)) + 1e-300)
    if gain > 0:  # Read noise is folded in as extra counts, which keeps both the mean and the variance.
        return max(recorded / gain + floor / gain**2, 0) * math.log(variance / gain**2) - variance / gain**2
    gaussian = -0.5 * (miss * miss / variance + (math.log(variance) if relative > 0 else 0))
    if kind == _SUSPECT:
        wild = outliers / (math.pi * spread * (1 + (miss / spread) ** 2))
        return math.log((1 - outliers) * math.exp(gaussian) / math.sqrt(2 * math.pi * variance) + wild)
    return gaussian


@kernel
def _scan_lane(
    planes: Floats3,
    taps: Floats4,
    offsets: Ints2,
    resampled: Ints2,
    prior: Floats1,
    curve: Floats2,
    law: Floats1,
    key: int,
    top: int,
    left: int,
    ring: Floats3,
    out: Floats3,
) -> None:
    """Scan the rows of `out`, whose first pixel is (top, left), leaving the last rows' particles in `ring`.

    `planes` and `ring` reach `len(ring) - 1` pixels further to the left and right, and `planes` as far above.
    `taps` holds each pixel's weights for the rows up to its own. `prior` is the coefficients, offset and innovation.
    """
    depth, count = len(ring), ring.shape[2]
    reach, rise, radius = depth - 1, taps.shape[2] - 1, taps.shape[3] // 2
    blurred, weights, copies = np.empty(count, np.float32), np.empty(count), np.empty(count, np.float32)
    uniforms, parents = np.empty(count), np.empty(count, np.int64)
    for y in range(out.shape[1]):
        row = ring[(top + y) % depth]
        for column in range(len(row)):
            row[column] = planes[_STAND_IN, y + reach, column]
        for x in range(out.shape[2]):
            column = x + reach
            here = row[column]
            # 1. Predict.
            pixel = scramble(scramble(np.uint64(key), np.uint64(top + y)), np.uint64(left + x))
            for n in range(count):
                normal, uniforms[n] = draws(pixel, n)
                here[n] = prior[-2] + prior[-1] * normal
            for k in range(len(offsets)):
                before = ring[(top + y - offsets[k, 0]) % depth, column - offsets[k, 1]]
                for n in range(count):
                    here[n] += prior[k] * before[n]
            # 2. Weight.
            blurred[:] = 0
            for i in range(rise + 1):
                for j in range(2 * radius + 1 if i < rise else radius + 1):
                    tap, before = taps[y, x, i, j], ring[(top + y - rise + i) % depth, column - radius + j]
                    stand_in = planes[_STAND_IN, y + reach - rise + i, column - radius + j]
                    for n in range(count):
                        blurred[n] += tap * (before[n] - stand_in)
            pixel_is = planes[:, y + reach, column]
            for n in range(count):
                clean = _look_up(curve, pixel_is[_BLURRED] + blurred[n])
                weights[n] = _log_likelihood(pixel_is[_RECORDED], clean, pixel_is[_KIND], pixel_is[_FLOOR], law)
            # 3. Estimate.
            best, total, mean, square, origin = weights.max(), 0.0, 0.0, 0.0, here[0]
            for n in range(count):
                weight = math.exp(weights[n] - best)
                total += weight
                mean += weight * (here[n] - origin)
                square += weight * (here[n] - origin) ** 2
                weights[n] = total
            out[0, y, x], out[1, y, x] = origin + mean / total, max(square / total - (mean / total) ** 2, 0)
            # 4. Resample.
            for n in range(count):
                parents[n] = _first_reaching(weights, uniforms[n] * total)
            for k in range(len(resampled)):
                moved = ring[(top + y - resampled[k, 0]) % depth, column - resampled[k, 1]]
                for n in range(count):
                    copies[n] = moved[parents[n]]
                for n in range(count):
                    moved[n] = copies[n]


def reduced_update(support: Sequence[tuple[int, int]], radius: int) -> list[tuple[int, int]]:
    """Return the offsets (up, left) of the pixels that are resampled.

    They are this row's pixels under the PSF, and those that the next prediction reads. Leaving out the latter breaks
    their tie with the former, and the scan then oscillates more the more particles it has.
    """
    return sorted({(0, left) for left in range(radius + 1)} | {(up, left - 1) for up, left in support})


@helper
def _first_reaching(rising: np.ndarray, level: float) -> int:
    low, span = 0, len(rising)
    while span > 1:  # Bisection with no branch to mispredict.
        half = span >> 1
        low += half * (rising[low + half - 1] < level)
        span -= half
    return low


def _kinds(observation: Observation) -> np.ndarray:
    kinds, noise = np.full(observation.frame.shape, _VALUE), observation.channel.noise
    if noise.law.outliers:
        kinds[observation.suspect] = _SUSPECT
    if observation.saturated is not None:
        kinds[observation.saturated] = _BOUND
    return kinds * observation.usable


def _floor(observation: Observation) -> np.ndarray | float:
    """Return the variance that does not depend on the particle."""
    noise = observation.channel.noise
    if not isinstance(noise, MeasuredNoise):
        return noise.law.floor
    return noise.variance(smooth(observation.calm, 1.0))


def scan(
    observation: Observation, prior: ARPrior, block: Window, particles: int, key: int, rings: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the block's estimate and its variance, and the particles for the block below.

    `rings` are the particles of the block above.
    """
    channel, frame, blur = observation.channel, observation.frame, observation.blur
    stand_in, law = observation.inverted(), channel.noise.law
    scale = float(np.max(channel.spread(np.array([channel.usual]))))
    blurred = frame.take(blur.forward(stand_in), blur.window, "edge")
    floor = np.broadcast_to(_floor(observation) / scale**2, frame.shape)
    planes = np.array(
        [stand_in, blurred, observation.recorded / np.float32(scale), _kinds(observation), floor], np.float32
    )
    constant = (1 - sum(prior.coefficients)) * prior.mean
    model = np.array(
        [*prior.coefficients, constant / channel.unit, math.sqrt(prior.variance) / channel.unit], np.float32
    )
    curve = (_tabulate(channel.sensor, channel.unit) / scale).astype(np.float32)
    scaled = [
        law.gain / scale,
        law.relative,
        law.outliers,
        law.spread / scale,
        (channel.least_noise / scale) ** 2,
    ]
    rise, radius = (min(radius, WIDEST) for radius in channel.psf.radius)
    resampled = np.array(reduced_update(prior.support, radius))
    reach = max(rise, radius, int(np.abs(prior.support).max()) + 1)
    cores = channel.psf.core(rise, radius)[:, : rise + 1]
    lanes = [lane & block for _, lane in block.cells((block.stop[0], LANE_WIDTH))]
    fresh = rings is None
    rings = (
        np.empty((len(lanes), reach + 1, LANE_WIDTH + 2 * (OVERLAP + reach), particles), np.float32)
        if rings is None
        else rings.copy()
    )
    moments = np.empty((2, *block.shape), np.float32)
    for lane, ring in zip(lanes, rings):
        scanned = Window(lane.start, (lane.stop[0], lane.start[1] + LANE_WIDTH)).grow(0, OVERLAP)
        around = np.ascontiguousarray(scanned.grow(reach, reach).take(planes, frame))
        for up in range(1, reach + 1) if fresh else ():
            ring[(lane.start[0] - up) % len(ring)] = around[_STAND_IN, reach - up, :, None]
        taps = blur.blend(cores, *(np.arange(a, b) for a, b in zip(scanned.start, scanned.stop)))
        out = np.empty((2, *scanned.shape), np.float32)
        _scan_lane(
            around,
            taps,
            np.array(prior.support),
            resampled,
            model,
            curve,
            np.array(scaled, np.float32),
            key,
            scanned.start[0],
            scanned.start[1],
            ring,
            out,
        )
        moments[:, *lane.within(block)] = out[:, *lane.within(scanned)]
    return moments, rings
