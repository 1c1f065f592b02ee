"""Laziness, displays, plots and the accessor."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.utils import key_split
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from pictures import FILM, photograph

import tilerestore as tr
from tilerestore.io.zarr_reader import ZarrRaster
from tilerestore.restoration.operation import Restore

MODEL = tr.Degradation(tr.GaussianPSF(0.8), noise=2)


@pytest.fixture
def computed(monkeypatch):
    """The corners of the tiles that have been restored."""
    corners, step = [], Restore.step
    monkeypatch.setattr(
        Restore, "step", lambda self, window, *rest: corners.append(window.start) or step(self, window, *rest)
    )
    return corners


@pytest.fixture
def huge(tmp_path):
    return da.tile(da.from_array(photograph(512, 512)), (40, 40))


def test_a_crop_computes_only_its_tile_and_those_above(huge, computed):
    result, std = tr.restore(huge, MODEL, tile=512, return_std=True)
    assert not computed
    dask.compute(result[600:700, 1100:1200], std[600:700, 1100:1200])
    assert computed == [(0, 1024), (512, 1024)]


def test_saving_a_lazy_result_streams_it_or_points_to_out(tmp_path, huge, computed):
    scan = photograph(100, 600)
    lazy = tr.restore(da.from_array(scan), MODEL, tile=512, return_std=True)
    stages = set()
    stored = [
        tr.save_image(each, tmp_path / f"{n}.zarr", progress=lambda stage, *_: stages.add(stage))
        for n, each in enumerate(lazy)
    ]
    assert stages == {"restore"}
    assert_array_equal(stored, tr.restore(scan, MODEL, return_std=True))
    with pytest.raises(tr.InputError, match="Give restore out="):
        tr.save_image(
            tr.restore(da.ones((3, 200000, 200000), chunks=(1, 5000, 5000), dtype="u1"), MODEL, tile=20000 // 4) * 2,
            tmp_path / "big.zarr",
        )


def test_the_same_call_has_the_same_keys_and_no_other_does():
    scan = da.from_array(photograph(128, 128), 64)
    name = tr.restore(scan, MODEL).name
    assert tr.restore(scan, MODEL).name == name
    others = [tr.restore(each, MODEL) for each in (scan.T, scan + 1)] + [tr.restore(scan, MODEL.replace(noise=3))]
    others += [tr.restore(scan, MODEL, **each) for each in ({"seed": 1}, {"strength": 0.5}, {"exclude": scan > 200})]
    assert len({name, *(each.name for each in others)}) == 1 + len(others)


def test_tasks_have_readable_names(tmp_path):
    lazy = tr.restore(tr.save_image(photograph(600, 60), tmp_path / "in.zarr"), MODEL, tile=512).data
    assert {key_split(key) for key in lazy.dask} == {"restore", "particles", "pixels", "settings", "source"}


def test_a_progress_bar(capsys):
    tr.restore(photograph(), MODEL, progress=True)
    assert "1/1" in capsys.readouterr().err


@pytest.mark.parametrize("imports", ["tilerestore, xarray", "xarray, tilerestore"])
def test_the_accessor_is_there_whichever_is_imported_first(imports):
    subprocess.run([sys.executable, "-c", f"import {imports}; xarray.DataArray([[1]]).tilerestore.restore"], check=True)


def test_the_accessor_forwards(tmp_path):
    scan = tr.save_image(photograph(), tmp_path / "in.zarr").tilerestore.degrade(MODEL, seed=2)
    assert_array_equal(scan.tilerestore.restore(MODEL, method="wiener"), tr.restore(scan, MODEL, method="wiener"))
    assert scan.tilerestore.estimate_noise().std == tr.estimate_noise(scan).std


def test_help_imports_neither_dask_nor_numba():
    script = "import sys; from tilerestore.cli import main; main(['restore', '--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "--psf" in loaded
    assert not {"dask", "numba", "numpy"} & set(loaded)


def test_a_missing_extra_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    status, _, error = cli("info", "s3://archive/scan.zarr")
    assert (status, "'.[s3]'" in error) == (2, True)


def test_displays_escape_users_text():
    class Odd(tr.LinearSensor):
        def __repr__(self):
            return "<script>"

    assert "&lt;script&gt;" in MODEL.replace(sensor=Odd())._repr_html_()
    assert "<th" in tr.restore(photograph(), MODEL, dry_run=True)._repr_html_()


def test_plots_take_and_return_axes():
    chart = tr.make_chart((200, 240))
    corrector = tr.fit_corrector(references=[chart], captures=[tr.simulate_capture(chart)], size=5, channel_axis=-1)
    subjects = {
        tr.plot_image: photograph(),
        tr.plot_std: photograph(),
        tr.plot_psf: tr.GaussianPSF([[1, 2]]),
        tr.plot_sensor: FILM,
    }
    subjects |= {tr.plot_noise: tr.PoissonGaussianNoise(2)} | dict.fromkeys(
        (tr.plot_warp, tr.plot_sharpness, tr.plot_flat_field), corrector
    )
    for plot, subject in subjects.items():
        ax = Figure().subplots()
        assert plot(subject, ax=ax) is ax
        assert ax.images or ax.lines
    assert ax.images[0].get_array()[40, 40] == pytest.approx(0.84, abs=0.06)


def test_plots_of_a_huge_image_read_only_what_they_show(tmp_path, monkeypatch, computed):
    zarr.create_array(tmp_path / "in.zarr", shape=(100_000, 100_000), dtype="u1", chunks=(256, 256), fill_value=7)
    scan, read, plain = tr.open_image(tmp_path / "in.zarr"), [], ZarrRaster._read
    monkeypatch.setattr(
        ZarrRaster, "_read", lambda self, window: read.append(np.prod(window.shape)) or plain(self, window)
    )
    axes = tr.plot_before_after(
        scan, tr.restore(scan, MODEL, method="wiener"), at=[(200, 300)], axes=Figure().subplots(2, 2)
    )
    assert axes[1, 1].images[0].get_array().shape == (160, 160)
    assert set(computed) == {(0, 0)}
    assert sum(read) < 8e6  # A blank image is searched for a picture, which reads 3e6 of its 1e10 pixels.
