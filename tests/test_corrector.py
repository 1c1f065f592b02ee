"""The corrector on simulated devices, as users meet them."""

import dataclasses
import functools
import json
import shutil

import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pictures import rms
from scipy import ndimage
from skimage import data, transform

import tilerestore as tr
from tilerestore.tiling.containers import as_image
from tilerestore.window import Window

SHAPE = (256, 320)
CHART, PHOTO = tr.make_chart(SHAPE), data.coffee()[60:316, 140:460]


def fit(capture, reference=CHART, **options):
    return tr.fit_corrector(references=[reference], captures=[capture], channel_axis=-1, **{"size": 5} | options)


def error(corrector, capture, truth=PHOTO, **options):
    return rms(corrector.apply(capture, channel_axis=-1, **options)[12:-12, 12:-12], truth[12:-12, 12:-12])


@functools.cache
def usual():
    corrector = fit(tr.simulate_capture(CHART))
    return corrector, error(corrector, tr.simulate_capture(PHOTO, seed=1))


def test_chart_is_seeded_and_like_a_photograph():
    big = tr.make_chart((700, 1100), tile=512)
    assert (big.shape, big.dtype) == ((700, 1100, 3), np.uint8)
    assert_array_equal(tr.make_chart((700, 1100), tile=2048), big)
    assert rms(tr.make_chart(SHAPE, seed=1), CHART) > 50
    power = np.mean(np.abs(np.fft.rfft(big.mean(-1), axis=1)) ** 2, axis=0)
    assert -2 < np.polyfit(np.log(np.arange(20, 300)), np.log(power[20:300]), 1)[0] < -1
    steps = np.abs(np.diff(big.astype(float), axis=1)).mean((0, 2))
    assert steps[511] < 1.3 * steps.mean()


def test_one_chart_corrects_a_photograph():
    corrector, left = usual()
    assert left < 7.5
    assert "flat" in corrector.stages
    report = corrector.report
    assert report.error_after < report.error_before / 2
    assert report.registration_residual < 0.3
    assert report.coverage == 1
    assert len(report.plot().axes) >= 6


@pytest.mark.parametrize(
    "device",
    [
        lambda image: np.rot90(image),
        lambda image: transform.rotate(image, 37, resize=True, order=3, cval=100, clip=False),
        lambda image: transform.rescale(image, 2.7, order=3, channel_axis=-1),
        lambda image: (np.clip(image / 255, 0, 1) ** (1 / 2.2) * 65535).astype(np.uint16),
    ],
    ids=["quarter turn", "37 degrees", "enlarged", "gamma"],
)
def test_any_rotation_scale_and_encoding(device):
    corrector = fit(device(tr.simulate_capture(CHART)))
    assert error(corrector, device(tr.simulate_capture(PHOTO, seed=1))) < 1.25 * usual()[1]


def test_a_mirror_image_is_fitted_only_if_asked():
    capture, scan = (tr.simulate_capture(each, seed=n)[:, ::-1] for n, each in enumerate((CHART, PHOTO)))
    with pytest.raises(tr.InputError, match="--mirrored"):
        fit(capture)
    assert error(fit(capture, mirrored=True), scan) < 1.25 * usual()[1]


def test_an_off_centre_lens_leaves_a_sub_pixel_residual():
    def source(points):
        offset = points - np.multiply(SHAPE, 0.55)
        return points + offset * 0.06 * np.sum(offset**2, -1, keepdims=True) / 200**2 - 10

    points = source(np.moveaxis(np.indices((290, 350)), 0, -1))
    capture = np.stack([ndimage.map_coordinates(CHART[..., c] * 1.0, np.moveaxis(points, -1, 0)) for c in range(3)], -1)
    grid = np.moveaxis(np.mgrid[10:250:13, 10:310:13], 0, -1)
    corrector = fit(ndimage.gaussian_filter(capture, (1, 1, 0)))
    assert rms(source(corrector.chain.warp.at(grid)) - grid) < 0.08
    assert np.abs(corrector.filters[0].weights).max() < 150  # This capture has no noise to hold them down.


@pytest.mark.parametrize("noise", [0, 0.03])
def test_a_cleaner_capture_never_gives_a_worse_corrector(noise):
    def trained_with(noise):
        blurred, photo = (ndimage.gaussian_filter(image * 1.0, (1.5, 1.5, 0)) for image in (CHART, PHOTO))
        capture = blurred + noise * np.random.default_rng(1).normal(size=blurred.shape)
        return error(fit(capture, size=None, register=False), photo)

    assert trained_with(noise) < trained_with(0.3)


