"""Each SIMD kernel against a plain NumPy or SciPy statement of it. test_cpus.py runs these for other CPUs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pictures import LOPSIDED
from scipy import fft, ndimage, signal, stats

from tilerestore import simd
from tilerestore.arrays import normal
from tilerestore.jit import Floats2, Rows, kernel
from tilerestore.model.blur import Blur
from tilerestore.model.filters import Filter, gaussian_taps
from tilerestore.model.fourier import TiledFFT
from tilerestore.model.psf import GaussianPSF, KernelPSF
from tilerestore.restoration import denoise, ensemble
from tilerestore.restoration.data_step import DataStep
from tilerestore.restoration.lanes import add_from_lanes, to_lanes
from tilerestore.restoration.local_prior import SUPPORT, fit_local
from tilerestore.restoration.lookalikes import lookalike_mean
from tilerestore.simd import LANES, exp, load, maximum, minimum, sqrt, store
from tilerestore.window import Window


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@kernel
def _arithmetic(rows: Floats2) -> None:
    a, b = load(rows, (0,)), load(rows, (1,))
    store(rows, (2,), (2 - a) * b / 3 + 1 / sqrt(maximum(a, 0.5)) - minimum(a, b))


def test_vector_arithmetic():
    rows = noise(3, LANES)
    _arithmetic(rows)
    a, b, result = rows
    assert_allclose(result, (2 - a) * b / 3 + 1 / np.sqrt(np.maximum(a, 0.5)) - np.minimum(a, b), atol=1e-6)


@kernel
def _exponentials(rows: Floats2) -> None:
    for y in range(len(rows)):
        store(rows, (y,), exp(load(rows, (y,))))


def test_exp():
    powers = np.linspace(-120, 120, 999 * LANES, dtype=np.float32).reshape(-1, LANES)
    expected = np.exp(powers.astype(float)).clip(2.0**-126, 2.0**127)
    _exponentials(powers)
    assert_allclose(powers, expected, rtol=2e-5)


@kernel
def _there_and_back(picture: Rows, lanes: Floats2, back: Rows) -> None:
    to_lanes(picture, 0, 20, lanes)
    add_from_lanes(lanes, back, 0, 20)


def test_lane_layout():
    picture, lanes, back = noise(1, 352), simd.empty(32, LANES), simd.zeros(1, 352)
    _there_and_back(picture, lanes, back)
    columns = np.arange(32)[:, None] + 20 * np.arange(LANES)
    assert_array_equal(lanes, picture[0, columns])
    assert_array_equal(back[0], picture[0] * np.bincount(columns.ravel(), minlength=352))


@given(
    height=st.integers(1, 40),
    width=st.integers(1, 70),
    kind=st.sampled_from(["dense", "separable", "wide", "row", "framed"]),
)
def test_filter_is_a_convolution(height, width, kind):
    taps = {
        "dense": noise(3, 5),
        "separable": np.outer([1, 2, 5], [3, 1, 0, 2, 1]),
        "wide": noise(21, 17),
        "row": noise(1, 7),
        "framed": np.pad(noise(2, 3), ((1, 3), (2, 0))),
    }[kind]
    source = noise(height + taps.shape[0] - 1, width + taps.shape[1] - 1, seed=1)
    assert_allclose(Filter(taps)(source), signal.convolve2d(source, taps, "valid"), atol=1e-4)


@pytest.mark.parametrize(
    ("taps", "shape"), [((9, 13), (150, 90)), ((27, 5), (16, 300)), ((53, 53), (590, 333)), ((257, 201), (300, 700))]
)
def test_tiled_fft_is_a_convolution(taps, shape):
    taps, source, out = noise(*taps) / np.prod(taps) ** 0.5, noise(*np.add(taps, shape) - 1, seed=1), simd.empty(*shape)
    TiledFFT(taps)(source, out)
    assert_allclose(out, signal.fftconvolve(source.astype(float), taps, "valid"), atol=1e-5)


@pytest.mark.parametrize(("sigma", "shape"), [(1.0, (5, 40)), (3.0, (33, 21))])
def test_a_squared_filter_is_the_adjoint_and_then_the_filter(sigma, shape):
    taps = np.pad(signal.convolve2d(gaussian_taps(sigma), np.outer([1, 3], [2, 1, 1]) / 16), ((1, 0), (0, 0)))
    source = noise(*np.add(shape, 2 * np.subtract(taps.shape, 1)))
    expected = signal.convolve2d(signal.correlate2d(source, taps, "valid"), taps, "valid")
    assert_allclose(Filter(taps).squared(source), expected, atol=5e-5)


def test_the_gram_of_a_slowly_changing_psf_is_close_to_the_true_one():
    blur = Blur(GaussianPSF([[1.0, 1.1], [1.05, 1.15]]), Window.whole((300, 300)), (300, 300))
    padded, values = blur.padded()
    values[...] = ndimage.gaussian_filter(noise(300, 300), 1)
    exact = blur.forward(blur.adjoint(padded))
    assert 1e-4 < np.std(blur.gram(padded) - exact) / np.std(exact) < 0.04  # Above zero, so patches were used.


def test_normal_numbers_are_normal_and_independent():
    values = normal((1001, 999), np.random.default_rng(0)).ravel()
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert 40 < np.sum(np.abs(values) > 4) < 90  # 63 are expected.
    assert abs(np.corrcoef(np.square(values[:499_999]), np.square(values[500_000:]))[0, 1]) < 0.005


def plain_denoise(picture, variance, turn):
    height, width = picture.shape
    lane = width // 16
    padded, levels = (np.pad(plane.astype(float), ((0, 0), (0, 32)), "symmetric") for plane in (picture, variance))
    totals, weights = 1e-12 * padded, np.full(padded.shape, 1e-12)
    for blocks in denoise.SIZES:
        n, left = blocks.size, turn // blocks.down % blocks.across
        own = blocks.sensitivities().reshape(n, n)
        context = own * blocks.context / (1 - 4 * blocks.context)
        for y in range(turn % blocks.down, height - n + 1, blocks.down):
            left = (left + blocks.across // 2) % blocks.across
            for x in (start + x for start in range(0, width, lane) for x in range(left, lane, blocks.across)):
                coefficients = fft.dctn(padded[y : y + n, x : x + n], norm="ortho")
                energy = coefficients**2 / levels[y + n // 2, x + n // 2]
                energy[0, 0] = (energy[0, 1] + energy[1, 0]) / 2
                around = ndimage.correlate(energy, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="mirror")
                gain = 1 - 1 / ((own * energy + context * around) ** 2 + 1)
                trust = blocks.weight / (blocks.least_kept + np.sum(gain**2))
                share = trust * (trust + denoise.EVEN_TRUST) * np.outer(blocks.window(), blocks.window())
                gain[0, 0] = 1
                totals[y : y + n, x : x + n] += share * fft.idctn(coefficients * gain, norm="ortho")
                weights[y : y + n, x : x + n] += share
    return (totals / weights)[:, :width]


@pytest.mark.parametrize(("width", "turn"), [(80, 0), (144, 3)])
def test_denoiser(width, turn):
    picture = simd.filled(ndimage.gaussian_filter(noise(75, width), 2) * 40 + noise(75, width, seed=1))
    variance = simd.filled(np.exp(noise(75, width, seed=2) / 4))
    expected = plain_denoise(picture, variance, turn)
    assert np.std(expected - picture) > 0.5
    denoise.denoise(picture, variance, turn)
    assert_allclose(picture, expected, atol=2e-4)


def test_data_step_solves_weighted_least_squares():
    blur = Blur(KernelPSF(LOPSIDED), Window.whole((9, 21)), (9, 21))
    matrix = np.array(
        [signal.convolve2d(unit.reshape(11, 23), LOPSIDED, "valid").ravel() for unit in np.eye(11 * 23)]
    ).T
    target, precision = simd.filled(noise(9, 21)), simd.filled(np.exp(noise(9, 21, seed=1)))
    precision[3:5, 4:9] = 0
    step, ones = DataStep(blur), simd.filled(1, 9, 21)
    weighted = matrix.T * precision.ravel()
    exact = np.linalg.solve(weighted @ matrix + np.eye(11 * 23) / 3, weighted @ target.ravel())
    for _ in range(60):
        move = step.move(simd.zeros(9, 21), target, precision, ones, 3.0, most=20, warmth=1.0)
    assert_allclose(move.ravel(), exact, atol=1e-4)


def test_local_prior_is_a_windowed_least_squares_fit():
    detail, usual = ndimage.gaussian_filter(noise(30, 45), (0.5, 2)), np.array([0.3, -0.1, 0.3, 0.1])
    model = fit_local(detail, 1.5, np.float32(0.001), 0.05, usual)
    window = gaussian_taps(1.5, reach=2)
    for y, x in [(4, 4), (15, 22), (25, 40)]:
        target, *columns = (
            detail[y - 3 - up : y + 4 - up, x - 3 - left : x + 4 - left].ravel() for up, left in ((0, 0), *SUPPORT)
        )
        design, weights = np.array(columns).T, window.ravel()
        ridge = 0.001 + 0.05 * weights @ target**2
        fitted = np.linalg.solve(
            design.T * weights @ design + ridge * np.eye(4), design.T * weights @ target + ridge * usual
        )
        assert_allclose(model[:, y, x], [*fitted, weights @ (target - design @ fitted) ** 2], rtol=2e-3, atol=1e-5)


def test_lookalike_mean():
    guide, values, tolerance = (
        ndimage.gaussian_filter(noise(21, 150), 1),
        noise(21, 150, seed=1),
        np.full((21, 150), 0.05),
    )
    patch = np.outer([1, 3, 4, 3, 1], [1, 3, 4, 3, 1]) / 144
    wide_guide, wide_values = (np.pad(plane.astype(float), 5, "symmetric") for plane in (guide, values))
    totals, weights = 0.4 * values, 0.4
    for dy, dx in np.argwhere(np.ones((7, 7))) - 3:
        if 0 < np.hypot(dy, dx) <= 3.5:
            squares = (wide_guide - np.roll(wide_guide, (-dy, -dx), (0, 1))) ** 2
            weight = (1 + (ndimage.correlate(squares, patch)[5:-5, 5:-5] / tolerance) ** 2) ** -2
            totals, weights = totals + weight * np.roll(wide_values, (-dy, -dx), (0, 1))[5:-5, 5:-5], weights + weight
    assert_allclose(lookalike_mean(guide, values, tolerance, 3, 0.4), totals / weights, atol=1e-5)


class Scan:
    """A small random problem for the scan's kernel: lanes of 16 columns, a 3 x 3 window and 8 particles."""

    rows, width, margin, count = 20, 16, 3, 8

    def __init__(self):
        self.planes = simd.filled(noise(7, self.rows, 288) * 0.2)
        self.planes[ensemble.VARIANCE] = np.exp(self.planes[ensemble.VARIANCE]) * 0.05
        self.taps = simd.filled(np.abs(noise(2, 3, 3, LANES, seed=1)) / 4)
        self.taper = np.array([[0, 0.5, 0.3], [0.5, 1, 0.5], [0.3, 0.5, 0.3]], np.float32)
        self.basis = np.linalg.qr(noise(8, 8, seed=2))[0].astype(np.float32, order="C")

    def ring(self):
        return simd.zeros(3, self.width + 2 * self.margin, self.count + 1, LANES)

    def run(self, first, last, ring):
        out, taps = simd.zeros(2, last - first, LANES * self.width), self.taps[first // ensemble.BAND :]
        ensemble.scan_rows(self.planes[:, first:last], first, taps, self.taper, self.basis, 3, self.width, ring, out)
        return out

    def plainly(self, lane):
        columns = self.width + 2 * self.margin
        planes = self.planes[:, :, lane * self.width :][:, :, :columns].astype(float)
        mean, offsets = np.zeros((self.rows + 2, columns)), np.zeros((self.rows + 2, columns, self.count))
        for k in range(self.rows):
            y = k + 2
            for x in range(columns):
                *weights, innovation = planes[:5, k, x]
                near = [(y, x - 1), (y - 1, max(x - 1, 0)), (y - 1, x), (y - 1, min(x + 1, columns - 1))]
                mean[y, x] = sum(w * mean[at] for w, at in zip(weights, near))
                offsets[y, x] = (
                    sum(w * offsets[at] for w, at in zip(weights, near)) + innovation * self.basis[(x + 3 * k) % 8]
                )
            taps = self.taps[k // ensemble.BAND, :, :, lane]
            for x in range(1, columns - 1):
                window = np.s_[y - 2 : y + 1, x - 1 : x + 2]
                residual, variance = planes[5:, k, x]
                foreseen = np.tensordot(taps, offsets[window])
                total = variance + foreseen @ foreseen
                gain = self.taper * (offsets[window] @ foreseen) / total
                mean[window] += gain * (residual - np.sum(taps * mean[window]))
                offsets[window] -= gain[..., None] * foreseen / (1 + np.sqrt(variance / total))
        return np.array([mean, np.sum(offsets**2, axis=-1)])[:, :-2, self.margin : -self.margin]


def test_scan_is_a_square_root_ensemble_filter():
    scan = Scan()
    result = scan.run(0, scan.rows, scan.ring())
    assert result[0].std() > 0.01
    assert_allclose(result, np.concatenate([scan.plainly(lane) for lane in range(LANES)], axis=2), atol=1e-5)


def test_scan_goes_on_exactly_from_its_particles():
    scan = Scan()
    unbroken, ring = scan.run(0, scan.rows, scan.ring()), scan.ring()
    assert_array_equal(
        np.concatenate([scan.run(*rows, ring) for rows in ((0, 7), (7, 17), (17, 20))], axis=1), unbroken
    )
    assert not np.array_equal(scan.run(7, 20, scan.ring()), unbroken[:, 7:])
