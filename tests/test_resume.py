"""Runs that are killed, damaged or starved resume, and give the bits of an undisturbed run."""

import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pictures import files_in, photograph
from processes import command, running, wait_until

import tilerestore as tr

MODEL = tr.Degradation(tr.GaussianPSF(0.8), noise=300)
OPTIONS = ["--psf", "sigma:0.8", "--noise", 300, "--tile", 512, "--workers", 1, "--json"]
TILES = 9


class Interrupted(BaseException):
    pass


def stop_after(count, stage="restore"):
    def progress(name, done, total):
        if name == stage and done >= count:
            raise Interrupted

    return {"progress": progress, "workers": 1, "tile": 512}


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "scan.tif"
    tifffile.imwrite(path, tr.degrade(photograph(1300, 1100) * 200, MODEL).astype(np.uint16))
    return path


@pytest.fixture(scope="module")
def expected(scan):
    return tr.restore(tifffile.imread(scan), MODEL)


def receipts(output):
    return list(output.parent.glob(f"{output.name}.partial/*/done/*.npz"))


def finish(cli, scan, output, expected):
    """Run the command again, check the output, and return how many tiles it kept."""
    status, summary, _ = cli("restore", scan, output, *OPTIONS)
    assert status == 0
    assert_array_equal(tr.open_image(output), np.rint(expected).clip(0, 65535))
    assert [path.name for path in output.parent.iterdir()] == [output.name]
    return json.loads(summary)["reused"]


@pytest.mark.parametrize(
    ("name", "number", "moment"),
    [
        ("out.zarr", signal.SIGKILL, "run.json"),
        ("out.zarr", signal.SIGKILL, "*/done/512-0.npz"),
        ("out.tif", signal.SIGKILL, "*/output.tif"),
        ("out.zarr", signal.SIGKILL, "*/done-1"),
        ("out.zarr", signal.SIGTERM, "*/done/0-0.npz"),
        ("out.zarr", signal.SIGINT, "*/done/0-0.npz"),
    ],
)
def test_a_killed_client_resumes(cli, scan, expected, tmp_path, name, number, moment):
    output = tmp_path / name
    with running(command("restore", scan, output, *OPTIONS)) as process:
        wait_until(lambda: any(tmp_path.glob(f"{name}.partial/{moment}")) or process.poll() is not None)
        process.send_signal(number)
        status = process.wait(30)
    if output.exists():  # The last moments are short, and a busy machine can miss them.
        assert "done/" not in moment
        assert_array_equal(tr.open_image(output), np.rint(expected).clip(0, 65535))
        return
    assert status == (-number if number == signal.SIGKILL else 128 + number)
    finished = len(receipts(output))
    assert finish(cli, scan, output, expected) == finished


def test_only_damaged_or_unfinished_tiles_are_redone(scan, expected, tmp_path, monkeypatch):
    from tilerestore.restoration.operation import Restore

    with pytest.raises(Interrupted):
        tr.restore(scan, MODEL, out=tmp_path / "out.zarr", **stop_after(0, "pyramid"))
    (shards,) = tmp_path.glob("out.zarr.partial/*/output.zarr/0/c")
    os.truncate(shards / "1/1", 1000)
    (shards / "0/2").unlink()
    (shards / "2/0").write_bytes(bytes((shards / "2/0").stat().st_size))
    next(path for path in receipts(tmp_path / "out.zarr") if path.stem == "0-0").write_bytes(b"PK")
    redone, step = [], Restore.step
    monkeypatch.setattr(
        Restore, "step", lambda self, window, *rest: redone.append(window.start) or step(self, window, *rest)
    )
    assert_array_equal(tr.restore(scan, MODEL, out=tmp_path / "out.zarr"), expected)
    assert sorted(redone) == [(0, 0), (0, 1024), (512, 512), (1024, 0)]


def test_a_failed_write_is_a_failed_run_that_resumes(cli, scan, expected, tmp_path):
    """A limit on the size of files lets the shards be written, and fails the TIFF halfway as a full disk would."""
    for limit, kept in ((100_000, 0), (1_500_000, TILES)):
        done = subprocess.run(
            command("restore", scan, tmp_path / "out.tif", *OPTIONS),
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            capture_output=True,
            text=True,
        )
        assert (done.returncode, (tmp_path / "out.tif").exists(), len(receipts(tmp_path / "out.tif"))) == (
            1,
            False,
            kept,
        )
        assert done.stderr.splitlines()[-1].endswith("The same command resumes it.")
    assert finish(cli, scan, tmp_path / "out.tif", expected) == TILES


