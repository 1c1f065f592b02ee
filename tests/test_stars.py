"""Results that can be measured: light is kept, and samples give the error of a sum."""

import json

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from pictures import photograph, texture
from scipy import ndimage
from skimage import data

import tilerestore as tr
from tilerestore.restoration import particle

Y, X = np.indices((300, 300))
PLACES = 25 + 50 * np.indices((6, 6)).reshape(2, -1).T + np.random.default_rng(0).uniform(-3, 3, (36, 2))
PEAKS = np.random.default_rng(1).permutation(np.geomspace(300, 30000, 36))
EXACT = tr.Degradation(tr.GaussianPSF(1.2), noise=4, tolerance=0)


def star_field(core=2.6, beta=3.0):
    light = 300 + sum(p * (1 + ((Y - y) ** 2 + (X - x) ** 2) / core**2) ** -beta for p, (y, x) in zip(PEAKS, PLACES))
    return np.random.default_rng(2).poisson(light).astype(np.float32)


def fluxes(image, radius=12):
    return np.array([(image - 300)[np.hypot(Y - y, X - x) < radius].sum() for y, x in PLACES])


def test_stars_get_narrower_and_keep_their_light_without_rings():
    result, bright = tr.restore(scan := star_field()), PEAKS > 2000
    assert_allclose(fluxes(result)[bright], fluxes(scan)[bright], rtol=0.02)
    assert np.median(fluxes(result, 1.5) / fluxes(scan, 1.5)) > 1.4
    assert result.min() > 300 - 1.5 * 300**0.5


def test_the_psf_has_each_channels_width_and_wings():
    found = tr.estimate_psf(np.stack([star_field(core) for core in (2.6, 3.4)]), channel_axis=0)
    assert_allclose(
        [each.fwhm for each in found.channels], 2 * np.sqrt(2 ** (1 / 3) - 1) * np.array([2.6, 3.4]), rtol=0.05
    )
    assert 2.5 <= found.channels[0].beta <= 3.5


def test_bright_stars_do_not_clip_and_few_counts_are_not_rounded_away(cli, tmp_path):
    fits.writeto(tmp_path / "stars.fits", star_field().astype(np.int16))
    assert json.loads(cli("restore", tmp_path / "stars.fits", tmp_path / "a.fits", "--json")[1])["clipped"] == 0
    assert fits.getdata(tmp_path / "a.fits").max() > 2**15
    counts = np.random.default_rng(0).poisson(0.2, (128, 128)).astype(np.uint8)
    stored = tr.restore(counts, tr.Degradation(tr.GaussianPSF(1.5)), out=tmp_path / "b.tif", dtype="uint8")
    assert int(stored.values.sum()) == pytest.approx(int(counts.sum()), rel=0.04)


@pytest.mark.parametrize("method", ["particle", "iterative", "wiener"])
def test_light_is_kept_locally(method):
    model = tr.Degradation(tr.GaussianPSF(1.2), noise=2)
    scan = tr.degrade(photograph(), model)
    again = ndimage.gaussian_filter(tr.restore(scan, model, method=method), 1.2)
    assert np.abs(ndimage.gaussian_filter(again - scan, 6)).max() < 0.5


def test_samples_have_the_results_mean_and_spread_in_any_container(cli, tmp_path):
    scan = tr.degrade(photograph(70, 90), EXACT)
    draws, (mean, std) = tr.sample(scan, EXACT), tr.restore(scan, EXACT, return_std=True)
    assert_allclose([draws.mean(0), draws.std(0, ddof=1)], [mean, std], atol=2e-3)
    assert_array_equal(tr.sample(da.from_array(scan, 33), EXACT), draws)
    assert_array_equal(tr.sample(scan, EXACT, out=tmp_path / "python.zarr"), draws)
    labelled = tr.sample(xr.DataArray(scan.T, {"x": np.arange(90) / 2}, ("x", "y")), EXACT, samples=5)
    assert (labelled.dims, labelled.x[1]) == (("sample", "x", "y"), 0.5)
    assert_array_equal(labelled, draws[:5].mT)
    tr.save_image(scan, tmp_path / "in.tif")
    options = ["--psf", "sigma:1.2", "--noise", 4, "--tolerance", 0, "--samples", tmp_path / "samples.tif"]
    assert cli("restore", tmp_path / "in.tif", tmp_path / "out.tif", *options)[0] == 0
    assert_array_equal(tr.open_image(tmp_path / "samples.tif"), draws)
    assert not np.allclose(tr.sample(scan, EXACT, seed=1), draws, atol=0.1)


