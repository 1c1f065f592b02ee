import re
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from skimage import data

import tilerestore as tr
from tilerestore.cli.app import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Yield each block's language and text. Of shell blocks, only our own commands can run in a test."""
    for language, text in re.findall(r"^ *```(\w+)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language != "sh":
            yield language, textwrap.dedent(text)
        else:
            yield from (("sh", line) for line in re.findall(r"^ *tilerestore (.*)", text, re.MULTILINE))


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = tr.save_image(data.camera()[50:306, 120:376].astype(np.uint16) * 240, "truth.tif")
    tr.degrade(truth, tr.Degradation(tr.GaussianPSF(1.2), noise=300), out="scan.tif", dtype="uint16")
    scene = tr.degrade(data.astronaut()[:256, 100:356], tr.Degradation(tr.GaussianPSF(1.2), noise=0), channel_axis=-1)
    for n, frame in enumerate((scene, scene[::-1, :, ::-1]), 1):
        negative = np.array([220, 140, 80]) * (1 - np.pad(frame, ((12, 12), (12, 12), (0, 0))) / 400)
        tr.save_image(negative.astype(np.uint8), f"negatives/0{n}.jpg", channel_axis=-1)
    dots = 200 - 150.0 * (np.hypot(*(np.indices((200, 260)) % 16 - 8)) < 3)
    tr.degrade(dots, tr.Degradation(tr.GaussianPSF(0.8), noise=1), out="dots.tif")
    stars = 100 + 5000 * (np.random.default_rng(0).random((200, 200)) < 0.002)
    tr.degrade(stars, tr.Degradation(tr.GaussianPSF(1.2), noise=5), out="stars.fits")
    tr.save_image(tr.simulate_capture(tr.make_chart((300, 400))), "capture.tif", channel_axis=-1)
    tr.save_image(tr.simulate_capture(data.coffee()[:300, :400]), "photo.tif", channel_axis=-1)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if list(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, scans, cli):
    names = {}
    for language, text in examples(page):
        if language == "python":
            exec(text, names)
        elif language == "toml":
            Path(text.split()[1]).write_text(text)
        else:
            status, _, errors = cli(*shlex.split(text, comments=True))
            assert status == 0, errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_names_everything(cli):
    reference = (ROOT / "docs/reference.md").read_text().replace("--no-", "--")
    names = {f"`{name}" for name in tr.__all__ if not name.startswith("_")}
    for command in COMMANDS:
        options = re.findall(r"│ [ *]*(--[a-z-]+)", cli(command.__name__, "--help")[1])
        assert options or command.__name__ == "demo"
        names |= {f"`{command.__name__} ", *options}
    assert not {name for name in names if name not in reference}
