"""What `restore` does to pictures, and with the containers they come in."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pictures import FILM, LOPSIDED, gain_db, photograph, rms, texture
from skimage import data

import tilerestore as tr

MODEL = tr.Degradation(tr.GaussianPSF(1.2), sensor=FILM, noise=0.7, tolerance=0)
PSFS = [LOPSIDED, tr.GaussianPSF([[0.7, 2.0]]), tr.PSFGrid([[np.eye(5), np.eye(5)[::-1]]])]


@pytest.mark.parametrize("psf", PSFS, ids=["lopsided", "map", "grid"])
@pytest.mark.parametrize(("method", "least"), [("particle", 3), ("iterative", 3), ("wiener", 0.8)])
def test_methods_gain_on_inverting_the_curve(method, least, psf):
    truth, model = photograph(), MODEL.replace(psf=psf)
    scan = tr.degrade(truth, model)
    assert gain_db(truth, FILM.expose(scan), tr.restore(scan, model, method=method, domain="exposure")) > least


@pytest.mark.parametrize("method", ["particle", "iterative", "wiener", "bootstrap"])
def test_knowing_how_the_blur_changes_helps(method):
    truth, model = photograph(96, 128), MODEL.replace(psf=tr.PSFGrid([[np.eye(5), np.eye(5)[::-1]]]))
    scan = tr.degrade(truth, model)
    mirrored = model.replace(psf=tr.PSFGrid([[np.eye(5)[::-1], np.eye(5)]]))
    wrong, right = (tr.restore(scan, each, method=method, domain="exposure") for each in (mirrored, model))
    assert gain_db(truth, wrong, right) > (0.5 if method == "bootstrap" else 1)


def test_wiener_is_the_textbook_filter():
    truth, prior = texture(128, 128), tr.ARPrior.fit(texture(128, 128))
    model = tr.Degradation(LOPSIDED, noise=5)
    scan = tr.degrade(truth, model)
    transfer = np.fft.fft2(np.roll(np.pad(LOPSIDED, (0, 125)), (-1, -1), (0, 1)))
    gain = transfer.conj() / (np.abs(transfer) ** 2 + 25 / prior.spectrum((128, 128)))
    expected = np.fft.ifft2(gain * np.fft.fft2(scan - scan.mean())).real + scan.mean()
    assert_allclose(
        tr.restore(scan, model, method="wiener", prior=prior)[20:-20, 20:-20], expected[20:-20, 20:-20], atol=0.05
    )


def test_no_seams_at_lanes_or_blocks():
    truth, model = texture(1100, 1100), MODEL.replace(noise=0.1)
    error = np.square(tr.restore(tr.degrade(truth, model), model, domain="exposure") - truth)[8:-8, 8:-8]
    for profile in (error.mean(0), error.mean(1)):
        assert profile.max() < 1.3 * np.median(profile)
        assert profile[24::32].mean() < 1.03 * profile.mean()


def test_colour_is_restored_better_together():
    truth = data.astronaut()[30:190, 150:310].astype(np.float32)
    model = tr.Degradation(tr.GaussianPSF(1.0), noise=6)
    scan = tr.degrade(truth, model, channel_axis=-1)
    apart = np.stack([tr.restore(scan[..., c], model) for c in range(3)], axis=-1)
    assert gain_db(truth, apart, tr.restore(scan, model, channel_axis=-1)) > 0.5


def test_noise_is_estimated_when_left_out():
    truth = photograph(256, 256)
    scan = tr.degrade(truth, MODEL)
    given, estimated = (tr.restore(scan, model, domain="exposure") for model in (MODEL, MODEL.replace(noise="auto")))
    assert abs(gain_db(truth, given, estimated)) < 0.15


def test_domains_and_std():
    scan = tr.degrade(photograph(), MODEL)
    (exposure, exposure_std), (density, density_std) = (
        tr.restore(scan, MODEL, domain=d, return_std=True) for d in ("exposure", "input")
    )
    assert_allclose(FILM.record(exposure), density, atol=1e-3)
    assert np.median(density_std * exposure / exposure_std) == pytest.approx(65.14 / np.log(10), rel=0.03)
    assert_array_equal(tr.restore(scan, MODEL), density)


def test_seed_particles_and_prior_each_change_the_error_bars():
    scan = tr.degrade(photograph(64, 64), MODEL)
    usual = tr.restore(scan, MODEL, return_std=True)[1]
    for option in ({"seed": 1}, {"particles": 32}, {"prior": tr.ARPrior([(0, 1)], [0.9], 50, 100)}):
        assert 0 < rms(tr.restore(scan, MODEL, return_std=True, **option)[1], usual) < 0.5 * rms(usual)


def test_containers_come_back_as_they_went_in():
    scan = tr.degrade(np.stack([photograph(40, 50) * k for k in (1, 0.8, 0.5)], -1), MODEL, channel_axis=-1)
    kept = scan.copy()
    plain = tr.restore(scan, MODEL, channel_axis=-1)
    assert (type(plain), plain.dtype, plain.flags.c_contiguous) == (np.ndarray, np.float32, True)
    assert_array_equal(scan, kept)
    lazy = tr.restore(da.from_array(scan, 17), MODEL, channel_axis=2)
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy, plain)
    labelled = xr.DataArray(
        scan, {"band": list("rgb"), "x": np.arange(50) / 2}, ("y", "x", "band"), "plate", {"roll": 7}
    )
    xr.testing.assert_identical(tr.restore(labelled, MODEL), labelled.copy(data=plain))
    xr.testing.assert_identical(tr.restore(labelled.T, MODEL), labelled.copy(data=plain).T)


def test_leading_axes_are_independent_planes():
    scans = tr.degrade(np.stack([photograph(40, 50), texture(40, 50)]), MODEL)
    together = tr.restore(scans[None], MODEL, method="iterative")[0]
    assert_allclose(together, [tr.restore(scan, MODEL, method="iterative") for scan in scans], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"image": np.ones((20, 20, 3))}, "channel_axis"),
        ({"image": np.ones(20)}, "2 distinct axes"),
        ({"image": np.ones((0, 20))}, "empty"),
        ({"image": np.ones((20, 20), complex)}, "real numbers"),
        ({"channel_axis": 5}, "not an axis"),
        ({"model": [MODEL, MODEL]}, "2 models for 1"),
        ({"model": LOPSIDED}, "Wrap a PSF"),
        ({"method": "lucy"}, "one of particle"),
        ({"domain": "light"}, "one of input"),
        ({"method": "wiener", "particles": 5}, "no particles"),
        ({"method": "wiener", "return_std": True}, "no std"),
        ({"method": "iterative", "prior": tr.ARPrior([(0, 1)], [0.5], 1, 0)}, "no prior"),
        ({"particles": 10**9}, "from 2 to 256"),
        ({"method": "bootstrap", "strength": 0.5}, "no strength"),
        ({"keep_grain": 30}, "from 0 to 1"),
        ({"seed": -1}, "seed"),
        ({"exclude": np.ones((3, 3))}, "exclude has the shape"),
        ({"std_out": "std.zarr"}, "both out= and std_out="),
        ({"dtype": "uint8"}, "Give out= too"),
        ({"tile": 0}, "tile"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(options, cause):
    with pytest.raises(tr.InputError, match=cause):
        tr.restore(**{"image": np.ones((20, 20)), "model": MODEL} | options)
