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
from tilerestore.estimation.beads import cleaned
from tilerestore.model.psf import EllipticalPSF, KernelPSF

PLATE = Path(__file__).parents[2] / "shared/data/film/scans/plate_m67.fits"
CAMERA = data.camera().astype(float)


def star_field(side=512, count=200):
    random, sky = np.random.default_rng(0), np.full((side, side), 100.0)
    sky[tuple(random.integers(0, side, (2, count)))] += 500 * (1 + random.pareto(2, count))
    return sky


def recorded(truth, psf=1.3, noise=2.0, **options):
    return tr.degrade(
        truth, tr.Degradation(tr.GaussianPSF(psf) if isinstance(psf, int | float) else psf, noise=noise, **options)
    )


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
    truth, model = photograph(), tr.Degradation(tr.GaussianPSF(1.2), noise=tr.CorrelatedNoise(6.0, 1.0), tolerance=0)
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
def test_where_the_blur_cannot_be_told_it_says_so(image, cli, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", image)
    assert "only denoised" in cli("restore", tmp_path / "in.tif", tmp_path / "out.tif")[1]
    assert tr.estimate_psf(image).fwhm == 0


def test_a_sharp_picture_is_only_denoised():
    scan = recorded(truth := data.coins() * 1.0, "none", 4.0)
    assert tr.estimate_psf(scan).fwhm == 0
    assert gain_db(truth, scan, tr.restore(scan)) > 0.5


@pytest.mark.parametrize(
    "psf", [tr.DiscPSF(4.5), tr.DiscPSF(22), tr.MotionPSF(15, 30), tr.MotionPSF(31, 110)], ids=repr
)
def test_discs_and_streaks(psf):
    found = tr.estimate_psf(recorded(data.astronaut()[..., 1] * 1.0, psf, 1.0))
    assert type(found) is type(psf)
    assert_allclose(*(np.float64(each.text.partition(":")[2].split(",")) for each in (found, psf)), rtol=0.04)


def test_a_regular_pattern_is_not_taken_for_a_streak():
    studs = 60 + 120 * (np.hypot(Y % 50 - 25, X % 70 - 35) < 14) + 30 * (X > 40)
    assert not isinstance(tr.estimate_psf(recorded(np.tile(studs, (2, 2)) * 1.0, 1.0)), tr.MotionPSF)


def test_an_ellipse():
    found = tr.estimate_psf(recorded(CAMERA, EllipticalPSF([[[2.5, 1.7, 2.5]]])))
    assert found.covariances[0, 0, 1] > 0.6


def test_blur_that_changes_becomes_a_map_and_sharp_parts_stay(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = np.tile(data.coins()[:300, :250], 2) * 1.0
    scan = recorded(truth, tr.GaussianPSF([[0.8, 0.8, 0.8, 3, 3, 3]]))
    result = tr.restore(scan)
    assert gain_db(truth[:, :170], scan[:, :170], result[:, :170]) > -0.5
    assert gain_db(truth[:, 330:], scan[:, 330:], result[:, 330:]) > 0.7
    tifffile.imwrite("in.tif", scan)
    assert (
        cli("estimate", "in.tif", "model.toml")[0] == cli("restore", "in.tif", "a.tif", "--model", "model.toml")[0] == 0
    )
    assert_allclose(tifffile.imread("a.tif"), result, atol=0.05)


def test_a_large_picture_gets_a_map_only_where_its_blur_changes():
    truth = np.tile(data.coins()[:300, :350], (4, 5)) * 1.0
    assert len(tr.estimate_psf(recorded(truth, 1.5)).kernels) == 1
    sigma = tr.estimate_psf(recorded(truth, tr.GaussianPSF([[0.9, 0.9, 0.9, 2.5, 2.5, 2.5]]))).sigma
    half = sigma.shape[1] // 2
    assert sigma[:, : half - 1].max() < 1.2
    assert 1.8 < np.median(sigma[:, half + 1 :]) < 2.8


def test_channels_that_differ():
    scan = np.stack([recorded(CAMERA, sigma) for sigma in (1.0, 1.0, 2.2)])
    red, _, blue = tr.estimate_psf(scan, channel_axis=0).channels
    assert blue.fwhm > 1.5 * red.fwhm


def test_a_bead_is_cleaned_and_a_shake_is_left_alone(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("in.tif", scan := recorded(photograph(), 1.5))
    spot = np.exp(-(np.square(Y[86:116, 86:116] - 3) + np.square(X[86:116, 86:116] + 1)) / (2 * 1.5**2))
    np.save("bead.npy", 100 + 3000 * spot + np.random.default_rng(0).normal(0, 3, spot.shape))
    summary = cli("restore", "in.tif", "out.tif", "--psf", "bead.npy")[1]
    assert ("background that held" in summary, "to the centre" in summary) == (True, True)
    assert rms(tifffile.imread("out.tif"), tr.restore(scan, tr.Degradation(tr.GaussianPSF(1.5)))) < 0.7
    wings = 1 / (1 + Y[93:108, 93:108] ** 2 + X[93:108, 93:108] ** 2)
    for kernel in (np.pad(np.eye(7), [(1, 7), (2, 6)]), np.ones((9, 9)), wings):
        assert cleaned(KernelPSF(kernel))[1] == []


@pytest.mark.parametrize(
    ("text", "psf"),
    [
        ("disc:2.5", tr.DiscPSF(2.5)),
        ("Moffat: 3, 2", tr.MoffatPSF(3, 2)),
        ("motion:7,30", tr.MotionPSF(7, 30)),
        ("none", "none"),
    ],
)
def test_named_psfs(text, psf, cli, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", point := np.pad(np.float32([[1]]), 20))
    cli("degrade", tmp_path / "in.tif", tmp_path / "out.tif", "--psf", text)
    spread = tifffile.imread(tmp_path / "out.tif")
    assert_array_equal(spread, recorded(point, psf, 0))
    half = {"disc": 2.5**2 * np.pi, "Moffat": 9, "motion": 7, "none": 1}[text.partition(":")[0]]
    assert np.sum(spread > 0.48 * spread.max()) == pytest.approx(half, rel=0.3)
    assert "motion" not in text or spread[18, 23] > spread[22, 23]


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
