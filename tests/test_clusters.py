"""Planning, real clusters and S3."""

import json
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import get_client
from numpy.testing import assert_array_equal
from pictures import photograph
from processes import free_port, listens, running, wait_until

import tilerestore as tr
from tilerestore.tiling.running.clusters import Cluster
from tilerestore.tiling.running.tls import SteadySecurity

MODEL = tr.Degradation(tr.GaussianPSF(0.8), noise=2)
OPTIONS = ["--psf", "sigma:0.8", "--noise", 2, "--tile", 512]


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tr.save_image(tr.degrade(photograph(1100, 1100), MODEL), "scan.zarr").values


def test_a_killed_worker_costs_only_its_unfinished_tile(scan):
    with Cluster("local", workers=2).connect():
        pids = get_client().run(lambda: psutil.Process().pid)
        killed = []

        def progress(stage, done, total):
            if (stage, done) == ("restore", 4) and not killed:
                killed.append(psutil.Process(min(pids.values())))
                killed.extend((path, path.stat().st_ino) for path in Path().glob("*.partial/*/done/*.npz"))
                killed[0].kill()
            if (stage, done) == ("pyramid", 0):
                assert all(path.stat().st_ino == inode for path, inode in killed[1:])

        result = tr.restore("scan.zarr", MODEL, out="out.zarr", tile=512, progress=progress)
    assert len(killed) >= 5
    assert_array_equal(result, tr.restore(scan, MODEL))


@pytest.mark.parametrize("scheduler", ["local", "slurm-rehearsal"])
def test_our_clusters_listen_only_on_loopback(scan, scheduler):
    with Cluster(scheduler, workers=1).connect():
        get_client().wait_for_workers(1, timeout=120)
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        hosts = [c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"]
    assert len(hosts) >= 3
    assert set(hosts) == {"127.0.0.1"}


def test_a_rehearsal_that_ends_before_its_workers_start_leaves_none_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = set(psutil.Process().children())
    with Cluster("slurm-rehearsal", workers=2).connect():
        wait_until(lambda: len(set(psutil.Process().children()) - before) == 2)
        jobs = set(psutil.Process().children()) - before
    assert not psutil.wait_procs(jobs, timeout=30)[1]


def test_cpython_148594_one_broken_connection_does_not_break_another():
    security = SteadySecurity.temporary()
    contexts = [security.get_listen_args("scheduler"), security.get_connection_args("worker")]

    def connected():
        with ThreadPoolExecutor(2) as pool:
            ends = zip(contexts, socket.socketpair(), (True, False))
            return list(pool.map(lambda end: end[0]["ssl_context"].wrap_socket(*end[1:]), ends))

    (broken, gone), (healthy, other) = connected(), connected()
    with broken, healthy, other:
        gone.close()
        with pytest.raises((BrokenPipeError, ssl.SSLError)):
            broken.send(b"anyone there?")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)


def test_a_scheduler_started_by_hand(cli, scan):
    port, dask_command = free_port(), [sys.executable, "-m", "dask"]
    address, quiet = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"],
    )
    arguments = ["restore", "scan.zarr", "out.zarr", *OPTIONS, "--scheduler", address]
    status, _, error = cli(*arguments, "--timeout", 1)
    assert (status, "No scheduler answers" in error) == (1, True)
    with running([*dask_command, "scheduler", "--port", str(port), *quiet]):
        wait_until(lambda: listens(port))
        status, _, error = cli(*arguments, "--timeout", 2)
        assert (status, "no workers" in error) == (1, True)
        with running([*dask_command, "worker", address, "--no-nanny", *quiet], cwd="/"):
            assert cli(*arguments)[0] == 0
    assert_array_equal(tr.open_image("out.zarr"), tr.restore(scan, MODEL))


def test_planning_a_huge_scan_reads_a_bounded_sample(tmp_path):
    read = []

    def chunk(block_id):
        read.append(block_id)
        return np.random.default_rng(0).normal(100, 2, (1000, 1000))

    huge = da.map_blocks(chunk, chunks=((1000,) * 100,) * 2, meta=np.empty((0, 0)))
    with dask.config.set(scheduler="sync"):
        plan = tr.restore(huge, MODEL.replace(noise="auto"), dry_run=True, memory="2GB")
    assert (plan.tasks, plan.output_bytes) == (98**2, 4 * 10**10)
    assert plan.memory < 2e9
    assert plan.seconds > 100
    assert len(read) <= 2 * 12 * 16  # Noise shows no picture, so all 12 rounds of 16 windows are searched for one.


