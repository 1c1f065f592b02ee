"""Film as it is really scanned: holders, black and white, dust, slides, raw files and rolls."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import rawpy
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pictures import rms
from PIL import Image
from scipy import ndimage
from skimage import color, data

import tilerestore as tr

ORANGE = np.array([0.62, 0.33, 0.18])
FILM = tr.Degradation(tr.GaussianPSF(1.0), sensor=tr.ScannedFilm(0.6))
OPTIONS = ["--film", "gamma:0.6", "--psf", "sigma:1", "--domain", "display"]
SCENE = data.coffee()[100:260, 180:380]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def film_of(picture, base=ORANGE, rebate=16):
    """Return the light that comes through a negative with clear film around it."""
    light = np.pad(
        1 + 100 * tr.SRGBSensor(1).expose(picture / 255), ((rebate,) * 2,) * 2 + ((0, 0),), constant_values=1
    )
    return base * ndimage.gaussian_filter(light, (1, 1, 0)) ** -0.6


def scanned(light, seed=0):
    return np.rint(65535 * light + np.random.default_rng(seed).normal(0, 40, light.shape)).clip(0, 65535).astype("u2")


def positive(scan, model=FILM, **options):
    return tr.restore(scan, model, domain="display", channel_axis=-1, **options) / 65535


def delta_e(first, second):
    return color.deltaE_ciede2000(color.rgb2lab(first), color.rgb2lab(second))


def in_a_holder(film):
    """Add a margin of 40 px: more rebate with sprocket holes, and then a black holder."""
    strip = np.pad(film, ((16, 16), (16, 16), (0, 0)), "edge")
    strip[4:16, (np.arange(strip.shape[1]) % 30) < 12] = 1
    return ndimage.gaussian_filter(np.pad(strip, ((24, 24), (24, 24), (0, 0)), constant_values=0.001), (0.4, 0.4, 0))


def dusty(film, shift=(2, -3), depth=0.8):
    """Return a scan with infrared that is out of register and shows a ghost, and where its dust is."""
    specks = np.zeros(film.shape[:2], bool)
    specks[tuple(np.random.default_rng(1).integers(24, np.subtract(specks.shape, 24), (20, 2)).T)] = True
    specks = ndimage.binary_dilation(specks, iterations=2)
    clear = 1 - depth * ndimage.gaussian_filter(specks * 1.0, 0.5)
    infrared = 0.8 * ndimage.shift(clear * film[..., 0] ** 0.06, shift, order=0, mode="nearest")
    return scanned(np.dstack([film * clear[..., None], infrared])), specks


def test_a_holder_and_holes_change_neither_the_base_nor_the_picture():
    film = film_of(SCENE)
    held = scanned(in_a_holder(film))
    plain = positive(held[40:-40, 40:-40])
    assert_allclose(tr.estimate_film_base(held, channel_axis=-1), 65535 * ORANGE, rtol=0.005)
    assert delta_e(positive(held)[40:-40, 40:-40], plain)[8:-8, 8:-8].mean() < 1
    assert positive(held)[38:50, 60:-60].max() < 0.2  # The rebate beside a hole stays black, with no ripples.


def test_a_tilted_frame_is_found_and_cropped_to(cli):
    tilted = ndimage.rotate(in_a_holder(film_of(SCENE)), 2, reshape=False, order=1, mode="nearest")
    tifffile.imwrite("in.tif", scanned(tilted))
    status, summary, error = cli("restore", "in.tif", "out.tif", *OPTIONS, "--crop", "--json", "--samples", "all.zarr")
    assert status == 0, error
    x, y, width, height = map(int, json.loads(summary)["used"]["frame"].split(","))
    assert_allclose([x, y, x + width, y + height], [60, 60, 252, 212], atol=4.5)
    assert tr.open_image("out.tif").shape == tr.open_image("all.zarr").shape[1:] == (3, height, width)


def test_a_given_frame_is_all_that_is_measured():
    random = np.random.default_rng(0)
    scan = random.normal(100, 20, (200, 300))
    scan[50:150, 100:220] = random.normal(100, 2, (100, 120))
    scan = tr.save_image(scan, "in.tif")
    result = tr.restore(scan, tr.Degradation("none"), frame=(100, 50, 120, 100), out="out.tif")
    assert "std=2" in result.attrs["tilerestore"]["used"]["noise"][0].replace("std=1.9", "std=2")
    assert tr.restore(scan, tr.Degradation("none"), frame="100,50,120,100", crop=True).shape == (100, 120)
    with pytest.raises(tr.InputError, match="Cropping needs a frame"):
        tr.restore(scan, crop=True)
    with pytest.raises(tr.InputError, match=r"The frame 100,50,500,9 .* outside"):
        tr.restore(scan, frame=(100, 50, 500, 9))


@pytest.mark.parametrize("light", [(0.7, 0.5, 0.04), (0.2, 0.4, 0.8)])
def test_black_and_white_film_is_grey_under_any_light(light):
    scan = scanned(film_of(SCENE[..., [1, 1, 1]], np.array(light)))
    result, std = tr.restore(scan, FILM, domain="display", channel_axis=-1, return_std=True)
    assert not np.ptp([result, std], axis=-1).any()
    assert np.corrcoef(result[16:-16, 16:-16, 0].ravel(), SCENE[..., 1].ravel())[0, 1] > 0.97
    assert np.ptp(positive(scan, FILM.replace(sensor=tr.ScannedFilm(0.6, monochrome=False))), axis=-1).any()
    assert np.ptp(positive(scan, white_balance=(1.2, 1, 0.8)), axis=-1).any()
    negative = tr.restore(scan, FILM, channel_axis=-1)
    assert_allclose(negative[:8].mean((0, 1)), 65535 * np.array(light), rtol=0.01)


def test_pale_colours_are_not_taken_for_black_and_white(cli):
    pale = 0.3 * SCENE + 0.7 * SCENE.mean(-1, keepdims=True)
    tifffile.imwrite("in.tif", scanned(film_of(np.concatenate([pale, pale[..., ::-1]]))))
    for name, more in {"auto": [], "yes": ["--monochrome", "Yes"]}.items():
        assert cli("restore", "in.tif", f"{name}.tif", *OPTIONS, *more)[0] == 0
        assert np.ptp(tr.open_image(f"{name}.tif").values, axis=0).any() == (name == "auto")


@pytest.mark.parametrize("depth", [0.6, 1.0])
def test_infrared_takes_the_dust_away_and_nothing_else(depth):
    film = film_of(SCENE)
    scan, specks = dusty(film, depth=depth)
    plain, far = positive(scanned(np.dstack([film, film[..., 0]]))[..., :3]), ~ndimage.maximum_filter(specks, 13)
    repaired, left = (delta_e(positive(scan, dust=dust), plain) for dust in (None, "none"))
    assert repaired[specks].mean() < min(5, left[specks].mean() / 4)
    assert repaired[far].mean() < 0.5


def test_an_infrared_page_does_as_a_channel_does(cli):
    scan, _ = dusty(film_of(SCENE))
    tifffile.imwrite("channel.tif", scan, photometric="rgb", extrasamples=["unspecified"])
    with tifffile.TiffWriter("page.tif") as file:
        file.write(scan[..., :3], photometric="rgb", metadata=None)
        file.write(scan[..., 3], metadata=None)
    for name in ("channel", "page"):
        status, summary, error = cli("restore", f"{name}.tif", f"{name}.png", *OPTIONS, "--preview", f"{name}-seen.png")
        assert status == 0, error
        assert "repaired in about" in summary
        assert f"the infrared {name}" in summary
        assert np.all(np.asarray(Image.open(f"{name}-seen.png")) == (0, 255, 0, 255), axis=-1).sum() > 500
        lazy = tr.restore(tr.open_image(f"{name}.tif"), FILM, domain="display")
        assert_allclose(lazy, tr.open_image("channel.png"), atol=0.51)


def test_dust_removal_changes_no_bit_with_the_tiling():
    scan, _ = dusty(film_of(np.tile(SCENE, (4, 3, 1))))
    lazy = positive(da.from_array(scan, (100, 250, 2)), tile=512, method="iterative")
    assert_array_equal(lazy, positive(scan, tile=2048, method="iterative"))


def test_silver_film_keeps_its_picture():
    film = film_of(SCENE[..., [1, 1, 1]], 0.8)
    scan = scanned(np.dstack([film, film[..., 0]]))
    assert_array_equal(positive(scan), positive(scan, dust="none"))
    with pytest.raises(tr.InputError, match="silver"):
        positive(scan, dust="infrared")
    with pytest.raises(tr.InputError, match="no infrared"):
        positive(scan[..., :3], dust="infrared")


def test_specks_are_found_without_infrared_only_if_asked():
    film = film_of(SCENE)
    scan, specks = dusty(film, depth=0.9)
    plain = positive(scanned(film))
    asked, unasked = (delta_e(positive(scan[..., :3], dust=dust), plain) for dust in ("auto", None))
    assert np.median(asked[specks]) < 5 < 20 < np.median(unasked[specks])
    assert delta_e(positive(scanned(film), dust="auto"), plain).mean() < 0.3


def test_a_slide_gives_a_positive(cli):
    light = ndimage.gaussian_filter(0.01 + tr.SRGBSensor(1).expose(SCENE / 255), (1, 1, 0))
    tifffile.imwrite("in.tif", scanned(np.pad(0.9 * light**1.5, ((30, 30), (30, 30), (0, 0)))))
    Path("slide.csv").write_text("log exposure,density\n-3,4.6\n0.1,-0.05\n")
    for name, film in {"gamma": "slide:1.5", "curve": "slide.csv"}.items():
        assert cli("restore", "in.tif", f"{name}.tif", "--film", film, "--psf", "none", "--domain", "exposure")[0] == 0
        found = tr.open_image(f"{name}.tif").values[1, 34:-34, 34:-34]
        bright = light[4:-4, 4:-4, 1] > 0.05
        assert np.polyfit(np.log(light[4:-4, 4:-4, 1][bright]), np.log(found[bright]), 1)[0] == pytest.approx(
            1, abs=0.02
        )


def test_a_positive_keeps_some_grain():
    flat = np.full((160, 200, 3), 128.0)
    flat[:, :60] = SCENE[:, :60]
    scan = scanned(film_of(flat) * np.random.default_rng(0).normal(1, 0.02, (192, 232, 3)))
    none, usual, every = (positive(scan, keep_grain=each)[40:-40, 110:-40, 1].std() for each in (0, None, 1))
    assert 2 * none < usual < 0.7 * every


def test_a_rolls_grey_cards_match(cli):
    subjects = [SCENE, SCENE * [0.2, 0.5, 1], data.astronaut()[:160, :200] * 0.4, 255 - SCENE * 0.4]
    for n, subject in enumerate(subjects):
        card = subject * 1.0
        card[60:100, 80:120] = 118
        tifffile.imwrite(f"frame{n}.tif", scanned(in_a_holder(film_of(card)), n))
    frames = [f"frame{n}.tif" for n in range(4)]
    status, _, error = cli("estimate", *frames, "roll.toml", "--film", "gamma:0.6")
    assert status == 0, error
    Path("job.toml").write_text(
        'inputs = "frame*.tif"\noutput = "out/{stem}.tif"\nsettle = 0\n'
        '[[steps]]\ndo = "restore"\nmodel = "roll.toml"\ndomain = "display"\n'
    )
    assert cli("run", "job.toml")[0] == 0

    def spread(pictures):
        cards = np.array([each[:, 126:146, 146:166].mean((1, 2)) / 65535 for each in pictures])
        return delta_e(cards[:, None].repeat(4, 1), cards[None].repeat(4, 0)).max()

    assert spread(tr.open_image(f"out/{name}").values for name in frames) < 0.5
    assert spread(tr.restore(name, FILM, domain="display").values for name in frames) > 10
    tifffile.imwrite("other.tif", SCENE)
    assert "not one roll" in cli("estimate", "frame0.tif", "other.tif", "mixed.toml")[2]


def test_a_raw_file_is_linear_from_its_black_level_to_its_white(cli):
    light = np.tile(np.linspace(0, 1, 120), (80, 1))
    tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50706, "B", 4, (1, 4, 0, 0))]
    tags += [(50714, "H", 1, 512), (50717, "H", 1, 15000), (271, "s", 0, "Test"), (272, "s", 0, "Test")]
    tifffile.imwrite("in.DNG", np.rint(512 + 14488 * 0.9 * light).astype("u2"), photometric="cfa", extratags=tags)
    image = tr.open_image("in.DNG")
    assert_allclose(image[1, 8:-8, 8:-8], 65535 * 0.9 * light[8:-8, 8:-8], atol=40)
    with rawpy.imread("in.DNG") as raw:
        assert image.shape == (3, raw.sizes.height, raw.sizes.width)
    assert cli("restore", "in.DNG", "out.tif")[0] == 0
    Path("broken.nef").write_bytes(b"II*\0" + bytes(500))
    assert "LibRaw" in cli("info", "broken.nef")[2]


def test_only_a_restore_finds_the_base():
    with pytest.raises(tr.InputError, match="estimate_film_base"):
        tr.degrade(np.ones((8, 8)), FILM.replace(noise=0))


@pytest.mark.parametrize("curve", [0.6, tr.CurveSensor([0.01, 0.1, 1, 10, 100], [0.2, 0.3, 0.9, 1.5, 1.9])])
def test_scanned_film_is_one_invertible_sensor(curve):
    film = tr.ScannedFilm(curve, 200, tr.SRGBSensor(255))
    values = np.linspace(-5, 255, 53)
    assert_allclose(film.record(film.expose(values)), values, atol=0.3)
    assert film.record(np.array(film.unexposed)) == pytest.approx(200, abs=0.1)
    assert np.all(np.diff(film.expose(values)) < 0)


def test_a_negative_becomes_a_positive(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    srgb, positive, base = tr.SRGBSensor(255), np.tile(data.astronaut(), (2, 2, 1)), [223, 137, 72]
    light = np.pad(
        1 + srgb.expose(positive * 1.0) * [0.12, 0.08, 0.15], ((60, 60), (60, 60), (0, 0)), constant_values=1
    )
    models = [tr.Degradation(tr.GaussianPSF(0.8), sensor=tr.ScannedFilm(0.6, each, srgb), noise=0.7) for each in base]
    negative = np.pad(tr.degrade(light, models, channel_axis=-1).round().astype(np.uint8), ((0, 0), (80, 80), (0, 0)))
    tifffile.imwrite("negative.tif", negative)
    assert_allclose(tr.estimate_film_base("negative.tif"), base, atol=2)
    options = ["--psf", "sigma:0.8", "--noise", 0.7, "--sensor", "srgb", "--film", "gamma:0.6", "--domain", "display"]
    options += ["--method", "wiener"]
    for name, more in {
        "a": [],
        "b": ["--tile", 4096],
        "c": ["--film-base", "region:100,10,40,30"],
        "d": ["--exposure", 1],
    }.items():
        assert cli("restore", "negative.tif", f"{name}.png", *options, *more)[0] == 0
    a, b, c, d = (np.asarray(Image.open(f"{name}.png"))[60:-60, 140:-140] for name in "abcd")
    assert_array_equal(a, b)
    assert rms(a, c) < 3
    assert d.mean() > a.mean() + 15
    assert np.corrcoef(a.ravel(), positive.ravel())[0, 1] > 0.93
    assert tr.open_image("a.png").attrs["colour_space"] == "srgb"
