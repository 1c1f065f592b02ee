"""What release 0.1.0 stored still opens whole. That release made everything in stored_v1, in a folder /scans."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pictures import files_in

import tilerestore as tr

STORED = Path(__file__).parent / "stored_v1"
EXPECTED = dict(np.load(STORED / "expected.npz"))
CAPTURES = {"camera": (256, 256, 3), "separable": (48, 48), "line": (40, 64), "volume": (16, 16, 16)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("ending", ["zarr", "tif", "fits", "png", "jpg"])
def test_outputs(ending, cli):
    image = tr.open_image(path := STORED / f"restored.{ending}")
    assert_array_equal(image, EXPECTED["restored.jpg" if ending == "jpg" else "restored.zarr"])
    assert image.attrs["catalogue"] == {"artist": "An archive"}
    assert image.attrs["pixel_size"]["x"] == pytest.approx(25400 / 300)
    assert (image.attrs["tilerestore"]["format"], image.attrs["tilerestore"]["used"]["method"]) == (1, "particle")
    assert "tilerestore 0.1.0 restore" in cli("info", path)[1]


@pytest.mark.parametrize("kind", CAPTURES)
def test_correctors_give_what_they_gave(kind, tmp_path):
    capture = (np.indices(CAPTURES[kind]).sum(0) * 7 % 200 + 20).astype(np.float32)
    tr.Corrector.load(STORED / f"{kind}.zarr").save(tmp_path / "again.zarr")
    for path in (STORED / f"{kind}.zarr", tmp_path / "again.zarr"):
        result = tr.Corrector.load(path).apply(capture, channel_axis=-1 if kind == "camera" else None)
        assert_allclose(result[::7, ::7], EXPECTED[kind], rtol=1e-4, atol=0.02)


def test_model_file(cli, folder):
    used = json.loads(cli("restore", "scan.tif", "new.tif", "--model", "model.toml", "--json")[1])["used"]
    assert (used["psf"][0], used["noise"][1]) == ("GaussianPSF(sigma=1.2)", "MeasuredNoise(std=2.016)")


def test_finished_work_stays_finished_until_it_is_asked_for_again(cli, folder):
    before = files_in(folder)
    assert tr.run_job("job.toml")["counts"] == {"skipped": 1}
    command = ["restore", "scan.tif", "restored.tif", "--psf", "sigma:1.2"]
    assert "already finished" in cli(*command)[1]
    assert {name for name, content in files_in(folder).items() if content != before.get(name)} == {"job.report.json"}
    assert "wrote" in cli(*command, "--overwrite")[1]


def test_an_old_records_folders_are_not_passed_on(cli, folder):
    assert b"/scans/" in (folder / "restored.tif").read_bytes()
    assert cli("convert", "restored.tif", "copy.tif")[0] == 0
    assert b"/scans/" not in (folder / "copy.tif").read_bytes()
    assert tr.open_image("copy.tif").attrs["tilerestore"]["earlier"]["inputs"][0]["path"] == "scan.tif"
