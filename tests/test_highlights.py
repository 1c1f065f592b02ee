"""Lamps and glints, whose exposure is decades above that of the shadows beside them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import gain_db
from scipy import ndimage
from skimage import data

import tilerestore as tr
from tilerestore.kernels.smoothing import least_within
from tilerestore.restoration.highlights import Shouldered

FILM = tr.FilmSensor(0.6)
LOGS = np.linspace(-1, 6, 50)


def test_the_shoulder_is_straight_below_its_knee_and_a_logarithm_above():
    exposure, shoulder = np.geomspace(0.5, 1e5, 60), Shouldered(FILM, 32)
    recorded = FILM.record(exposure)
    compressed = shoulder.expose(recorded)
    assert_allclose(compressed, np.where(exposure < 32, exposure, 32 * (1 + np.log(exposure / 32))))
    assert_allclose(shoulder.record(compressed), recorded, atol=1e-12)
    assert_allclose(shoulder.expanded(compressed + 64, compressed), exposure + 64 * np.maximum(exposure / 32, 1))


@pytest.mark.parametrize("sensor", [FILM, tr.CurveSensor(10**LOGS, 0.6 * LOGS), tr.ScannedFilm(0.6, base=1.0)])
def test_a_neon_tube_sends_no_ripples_into_the_shadow(sensor):
    light = np.full((128, 128), 2.0)
    light[:, 60:68] = 8000 * (1.2 + np.sin(np.arange(128))[:, None])
    passed = ndimage.gaussian_filter(light**-0.6, 0.8)  # The scanner's lens blurs what came through the film.
    seen = passed ** (-1 / 0.6) * np.random.default_rng(0).lognormal(0, 0.05, light.shape)
    model = tr.Degradation(tr.GaussianPSF(0.8), sensor=sensor)
    result, std = tr.restore(sensor.record(seen), model, domain="exposure", return_std=True)
    beside = np.s_[8:-8, np.r_[36:56, 72:92]]
    assert gain_db(light[beside], seen[beside], result[beside]) > 0
    assert np.abs(result[beside] - 2).max() < np.abs(seen[beside] - 2).max()
    assert_allclose(np.median(result[:, 63:65] / seen[:, 63:65]), 1, atol=1)
    assert np.median(std[:, 63:65] / result[:, 63:65]) > 0.02


def night(sigma):
    """Return a dim linear picture with two lamps, its scan, and the pixels near the lamps but outside their glow."""
    truth = 40 + 300 * (data.camera()[60:260, 150:390] / 255) ** 2.2
    truth[20:180, 60:66], truth[50:54, 150:154] = 50_000, 200_000
    scan = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, sigma)).clip(0, 65535).astype("u2")
    distance = ndimage.distance_transform_edt(truth < 1000)
    return truth, scan, (distance > 5 * sigma) & (distance < 30)


@pytest.mark.parametrize(("sigma", "psf"), [(1.2, "auto"), (1.2, tr.GaussianPSF(1.45)), (3, tr.GaussianPSF(3))])
def test_lamps_keep_their_light_and_spoil_nothing(sigma, psf):
    truth, scan, near = night(sigma)
    result = tr.restore(scan, tr.Degradation(psf))
    assert gain_db(truth[near], scan[near], result[near]) > 0.5
    assert_allclose(result[5:195, 45:81].sum(), scan[5:195, 45:81].sum(), rtol=0.01)


def test_the_shape_of_a_lamp_is_not_taken_for_the_blur():
    psf = tr.estimate_psf(night(1.2)[1])
    assert isinstance(psf, tr.GaussianPSF)
    assert_allclose(psf.fwhm, 2.355 * 1.2, rtol=0.2)


def test_bright_things_on_an_empty_ground_are_sharpened_and_have_no_dark_ring():
    truth = 100 + 4000.0 * np.pad(data.horse()[::3, ::3] == 0, 40)
    scan = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, 1.5)).astype("f4")
    result = tr.restore(scan, tr.Degradation(tr.GaussianPSF(1.6)))
    assert gain_db(truth, scan, result) > 2
    assert result.min() > scan.min() - 30


@pytest.mark.parametrize("side", [1, 3, 7, 13])
def test_least_within_is_a_minimum_filter(side):
    image = np.random.default_rng(0).normal(size=(9, 31))
    assert_array_equal(least_within(image, side), ndimage.minimum_filter(image, side, mode="nearest"))
