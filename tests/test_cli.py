"""The commands, as a user runs them."""

import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pictures import files_in, photograph, texture
from skimage import data, metrics

import tilerestore as tr


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("truth.tif", (photograph() * 200).astype(np.uint16))
    return tmp_path


def test_degrade_restore_compare_info(cli, folder):
    model = ["--psf", "sigma:1.2", "--sensor", "gamma:2.2", "--noise", 300]
    assert cli("degrade", "truth.tif", "scan.tif", *model, "--quiet") == (0, "", "")
    status, summary, progress = cli("restore", "scan.tif", "out.zarr", *model, "--std", "std.tif")
    assert status == 0
    assert "1 of 1" in progress
    for fact in ("particle", "GammaSensor(gamma=2.2, white=65535", "300", "saturation  65535"):
        assert fact in summary
    sensor = tr.GammaSensor(2.2, 65535)
    expected, std = tr.restore(
        tifffile.imread("scan.tif"), tr.Degradation(tr.GaussianPSF(1.2), sensor=sensor, noise=300), return_std=True
    )
    assert_array_equal(tr.open_image("out.zarr").values, np.rint(expected).astype(np.uint16), strict=True)
    assert_array_equal(tifffile.imread("std.tif"), std, strict=True)
    assert "already finished" in cli("restore", "scan.tif", "out.zarr", *model, "--std", "std.tif")[1]

    cli("restore", "scan.tif", "light.zarr", *model, "--domain", "exposure")
    assert json.loads(cli("info", "light.zarr", "--json")[1])["dtype"] == "float32"
    assert json.loads(cli("compare", "truth.tif", "light.zarr", "--degraded", "scan.tif", "--json")[1])["isnr"] > 10
    assert "y 160, x 200" in cli("info", "scan.tif")[1]


def test_scores_match_scikit_image_across_tiles():
    reference = photograph(1100, 1050).astype(np.uint8)
    image = reference + (texture(1100, 1050) - 128) / 4
    scores = tr.compare(reference, image)
    assert scores.psnr == pytest.approx(metrics.peak_signal_noise_ratio(reference.astype(float), image, data_range=255))
    assert scores.ssim == pytest.approx(metrics.structural_similarity(reference, image, data_range=255), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tif out.zarr --psf sigma:1", "does not exist"),
        ("cut.tif out.zarr --psf sigma:1", "cut off"),
        ("notes.tif out.zarr --psf sigma:1", "not in a format"),
        ("truth.tif out.zarr --psf zeros.tif", "all zeros"),
        ("truth.tif out.zarr --psf nan.tif", "NaN"),
        ("truth.tif out.zarr --psf 1.2", "sigma:WIDTH"),
        ("truth.tif out.zarr --psf sigma:1,2", "a point for decimals"),
        ("truth.tif out.zarr --psf sigma:1 --noise -2", "0 or more"),
        ("truth.tif out.zarr --psf sigma:1 --method lucy", "lucy"),
        ("truth.tif out.zarr --psf sigma:1 --dtype words", "dtype"),
        ("truth.tif out.zarr --psf sigma:1 --std out.zarr", "Two outputs"),
        ("truth.tif out.bmp --psf sigma:1", "which format"),
        ("truth.tif notes.tif --psf sigma:1", "already exists"),
        ("truth.tif notes.tif/out.tif --psf sigma:1", "cannot be written"),
        ("truth.tif truth.tif --psf sigma:1 --overwrite", "the input"),
        ("truth.tif psf.tif --psf psf.tif --overwrite", "the input"),
        ("truth.tif out.zarr --psf disc:200", "the limit is 129"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, folder, arguments, cause):
    (folder / "cut.tif").write_bytes((folder / "truth.tif").read_bytes()[:30000])
    (folder / "notes.tif").write_text("not a picture")
    for name, value in (("zeros", 0), ("nan", np.nan), ("psf", 1)):
        tifffile.imwrite(f"{name}.tif", np.full((5, 5), value, np.float32))
    before = files_in(folder), sorted(folder.iterdir())
    status, output, error = cli("restore", *arguments.split())
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert cause in error
    assert (files_in(folder), sorted(folder.iterdir())) == before


def test_demo(cli, folder):
    status, output, _ = cli("demo")
    assert status == 0
    assert float(output.split(" dB better")[0].split()[-1]) > 3
    assert all((folder / "tilerestore-demo" / f"{job}.png").stat().st_size > 100_000 for job in ("restore", "correct"))


def test_an_8_bit_copy_of_a_16_bit_scan(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = data.camera()[:200, :300].clip(1)
    pixels[:5] = 0
    tifffile.imwrite("deep.tif", pixels.astype(np.uint16) * 257, extratags=[(42113, "s", 0, "0", True)])
    assert "--dtype uint8 --rescale" in cli("convert", "deep.tif", "copy.jpg")[2]
    assert "Add --rescale" in cli("convert", "deep.tif", "white.png", "--dtype", "uint8", "--quiet")[2]
    assert cli("convert", "deep.tif", "copy.png", "--rescale")[0] == 2
    assert cli("convert", "deep.tif", "copy.png", "--dtype", "uint8", "--rescale", "--quiet") == (0, "", "")
    np.testing.assert_array_equal(tr.open_image("copy.png"), pixels)
    for name, options in (("16", []), ("1", ["--dtype", "float32", "--rescale"])):
        cli("restore", "deep.tif", f"{name}.tif", "--psf", "sigma:1", "--std", f"std{name}.tif", *options)
    assert np.isnan(tifffile.imread("1.tif")[:5]).all()
    np.testing.assert_allclose(
        tifffile.imread("1.tif")[5:].clip(1 / 65535, 1) * 65535, tifffile.imread("16.tif")[5:], atol=0.51
    )
    np.testing.assert_allclose(tifffile.imread("std1.tif") * 65535, tifffile.imread("std16.tif"), rtol=1e-5)


def test_a_refusal_says_what_differs_and_a_preview_belongs_to_its_output(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", data.camera()[:100, :100])
    first = ["restore", "a.tif", "out.tif", "--psf", "sigma:1", "--preview", "look.png"]
    assert "look.png" in cli(*first)[1]
    assert cli(*first)[0] == 0
    assert "another choice of seed" in cli(*first, "--seed", 1)[2]
    assert "look.png already exists" in cli(*first[:2], "other.tif", *first[3:])[2]


def test_a_chart_given_as_the_capture_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("chart", "chart.tif", "--size", "200x200")
    assert "chart" in cli("info", "chart.tif")[1]
    tifffile.imwrite("shot.tif", tr.simulate_capture(tifffile.imread("chart.tif")).astype(np.uint8))
    assert "Swap it" in cli("fit", "camera.zarr", "--reference", "shot.tif", "--capture", "chart.tif")[2]
