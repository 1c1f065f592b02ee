"""Kinds of fault that users of similar tools reported, each named after its tracker's entry."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import FILM, LOPSIDED, gain_db, photograph, rms, texture
from scipy import ndimage

import tilerestore as tr
from tilerestore.kernels.filters import gaussian_taps

MODEL = tr.Degradation(tr.GaussianPSF(1.2), noise=1.0)
METHODS = ["particle", "iterative", "wiener", "bootstrap"]


def test_regularizepsf_47_no_step_at_cell_or_tile_borders():
    random, sky = np.random.default_rng(0), 100 + np.add.outer(np.arange(600), np.arange(600)) / 20
    stars = np.zeros(sky.shape)
    stars[tuple(random.integers(0, 600, (2, 120)))] = 3000
    kernels = [
        [np.pad(t, (17 - len(t)) // 2) for t in map(gaussian_taps, row)] for row in np.linspace(1, 2, 9).reshape(3, 3)
    ]
    model = MODEL.replace(psf=tr.PSFGrid(kernels))
    error = tr.restore(tr.degrade(sky + stars, model), model, tile=512) - sky
    error[ndimage.maximum_filter(stars, 21) > 0] = np.nan
    for axis in (0, 1):
        steps = np.nanmean(np.abs(np.diff(error, axis=axis)), axis=1 - axis)
        borders = np.array([99, 199, 299, 399, 499, 511])
        assert np.all(steps[borders] < 1.2 * np.maximum(steps[borders - 2], steps[borders + 2]))


def test_sentinel2_superresolution_13_tiles_and_workers_change_no_bit():
    scan = tr.degrade(texture(1200, 1028), MODEL)
    assert tr.restore(scan, MODEL, tile=64, dry_run=True).tasks == 9
    first, *others = (tr.restore(scan, MODEL, tile=tile, workers=n) for tile, n in ((64, 4), (1000, 2), (5000, 1)))
    assert_array_equal(others, [first, first])


@pytest.mark.parametrize("method", ["particle", "iterative"])
@pytest.mark.parametrize("slope", [0, 1])
def test_scikit_image_3859_the_border_is_no_worse(method, slope):
    scene = 60 + slope * np.add.outer(np.arange(136.0), np.arange(136.0) / 3)
    model = MODEL.replace(psf=np.triu(np.ones((9, 9))))
    error = tr.restore(tr.degrade(scene, model)[4:-4, 4:-4], model, method=method) - scene[4:-4, 4:-4]
    border = np.pad(np.zeros((120, 120), bool), 4, constant_values=True)
    assert rms(error[border]) < rms(error[~border]) + 0.5


@pytest.mark.parametrize("method", METHODS)
def test_scikit_image_4378_runs_of_zeros_stay_finite(method):
    picture, model = np.pad(photograph(40, 100), ((0, 0), (600, 0))), MODEL.replace(sensor=FILM)
    options = {"particles": 8} if method == "bootstrap" else {}
    for scan in (tr.degrade(picture, model), picture, 0 * picture):
        for domain in ("input", "exposure"):
            assert np.isfinite(tr.restore(scan, model, method=method, domain=domain, tile=512, **options)).all()


@pytest.mark.parametrize("method", METHODS)
def test_starfish_497_a_wrong_noise_level_does_not_diverge(method):
    scan = tr.degrade(photograph(64, 64), MODEL.replace(noise=5))
    scan[30, 30] = 2000
    result = tr.restore(scan, MODEL.replace(noise=0.005), method=method)
    assert np.abs(result).max() < 100 * scan.max()
    assert abs(result.mean() - scan.mean()) < 0.3 * scan.mean()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_pybm3d_13_overshoot_is_clipped_and_counted(dtype, tmp_path):
    top = np.iinfo(dtype).max
    step, model = np.repeat([[0, top]], 32, 1).repeat(32, 0).astype(dtype), MODEL.replace(noise=top / 255)
    floats = np.rint(tr.restore(step, model))
    stored = tr.restore(step, model, out=tmp_path / "out.tif", dtype=dtype)
    assert_array_equal(stored, floats.clip(0, top))
    assert stored.attrs["tilerestore"]["clipped"] == np.sum((floats < 0) | (floats > top)) > 0


def test_regularizepsf_241_a_saturated_star_has_no_ring():
    radius = np.hypot(*np.indices((96, 96)) - 48)
    truth, model = 20 + 2550 * 1.64 * np.exp(-(radius**2) / (2 * 1.5**2)), MODEL.replace(saturation=255)
    result, std = tr.restore(tr.degrade(truth, model), model, return_std=True)
    assert result[radius < 2.5].min() > 255
    assert result[radius < 20].min() > 20 - 5
    assert std[48, 48] > 10 * np.median(std)


@pytest.mark.parametrize("shape", [(4, 4), (5, 5), (4, 5)])
def test_ip_diffim_147_an_even_psf_does_not_shift_the_picture(shape):
    point, model = (
        np.pad([[1000.0]], 20),
        tr.Degradation(np.outer(*(np.hanning(n + 2)[1:-1] for n in shape)), noise=0.1),
    )
    result = tr.restore(
        ndimage.convolve(point, np.outer(*(np.hanning(n + 2)[1:-1] / (n + 1) * 2 for n in shape))), model
    )
    assert_allclose(ndimage.center_of_mass(result[15:26, 15:26]), 5, atol=0.05)


def test_deconvoptim_44_the_psfs_origin_and_handedness():
    with pytest.raises(tr.InputError, match="origin is at its corner"):
        tr.Degradation(np.fft.ifftshift(np.pad(gaussian_taps(1.0), 12)))
    ell = np.zeros((5, 5))
    ell[:, 0] = ell[-1] = 1 / 9
    truth = photograph(96, 96)
    scan = ndimage.convolve(truth, ell)
    assert gain_db(truth, scan, tr.restore(scan, MODEL.replace(psf=ell))) > 8


def test_platosim3_102_the_psfs_scale_does_not_matter():
    scan = texture(40, 40)
    assert_allclose(*(tr.restore(scan, MODEL.replace(psf=LOPSIDED * k)) for k in (1, 1000)), atol=1e-3)
    for value in (0, np.nan):
        with pytest.raises(tr.InputError):
            tr.Degradation(np.full((3, 3), value))


def test_scikit_image_4637_channels_are_not_mixed_and_alpha_is_kept():
    truth = np.stack([photograph(64, 80), np.full((64, 80), 50), texture(64, 80)], -1)
    scan = tr.degrade(truth, MODEL, channel_axis=-1)
    result = tr.restore(scan, MODEL, channel_axis=-1)
    assert rms(result[..., 1], 50) < 0.3
    assert_array_equal(np.moveaxis(tr.restore(np.moveaxis(scan, -1, 0), MODEL, channel_axis=0), 0, -1), result)
    alpha = np.pad(np.full((40, 40, 1), 255, np.float32), ((12, 12), (20, 20), (0, 0)))
    assert_array_equal(tr.restore(np.dstack([scan, alpha]), MODEL, channel_axis=-1), np.dstack([result, alpha]))


def test_redlionfish_12_a_padded_psf_is_trimmed():
    padded = MODEL.replace(psf=np.pad(LOPSIDED, 126))
    assert padded.psf.radius == (1, 1)
    scan = texture(70, 70)
    assert_array_equal(tr.restore(scan, padded, tile=64), tr.restore(scan, MODEL.replace(psf=LOPSIDED)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (513, 3)])
def test_dask_11934_a_halo_wider_than_the_image(method, shape):
    model = MODEL.replace(psf=np.ones((7, 7)))
    result = tr.restore(tr.degrade(np.full(shape, 100.0), model), model, method=method, tile=512)
    assert result.shape == shape
    assert np.abs(result - 100).max() < 6


def test_numba_2243_byte_order_strides_and_read_only_inputs():
    scan = texture(40, 50).astype(np.uint16)
    frozen = scan.copy()
    frozen.flags.writeable = False
    expected = tr.restore(scan, MODEL)
    for variant in (scan.astype(">u2"), scan.astype(">f4"), frozen, scan.repeat(2, 1)[:, ::2], np.asfortranarray(scan)):
        assert_array_equal(tr.restore(variant, MODEL), expected)
