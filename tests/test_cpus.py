"""The kernels compiled in other ways, and the cache that keeps them."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TESTS = Path(__file__).parent
SMALL_JOB = """
import logging, numpy as np, tilerestore as tr
logging.basicConfig(level=logging.INFO)
print(tr.degrade(np.eye(20), tr.Degradation([[1, 2, 1]], noise=0))[5, 5])
"""


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
def test_kernels_match_numpy_without_avx512():
    """Scalar indexing is bounds-checked in the same run."""
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,-avx512f", "NUMBA_BOUNDSCHECK": "1"}
    files = [str(path) for path in (*TESTS.glob("test_*kernels.py"), TESTS / "test_bootstrap.py")]
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, **target)
    assert done.returncode == 0, done.stdout


def test_kernels_compile_once_and_survive_a_damaged_cache(tmp_path):
    first, second = (python("-c", SMALL_JOB, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "Compiling" in first.stderr
    assert "Compiling" not in second.stderr
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    damaged, mended = (python("-c", SMALL_JOB, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "Compiling" not in mended.stderr
    assert first.stdout == second.stdout == damaged.stdout == mended.stdout == "0.5\n"


def test_a_command_says_that_it_compiles_even_while_it_plans_and_then_loads_no_compiler(tmp_path):
    np.save(scan := tmp_path / "scan.npy", np.eye(40))
    command = ["-X", "importtime", "-m", "tilerestore", "restore", scan, "--psf=sigma:1", "--method=wiener"]
    first, second = (python(*command, tmp_path / name, NUMBA_CACHE_DIR=str(tmp_path)) for name in ("a.tif", "b.tif"))
    assert first.returncode == second.returncode == 0
    for sign in ("Compiling", "numba.np.arraymath"):
        assert (sign in first.stderr, sign in second.stderr) == (True, False)


def test_kernels_run_with_no_usable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert python("-c", SMALL_JOB, NUMBA_CACHE_DIR=str(tmp_path / "file")).stdout == "0.5\n"