def test_dust_on_the_chart_leaves_no_ghost():
    dusty, (y, x) = CHART.astype(float), np.indices(SHAPE)
    for cy, cx in np.random.default_rng(0).integers(20, 240, (20, 2)):
        dusty[np.hypot(y - cy, x - cx) < 4] *= 0.1
    corrector = fit(tr.simulate_capture(dusty))
    grey = tr.simulate_capture(np.full(CHART.shape, 180.0))
    ghosts = corrector.apply(grey, channel_axis=-1) - usual()[0].apply(grey, channel_axis=-1)
    assert np.abs(ndimage.gaussian_filter(ghosts, (2, 2, 0))[12:-12, 12:-12]).max() < 2
    assert error(corrector, tr.simulate_capture(PHOTO, seed=1)) < 1.05 * usual()[1]


def test_clipped_pixels_are_left_out():
    corrector = fit((tr.simulate_capture(CHART) * 1.3).clip(0, 255).astype(np.uint8))
    assert error(corrector, tr.simulate_capture(PHOTO, seed=1) * 1.3) < 1.2 * usual()[1]


def test_several_pairs_learn_a_patterned_surface():
    pattern = np.exp(3 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=CHART.shape), (3, 3, 0)))
    shown = [np.full(CHART.shape, 250, np.uint8), *(tr.make_chart(SHAPE, seed=seed) for seed in range(3))]
    captures = [tr.simulate_capture(picture * pattern, seed=seed) for seed, picture in enumerate(shown)]
    corrector = tr.fit_corrector(references=shown, captures=captures, size=5, channel_axis=-1)
    assert error(corrector, tr.simulate_capture(PHOTO * pattern, seed=9)) < 1.5 * usual()[1]


def test_local_fits_do_not_learn_a_blank_page():
    page = np.full(CHART.shape, 230, np.uint8)
    page[:, :100] = CHART[:, :100]
    blur = tr.Degradation(tr.GaussianPSF(1.0), noise=1)
    scan, moved = (tr.degrade(each, blur, channel_axis=-1) for each in (page, page[:, ::-1]))
    local, one = (error(fit(scan, page, register=False, cell=cell), moved, page[:, ::-1]) for cell in (32, 1000))
    assert local < 1.02 * one


def test_what_the_capture_does_not_cover_is_marked(tmp_path):
    corrector = fit(tr.simulate_capture(CHART)[:, :280])
    scan = tr.simulate_capture(PHOTO)[:, :280]
    holes = np.isnan(corrector.apply(scan, channel_axis=-1)[..., 0])
    assert holes[:, 265:].all()
    assert not holes[:, :235].any()
    assert corrector.report.coverage == pytest.approx(1 - holes.mean(), abs=0.002)
    stored = corrector.apply(scan, channel_axis=-1, out=tmp_path / "out.tif", dtype="uint8")
    assert_array_equal(stored[0] == stored.attrs["nodata"], holes)


def test_realigning_follows_a_moved_sheet():
    def moved(picture):
        return tr.simulate_capture(transform.rotate(np.roll(picture * 1.0, (4, -6), (0, 1)), 1, order=3), seed=1)

    corrector, left = usual()
    assert error(corrector, moved(PHOTO)) > 3 * left
    assert error(corrector, moved(PHOTO), realign=PHOTO) < 1.3 * left
    assert error(corrector, moved(CHART), CHART, realign=True) < 1.3 * corrector.report.error_after


def test_predistorting_makes_the_device_show_what_is_wanted():
    def device(picture):
        return tr.simulate_capture(picture, margin=0, rotation=0)

    wanted, corrector = 60 + PHOTO / 255 * 80, fit(device(CHART), size=9)
    sent = corrector.predistort(wanted, channel_axis=-1)
    assert 0 <= sent.min() < sent.max() <= 255
    inner = np.s_[16:-16, 16:-16]
    unsharpened = fit(device(CHART), size=1).predistort(wanted, channel_axis=-1)
    assert rms(device(sent)[inner], wanted[inner]) < 0.7 * rms(device(unsharpened)[inner], wanted[inner])


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_saved_and_loaded_gives_the_same_bits_for_any_tile(tmp_path, cluster):
    chart = tr.make_chart((1030, 1100))
    scan = tr.simulate_capture(chart)
    corrector = fit(scan, chart, stages=("tone", "flat", "colour"))
    expected = corrector.apply(scan, channel_axis=-1, tile=4096)
    corrector.save(tmp_path / "camera.zarr")
    loaded = tr.Corrector.load(tmp_path / "camera.zarr")
    assert repr(loaded) == repr(corrector)
    assert_array_equal(loaded.apply(scan, channel_axis=-1, tile=1), expected)
    lazy = loaded.apply(da.from_array(scan, (300, 400, 1)), channel_axis=-1, tile=1)
    assert lazy.numblocks == (3, 3, 1)
    assert_array_equal(lazy.compute(scheduler=cluster), expected)
    assert_array_equal(
        loaded.apply(scan, channel_axis=-1, out=tmp_path / "out.zarr").transpose("y", "x", "c"), expected
    )

    job = loaded.job(as_image(scan, -1))
    for source, needed in zip(job.sources, job.operation.needs(Window((0, 512, 512), (3, 1024, 1024)))):
        assert np.prod(needed.shape) < 0.4 * np.prod(source.shape)


