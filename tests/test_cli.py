"""The commands, as a user runs them."""

import json

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pictures import files_in, photograph, texture
from skimage import metrics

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
        ("truth.tif out.zarr", "--psf"),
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
