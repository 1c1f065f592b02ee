"""Saturation, holes, odd noise, wide PSFs and units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import FILM, gain_db, photograph, rms, texture
from scipy import ndimage
from skimage import data

import tilerestore as tr

BLUR = tr.GaussianPSF(1.2)
MODEL = tr.Degradation(BLUR, noise=2.0, tolerance=0)


def shake(side, seed=0):
    """Return a random camera path that fills a kernel."""
    path = ndimage.gaussian_filter1d(np.random.default_rng(seed).normal(size=(2, 2000)), 150).cumsum(1)
    path = (path - path.min(1, keepdims=True)) / np.ptp(path, axis=1, keepdims=True) * (side - 3) + 1
    return ndimage.gaussian_filter(np.histogram2d(*path, np.arange(side + 1) - 0.5)[0], 0.5)


@pytest.mark.parametrize("method", ["particle", "iterative", "wiener"])
def test_any_units_give_the_same_picture(method):
    scan = np.rint(tr.degrade(photograph(96, 96), MODEL)).clip(0, 254)
    usual = tr.restore(scan.astype(np.uint8), MODEL, method=method)
    for scale, dtype in ((257, np.uint16), (1 / 255, np.float32), (1e-15, np.float64), (1e12, np.float32)):
        result = tr.restore((scan * scale).astype(dtype), MODEL.replace(noise=2 * scale), method=method)
        assert_allclose(result / scale, usual, atol=0.05)


@pytest.mark.parametrize("method", ["particle", "bootstrap"])
@pytest.mark.parametrize(
    "noise",
    [tr.PoissonGaussianNoise(3.0, 1.0), tr.MultiplicativeNoise(0.12), tr.HeavyTailedNoise(3.0)],
    ids=["poisson", "multiplicative", "heavy-tailed"],
)
def test_the_matching_noise_model_beats_the_gaussian(method, noise):
    truth = data.cell()[300:428, 380:508].astype(float)
    model = tr.Degradation(tr.GaussianPSF(0.8), noise=noise, tolerance=0)
    scan = tr.degrade(truth, model)
    levels = {rms(scan, tr.degrade(truth, model.replace(noise=0)))} | ({noise.std} if noise.law.outliers else set())
    options = {"prior": tr.ARPrior.fit(truth), "particles": 100} if method == "bootstrap" else {}
    matched = tr.restore(scan, model, method=method, **options)
    for level in levels:
        assert gain_db(truth, tr.restore(scan, model.replace(noise=level), method=method, **options), matched) > 0.1


def test_one_percent_of_outliers():
    truth = photograph()
    scan, random = tr.degrade(truth, MODEL), np.random.default_rng(0)
    dusty = np.where(random.random(scan.shape) < 0.01, random.choice([0, 255], scan.shape), scan)
    robust = tr.restore(dusty, MODEL.replace(noise=tr.HeavyTailedNoise(2.0)))
    assert gain_db(truth, dusty, robust) > 2
    assert gain_db(truth, tr.restore(dusty, MODEL), robust) > 2
    assert gain_db(truth, robust, tr.restore(scan, MODEL)) < 0.5


@pytest.mark.parametrize(("sigma", "noise"), [(0.6, 1.0), (1.2, 6.0), (3.0, 1.0)])
def test_error_bars_hold_and_follow_the_error(sigma, noise):
    truth, model = (
        data.coffee()[40:240, 200:400, 1].astype(float),
        MODEL.replace(psf=tr.GaussianPSF(sigma), noise=noise),
    )
    result, std = tr.restore(tr.degrade(truth, model), model, return_std=True)
    assert 0.8 < np.mean(np.abs(result - truth) < 1.645 * std) < 0.97
    assert np.corrcoef(np.abs(result - truth).ravel(), std.ravel())[0, 1] > 0.2


def test_error_bars_widen_where_less_is_known():
    truth, model = texture(128, 256), MODEL.replace(psf=tr.GaussianPSF([[0.7, 0.7, 2.5, 2.5]]), saturation=220)
    truth[20:34, 20:34] = 400
    exclude = np.zeros(truth.shape, bool)
    exclude[80:92, 40:52] = True
    _, std = tr.restore(tr.degrade(truth, model), model, exclude=exclude, return_std=True)
    usual = np.median(std[:, :90])
    assert min(std[24:30, 24:30].min(), std[83:89, 43:49].min(), np.median(std[:, 170:])) > 2 * usual


@pytest.mark.parametrize("bad", [np.nan, np.inf, -3.4e38, 1e6])
def test_a_bad_pixel_affects_only_its_neighbourhood(bad):
    scan = tr.degrade(photograph(), MODEL)
    spoilt = scan.copy()
    spoilt[60, 60] = bad
    clean, result = tr.restore(scan, MODEL), tr.restore(spoilt, MODEL)
    assert np.isfinite(result).all()
    assert np.abs(result - clean)[:, 125:].max() < 0.05
    assert bad == 1e6 or rms(result[55:65, 55:65], clean[55:65, 55:65]) < 1.5


@pytest.mark.parametrize("method", ["particle", "iterative", "wiener", "bootstrap"])
def test_excluded_pixels_are_never_read(method):
    scan, exclude = tr.degrade(photograph(64, 64), MODEL), np.zeros((64, 64), bool)
    exclude[:, 30:33] = True
    first, second = (
        tr.restore(np.where(exclude, value, scan), MODEL, exclude=exclude, method=method) for value in (0, 1e4)
    )
    assert_array_equal(first, second)
    assert rms(first[exclude], photograph(64, 64)[exclude]) < 30


def test_no_data_stays_no_data_and_does_not_ring(tmp_path):
    import xarray as xr

    scan = tr.degrade(np.full((64, 64), 200.0), MODEL)
    scan[:, :20] = -9999
    result, std = tr.restore(xr.DataArray(scan, dims=("y", "x"), attrs={"nodata": -9999}), MODEL, return_std=True)
    assert (result[:, :20] == -9999).all()
    assert std[:, :20].isnull().all()
    assert np.abs(result[:, 20:] - 200).max() < 3


def test_a_plane_with_no_usable_pixel_gives_finite_values():
    assert np.isfinite(tr.restore(np.stack([np.full((30, 30), np.nan), texture(30, 30)]), MODEL, return_std=True)).all()


def test_saturation_is_a_bound():
    truth, model = photograph() * 1.3, tr.Degradation(shake(11), noise=1.5, saturation=230)
    scan = tr.degrade(truth, model)
    as_bound, as_value = (tr.restore(scan, each) for each in (model, model.replace(saturation=None)))
    assert gain_db(truth, as_value, as_bound) > 1
    assert as_bound[scan >= 230].mean() > 235


@pytest.mark.parametrize("side", [27, 129])
def test_wide_psfs_are_stable_and_the_record_says_what_was_done(side, tmp_path):
    truth, model = photograph(400, 400), tr.Degradation(shake(side), noise=1.0, tolerance=0)
    inner = np.s_[side // 2 : -side // 2, side // 2 : -side // 2]
    scan, truth = tr.degrade(truth, model)[inner], truth[inner]  # Open borders: what lay beyond them is blurred in.
    result = tr.restore(scan, model, out=tmp_path / "out.zarr")
    assert gain_db(truth, scan, result) > 3
    assert gain_db(truth, tr.restore(scan, model, method="iterative"), result) > -0.05
    assert result.attrs["tilerestore"]["used"]["particles"].startswith("not used")


def test_each_channel_has_its_own_model():
    truth = data.astronaut()[30:160, 160:290].clip(8).astype(float)
    models = [
        MODEL,
        tr.Degradation(shake(9), sensor=FILM, noise=0.4),
        tr.Degradation([[1, 1, 1]], noise=tr.PoissonGaussianNoise(0.2)),
    ]
    scan = tr.degrade(truth, models, channel_axis=-1)
    together = tr.restore(scan, models, channel_axis=-1, domain="exposure")
    for c, model in enumerate(models):
        assert gain_db(truth[..., c], tr.restore(scan[..., c], model, domain="exposure"), together[..., c]) > -0.1


LOGS = np.linspace(-3, 1, 41)
S_CURVE = 0.2 + 2 / (1 + np.exp(-2.5 * (LOGS + 1)))
S_CURVE[:6], S_CURVE[3], S_CURVE[-2] = 0.24, 0.23, 2.21


@pytest.mark.parametrize("density", [S_CURVE, 3 - S_CURVE], ids=["negative", "reversal"])
def test_a_measured_curve_with_a_flat_toe_and_a_wobble(density):
    sensor = tr.CurveSensor(10**LOGS, density)
    assert_allclose(sensor.record(10**LOGS), density, atol=0.02)
    beyond = np.linspace(0, 3.2, 99, dtype=np.float32)
    assert_allclose(sensor.record(sensor.expose(beyond)), beyond, atol=2e-3)
    assert sensor.expose(beyond).dtype == np.float32
    truth, model = (photograph() / 255) ** 2.2, tr.Degradation(BLUR, sensor=sensor, noise=0.02)
    scan = tr.degrade(truth, model)
    assert gain_db(truth, sensor.expose(scan), tr.restore(scan, model, domain="exposure")) > 3
    assert gain_db(sensor.record(truth), scan, tr.restore(scan, model)) > 1


def test_a_curve_that_turns_back_is_refused():
    with pytest.raises(tr.InputError, match="turns back near exposure"):
        tr.CurveSensor([1, 2, 3, 4], [0, 2, 1, 1.2])


def test_models_for_each_channel_on_the_command_line(cli, tmp_path):
    np.savetxt(tmp_path / "film.csv", np.column_stack([LOGS, S_CURVE]), delimiter=",")
    tr.save_image(np.stack([texture(40, 40) / 100] * 2), tmp_path / "in.tif", channel_axis=0)
    options = ["--psf", "sigma:1", "--psf", "fwhm:3", "--sensor", tmp_path / "film.csv", "--noise", "outliers:0.02"]
    status, summary, _ = cli("restore", tmp_path / "in.tif", tmp_path / "out.tif", *options)
    assert status == 0
    for fact in ("sigma=1); GaussianPSF(sigma=1.27", "CurveSensor(41 points", "HeavyTailedNoise"):
        assert fact in summary


@pytest.mark.parametrize("sigmas", [[1.8, 2.6], [1.0, 2.0], [0.8, 2.3]])
def test_a_changing_blur_with_almost_no_noise_stays_stable(sigmas):
    truth, model = (
        data.astronaut()[:384, :, 1].astype(float),
        tr.Degradation(tr.GaussianPSF([sigmas]), noise=0.02, tolerance=0),
    )
    scan = tr.degrade(truth, model)
    assert rms(tr.restore(scan, model, method="iterative"), truth) < 0.5 * rms(scan, truth)


def test_a_noisy_channel_does_not_spoil_a_clean_one():
    truth = data.astronaut()[30:160, 160:290].astype(float)
    models = [tr.Degradation(BLUR, noise=noise) for noise in (2, 1, 6)]
    scan = tr.degrade(truth, models, channel_axis=-1)
    together = tr.restore(scan, models, channel_axis=-1)
    gains = [gain_db(truth[..., c], tr.restore(scan[..., c], models[c]), together[..., c]) for c in range(3)]
    assert min(gains) > -0.3
    assert np.mean(gains) > 0.5
