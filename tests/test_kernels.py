"""Each SIMD kernel against a plain NumPy or SciPy statement of it. test_cpus.py runs these for other CPUs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pictures import LOPSIDED
from scipy import ndimage, signal, stats

from tilerestore.arrays import normal
from tilerestore.kernels import fourier, layers, simd
from tilerestore.kernels.filters import Filter
from tilerestore.kernels.jit import Floats2, Rows, kernel
from tilerestore.kernels.simd import LANES, exp, load, maximum, minimum, sqrt, store
from tilerestore.kernels.smoothing import smooth
from tilerestore.restoration import ensemble
from tilerestore.restoration.data_step import Sweeps
from tilerestore.restoration.lanes import from_lanes, to_lanes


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
    from_lanes(lanes, back, 0, 20)


def test_lane_layout():
    picture, lanes, back = noise(1, 352), simd.empty(32, LANES), simd.zeros(1, 352)
    _there_and_back(picture, lanes, back)
    columns = np.arange(32)[:, None] + 20 * np.arange(LANES)
    assert_array_equal(lanes, picture[0, columns])
    assert_array_equal(back[0], picture[0] * np.isin(np.arange(352), columns))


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


@pytest.mark.parametrize(("taps", "shape"), [((53, 53), (590, 333)), ((129, 101), (300, 70))])
def test_a_very_wide_filter_is_a_convolution(taps, shape):
    taps, source = noise(*taps) / np.prod(taps) ** 0.5, noise(*np.add(taps, shape) - 1, seed=1)
    assert_allclose(Filter(taps)(source), signal.fftconvolve(source.astype(float), taps, "valid"), atol=1e-5)


@pytest.mark.parametrize("shape", [(32, 64), (96, 160), (288, 480), (576, 128)])
def test_the_fft_is_a_periodic_convolution(shape):
    taps, plane = noise(9, 13) / 10, simd.filled(noise(*shape, seed=1))
    result = fourier.filtered(plane, fourier.response(taps, shape))
    assert_allclose(result, ndimage.convolve(plane.astype(float), taps, mode="wrap"), atol=1e-5)


@given(height=st.integers(1, 30), width=st.integers(1, 40), sigma=st.sampled_from([0.1, 1.0, 5.0]))
def test_smoothing_mirrors_the_edges(height, width, sigma):
    image = noise(height, width)
    assert_allclose(smooth(image, sigma), ndimage.gaussian_filter(image, sigma, truncate=2.5), atol=1e-5)


def tensor(values):
    made = layers.tensor(*values.shape)
    layers.inside(made)[...] = values
    return made


@pytest.mark.parametrize(("inputs", "outputs", "after"), [(16, 32, 0), (48, 48, 1), (32, 16, 0)])
def test_a_winograd_layer_is_a_correlation(inputs, outputs, after):
    source, before, weights = noise(20, 28, inputs), noise(20, 28, outputs, seed=1), noise(outputs, inputs, 3, 3) / 10
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(source, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
    expected = np.maximum(np.einsum("yxiab,oiab->yxo", patches, weights) + 0.5 * before, 0) + (source if after else 0)
    layers.convolve(tensor(source), layers.prepared(weights), 0.5, 0, after, out := tensor(before))
    assert_allclose(layers.inside(out), expected, atol=2e-4)


@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_a_mixing_layer_changes_size(scale):
    source, weights = noise(16, 40, 32), noise(48, 32, 1, 1)
    before = noise(int(16 * scale), int(40 * scale), 48, seed=1)
    resized = {0.5: abs(source).reshape(8, 2, 20, 2, 32).mean((1, 3)), 1: source, 2: source.repeat(2, 0).repeat(2, 1)}[
        scale
    ]
    layers.mix(tensor(source), layers.prepared(weights), 1, 0, out := tensor(before))
    assert_allclose(layers.inside(out), np.maximum(resized @ weights[..., 0, 0].T + before, 0), atol=2e-5)


def test_normal_numbers_are_normal_and_independent():
    values = normal((1001, 999), np.random.default_rng(0)).ravel()
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert 40 < np.sum(np.abs(values) > 4) < 90  # 63 are expected.
    assert abs(np.corrcoef(np.square(values[:499_999]), np.square(values[500_000:]))[0, 1]) < 0.005


def test_the_data_step_solves_weighted_least_squares():
    blur = np.array([ndimage.convolve(unit.reshape(32, 32), LOPSIDED, mode="wrap").ravel() for unit in np.eye(1024)]).T
    residual, ratio, known = noise(32, 32), np.exp(noise(16, 16, seed=1) - 2), np.ones((32, 32))
    known[3:5, 4:9] = 0
    weighted = blur.T * (known / np.kron(ratio, np.ones((2, 2)))).ravel()
    exact = np.linalg.solve(weighted @ blur + np.eye(1024) / 3, weighted @ residual.ravel())
    shifts = np.tile(np.float32([1, 0.3, 0.1]), 20)
    sweeps = Sweeps.of(fourier.response(LOPSIDED, (32, 32)), np.float32(3), shifts, np.full(60, 1.8, np.float32))
    move = sweeps.solve(simd.filled(residual), simd.filled(known), None, simd.filled(ratio))
    assert_allclose(move.ravel(), exact, atol=1e-3)


class Scan:
    """A small random problem for the scan's kernel: lanes of 16 columns, a 3 x 3 window and 8 particles."""

    rows, width, margin, count = 20, 16, 3, 8
    prior = np.float32([0.4, -0.1, 0.3, 0.2])

    def __init__(self):
        self.planes = simd.filled(noise(3, self.rows, 288) * 0.2)
        self.planes[ensemble.VARIANCE] = np.exp(self.planes[ensemble.VARIANCE]) * 0.05
        self.taps = simd.filled(np.abs(noise(2, 3, 3, LANES, seed=1)) / 4)
        self.taper = np.array([[0, 0.5, 0.3], [0.5, 1, 0.5], [0.3, 0.5, 0.3]], np.float32)
        self.basis = np.linalg.qr(noise(8, 8, seed=2))[0].astype(np.float32, order="C")

    def ring(self):
        return simd.zeros(3, self.width + 2 * self.margin, self.count + 1, LANES)

    def run(self, first, last, ring):
        out, taps = simd.zeros(2, last - first, LANES * self.width), self.taps[first // ensemble.BAND :]
        ensemble.scan_rows(
            self.planes[:, first:last],
            first,
            self.prior,
            taps,
            self.taper,
            simd.filled(self.basis[..., None].repeat(LANES, 2)),
            3,
            self.width,
            ring,
            out,
        )
        return out

    def plainly(self, lane):
        columns = self.width + 2 * self.margin
        planes = self.planes[:, :, lane * self.width :][:, :, :columns].astype(float)
        mean, offsets = np.zeros((self.rows + 2, columns)), np.zeros((self.rows + 2, columns, self.count))
        for k in range(self.rows):
            y = k + 2
            for x in range(columns):
                weights, innovation = self.prior * [x > 0, 1, 1, 1], planes[ensemble.INNOVATION, k, x]
                near = [(y, x - 1), (y - 1, max(x - 1, 0)), (y - 1, x), (y - 1, min(x + 1, columns - 1))]
                mean[y, x] = sum(w * mean[at] for w, at in zip(weights, near))
                offsets[y, x] = (
                    sum(w * offsets[at] for w, at in zip(weights, near)) + innovation * self.basis[(x + 3 * k) % 8]
                )
            taps = self.taps[k // ensemble.BAND, :, :, lane]
            for x in range(1, columns - 1):
                window = np.s_[y - 2 : y + 1, x - 1 : x + 2]
                residual, variance = planes[1:, k, x]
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