def test_the_tolerance_widens_the_error_bars():
    scan = tr.degrade(photograph(), model := EXACT.replace(noise=1))
    exact, doubtful = (tr.restore(scan, model.replace(tolerance=each), return_std=True)[1] for each in (0, 0.3))
    assert doubtful.mean() > 1.1 * exact.mean()


def test_a_wide_psf_has_no_samples():
    with pytest.raises(tr.InputError, match="too wide for samples"):
        tr.sample(photograph(), EXACT.replace(psf=tr.DiscPSF(9)))


def box_spreads(truth):
    """Return the samples' variance of each 6 px box's sum, and its squared error."""
    errors = ndimage.uniform_filter(tr.sample(tr.degrade(truth, EXACT), EXACT) - truth, (1, 6, 6))
    return errors.var(0, ddof=1), errors.mean(0) ** 2


def test_a_sum_across_a_strips_border_needs_the_particles_that_are_handed_down(monkeypatch):
    def at_the_border():
        variance, squared = box_spreads(texture(560, 1500))
        covered = squared < 1.75**2 * variance
        return variance[512].mean() / variance[490:505].mean(), covered[512].mean() - covered[20:505].mean()

    ratio, coverage = at_the_border()
    assert (ratio, coverage) == (pytest.approx(1, abs=0.08), pytest.approx(0, abs=0.04))
    scan = particle.Filter.scan
    monkeypatch.setattr(
        particle.Filter,
        "scan",
        lambda *given: scan(
            *given[:-3], [k + 1 for k in given[-3]] if given[-2] is not None else given[-3], None, given[-1]
        ),
    )
    assert abs(at_the_border()[0] - 1) > 0.2


def test_a_sum_across_lanes_and_blocks_has_the_spread_that_it_has_elsewhere():
    variance, _ = box_spreads(texture(200, 600))
    usual = variance[:, 16::32].mean()
    assert variance[:, 32::32].mean() == pytest.approx(usual, rel=0.08)
    assert variance[:, 512].mean() == pytest.approx(usual, rel=0.2)


def test_a_job_writes_samples(cli, tmp_path):
    scan = tr.save_image(photograph(60, 80), tmp_path / "in.tif")
    (tmp_path / "job.toml").write_text(
        'inputs = "in.tif"\noutput = "out.tif"\nsamples = "all.zarr"\nsettle = 0\n'
        '[[steps]]\ndo = "restore"\npsf = "sigma:1.2"\nnoise = 4\ntolerance = 0\n'
    )
    assert [tr.run_job(tmp_path / "job.toml")["counts"] for _ in range(2)] == [{"done": 1}, {"skipped": 1}]
    assert_array_equal(tr.open_image(tmp_path / "all.zarr"), tr.sample(scan, EXACT))


def test_a_stars_error_bar_is_its_photon_noise():
    scan = star_field()
    errors = np.std([fluxes(each, 8) for each in tr.sample(scan, samples=32)], 0, ddof=1)
    photons = np.sqrt(fluxes(scan + 300, 8))
    assert np.all((errors > 0.5 * photons) & (errors < 2.5 * photons))


@pytest.mark.parametrize("psf", ["auto", "sigma:1"])
@pytest.mark.parametrize("starry", [True, False])
def test_dust_on_a_negative_is_not_taken_for_stars(cli, tmp_path, starry, psf):
    random = np.random.default_rng(0)
    light = star_field() if starry else ndimage.gaussian_filter(data.camera() * 240.0 + 2000, 1)
    clear = 1 - 0.8 * ndimage.maximum_filter(random.random(light.shape) < 1e-4, 3)
    negative = 4e4 * (light / light.min()) ** -0.5 * clear + random.normal(0, 30, light.shape)
    tr.save_image(negative.astype(np.uint16), tmp_path / "in.tif")
    printed = cli("restore", tmp_path / "in.tif", tmp_path / "out.tif", "--film", "gamma:0.5", "--psf", psf, "--json")[
        1
    ]
    assert "clipped" in json.loads(printed)
    assert ("keeps its light" in printed) == starry
    assert starry or "unsaturated stars" not in printed
