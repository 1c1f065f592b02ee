"""Chunks, tiles, workers, schedulers and files change no bit."""

import functools

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pictures import FILM, photograph

import tilerestore as tr
from tilerestore.restoration.operation import Restore

MODEL = tr.Degradation(tr.GaussianPSF([[0.7, 0.9]]), sensor=FILM, noise=1.5)
METHODS = {"particle": {}, "iterative": {}, "wiener": {}, "bootstrap": {"particles": 4}}


@functools.cache
def scan():
    return tr.degrade(photograph(1030, 1041), MODEL)


def restore(image, method, **options):
    return tr.restore(image, MODEL, method=method, **METHODS[method], **options)


@functools.cache
def unbroken(method):
    assert restore(scan(), method, tile=4096, dry_run=True).tasks == 1
    return restore(scan(), method, tile=4096, workers=1)


@pytest.mark.parametrize("method", METHODS)
def test_tiles_and_threads(method):
    counts = []
    result = restore(scan(), method, tile=100, workers=3, progress=lambda stage, done, total: counts.append(done))
    assert counts[-1] == 9
    assert_array_equal(result, unbroken(method))


@pytest.mark.parametrize("method", METHODS)
def test_chunks_on_a_cluster(method, cluster):
    lazy = restore(da.from_array(scan(), ((7, 500, 523), 333)), method, tile=512)
    assert lazy.numblocks == (3, 3)
    assert_array_equal(lazy.compute(scheduler=cluster), unbroken(method))


@pytest.mark.parametrize("method", METHODS)
def test_file_to_file(method, tmp_path, cluster):
    tr.save_image(scan(), tmp_path / "scan.tif")
    with dask.config.set(scheduler=cluster if method in ("particle", "wiener") else "threads"):
        stored = restore(tr.open_image(tmp_path / "scan.tif"), method, tile=512, out=tmp_path / "out.zarr")
    assert_array_equal(stored, unbroken(method))


def test_samples():
    whole = tr.sample(scan()[:600, :600], MODEL, samples=2, tile=4096)
    assert_array_equal(tr.sample(da.from_array(scan()[:600, :600], 333), MODEL, samples=2, tile=512), whole)


def test_the_bootstrap_filter_goes_on_from_the_particles_that_are_handed_down(monkeypatch):
    whole, step = unbroken("bootstrap"), Restore.step
    monkeypatch.setattr(
        Restore, "step", lambda self, window, inputs, outputs, state: step(self, window, inputs, outputs, None)
    )
    dropped = restore(scan(), "bootstrap", tile=512)
    assert_array_equal(dropped[:512], whole[:512])
    assert np.mean(dropped[512] != whole[512]) > 0.9
