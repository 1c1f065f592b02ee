"""Scans whose blur, grain and curve nobody measured."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pictures import gain_db, photograph, rms
from PIL import Image
from scipy import ndimage, special
from skimage import data

import tilerestore as tr
from tilerestore.estimation.spectrum import frequencies, widest_blur

PLATE = Path(__file__).parents[2] / "shared/data/film/scans/plate_m67.fits"
CAMERA = data.camera().astype(float)


def star_field(side=512, count=200):
    random, sky = np.random.default_rng(0), np.full((side, side), 100.0)
    sky[tuple(random.integers(0, side, (2, count)))] += 500 * (1 + random.pareto(2, count))
    return sky


def recorded(truth, psf=1.3, noise=2.0, **options):
    return tr.degrade(truth, tr.Degradation(tr.GaussianPSF(psf) if np.isscalar(psf) else psf, noise=noise, **options))


@pytest.mark.parametrize("grain", [0, 0.6, 0.9])
def test_noise_level_and_grain(grain):
    found = tr.estimate_noise(recorded(CAMERA, noise=tr.CorrelatedNoise(3.0, grain)))
    assert found.std == pytest.approx(3, rel=0.1)
    assert (found.grain.sigma if found.grain else 0) == pytest.approx(grain, abs=0.11)


def test_noise_that_follows_the_signal_in_each_channel():
    scan = np.stack([recorded(CAMERA, noise=noise) for noise in (tr.PoissonGaussianNoise(0.5, 1), 4.0)])
    found = tr.estimate_noise(scan, channel_axis=0)
    assert_allclose(np.sqrt(found.channels[0].variance(np.array([40.0, 180]))), np.sqrt([21, 91]), rtol=0.15)
    assert found.channels[1].levels == pytest.approx([4], rel=0.06)
    crop, model = scan[:, :128, :128], tr.Degradation(tr.GaussianPSF(1.3), noise=found)
    assert gain_db(CAMERA[:128, :128], crop, tr.restore(crop, model, channel_axis=0)) > 3


def test_grain_is_not_sharpened_as_if_it_were_detail():
    truth, model = photograph(), tr.Degradation(tr.GaussianPSF(1.2), noise=tr.CorrelatedNoise(6.0, 1.0))
    scan = tr.degrade(truth, model)
    assert gain_db(truth, tr.restore(scan, model.replace(noise=6)), tr.restore(scan, model)) > 0.5


Y, X = np.indices((200, 200)) - 100


@pytest.mark.parametrize("sigma", [1.0, 2.2])
@pytest.mark.parametrize(
    ("truth", "tolerance"),
    [(star_field(), 0.04), (50 + 150 * special.ndtr((X - 0.1 * Y) / 0.29), 0.07), (CAMERA, 0.2)],
    ids=["stars", "edge", "picture"],
)
def test_fwhm(truth, tolerance, sigma):
    film = tr.FilmSensor(65, -1)
    found = tr.estimate_psf(recorded(truth.clip(8), sigma, 0.4, sensor=film), sensor=film)
    assert isinstance(found, tr.GaussianPSF)
    assert found.fwhm == pytest.approx(2.355 * sigma, rel=tolerance)


def test_a_grid_only_where_the_blur_changes():
    found = tr.estimate_psf(recorded(star_field(), tr.GaussianPSF([[1.0, 1.7]])))
    assert isinstance(found, tr.PSFGrid)
    assert_allclose(np.sqrt(found.covariances[2, [0, -1], 0]), [1.0, 1.7], rtol=0.1)


@pytest.mark.parametrize("image", [np.random.default_rng(0).normal(size=(300, 300)), np.ones((300, 300)), Y * 1.0])
def test_where_the_blur_cannot_be_told_it_says_so(image):
    with pytest.raises(tr.InputError, match="--psf"):
        tr.estimate_psf(image)


def test_estimating_reads_as_little_of_a_huge_scan_as_of_a_large_one():
    piece, counts = recorded(star_field()), []

    def chunk(block_id):
        counts[-1] += 1
        return piece

    for side in (20, 200):
        counts.append(0)
        scan = da.map_blocks(chunk, chunks=((512,) * side,) * 2, meta=np.empty((0, 0), np.float32))
        assert (tr.estimate_psf(scan).fwhm, tr.estimate_noise(scan).std) == pytest.approx((3.06, 2), rel=0.05)
    assert max(counts) <= 4 * (16 + 25)


def test_a_softly_saturated_plate_keeps_solid_stars_and_a_clean_sky(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = star_field()
    truth[40::80, 40::80] = 60000
    light = ndimage.gaussian_filter(truth, 1.1)
    plate = np.where(light > 700, 700 + 200 * np.tanh((light - 700) / 200), light)
    tifffile.imwrite("plate.tif", recorded(plate, 0, tr.CorrelatedNoise(3.0, 0.6)))
    found = json.loads(cli("estimate", "plate.tif", "--json")[1])
    assert (found["fwhm"], found["noise"][0]) == pytest.approx((2.59, 3), rel=0.08)
    assert Path("plate.model.png").exists()
    assert cli("restore", "plate.tif", "auto.tif", "--psf", "auto", "--preview", "preview.png")[0] == 0
    assert Image.open("preview.png").size == (1600, 840)
    result = tifffile.imread("auto.tif")
    assert result.min() > 100 - 4 * 3
    assert result[40::80, 40::80].min() > 880
    Path("job.toml").write_text(
        'inputs = "plate.tif"\noutput = "saved.tif"\nsettle = 0\n[[steps]]\ndo = "restore"\nmodel = "plate.model.toml"'
    )
    assert cli("run", "job.toml")[0] == 0
    assert rms(tifffile.imread("saved.tif"), result) < 0.3


@pytest.mark.skipif(not PLATE.exists(), reason="needs the sample plate")
def test_a_real_plate():
    assert 1.9 < tr.estimate_psf(PLATE).fwhm < 2.3
    assert 160 < tr.estimate_noise(PLATE).std < 215


@pytest.mark.parametrize("curve", [0.6, tr.CurveSensor([0.01, 0.1, 1, 10, 100], [0.2, 0.3, 0.9, 1.5, 1.9])])
def test_scanned_film_is_one_invertible_sensor(curve):
    film = tr.ScannedFilm(curve, 200, tr.SRGBSensor(255))
    values = np.linspace(-5, 255, 53)
    assert_allclose(film.record(film.expose(values)), values, atol=0.3)
    assert film.record(np.array(film.unexposed)) == pytest.approx(200, abs=0.1)
    assert np.all(np.diff(film.expose(values)) < 0)


def test_a_negative_becomes_a_positive(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    srgb, positive, base = tr.SRGBSensor(255), np.tile(data.astronaut(), (2, 2, 1)), [223, 137, 72]
    light = np.pad(
        1 + srgb.expose(positive * 1.0) * [0.12, 0.08, 0.15], ((60, 60), (60, 60), (0, 0)), constant_values=1
    )
    models = [tr.Degradation(tr.GaussianPSF(0.8), sensor=tr.ScannedFilm(0.6, each, srgb), noise=0.7) for each in base]
    negative = np.pad(tr.degrade(light, models, channel_axis=-1).round().astype(np.uint8), ((0, 0), (80, 80), (0, 0)))
    tifffile.imwrite("negative.tif", negative)
    assert_allclose(tr.estimate_film_base("negative.tif"), base, atol=2)
    options = ["--psf", "sigma:0.8", "--noise", 0.7, "--sensor", "srgb", "--film", "gamma:0.6", "--domain", "display"]
    options += ["--method", "wiener"]
    for name, more in {
        "a": [],
        "b": ["--tile", 4096],
        "c": ["--film-base", "region:100,10,40,30"],
        "d": ["--exposure", 1],
    }.items():
        assert cli("restore", "negative.tif", f"{name}.png", *options, *more)[0] == 0
    a, b, c, d = (np.asarray(Image.open(f"{name}.png"))[60:-60, 140:-140] for name in "abcd")
    assert_array_equal(a, b)
    assert rms(a, c) < 3
    assert d.mean() > a.mean() + 15
    assert np.corrcoef(a.ravel(), positive.ravel())[0, 1] > 0.93
    assert tr.open_image("a.png").attrs["colour_space"] == "srgb"


def test_the_spectrum_bounds_the_blur_from_above():
    white = np.fft.fft2(np.random.default_rng(0).normal(size=(256, 256)))
    scene = 20 * np.fft.ifft2(white / frequencies((256, 256))).real
    for sigma in (1.0, 2.0):
        scan = tr.degrade(scene, tr.Degradation(tr.GaussianPSF(sigma), noise=0.1))
        assert sigma < widest_blur(scan[None], 0.01) < 1.5 * sigma
