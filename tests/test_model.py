"""PSFs, sensors, noise, the prior and `degrade`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import FILM, LOPSIDED, photograph, texture
from scipy import ndimage

import tilerestore as tr
from tilerestore.kernels.filters import gaussian_taps

RANDOM = np.random.default_rng(0)
GRID = RANDOM.random((2, 3, 5, 7))
PSFS = {
    "lopsided": LOPSIDED,
    "even": RANDOM.random((4, 6)),
    "wide": RANDOM.random((25, 19)),
    "gaussian": tr.GaussianPSF(1.3),
    "map": tr.GaussianPSF([[0.0, 1.0], [2.0, 1.4]]),
    "grid": tr.PSFGrid(GRID),
}


def blurred(picture, psf):
    return tr.degrade(picture, tr.Degradation(psf, noise=0))


@pytest.mark.parametrize("name", ["lopsided", "even", "wide"])
def test_an_array_psf_is_a_true_convolution(name):
    picture, kernel = texture(530, 70), PSFS[name]
    assert_allclose(blurred(picture, kernel), ndimage.convolve(picture, kernel / kernel.sum()), atol=1e-3)


def test_gaussian_psf():
    picture = texture(40, 50)
    assert_allclose(
        blurred(picture, tr.GaussianPSF(fwhm=2.3548 * 1.3)), ndimage.gaussian_filter(picture, 1.3), atol=2e-3
    )


def test_each_pixel_is_formed_by_its_own_sigma():
    picture, steps = texture(40, 600), np.repeat([0.8, 2.3, 1.3], 200) * np.ones((40, 1))
    exact = sum((steps == sigma) * ndimage.gaussian_filter(picture, sigma) for sigma in np.unique(steps))
    assert_allclose(blurred(picture, tr.GaussianPSF(steps)), exact, atol=2e-3)
    ramp = np.interp(np.arange(600), [149.5, 449.5], [0.6, 2.4])
    result = blurred(picture, tr.GaussianPSF([[0.6, 2.4]]))
    for x in range(0, 600, 37):
        assert_allclose(result[:, x], ndimage.gaussian_filter(picture, ramp[x])[:, x], atol=0.3)


def test_a_grid_blends_between_cell_centres():
    picture = texture(60, 540)
    down = [np.interp(np.arange(60), [14.5, 44.5], unit) for unit in np.eye(2)]
    across = [np.interp(np.arange(540), [89.5, 269.5, 449.5], unit) for unit in np.eye(3)]
    exact = sum(
        np.outer(down[i], across[j]) * ndimage.convolve(picture, GRID[i, j] / GRID[i, j].sum())
        for i, j in np.ndindex(2, 3)
    )
    assert_allclose(blurred(picture, tr.PSFGrid(GRID)), exact, atol=1e-3)


@pytest.mark.parametrize(
    ("sensor", "recorded"),
    [
        (tr.LinearSensor(), 50),
        (FILM, 65.14 * np.log10(50) - 1),
        (tr.GammaSensor(2.2, 255), 255 * (50 / 255) ** (1 / 2.2)),
        (tr.SRGBSensor(255), 255 * (1.055 * (50 / 255) ** (1 / 2.4) - 0.055)),
    ],
)
def test_sensor_curves(sensor, recorded):
    assert sensor.record(np.array(50.0)) == pytest.approx(recorded)
    exposure = np.geomspace(0.01, 400, 50, dtype=np.float32)
    assert_allclose(sensor.expose(sensor.record(exposure)), exposure, rtol=1e-5)
    slope = np.gradient(sensor.expose(np.linspace(recorded - 0.01, recorded + 0.01, 3)), 0.01)[1]
    assert sensor.tangent(np.array(recorded), 0.1)[1] == pytest.approx(slope, rel=1e-4)
    assert np.isfinite(sensor.record(np.array([0, -5], np.float32))).all()


def test_noise_is_white_seeded_and_of_the_given_level():
    flat, model = np.full((2, 600, 600), 100.0), tr.Degradation([[1]], noise=3)
    noise = tr.degrade(flat, model) - 100
    assert noise.std() == pytest.approx(3, rel=0.01)
    for a, b in [(noise[0], noise[1]), (noise[0, :88], noise[0, 512:]), (noise, tr.degrade(flat, model, seed=1))]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.02
    assert_array_equal(tr.degrade(flat, model, tile=1) - 100, noise)


def test_prior_recovers_a_known_process():
    field, innovations = np.zeros((300, 300)), RANDOM.normal(0, 2, (300, 300))
    for y, x in np.ndindex(300, 299):
        field[y, x] = 0.5 * field[y, x - 1] + 0.3 * field[y - 1, x + 1] + innovations[y, x]
    prior = tr.ARPrior.fit(field + 7, support=[(0, 1), (1, 0), (1, -1)])
    assert_allclose([*prior.coefficients, prior.variance, prior.mean], [0.5, 0, 0.3, 4, 7], atol=0.08)
    again = tr.ARPrior.from_spectrum(prior.spectrum((64, 64)), 7, prior.support)
    assert_allclose([*again.coefficients, again.variance], [*prior.coefficients, prior.variance], atol=1e-4)
    assert len(tr.ARPrior.fit(photograph(), support=2).support) == 12


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tr.Degradation(np.zeros((3, 3))), "all zeros"),
        (lambda: tr.Degradation(np.full((3, 3), np.nan)), "NaN"),
        (lambda: tr.Degradation(np.ones(3)), "2 axes"),
        (lambda: tr.Degradation(np.fft.ifftshift(gaussian_taps(1.5))), "corner"),
        (lambda: tr.Degradation(np.ones((131, 131))), "limit is 129"),
        (lambda: tr.GaussianPSF(1e9), "limit is 129"),
        (lambda: tr.GaussianPSF(-1), "0 or more"),
        (lambda: tr.GaussianPSF(1, fwhm=2), "either"),
        (lambda: tr.Degradation([[1]], noise=-1), "0 or more"),
        (lambda: tr.Degradation([[1]], sensor="srgb"), "must be a sensor"),
        (lambda: tr.FilmSensor(0, 1), "alpha"),
        (lambda: tr.ARPrior.fit(photograph(), support=[(0, -1)]), "causal"),
        (lambda: tr.ARPrior.fit(np.ones((20, 20))), "flat"),
        (lambda: tr.degrade(photograph(), tr.Degradation([[1]])), "Give its level"),
    ],
)
def test_bad_models_are_refused_with_the_cause(make, cause):
    with pytest.raises(tr.InputError, match=cause):
        make()
