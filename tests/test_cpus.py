"""The kernels compiled in other ways, and the cache that keeps them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tilerestore.kernels.simd import LANES

TESTS = Path(__file__).parent
ONLY_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,-avx512f"}
WHOLE_JOBS = """
import sys, numpy as np, tilerestore as tr
model, chart = tr.Degradation(tr.GaussianPSF([[1, 1.3]]), noise=3), np.asarray(tr.make_chart((192, 600)))
capture = tr.degrade(chart, model, channel_axis=-1)
corrector = tr.fit_corrector(
    references=[chart], captures=[capture], register=False, regularize=False, size=5, cell=64, channel_axis=-1
)
restored = tr.restore(capture, model, channel_axis=-1, return_std=True)
np.save(sys.argv[1], [*restored, corrector.apply(capture, channel_axis=-1)])
"""
SMALL_JOB = """
import logging, numpy as np, tilerestore as tr
logging.basicConfig(level=logging.INFO)
print(tr.degrade(np.eye(20), tr.Degradation([[1, 2, 1]], noise=0))[5, 5])
"""


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)


def test_kernels_match_numpy_with_the_other_width_of_vector():
    """Scalar indexing is bounds-checked in the same run."""
    target = {"NUMBA_BOUNDSCHECK": "1"} | (ONLY_AVX2 if LANES == 16 else {"TILERESTORE_LANES": "16"})
    files = [str(path) for path in (*TESTS.glob("test_*kernels.py"), TESTS / "test_bootstrap.py")]
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, **target)
    assert done.returncode == 0, done.stdout


def test_the_width_of_vector_changes_results_only_by_rounding(tmp_path):
    for width in ("8", "16"):
        done = python("-c", WHOLE_JOBS, tmp_path / width, TILERESTORE_LANES=width)
        assert done.returncode == 0, done.stderr
    narrow, wide = (np.load(tmp_path / f"{width}.npy") for width in (8, 16))
    assert 0 < np.abs(narrow - wide).max() < 0.02  # Above zero, so the two ran different code.


def test_kernels_compile_once_and_survive_a_damaged_cache(tmp_path):
    first, second = (python("-c", SMALL_JOB, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "Compiling" in first.stderr
    assert "Compiling" not in second.stderr
    for code in tmp_path.rglob("*.nbc"):
        content = code.read_bytes()
        code.write_bytes(content[:1024] + bytes(1024) + content[2048:])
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