def test_a_damaged_or_foreign_corrector_is_refused(tmp_path):
    corrector, path = usual()[0], tmp_path / "camera.zarr"
    corrector.save(path)
    corrector.save(path)
    with pytest.raises(tr.InputError, match="already exists"):
        dataclasses.replace(corrector, thumbnail=None).save(path)
    with pytest.raises(tr.InputError, match="something else"):
        tr.save_image(PHOTO, path, channel_axis=-1, overwrite=True)
    shutil.rmtree(path / "chain.warp.values" / "c")
    with pytest.raises(tr.InputError, match="damaged"):
        tr.Corrector.load(path)
    (path / "zarr.json").write_text((path / "zarr.json").read_text().replace('"format": 2', '"format": 9'))
    with pytest.raises(tr.InputError, match="Upgrade"):
        tr.Corrector.load(path)


GREY = CHART[..., :1].repeat(3, -1)
WAVES = 128 + 100 * np.sin(np.arange(320)[:, None] / 3 + np.arange(3) * [1, 2, 2.7]) * np.ones((256, 1, 1))
NOISE = np.random.default_rng(0).normal(100, 3, CHART.shape)


@pytest.mark.parametrize(
    ("capture", "options", "cause"),
    [
        (np.full(CHART.shape, 90.0), {}, "blank"),
        (np.full(CHART.shape, 255, np.uint8), {"register": False}, "blank or wholly clipped"),
        (NOISE, {}, "blank|not found"),
        (PHOTO, {}, "not found"),
        (PHOTO, {"register": False}, "unrelated"),
        (GREY + NOISE, {"reference": GREY}, "grey"),
        (WAVES + NOISE, {"reference": WAVES, "register": False}, "cannot determine|too regular"),
        (CHART[..., :2], {}, "3 channel"),
        (CHART[:100], {"register": False}, "must match"),
        (CHART, {"size": 4}, "odd"),
        (CHART, {"size": 99}, "limits"),
        (CHART, {"stages": ["gamma"]}, "tone, flat, colour"),
        (CHART + NOISE, {"register": False, "regularize": False, "cell": 10}, "worse than none"),
    ],
)
def test_pairs_that_cannot_teach_are_refused(capture, options, cause):
    with pytest.raises(tr.InputError, match=cause):
        fit(capture, **options)


@pytest.mark.parametrize(("scan", "cause"), [(PHOTO, "same frame"), (np.ones((320, 384, 2)), "2 channel")])
def test_a_scan_that_does_not_match_is_refused(scan, cause):
    with pytest.raises(tr.InputError, match=cause):
        usual()[0].apply(scan, channel_axis=-1)


def test_chart_fit_and_correct_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("chart", "chart.tif", "--size", "320x256", "--medium", "display")[0] == 0
    assert_array_equal(tifffile.imread("chart.tif"), CHART)
    for name, picture in (("capture", CHART), ("scan", PHOTO)):
        tifffile.imwrite(f"{name}.tif", (tr.simulate_capture(picture) * 200).astype(np.uint16))
    pair = ["--reference", "chart.tif", "--capture", "capture.tif"]
    status, summary, _ = cli("fit", "camera.zarr", *pair, "--size", 5, "--report", "report.png")
    assert (status, (tmp_path / "report.png").exists()) == (0, True)
    assert "held-out error" in summary
    assert "already finished" in cli("fit", "camera.zarr", *pair, "--size", 5)[1]
    assert cli("fit", "camera.zarr", *pair, "--size", 7)[0] == 2
    assert json.loads(cli("info", "camera.zarr", "--json")[1])["coverage"] == 1
    assert cli("correct", "scan.tif", "fixed.tif", "--corrector", "camera.zarr")[0] == 0
    fixed = tifffile.imread("fixed.tif")
    assert fixed.dtype == np.uint8
    assert rms(fixed[12:-12, 12:-12], PHOTO[12:-12, 12:-12]) < 7.5
    assert cli("fit", "bad.zarr", "--reference", "chart.tif", "--capture", "scan.tif")[0] == 2
    assert not list(tmp_path.glob("bad*"))