def test_memory_decides_workers_and_tiles_or_refuses(cli, tmp_path):
    zarr.create_array(
        tmp_path / "in.zarr", shape=(3, 40000, 40000), dtype="u2", chunks=(1, 512, 512), dimension_names=["c", "y", "x"]
    )

    def plan(*options):
        status, output, error = cli(
            "restore", tmp_path / "in.zarr", tmp_path / "out.zarr", *OPTIONS[:4], "--dry-run", *options
        )
        return json.loads(output)["plan"] if "--json" in options else (status, output + error)

    roomy, tight = (plan("--workers", 8, "--memory", memory, "--json") for memory in ("8GB", "1GB"))
    assert roomy["workers"] == 8 > tight["workers"]
    assert tight["memory"] < 1e9
    assert all(word in plan()[1] for word in ("tasks", "memory", "output size", "time"))
    status, message = plan("--memory", "100MB")
    assert (status, "Allow more memory" in message) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]


def test_numpy_input_uses_the_active_client(scan, cluster):
    with dask.config.set(scheduler=cluster):
        result = tr.restore(scan[:300, :300], MODEL)
    assert_array_equal(result, tr.restore(scan[:300, :300], MODEL), strict=True)


@pytest.fixture
def bucket(monkeypatch):
    import s3fs

    port = free_port()
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    for name, value in (settings | {"DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with running([sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]):
        wait_until(lambda: listens(port))
        s3fs.S3FileSystem.clear_instance_cache()  # They would remember another test's server.
        system = s3fs.S3FileSystem(use_listings_cache=False)
        system.mkdir("archive")
        yield system


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_zarr_on_s3(cli, scan, bucket):
    source, output = "s3://archive/roll 1/scan.zarr", "s3://archive/out.zarr"
    assert cli("convert", "scan.zarr", source)[0] == 0

    def interrupt(stage, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tr.restore(source, MODEL, out=output, tile=512, workers=1, progress=interrupt)
    assert not bucket.exists(output)
    assert cli("restore", source, output, "--psf", "sigma:2")[0] == 2
    status, summary, error = cli("restore", source, output, *OPTIONS, "--json")
    assert status == 0, error
    assert json.loads(summary)["reused"] == 4
    assert_array_equal(zarr.open_array(f"{output}/0", mode="r")[:], tr.restore(scan, MODEL))
    assert sorted(bucket.ls("archive")) == ["archive/out.zarr", "archive/roll 1"]
    assert "already finished" in cli("restore", source, output, *OPTIONS)[1]
    assert cli("convert", source, output)[0] == 2
    assert cli("convert", source, output, "--overwrite")[0] == 0
    assert_array_equal(tr.open_image(output), scan)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_name_on_s3_is_no_pattern(bucket):
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8)
    for name, image in (("scan1", pixels), ("scan[1]", pixels + 1), ("scan[1]", pixels + 2)):
        tr.save_image(image, f"s3://archive/{name}.zarr", overwrite=True)
    assert_array_equal(tr.open_image("s3://archive/scan1.zarr"), pixels)
    assert_array_equal(tr.open_image("s3://archive/scan[1].zarr"), pixels + 2)


def test_slurm_in_a_folder_with_a_space_is_planned_for_the_workers_asked_for(cli, tmp_path, monkeypatch):
    (tmp_path / "roll 7").mkdir()
    monkeypatch.chdir(tmp_path / "roll 7")
    options = ["--size", "2100x2100", "--channels", 1, "--scheduler", "slurm-rehearsal", "--json", "--timeout", 120]
    assert json.loads(cli("chart", "a.zarr", *options, "--workers", 2)[1])["plan"]["workers"] == 2
    assert "is allowed" in cli("chart", "b.zarr", *options, "--memory", "1MB", "--tile", 2048)[2]
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    assert "A worker could not start" in cli("chart", "c.zarr", *options)[2]
