"""Curves as people save them."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tilerestore as tr

CLEAN = "logE,Red,Green\n-2,0.2,0.3\n-1.5,0.35,0.5\n-1,0.8,1\n0,1.5,1.8\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
CURVES = sorted((Path(__file__).parents[2] / "shared/data/film/curves").glob("*.csv"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        EUROPEAN.replace(";", "   "),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(";")) for line in EUROPEAN.splitlines()),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Portra 400, 1998,,\n,,\n" + CLEAN.replace("\n-1,", "\n\n-1,") + "Measured by hand,,\n",
        CLEAN.replace("Green\n", "Green\n(lux s),(D),(D)\n"),
        CLEAN.upper().replace(",", " , ").replace("-", "\u2212"),
        "Green,Log exposure\n1.8,0\n1,-1\n0.5,-1.5\n0.3,-2\n",
        "exposure,green\n0.01,0.3\n0.0316227766,0.5\n0.1,1\n1,1.8\n",
        CLEAN + "0.5,1.9,\n",
        CLEAN.replace("\n", ",checked twice\n"),
        CLEAN.replace("-2,0.2", "\uff0d\uff12,\uff10\uff0e\uff12"),
    ],
)
def test_other_ways_of_saving_give_the_same_curve(tmp_path, text):
    (tmp_path / "curve.csv").write_bytes(text.encode())
    sensor = tr.CurveSensor.from_csv(tmp_path / "curve.csv", "green")
    assert_allclose([np.log10(sensor.exposure), sensor.recorded], [[-2, -1.5, -1, 0], [0.3, 0.5, 1, 1.8]], atol=1e-9)


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        (CLEAN.encode(), None, "Choose one of 'Red', 'Green'"),
        (CLEAN.encode(), "blue", "no single column 'blue'"),
        (CLEAN.replace("0.8", "O.8").encode(), "red", "Line 4"),
        (CLEAN.replace("1.8", "1.8x").encode(), "red", "Line 5"),
        (CLEAN.replace("-2,", "(2.0),").encode(), "red", "Line 2"),
        (CLEAN.encode("utf-16"), "red", "not UTF-8"),
        (b"", None, "no rows"),
        (b"1,2\n2,2\n", None, "rise or fall"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_cause(tmp_path, content, column, cause):
    (tmp_path / "curve.csv").write_bytes(content)
    with pytest.raises(tr.InputError, match=cause):
        tr.CurveSensor.from_csv(tmp_path / "curve.csv", column)


@pytest.mark.parametrize("path", CURVES, ids=lambda path: path.stem)
def test_published_curves(path):
    headed = "ilford" in path.name
    points = np.loadtxt(path, delimiter=",", skiprows=int(headed))
    sensor = tr.CurveSensor.from_csv(path, "7.5 min" if headed else None)
    assert_allclose(sensor.record(10 ** points[:, 0]), points[:, 5 if headed else 1], atol=0.02)