def test_other_settings_or_pixels_never_reuse_tiles(scan, tmp_path):
    source, output = tmp_path / "scan.tif", tmp_path / "out.zarr"
    source.write_bytes(scan.read_bytes())
    with pytest.raises(Interrupted):
        tr.restore(source, MODEL, method="wiener", out=output, **stop_after(4))
    before = files_in(tmp_path)
    with pytest.raises(tr.InputError, match="unfinished run with other settings"):
        tr.restore(source, MODEL.replace(psf=tr.GaussianPSF(0.8001)), method="wiener", out=output)
    assert files_in(tmp_path) == before
    pixels = tifffile.memmap(source)
    pixels[5, 5] += 3000
    pixels.flush()
    with pytest.raises(tr.InputError, match="another input"):
        tr.restore(source, MODEL, method="wiener", out=output)
    again = tr.restore(source, MODEL, method="wiener", out=output, overwrite=True)
    assert_array_equal(again, tr.restore(np.array(pixels), MODEL, method="wiener"))


def test_an_input_that_changes_during_the_run_is_not_published(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.zeros((600, 600), np.uint8))

    def progress(stage, done, total):
        tifffile.memmap(tmp_path / "in.tif")[:] = done

    with pytest.raises(tr.RunError, match="changed"):
        tr.save_image(tmp_path / "in.tif", tmp_path / "out.zarr", tile=256, workers=1, progress=progress)
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


def test_a_second_run_on_one_output_is_turned_away(scan, tmp_path):
    statuses = []

    def progress(stage, done, total):
        if (stage, done) == ("convert", 1):
            second = subprocess.run(command("convert", scan, tmp_path / "out.zarr", "--overwrite"), capture_output=True)
            statuses.append((second.returncode, b"Another run" in second.stderr))

    assert_array_equal(tr.save_image(scan, tmp_path / "out.zarr", tile=512, progress=progress), tifffile.imread(scan))
    assert statuses == [(1, True)]


def test_convert_and_correct_resume(scan, tmp_path):
    pixels = tifffile.imread(scan)
    corrector = tr.fit_corrector(
        references=[photograph(1300, 1100)], captures=[pixels], register=False, size=3, stages=()
    )
    for stage, write in (("convert", tr.save_image), ("correct", lambda a, b, **k: corrector.apply(a, out=b, **k))):
        with pytest.raises(Interrupted):
            write(scan, tmp_path / f"{stage}.tif", **stop_after(3, stage))
        early = {path: path.stat().st_ino for path in tmp_path.glob("*.partial/*/levels/0/c/*/*")}
        with pytest.raises(Interrupted):
            write(scan, tmp_path / f"{stage}.tif", **stop_after(TILES, stage))
        assert [path.stat().st_ino for path in early] == list(early.values())
        assert len(early) == 3
        assert_array_equal(write(scan, tmp_path / f"{stage}.tif"), write(scan, tmp_path / f"{stage}.zarr"))


def test_zarr_python_3682_parallel_writes_lose_nothing(tmp_path):
    import dask.array as da

    pixels = np.random.default_rng(0).integers(0, 255, (700, 800), np.uint8)
    for repeat in range(20):
        assert_array_equal(
            tr.save_image(da.from_array(pixels, 64), tmp_path / f"{repeat}.zarr", tile=48, workers=4), pixels
        )


def test_every_output_records_what_made_it(scan, tmp_path):
    record = tr.degrade(scan, MODEL, seed=7, out=tmp_path / "out.tif").attrs["tilerestore"]
    assert (record["version"], record["settings"]["seed"], record["inputs"][0]["path"]) == (
        tr.__version__,
        7,
        scan.name,
    )
    assert "sigma=0.8" in record["settings"]["models"][0]["psf"]
    assert tr.save_image(tmp_path / "out.tif", tmp_path / "out.zarr").attrs["tilerestore"]["earlier"] == record
