"""Job files, and the workflows that ship with the project."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pictures import files_in, photograph, rms
from skimage import data

import tilerestore as tr

WORKFLOWS = Path(__file__).parent.parent / "workflows"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
JOB = """
inputs = "in/*.tif"
output = "out/{stem}.zarr"
settle = 0

[[steps]]
do = "restore"
psf = "sigma:1.0"
noise = 2
"""
SCAN = photograph(64, 80).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "Négatifs [1998]"
    (folder / "in").mkdir(parents=True)
    for name in ("a.tif", "b c.TIF"):
        tifffile.imwrite(folder / "in" / name, SCAN)
    (folder / "job.toml").write_text(JOB)
    return folder


def statuses(folder, name="job"):
    scans = json.loads((folder / f"{name}.report.json").read_text())["scans"]
    return {Path(scan["input"]).name: scan["status"] for scan in scans}


def test_a_bad_scan_does_not_stop_the_rest_and_finished_ones_are_skipped(cli, folder):
    (folder / "in/0 cut.tif").write_bytes((folder / "in/a.tif").read_bytes()[:2000])
    before = files_in(folder)
    assert json.loads(cli("run", folder / "job.toml", "--dry-run", "--json")[1])["counts"] == {
        "failed": 1,
        "planned": 2,
    }
    assert files_in(folder) == before
    status, _, error = cli("run", folder / "job.toml", "--quiet")
    assert (status, error.count("\n"), "cut off" in error) == (1, 1, True)
    assert statuses(folder) == {"0 cut.tif": "failed", "a.tif": "done", "b c.TIF": "done"}
    expected = np.rint(tr.restore(SCAN, tr.Degradation(tr.GaussianPSF(1.0), noise=2))).clip(0, 255)
    assert_array_equal(tr.open_image(folder / "out/b c.zarr"), expected)
    (folder / "in/0 cut.tif").unlink()
    assert cli("run", folder / "job.toml", "--quiet") == (0, "", "")
    assert set(statuses(folder).values()) == {"skipped"}
    tifffile.imwrite(folder / "in/a.tif", SCAN[::-1])
    assert cli("run", folder / "job.toml")[0] == 1
    assert statuses(folder) == {"a.tif": "failed", "b c.TIF": "skipped"}


def test_a_file_still_being_copied_waits(cli, folder):
    (folder / "job.toml").write_text(JOB.replace("settle = 0", ""))
    os.utime(folder / "in/a.tif", (0, 0))  # As `cp -p` leaves it.
    assert cli("run", folder / "job.toml")[0] == 0
    assert set(statuses(folder).values()) == {"waiting"}
    assert not (folder / "out").exists()


def test_outputs_are_never_taken_for_inputs_or_shared(cli, folder):
    (folder / "job.toml").write_text(JOB.replace("out/{stem}.zarr", "in/{stem}_new.tif"))
    assert [cli("run", folder / "job.toml")[0] for _ in range(2)] == [0, 0]
    (folder / "in/a.tif").unlink()
    assert cli("run", folder / "job.toml")[0] == 0
    assert len(list((folder / "in").iterdir())) == 3
    (folder / "job.toml").write_text(JOB.replace("{stem}", "all"))
    assert "Several inputs" in cli("run", folder / "job.toml")[2]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + JOB.replace("\n", "\r\n"),
        JOB.replace("inputs", "Inputs").replace("steps", "STEPS").replace('"restore"', '"Restore"'),
        JOB.replace("noise = 2", 'noise = "2.0"').replace("sigma:", "SIGMA: "),
    ],
    ids=["notepad", "letter case", "quoted number"],
)
def test_job_files_as_people_type_them(folder, text):
    (folder / "job.toml").write_bytes(text.encode())
    used = tr.run_job(folder / "job.toml")["scans"][0]["used"]
    assert (used["noise"], used["psf"]) == (["GaussianNoise(std=2)"], ["GaussianPSF(sigma=1)"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("noise", "niose", "'niose'. Did you mean 'noise'"),
        ("inputs", "input", "Did you mean 'inputs'"),
        ("noise = 2", "noise = 2\n[cluster]\nworkrs = 2", "'workrs'"),
        ("noise = 2", "noise = 2\n[cluster]\nmemory = 'lots'", "such as 4GB"),
        ("noise = 2", "noise = 2,5", "line 9"),
        ("noise = 2", "noise = -2", "0 or more"),
        ("noise = 2", "method = 'lucy'", "'method'"),
        ('output = "out/{stem}.zarr"', "", "needs the key 'output'"),
        ("{stem}", "{stem.__class__}", "may hold only"),
        (".zarr", ".bmp", "which format"),
        ('"restore"', '"sharpen"', "'sharpen'"),
        ("in/", "inn/", "does not exist"),
        ("sigma:1.0", "psf.npy", "psf.npy"),
    ],
)
def test_a_faulty_job_file_is_refused_by_name(cli, folder, old, new, cause):
    (folder / "job.toml").write_text(JOB.replace(old, new))
    before = files_in(folder)
    status, _, error = cli("run", folder / "job.toml")
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
    assert files_in(folder) == before


def copy_workflow(name, folder):
    """Copy a job file, without the wait for files that have only just been written."""
    (folder / name).write_text(
        (WORKFLOWS / name).read_text().replace("settle = 60", "").replace("version = 1", "settle = 0")
    )


def test_nightly_workflow(folder):
    copy_workflow("nightly.toml", folder)
    (folder / "in").rename(folder / "incoming")
    line = next(line for line in (folder / "nightly.toml").read_text().splitlines() if "* * *" in line)
    program, *arguments = line.split("* * * ")[1].split()
    arguments = [argument.replace("/path/to", str(folder)) for argument in arguments]
    done = subprocess.run(
        [Path(program).name, *arguments], env=os.environ | {"PATH": PATH}, cwd="/", capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert (folder / "restored/a.ome.zarr").is_dir()


def test_calibration_and_slurm_workflows(tmp_path):
    chart, photo = tr.make_chart((200, 240)), data.coffee()[100:300, 200:440]
    (tmp_path / "archive/box1").mkdir(parents=True)
    tifffile.imwrite(tmp_path / "chart.tif", chart)
    for name, picture in (("capture.tif", chart), ("archive/box1/cup.tif", photo)):
        tifffile.imwrite(tmp_path / name, tr.simulate_capture(picture).astype(np.uint8))
    script = [
        sys.executable,
        WORKFLOWS / "calibrate_then_process.py",
        "chart.tif",
        "capture.tif",
        "archive/box1",
        "fixed",
    ]
    subprocess.run(script, cwd=tmp_path, check=True)
    assert rms(tifffile.imread(tmp_path / "fixed/cup.tif"), photo) < 10

    shutil.copytree(tmp_path / "fixed/corrector.zarr", tmp_path / "scanner.zarr")
    copy_workflow("slurm.toml", tmp_path)
    batch = ["bash", WORKFLOWS / "slurm.sbatch", "--scheduler", "slurm-rehearsal"]
    for status in ("done", "skipped"):
        subprocess.run(batch, cwd=tmp_path, env=os.environ | {"PATH": PATH}, check=True)
        assert statuses(tmp_path, "slurm") == {"cup.tif": status}
    restored = tr.open_image(tmp_path / "restored/box1/cup.ome.zarr")
    assert restored.dtype == np.uint8
    assert restored.attrs["tilerestore"]["earlier"]["operation"] == "correct"
    assert [path.name for path in (tmp_path / "restored/box1").iterdir()] == ["cup.ome.zarr"]
