"""Correctors on the capture's own grid, from printed charts, targets and flat frames; and `measure`."""

import json
from pathlib import Path

import cv2
import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pictures import rms
from scipy import ndimage, special
from skimage import color, data

import tilerestore as tr
from tilerestore.io.profiles import srgb
from tilerestore.targets.colour_chart import PUBLISHED

FRAME = (420, 560)
MIDDLE = (np.array(FRAME) - 1) / 2
OFFSETS = np.moveaxis(np.indices(FRAME), 0, -1) - MIDDLE
OUT = np.square(OFFSETS).sum(-1, keepdims=True) / (MIDDLE @ MIDDLE)
SRGB = tr.SRGBSensor(1)


def through_lens(scene, softness=(0.6, 1.2), fall_off=0.25, fringe=0.002, barrel=0.05):
    """Return a scene's light (y, x, 3), softer and darker in the corners, bent and with fringes."""
    places = [np.moveaxis(MIDDLE + OFFSETS * (1 + barrel * OUT + k * fringe), -1, 0) for k in (1, 0, -1)]
    seen = np.dstack([ndimage.map_coordinates(scene[..., c], at, mode="nearest") for c, at in enumerate(places)])
    sharp, soft = (ndimage.gaussian_filter(seen, (sigma, sigma, 0)) for sigma in softness)
    return (sharp + OUT * (soft - sharp)) * (1 - fall_off * OUT)


def saved(light, path, seed=0):
    noisy = light + np.random.default_rng(seed).normal(0, 0.001, light.shape)
    pixels = np.rint(65535 * SRGB.record(noisy).clip(0, 1)).astype(np.uint16)
    tifffile.imwrite(path, pixels, resolution=(400, 400), resolutionunit="INCH", iccprofile=srgb(False))
    return str(path)


def light_of(image):
    return SRGB.expose(np.moveaxis(np.asarray(image, float), 0, -1) / 65535)


def squares():
    """A grey page with a dark slanted square in the middle and near a corner."""
    page = np.full(FRAME, 0.5)
    for centre in (MIDDLE, (80, 90)):
        y, x = np.indices(FRAME) - np.reshape(centre, (2, 1, 1))
        page -= 0.35 * np.prod([special.ndtr((48 - np.abs(each)) / 0.5) for each in (x + 0.1 * y, y - 0.1 * x)], 0)
    return page[..., None].repeat(3, -1)


def grid(kind):
    y, x = np.moveaxis(OFFSETS @ [[0.99, 0.1], [-0.1, 0.99]], -1, 0)
    if kind == "chessboard":
        page = 0.4 + 0.3 * np.tanh(6 * np.sin(np.pi * y / 24)) * np.tanh(6 * np.sin(np.pi * x / 24))
    else:
        page = 0.7 - 0.6 * special.ndtr((4 - np.hypot((y + 10) % 20 - 10, (x + 10) % 20 - 10)) / 0.7)
    return page[..., None].repeat(3, -1)


