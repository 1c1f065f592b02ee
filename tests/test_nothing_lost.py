"""No run replaces what is not its own, takes one input for another, or throws finished work away."""

import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from pictures import files_in, photograph
from processes import command, running

import tilerestore as tr
from tilerestore.io import raster

SCAN = photograph(64, 80).astype(np.uint8)
MODEL = tr.Degradation(tr.GaussianPSF(1.0), noise=2)
RESTORE = '\nsettle = 0\n[[steps]]\ndo = "restore"\npsf = "sigma:1.2"\nnoise = 2\nmethod = "wiener"'
CONVERT = '\nsettle = 0\n[[steps]]\ndo = "convert"'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", SCAN)
    return tmp_path


def job(text, **options):
    Path("job.toml").write_text(text)
    return tr.run_job("job.toml", **options)["scans"]


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_job_never_replaces_a_master(is_ours, cli):
    if is_ours:
        Path("a.tif").rename("scanner.tif")
        cli("convert", "scanner.tif", "a.tif")
    cli("convert", "a.tif", "a.jpg")
    master = Path("a.tif").read_bytes()
    (scan,) = job('inputs = "*.jpg"\noutput = "{stem}.tif"\noverwrite = true' + CONVERT)
    assert (scan["status"], "never replaces" in scan["message"]) == ("failed", True)
    assert Path("a.tif").read_bytes() == master


def test_a_job_replaces_its_own_output_when_asked():
    head = 'inputs = "a.tif"\noutput = "out.zarr"\noverwrite = true'
    assert [job(head + steps)[0]["status"] for steps in (CONVERT, RESTORE)] == ["done", "done"]


def test_a_jobs_side_outputs_replace_nothing():
    tifffile.imwrite("b.tif", SCAN)
    head = 'inputs = "?.tif"\noutput = "out/{stem}.tif"\noverwrite = true\n'
    scans = job(head + 'std = "out/std.tif"' + RESTORE.replace("wiener", "iterative"))
    assert ["Several inputs" in scan["message"] for scan in scans] == [True, True]
    Path("catalogue.json").write_text('{"rolls": 7}')
    with pytest.raises(tr.InputError, match="not a job's report"):
        job(head + 'report = "catalogue.json"' + CONVERT)
    assert json.loads(Path("catalogue.json").read_text()) == {"rolls": 7}


def test_a_job_has_no_false_failures(folder):
    text = 'inputs = "a.tif"\noutput = "out.png"' + RESTORE
    assert job(text, dry_run=True)[0]["status"] == "planned"
    assert job(text)[0]["status"] == "done"
    assert job(text.replace("1.2", "1.20"))[0]["status"] == "skipped"
    assert job(text.replace("1.2", "1.02"))[0]["status"] == "failed"
    assert not list(folder.glob("*.partial"))


def test_a_scan_that_another_run_finishes_meanwhile_is_skipped(folder):
    tifffile.imwrite("b.tif", SCAN)
    text, others = 'inputs = "?.tif"\noutput = "out/{stem}.tif"' + RESTORE + '\n[[steps]]\ndo = "convert"', []

    def overlap(*_):
        if not others:
            others.extend(job(text))

    assert [scan["status"] for scan in job(text, progress=overlap)] == ["done", "skipped"]
    assert [scan["status"] for scan in others] == ["waiting", "done"]
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["a.tif", "b.tif"]


@pytest.mark.parametrize("kind", ["group", "array", "repository", "corrector"])
def test_a_folder_with_anything_but_our_work_is_never_replaced(kind, folder):
    def save(pixels):
        if kind == "corrector":
            fitted = tr.fit_corrector(references=[pixels], captures=[pixels], size=3, register=False)
            return fitted.save("out.zarr", overwrite=True)
        return tr.save_image(pixels, "out.zarr", overwrite=True)

    if kind == "group":
        zarr.create_group("out.zarr", attributes={"multiscales": []}).create_array("0", data=SCAN)
    elif kind == "array":
        zarr.create_array("out.zarr", data=SCAN)
    else:
        save(SCAN)
        Path("out.zarr/.git").mkdir()
        Path("out.zarr/.git/HEAD").write_text("ref")
    before = files_in(folder)
    with pytest.raises(tr.InputError, match="never replaced"):
        save(SCAN[::-1])
    assert files_in(folder) == before


