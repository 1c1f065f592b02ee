"""The guide's networks against plain NumPy, and what it does when the model is wrong."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pictures import gain_db, photograph, rms, texture
from scipy import ndimage
from skimage import data

import tilerestore as tr
from tilerestore.kernels import layers, simd
from tilerestore.model import shapes
from tilerestore.restoration import network

MODEL = tr.Degradation(tr.GaussianPSF(1.2))


def recorded(truth, taps, noise=2.0, grain=0.0, jpeg=0):
    speckle = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), grain)
    scan = np.rint(ndimage.convolve(truth, taps) + noise * speckle / speckle.std()).clip(0, 255).astype(np.uint8)
    return imagecodecs.jpeg_decode(imagecodecs.jpeg_encode(scan, jpeg)) if jpeg else scan


def halved(values):
    return values.reshape(len(values) // 2, 2, -1, 2, *values.shape[2:]).mean((1, 3))


def doubled(values):
    return values.repeat(2, 0).repeat(2, 1)


def plain_network(number, tolerance, planes, levels, memory):
    def layer(name, values):
        trained, key = layers.trained("guide" if tolerance else "exact"), f"stages.{number}.network.{name}"
        weight, lean = trained[f"{key}.weight"], trained.get(f"{key}.lean", 0)
        padded = np.pad(values, [(weight.shape[2] // 2,) * 2] * 2 + [(0, 0)])
        patches = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (0, 1))
        return np.einsum(
            "yxiab,oiab->yxo", patches, weight * (1 + network.doubt(0.6 * tolerance) * lean), optimize=True
        )

    def relu(values):
        return np.maximum(values, 0)

    folded = np.stack([plane[y::2, x::2] for plane in planes for y, x in np.ndindex(2, 2)], -1)
    fine = layer("first", folded) + 0.5 * memory[0]
    middle = relu(layer("down", halved(np.abs(fine))) + layer("levels", levels) + 0.5 * memory[1])
    coarse = relu(layer("deeper", halved(middle)))
    middle = relu(layer("after", middle + doubled(layer("shallower", coarse + relu(layer("deep", coarse))))))
    gate, shift = np.split(layer("up", middle), 2, -1)
    fine = fine * doubled(0.5 + gate / (np.abs(gate) + levels[..., 6:7] + levels[..., 2:3] / 2)) + doubled(shift)
    said = layer("last", fine)
    return said.reshape(*said.shape[:2], 4, 2, 2).transpose(2, 0, 3, 1, 4).reshape(4, *planes[0].shape), (fine, middle)


@pytest.mark.parametrize("tolerance", [0, 0.2])
def test_the_stages_are_the_networks_that_were_trained(tolerance):
    random = np.random.default_rng(0)
    scan, move, residual = (simd.filled(random.normal(size=(64, 96))) for _ in range(3))
    noise, contrast = (simd.filled(random.uniform(0.5, 1, (32, 48))) for _ in range(2))
    gain, left = random.random((2, 16, 24), np.float32)
    picture = network.Picture(scan, noise, contrast, np.float32([0.1, 0.2, 0.3, 0.4]))
    estimate, prior_std, memory = 0, 2 * contrast, (0, 0)
    for number, stage in enumerate(network.stages(tolerance)):
        stage.clean(picture, move, residual, gain, left)
        levels = [halved(noise), 0.1 * halved(noise), *(halved(contrast) * each for each in (1, 0.2, 0.3, 0.4))]
        levels = np.stack([*levels, halved(noise) * gain, halved(prior_std) * left], -1)
        fitted = estimate + move
        said, memory = plain_network(number, tolerance, [fitted, move, scan - fitted, residual], levels, memory)
        std = np.abs(said[1]) + 0.03 * doubled(noise)
        to_scan, back = said[2:] / (std + 0.5 * doubled(contrast) + np.abs(said[2:]))
        estimate, prior_std = (
            fitted + said[0] + to_scan * (scan - fitted) - back * move,
            2 * halved(std) + contrast / 20,
        )
        assert_allclose(picture.estimate, estimate, atol=2e-3)
    assert_allclose(picture.std, std, atol=2e-3)


MISTAKES = {
    "jpeg": (shapes.gaussian(1.2), {"jpeg": 80}),
    "grain": (shapes.gaussian(1.2), {"noise": 4, "grain": 0.7}),
    "narrower": (shapes.gaussian(0.95), {}),
    "wider": (shapes.gaussian(1.5), {}),
    "disc": (shapes.disc(2.2), {}),
    "wings": (shapes.moffat(2.6, 2.5), {}),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_ordinary_mistake_still_gains(mistake):
    truth, (taps, recording) = data.coins()[:200, :256].astype(float), MISTAKES[mistake]
    scan = recorded(truth, taps, **recording)
    assert gain_db(truth, scan, tr.restore(scan, MODEL)) > 1


def test_the_tolerance_trades_sharpness_for_safety():
    truth = photograph().astype(float)
    gains = []
    for sigma in (1.2, 0.6):
        scan = recorded(truth, shapes.gaussian(sigma))
        gains.append(gain_db(truth, *(tr.restore(scan, MODEL.replace(tolerance=each)) for each in (0.2, 0))))
    assert gains[0] > 0.05
    assert gains[1] < -2


@pytest.mark.parametrize("noise", [0, 5])
def test_nothing_is_invented_on_an_even_field(noise):
    result = tr.restore(np.random.default_rng(0).normal(100, noise, (200, 200)), MODEL)
    assert rms(result, 100) <= 0.15 * noise + 1e-2
    assert np.abs(result - 100).max() <= noise + 1e-2


def test_clipped_glints_leave_no_dark_ring():
    truth = texture(160, 160).astype(float)
    glints = np.zeros(truth.shape, bool)
    glints[20::30, 20::30] = True
    scan = recorded(truth + 6000 * glints, shapes.gaussian(1.2))
    error, distance = tr.restore(scan, MODEL) - truth, ndimage.distance_transform_edt(~glints)
    assert min(error[np.rint(distance) == radius].mean() for radius in range(1, 10)) > -8


def test_strength_is_the_share_of_the_blur_that_goes():
    truth = photograph().astype(float)
    scan = recorded(truth, shapes.gaussian(1.2), noise=4)
    none, half, whole = (tr.restore(scan, MODEL, strength=each) for each in (0, 0.5, 1))
    assert gain_db(ndimage.gaussian_filter(truth, 1.2), scan, none) > 4
    assert_allclose(half, (none + whole) / 2, atol=1e-2)


@pytest.mark.parametrize("share", [0.3, 1])
def test_keep_grain_is_the_share_of_the_noise_that_stays(share):
    scan = np.random.default_rng(0).normal(100, 5, (128, 128))
    assert tr.restore(scan, MODEL, keep_grain=share).std() == pytest.approx(5 * share, rel=0.12)


@pytest.mark.parametrize(
    ("sigma", "options", "said"),
    [
        (0.6, ["--psf", "sigma:2"], "sharper than the given PSF allows. --psf sigma:0."),
        (1.2, ["--psf", "sigma:1.2", "--noise", "0.5"], "much more noise than the 0.5 given. --noise "),
        (1.2, ["--psf", "sigma:1.2", "--noise", "12"], "much less noise"),
        (1.2, ["--psf", "sigma:1.2", "--noise", "3"], None),
    ],
)
def test_the_summary_says_where_the_model_and_the_scan_disagree(sigma, options, said, cli, tmp_path):
    tr.save_image(recorded(photograph(256, 256), shapes.gaussian(sigma), noise=3), tmp_path / "in.tif")
    status, summary, _ = cli("restore", tmp_path / "in.tif", tmp_path / "out.tif", *options)
    assert status == 0
    assert said in summary if said else "would fit" not in summary


def noisy(level, side=128):
    return ndimage.gaussian_filter(photograph(side, side), 1.2) + np.random.default_rng(0).normal(
        0, level, (side, side)
    )


def test_noise_is_measured_on_the_picture_and_not_on_an_empty_bed():
    scan = np.pad(noisy(4, 150), [(900, 450), (200, 1150)])
    assert tr.estimate_noise(scan).std == pytest.approx(4, rel=0.12)


def test_each_plane_has_its_own_noise():
    stack = np.stack([noisy(1), noisy(1), noisy(10)])
    assert_allclose(tr.restore(stack, MODEL, method="iterative")[2], tr.restore(stack[2], MODEL, method="iterative"))


def test_grey_saved_as_colour_is_restored_as_grey_is():
    truth, scan = photograph(128, 128), noisy(8)
    as_colour = tr.restore(np.stack([scan] * 3), MODEL, channel_axis=0)[1]
    assert gain_db(truth, tr.restore(scan, MODEL), as_colour) > -0.3


def test_photon_noise_over_an_offset():
    light = 20 * ndimage.gaussian_filter(photograph(400, 300), 1.5)
    noise = tr.estimate_noise(1000 + np.random.default_rng(0).poisson(light).astype(np.float32))
    assert_allclose(np.sqrt(noise.variance(1000 + np.array([500.0, 4000]))), np.sqrt([500, 4000]), rtol=0.2)


def test_a_disc_that_is_given_as_a_gaussian_is_recognised(tmp_path):
    truth = photograph(256, 256)
    scan, model = tr.degrade(truth, tr.Degradation(tr.DiscPSF(4), noise=1)), tr.Degradation(tr.GaussianPSF(2))
    refined = tr.restore(scan, model, out=tmp_path / "out.tif")
    assert "DiscPSF(radius=4" in refined.attrs["tilerestore"]["used"]["psf refined"].replace("3.9", "4")
    assert gain_db(truth, tr.restore(scan, model.replace(tolerance=0.14)), refined) > 2