def checker():
    page, colours = np.full((*FRAME, 3), 0.3), color.lab2xyz(PUBLISHED, "D50") @ np.linalg.inv(XYZ)
    page[84:336, 94:466] = 0.015
    for n, colour in enumerate(colours.clip(0)):
        page[95 + n // 6 * 60 :, 105 + n % 6 * 60 :][:50, :50] = colour
    return page


XYZ = np.array([[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]])  # sRGB under D50.
CAST = np.array([[0.62, 0.1, 0.02], [0.13, 0.6, 0.1], [0.03, 0.15, 0.75]])


@pytest.fixture(scope="module")
def stand(tmp_path_factory):
    """A folder with a corrector from a print whose ink spreads and whose colours are dull, and a page."""
    folder = tmp_path_factory.mktemp("stand")
    chart = tr.make_chart((390, 530), medium="print", out=folder / "chart.tif").values
    ink = ndimage.gaussian_filter(SRGB.expose(np.moveaxis(chart, 0, -1) / 255), (0.7, 0.7, 0))
    ink = 0.03 + [0.75, 0.8, 0.85] * (0.7 * ink + 0.3 * ink.mean(-1, keepdims=True))
    shot = saved(through_lens(np.pad(ink, ((15, 15), (15, 15), (0, 0)), constant_values=0.3)), folder / "shot.tif")
    tr.fit_corrector(references=[folder / "chart.tif"], captures=[shot]).save(folder / "camera.zarr")
    saved(through_lens(squares()), folder / "page.tif", 1)
    return folder


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_print_teaches_the_lens_and_not_the_printer(stand, cli):
    assert cli("correct", stand / "page.tif", "out.tif", "--corrector", stand / "camera.zarr")[0] == 0
    before, after = tr.measure(stand / "page.tif"), tr.measure("out.tif")
    sharpest = max(edge.mtf50 for edge in before.edges)
    assert min(edge.mtf50 for edge in before.edges) < 0.85 * sharpest
    assert_allclose([edge.mtf50 for edge in after.edges], sharpest, rtol=0.1)
    assert after.peak < 1.03
    assert after.unevenness < 1 < 4 < before.unevenness
    assert rms(light_of(tr.open_image("out.tif")), ndimage.gaussian_filter(squares(), (0.6, 0.6, 0))) < 0.008
    with tifffile.TiffFile("out.tif") as file:
        page = file.pages[0]
        assert (page.shape, page.dtype, page.iccprofile) == ((*FRAME, 3), np.uint16, srgb(False))
        assert page.get_resolution(2) == pytest.approx((400, 400))


def test_a_chart_for_print_has_the_papers_size_and_the_same_layout(cli):
    assert cli("chart", "a6.tif", "--paper", "A6", "--dpi", 100)[0] == 0
    printed = tifffile.imread("a6.tif")
    assert printed.shape == (335, 504, 3)
    assert_allclose(printed, 40 + tr.make_chart((335, 504)) * (195 / 255), atol=1.5)
    assert "100 dpi" in cli("info", "a6.tif")[1]


def test_only_some_parts_and_the_references_grid(stand):
    corrector, page = tr.Corrector.load(stand / "camera.zarr"), stand / "page.tif"
    shaded = light_of(corrector.apply(page, only="shading"))
    assert rms(shaded, through_lens(squares(), fall_off=0)) < 0.008
    assert corrector.apply(page, grid="reference").shape == (3, 390, 530)
    assert rms(light_of(corrector.apply(page, grid="reference")), squares()[15:-15, 15:-15]) < 0.015
    with pytest.raises(tr.InputError, match="none of colour"):
        corrector.apply(page, only=["colour"])
    with pytest.raises(tr.InputError, match="exact reference"):
        corrector.predistort(page)


def test_maps_are_what_opencv_takes(stand, cli):
    corrector, page = tr.Corrector.load(stand / "camera.zarr"), tifffile.imread(stand / "page.tif")
    ours = corrector.apply(page, only="geometry", channel_axis=-1)
    for c in range(3):
        assert (
            rms(cv2.remap(page[..., c].copy(), *corrector.maps(c), cv2.INTER_LANCZOS4)[9:-9, 9:-9], ours[9:-9, 9:-9, c])
            < 90
        )
    assert cli("info", stand / "camera.zarr", "--export", "maps.npz")[0] == 0
    assert_array_equal(np.load("maps.npz")["x"], corrector.maps()[0])


def test_a_job_restores_with_the_measured_blur_before_it_corrects(stand, cli):
    corrector = tr.Corrector.load(stand / "camera.zarr")
    Path("job.toml").write_text(
        f'inputs = "{stand}/page.tif"\noutput = "out.tif"\nsettle = 0\n'
        f'[[steps]]\ndo = "correct"\ncorrector = "{stand}/camera.zarr"\n'
        f'[[steps]]\ndo = "restore"\npsf = "{stand}/camera.zarr"\n'
    )
    assert cli("run", "job.toml")[0] == 0
    restored = tr.restore(stand / "page.tif", corrector.psf()).compute()
    assert_allclose(tr.open_image("out.tif"), corrector.apply(restored, only="geometry,shading"), atol=1)
    assert cli("info", stand / "camera.zarr", "--export", "blur.toml")[0] == 0
    assert cli("restore", stand / "page.tif", "same.tif", "--model", "blur.toml")[0] == 0
    assert_allclose(tr.open_image("same.tif"), restored, atol=1)
    before, after = tr.measure(stand / "page.tif"), tr.measure("out.tif")
    assert min(edge.mtf50 for edge in after.edges) > 1.15 * min(edge.mtf50 for edge in before.edges)


def test_an_exact_reference_gives_the_whole_blur():
    chart = tr.make_chart((300, 400), channels=1)
    capture = 255 * SRGB.record(ndimage.gaussian_filter(SRGB.expose(chart / 255), 1.3))
    tr.save_image(np.rint(np.pad(capture, 10, "edge")).astype(np.uint8), "shot.jpg")
    assert tr.fit_corrector(references=[chart], captures=["shot.jpg"], size=3).psf().fwhm == pytest.approx(
        3.06, rel=0.06
    )


@pytest.mark.parametrize("kind", ["dots", "chessboard"])
def test_a_grid_gives_geometry_and_fringes_and_never_turns_the_picture(kind):
    corrector = tr.fit_corrector(captures=[saved(through_lens(grid(kind)), "grid.tif")], target=kind)
    for c, fringe in enumerate((0.002, 0, -0.002)):
        x, y = corrector.maps(c)
        offsets = np.dstack([y, x]) - MIDDLE
        out = np.square(offsets).sum(-1, keepdims=True) / (MIDDLE @ MIDDLE)
        assert rms(offsets * (1 + 0.05 * out + fringe), OFFSETS) < 0.15


def test_bright_dots_on_a_dark_ground():
    light = through_lens(0.71 - grid("dots"))
    assert "points" in tr.fit_corrector(captures=[light], target="dots", channel_axis=-1).facts()["geometry"]


@pytest.mark.parametrize(
    ("kind", "cause"), [("dots", "dots"), ("chessboard", "chessboard corners"), ("colorchecker", "No 24-patch")]
)
def test_a_target_that_is_not_there_is_refused_with_what_was_seen(kind, cause):
    with pytest.raises(tr.InputError, match=cause):
        tr.fit_corrector(captures=[data.coffee()], target=kind, channel_axis=-1)


def test_two_colour_charts_are_ambiguous():
    with pytest.raises(tr.InputError, match="at both"):
        tr.measure(saved(np.hstack([checker()] * 2), "two.tif"))


def test_a_colour_chart_corrects_patches_that_it_was_not_given(cli):
    shot, left_out = saved(checker() @ CAST, "shot.tif"), [1, 4, 7, 10, 14, 21]
    colours = np.where(np.isin(np.arange(24), left_out)[:, None], np.nan, PUBLISHED)
    corrector = tr.fit_corrector(captures=[shot], target="colorchecker", colours=colours)
    assert tr.measure(corrector.apply(shot, out="out.tif", dtype="uint16")).colour_errors[left_out].max() < 2
    assert tr.measure(shot).colour_errors[left_out].min() > 3
    Path("own.csv").write_text(
        "\n".join(["Patch;L*;a*;b*", *(f"{n};{a};{b};{c}" for n, (a, b, c) in enumerate(PUBLISHED * 0.9))])
    )
    assert cli("fit", "own.zarr", "--capture", shot, "--target", "colorchecker", "--colours", "own.csv")[0] == 0
    assert cli("correct", shot, "own.tif", "--corrector", "own.zarr")[0] == 0
    assert json.loads(cli("measure", "own.tif", "--colours", "own.csv", "--json")[1])["colour_error"] < 2


def test_a_table_of_colours_that_lacks_a_column_is_refused():
    Path("own.csv").write_text("Patch,L,a\n" + "".join(f"{n},{a},{b}\n" for n, (a, b, _) in enumerate(PUBLISHED)))
    with pytest.raises(tr.InputError, match="24 rows of L"):
        tr.measure(checker(), colours="own.csv", channel_axis=-1)


def test_frames_and_targets_combine_and_tile_to_the_same_bits(stand, cli):
    random = np.random.default_rng(0)
    gains, offsets = random.normal(1, 0.03, (*FRAME, 3)), random.uniform(0.005, 0.02, (*FRAME, 3))

    def camera(scene, name, seed=0):
        return saved(through_lens(scene @ CAST) * gains + offsets, name, seed)

    options = ["--target", "dots", "--capture", camera(grid("dots"), "dots.tif")]
    options += ["--target", "colorchecker", "--capture", camera(checker(), "colours.tif")]
    for n in range(2):
        options += ["--white", camera(np.full((*FRAME, 3), 0.8), f"white{n}.tif", n + 1)]
        options += ["--dark", camera(np.zeros((*FRAME, 3)), f"dark{n}.tif", n + 3)]
    status, summary, error = cli("fit", "all.zarr", *options, "--report", "report.png")
    assert status == 0, error
    assert "geometry, shading, colour" in summary
    assert "already finished" in cli("fit", "all.zarr", *options)[1]
    corrector, page = tr.Corrector.load("all.zarr"), camera(squares(), "page.tif", 7)
    result = light_of(corrector.apply(page))
    assert np.abs(result[300:400, 350:540] - 0.5).mean() < 0.005
    pixels = tifffile.imread(page)
    lazy = corrector.apply(da.from_array(pixels, (100, 200, 1)), channel_axis=-1, tile=1)
    assert_array_equal(lazy, corrector.apply(pixels, channel_axis=-1, tile=4096))
    assert "swapped" in cli("fit", "bad.zarr", "--white", "dark0.tif", "--dark", "white0.tif")[2]
    assert "one capture for each target" in cli("fit", "bad.zarr", "--capture", "dots.tif")[2]


@pytest.mark.parametrize("degrees", [3, 14, 95])
@pytest.mark.parametrize("sigma", [0.4, 1.0, 4.0])
def test_mtf50_is_a_gaussian_edges_own(sigma, degrees):
    (y, x), angle = np.indices((200, 200)) - 100, np.radians(degrees)
    edge = 50 + 100 * special.ndtr((x * np.cos(angle) - y * np.sin(angle)) / sigma)
    found = tr.measure(edge + np.random.default_rng(0).normal(0, 0.5, edge.shape))
    assert found.mtf50 == pytest.approx(np.sqrt(np.log(2) / 2) / np.pi / sigma, rel=0.03)
    assert found.noise[0] == pytest.approx(0.5, rel=0.1)


def test_measure_shows_sharpening_and_says_what_it_did_not_find(cli):
    page = ndimage.gaussian_filter(squares(), (0.8, 0.8, 0))
    saved(2 * page - ndimage.gaussian_filter(page, (2, 2, 0)), "in.tif")
    found = json.loads(cli("measure", "in.tif", "--json", "--plot", "seen.png")[1])
    assert found["peak"] > 1.2
    assert (found["colour_error"], Path("seen.png").exists()) == (None, True)
    assert "no clean slanted edge" in cli("measure", "in.tif", "--region", "400,300,100,100")[1]