@pytest.mark.parametrize("ending", ["tif", "zarr"])
def test_a_link_stays_and_its_target_is_written(ending):
    tr.save_image(SCAN // 2, f"store/target.{ending}")
    Path(f"link.{ending}").symlink_to(f"store/target.{ending}")
    tr.save_image(SCAN, f"link.{ending}", overwrite=True)
    assert Path(f"link.{ending}").is_symlink()
    assert_array_equal(tr.open_image(f"store/target.{ending}"), SCAN)


@pytest.mark.parametrize("name", ["scan.tif", "scan.zarr"])
@pytest.mark.parametrize("returns", [True, False])
def test_a_share_that_drops_out_costs_no_tile(name, returns, cli, monkeypatch, folder):
    pixels = photograph(700, 700)
    tr.save_image(pixels, f"share/{name}")
    monkeypatch.setattr(raster, "PAUSES", (0.3, 1, 3) if returns else ())

    def drop_out(stage, done, total):
        if done == 4:
            Path("share").rename("away")
            if returns:
                threading.Timer(0.2, Path("away").rename, ["share"]).start()

    if returns:
        tr.save_image(f"share/{name}", "out.zarr", tile=256, workers=1, progress=drop_out)
    else:
        with pytest.raises(tr.RunError, match="can no longer be read"):
            tr.save_image(f"share/{name}", "out.zarr", tile=256, workers=1, progress=drop_out)
        Path("away").rename("share")
        assert json.loads(cli("convert", f"share/{name}", "out.zarr", "--json")[1])["reused"] == 4
    assert_array_equal(tr.open_image("out.zarr"), pixels)


def test_an_input_that_changes_after_it_is_opened_is_refused():
    opened = tr.open_image("a.tif")
    os.utime("a.tif", (0, 0))
    assert_array_equal(opened, SCAN)
    tifffile.imwrite("a.tif", SCAN, description="A new caption. " * 30)
    for use in (opened.compute, lambda: tr.save_image(opened, "out.zarr")):
        with pytest.raises(tr.RunError, match="changed since it was opened"):
            use()


def test_a_large_input_is_known_by_its_content(cli):
    pixels = tifffile.memmap("large.tif", shape=(9000, 8000), dtype=np.uint8)
    arguments = ["convert", "large.tif", "out.tif", "--region", "0,4000,64,64"]
    assert cli(*arguments)[0] == 0
    os.utime("large.tif", (5, 5))
    assert "already finished" in cli(*arguments)[1]
    pixels[4000:4020] = 7
    pixels.flush()
    os.utime("large.tif", (5, 5))
    assert "another input" in cli(*arguments)[2]


def test_an_output_whose_shard_is_cut_short_is_not_finished(cli):
    cli("convert", "a.tif", "out.zarr")
    os.truncate("out.zarr/0/c/0/0", 100)
    assert "is damaged" in cli("convert", "a.tif", "out.zarr")[2]
    assert cli("convert", "a.tif", "out.zarr", "--overwrite")[0] == 0
    assert_array_equal(tr.open_image("out.zarr"), SCAN)


def test_what_is_saved_is_what_computes():
    lazy = tr.restore(xr.DataArray(SCAN[:, :64], dims=("y", "x")).chunk(), MODEL, method="wiener").rename(y="x", x="y")
    assert_array_equal(tr.save_image(lazy, "out.zarr"), lazy.transpose("y", "x"))


@pytest.mark.parametrize("name", ["a#1", "a?b", "a::b", "~scan", "a[1]", "a%20b"])
def test_names_are_literal(name):
    tr.save_image(SCAN // 2, "a.zarr")
    tr.save_image(SCAN, f"{name}.zarr")
    assert Path(f"{name}.zarr/zarr.json").exists()
    assert_array_equal(tr.save_image(f"{name}.zarr", f"{name}/{name}.tif"), SCAN)


def test_outputs_do_not_name_folders(cli, folder):
    Path("confidential").mkdir()
    Path("a.tif").rename("confidential/a.tif")
    cli("restore", "confidential/a.tif", "out.tif", "--psf", "sigma:1", "--method", "wiener")
    cli("fit", "c.zarr", "--reference", "confidential/a.tif", "--capture", "confidential/a.tif", "--no-register")
    for name in ("out.tif", "c.zarr/zarr.json"):
        assert (b"a.tif" in Path(name).read_bytes(), b"confidential" in Path(name).read_bytes()) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("convert a.tif loop.tif", "loop of symbolic links"),
        ("restore a.tif b.tif --noise 1e300", "1e+30 or less"),
        ("restore a.tif b.tif --domain display --exposure 1e6", "30 or less"),
        ("restore a.tif b.tif --exclude all.tif", "no pixel to restore"),
        ("restore nan.tif b.tif", "no pixel to restore"),
        ("restore a.tif b.tif --model empty.toml", "holds no model"),
        ("restore a.tif b.tif --psf failed.csv", "Line 1 of"),
        ("restore a.tif b.tif --psf grid.npy", "the limit is 64"),
        ("chart b.zarr --size 1000000x1000000", "from 1 to 100000"),
        ("chart b.png --size 6000x6000 --memory 500MB", "Write a .tif"),
        ("restore strip.tif b.tif --memory 500MB", "smaller tiles"),
        ("restore chunk.zarr b.tif --memory 500MB", "smaller tiles"),
    ],
)
def test_one_clear_line(arguments, cause, cli):
    Path("loop.tif").symlink_to("loop.tif")
    Path("empty.toml").touch()
    Path("failed.csv").write_text("#DIV/0!,2,1\n2,4,2\n1,2,1\n")
    tifffile.imwrite("all.tif", np.ones_like(SCAN))
    tifffile.imwrite("nan.tif", SCAN * np.nan)
    np.save("grid.npy", np.ones((150, 150, 3, 3), np.float32))
    zarr.create_array("chunk.zarr", shape=(9000, 9000), chunks=(9000, 9000), dtype="u1")
    if "strip" in arguments:
        tifffile.imwrite("strip.tif", np.zeros((9000, 9000), np.uint8), compression="zlib", rowsperstrip=9000)
    status, _, error = cli(*arguments.split())
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error


def test_a_latin_1_name():
    Path("a.tif").rename(name := os.fsdecode(b"n\xe9gatif.tif"))
    with running(command("convert", name, f"{name}.png"), env=os.environ | {"PYTHONIOENCODING": "utf-8"}) as process:
        assert process.wait(60) == 0
    assert_array_equal(tr.open_image(f"{name}.png"), SCAN)
