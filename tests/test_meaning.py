"""Values, holes, curves and coordinates mean the same to other programs' readers, before and after."""

import bz2
import gzip
import itertools
import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from astropy import units, wcs
from astropy.io import fits
from astropy.nddata import CCDData
from numpy.testing import assert_allclose, assert_array_equal
from pictures import gain_db, photograph, rms
from PIL import Image, PngImagePlugin
from rasterio.rpc import RPC
from scipy import ndimage

import tilerestore as tr
from tilerestore.io import profiles

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SCAN = photograph(48, 64).astype(np.uint8)
RGB = np.stack([SCAN, SCAN // 2, SCAN // 3])
MODEL = tr.Degradation(tr.GaussianPSF(1.0), noise=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gdal(name, pixels, mask=None, says=None, **options):
    count, height, width = pixels.shape
    with rasterio.open(name, "w", "GTiff", width, height, count, dtype=pixels.dtype, **options) as file:
        file.write(pixels)
        for key, value in (says or {}).items():
            setattr(file, key, value)
        if mask is not None:
            file.write_mask(mask)


def physical(name):
    """Return what another program takes a file's values to be, with NaN for holes."""
    if name.endswith("fits"):
        with fits.open(name, uint=False) as file:
            return np.array(file[0].data, float, ndmin=3)
    if name.endswith("zarr"):
        return np.array(xr.open_zarr(name, consolidated=False)["0"], float, ndmin=3)
    with rasterio.open(name) as file:
        bands = [n for n, kind in enumerate(file.colorinterp) if kind.name != "alpha"]
        values = file.read(masked=True).astype(float).filled(np.nan)
        return (values * np.reshape(file.scales, (-1, 1, 1)) + np.reshape(file.offsets, (-1, 1, 1)))[bands]


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_through_any_pair_of_formats(seed):
    random = np.random.default_rng(seed)
    dtype, channels = ["uint8", "uint16", "int16", "float32"][seed % 4], random.choice([1, 3])
    pixels, holes = random.integers(1, 100, (channels, 20, 30)).astype(dtype), random.random((20, 30)) < 0.1
    kind, (scale, offset) = ["none", "nodata", "mask"][seed % 3], [(1, 0), (0.25, -7)][random.integers(2)]
    pixels[:, holes] = 111
    says = {"scales": [scale] * channels, "offsets": [offset] * channels}
    gdal("in.tif", pixels, ~holes if kind == "mask" else None, says, nodata=111 if kind == "nodata" else None)
    image, expected = tr.open_image("in.tif"), physical("in.tif")
    assert np.isnan(expected).any() == (kind != "none")
    profile = profiles.of_gamma(1.8, channels == 1) if random.random() < 0.5 else None
    image.attrs |= {"icc_profile": profile} if profile else {}
    endings = ["tif", "zarr", "fits"] + ["png"] * dtype.startswith("u")
    for first, second in itertools.product(endings, repeat=2):
        between = tr.save_image(image, f"first.{first}")
        if second == "png" and between.dtype.kind == "f":  # FITS gives scaled values as floats.
            continue
        result = tr.save_image(f"first.{first}", name := f"{first}.{second}")
        dropped, found = "; ".join(result.attrs["tilerestore"]["dropped"]), physical(name)
        if "alpha or mask" in dropped:
            found = np.where(found[-1] > found[-1].min(), found[:-1], np.nan)
        assert_allclose(found * scale + offset if "scale and offset" in dropped else found, expected, err_msg=name)
        assert result.attrs.get("icc_profile") == profile
        assert second not in ("tif", "png") or not profile or profile in icc_of(name)


def icc_of(name):
    return Image.open(name).info["icc_profile"] if name.endswith("png") else Path(name).read_bytes()


@pytest.mark.parametrize("kind", ["inside", "beside", "lerc"])
def test_masked_pixels_stay_holes_and_do_not_ring(kind, cli):
    valid = np.add(*np.indices(SCAN.shape)) > 30
    if kind == "lerc":
        gdal("in.tif", np.where(valid, 200, np.float32("nan"))[None], compress="lerc", nodata=np.nan)
    else:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "inside"):
            gdal("in.tif", np.uint8([200 * valid] * 3), valid)
    assert cli("restore", "in.tif", "out.tif", "--psf", "sigma:1.2", "--noise", 1)[0] == 0
    assert_allclose(physical("out.tif"), physical("in.tif"), atol=1)


@pytest.mark.parametrize("fill", [-9999.0, -3.4e38])
@pytest.mark.parametrize("version", [2, 3])
def test_xarrays_fill_value_scale_and_offset(fill, version):
    values = np.where(np.arange(64) < 20, fill, np.full(SCAN.shape, 50)).astype(np.float32)
    attrs = {"_FillValue": np.float32(fill), "scale_factor": 2.0, "add_offset": 5.0}
    array = xr.DataArray(values, dims=("y", "x"), attrs=attrs)
    result, std = tr.restore(array, MODEL, return_std=True)
    assert_allclose(result, values, atol=0.5)
    assert (result.attrs, "add_offset" in std.attrs, np.isnan(std.attrs["_FillValue"])) == (attrs, False, True)
    xr.decode_cf(array.to_dataset(name="0")).to_zarr("in.zarr", zarr_format=version, consolidated=False)
    tr.save_image("in.zarr", "out.tif")
    assert_allclose(physical("out.tif"), physical("in.zarr"))


def test_rescaling_keeps_physical_values(cli):
    gdal("in.tif", SCAN[None] * np.uint16(257), says={"scales": [0.5], "offsets": [3]})
    cli("convert", "in.tif", "out.tif", "--dtype", "uint8", "--rescale")
    assert_allclose(physical("out.tif"), physical("in.tif"))


def test_a_rescaled_chart_is_the_same_chart(cli):
    cli("chart", "wide.tif", "--size", "80x64", "--dtype", "uint16", "--rescale")
    cli("chart", "plain.tif", "--size", "80x64")
    assert_array_equal(tifffile.imread("wide.tif"), 257 * tifffile.imread("plain.tif").astype(int))


def test_imagejs_calibration(cli):
    tifffile.imwrite("in.tif", SCAN, imagej=True, metadata={"cf": 0, "c0": -10.0, "c1": 0.5, "vunit": "OD"})
    assert "ImageJ's form of the calibration" in cli("convert", "in.tif", "out.tif")[1]
    assert_allclose(physical("out.tif")[0], SCAN / 2 - 10)


@pytest.mark.parametrize(
    ("profile", "sensor"),
    [
        (profiles.of_gamma(2.2, False), "GammaSensor(gamma=2.2, white=255.0)"),
        (
            profiles.of_gamma(1.0, False).replace("RGB b".encode("utf-16-be"), "sRGB ".encode("utf-16-be")),
            "LinearSensor()",
        ),
        (imagecodecs.cms_profile("srgb"), "SRGBSensor(white=255.0)"),
        (
            imagecodecs.cms_profile("gray", transferfunction=np.uint16([0, 5000, 30000, 65535])),
            "CurveSensor(257 points",
        ),
    ],
    ids=["gamma", "linear", "srgb", "table"],
)
@pytest.mark.parametrize("ending", ["tif", "jpg"])
def test_python_and_the_command_line_both_read_the_profiles_curve(profile, sensor, ending, cli):
    Image.fromarray(SCAN if b"GRAY" in profile else RGB.transpose(1, 2, 0)).save(f"in.{ending}", icc_profile=profile)
    cli("restore", f"in.{ending}", "command.tif", "--psf", "sigma:1", "--noise", 2, "--method", "wiener")
    tr.restore(f"in.{ending}", MODEL, method="wiener", out="python.tif")
    for name in ("command.tif", "python.tif"):
        assert tr.open_image(name).attrs["tilerestore"]["used"]["sensor"][0].startswith(sensor)


def test_pngs_gamma(cli):
    (notes := PngImagePlugin.PngInfo()).add(b"gAMA", (55556).to_bytes(4))
    Image.fromarray(SCAN).save("in.png", pnginfo=notes)
    assert "GammaSensor(gamma=1.8" in cli("info", "in.png")[1]


@pytest.mark.parametrize("dims", [("Y", "X", "C"), ("row", "col", "band"), ("band", "lon", "lat")])
def test_other_names_for_axes(dims):
    zarr.create_array("in.zarr", data=RGB.transpose(1, 2, 0) if dims[0] != "band" else RGB.mT, dimension_names=dims)
    assert_array_equal(tr.open_image("in.zarr"), RGB)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {}),
        ("i2", {}),
        ("u1", {"extratags": [(42113, "s", 0, "0", True)]}),
        ("u1", {"description": "ImageJ=1.5\n"}),
    ],
)
def test_white_is_zero(dtype, options):
    tifffile.imwrite("in.tif", SCAN.astype(dtype), photometric="miniswhite", metadata=None, **options)
    tr.save_image("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].photometric.name == "MINISWHITE"
        assert_array_equal(file.asarray(), SCAN)


def test_rgb_with_a_fourth_sample():
    tifffile.imwrite("in.tif", np.dstack([*RGB, SCAN]), photometric="rgb", extrasamples=["unspecified"])
    tr.save_image(tr.save_image("in.tif", "between.zarr"), "out.tif")
    with rasterio.open("out.tif") as file:
        assert [kind.name for kind in file.colorinterp] == ["red", "green", "blue", "undefined"]


def test_twelve_bits_look_the_same_elsewhere():
    tifffile.imwrite("in.tif", pixels := SCAN * np.uint16(16), bitspersample=12)
    assert_array_equal(tr.save_image("in.tif", "out.png"), pixels)
    assert_allclose(np.asarray(Image.open("out.png")) / 65535, pixels / 4095, atol=1e-4)
    tr.save_image("in.tif", "out.tif")
    with rasterio.open("out.tif") as file:
        assert file.tags(1, "IMAGE_STRUCTURE")["NBITS"] == "12"
        assert_array_equal(file.read(1), pixels)


def test_fits_says_which_way_its_rows_run(cli):
    Image.fromarray(SCAN).save("in.png")
    tr.save_image("in.png", "out.fits")
    assert fits.getval("out.fits", "ROWORDER") == "TOP-DOWN"
    fits.writeto("sky.fits", SCAN, fits.Header({"OBJECT": "M67"}))
    assert "rows run upwards" in cli("convert", "sky.fits", "sky.png")[1]


def test_standard_tags_win_over_our_copy():
    tr.save_image(xr.DataArray(RGB, dims=("c", "y", "x"), attrs={"catalogue": {"artist": "Before"}}), "out.tif")
    with tifffile.TiffFile("out.tif", mode="r+") as file:
        file.pages[0].tags["Artist"].overwrite("After")
    assert tr.open_image("out.tif").attrs["catalogue"] == {"artist": "After"}
    tr.save_image("out.tif", "cube.fits")
    fits.writeto("plane.fits", RGB[1], fits.getheader("cube.fits"))
    assert_array_equal(tr.open_image("plane.fits"), RGB[1])


def test_excluded_pixels_count_in_no_measurement(cli):
    scan, exclude = ndimage.gaussian_filter(photograph(200, 200), 1.2).astype(np.uint8), np.zeros((200, 200), np.uint8)
    exclude[:, :70] = 1
    tifffile.imwrite("mask.tif", exclude)
    for value in (30, 240):
        tifffile.imwrite(f"{value}.tif", np.where(exclude, value, scan).astype(np.uint8))
        options = ["--exclude", "mask.tif", "--film", "gamma:0.6", "--domain", "display"]
        assert cli("restore", f"{value}.tif", f"{value}.png", *options)[0] == 0
    assert_array_equal(Image.open("30.png"), Image.open("240.png"))


def test_values_far_from_zero():
    scan = np.rint(tr.degrade(photograph(96, 96), MODEL)).astype(float)
    assert rms(tr.restore((scan + 4e9).astype(np.uint32), MODEL) - 4e9, tr.restore(scan, MODEL)) < 0.01


def test_a_region_is_within_a_tenth_of_the_noise_of_the_whole_run(cli):
    tifffile.imwrite("in.tif", tr.degrade(photograph(600, 100), MODEL))
    for name, more in (("whole.tif", []), ("part.tif", ["--region", "10,514,50,60"])):
        cli("restore", "in.tif", name, "--psf", "sigma:1", *more)
    assert_allclose(
        tifffile.imread("part.tif"), tifffile.imread("whole.tif")[514:574, 10:60], atol=0.1 * MODEL.noise.std
    )


def test_the_bootstrap_filter_uses_measured_levels_and_refuses_grain():
    truth, model = photograph(64, 96), MODEL.replace(noise=tr.MeasuredNoise([2, 20], (0, 255)))
    scan, options = tr.degrade(truth, model), {"method": "bootstrap", "prior": tr.ARPrior.fit(truth), "particles": 50}
    even, measured = (tr.restore(scan, each, **options) for each in (model.replace(noise=model.noise.std), model))
    assert gain_db(truth, even, measured) > 1
    with pytest.raises(tr.InputError, match="has no grain"):
        tr.restore(scan, model.replace(noise=tr.CorrelatedNoise(8, 0.8)), **options)


def test_gdals_names_tags_and_rpcs_follow_a_region(cli):
    rpcs = RPC(0, 1, 0, 1, [1] * 20, [1] * 20, 100, 1, 0, 1, [1] * 20, [1] * 20, 200, 1)
    gdal("in.tif", RGB[:2], says={"descriptions": ("red", "near infrared"), "units": ("W", "W")}, rpcs=rpcs)
    with rasterio.open("in.tif", "r+") as file:
        file.update_tags(FLIGHT="Zürich <7>")
    cli("convert", "in.tif", "out.tif", "--region", "5,3,20,20")
    with rasterio.open("out.tif") as file:
        assert (file.descriptions, file.units, file.tags()["FLIGHT"]) == (
            ("red", "near infrared"),
            ("W", "W"),
            "Zürich <7>",
        )
        assert (file.rpcs.line_off, file.rpcs.samp_off) == (97, 195)


def test_a_world_file(cli):
    tifffile.imwrite("in.tif", SCAN)
    Path("in.tfw").write_text("0.5\r\n0.1\r\n0.2\r\n-0.5\r\n500000\r\n5200000\r\n")
    cli("convert", "in.tif", "out.tif", "--region", "5,3,20,20")
    with rasterio.open("in.tif") as before, rasterio.open("out.tif") as after:
        assert after.xy(0, 0) == pytest.approx(before.xy(3, 5), abs=1e-6)


def test_ome_channel_colours():
    described = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"], "Color": [65535, -16776961]}}
    tifffile.imwrite("in.ome.tif", RGB[:2], metadata=described)
    tr.save_image(tr.save_image("in.ome.tif", "between.zarr"), "out.tif")
    assert [each["color"] for each in zarr.open("between.zarr").attrs["ome"]["omero"]["channels"]] == [
        "0000FF",
        "FF0000",
    ]
    assert 'Color="-16776961"' in tifffile.tiffcomment("out.tif")


def test_exif_and_iptc_are_named_as_dropped(cli):
    (exif := Image.Exif()).get_ifd(34665)[33434] = 0.01
    Image.fromarray(SCAN).save("in.jpg", exif=exif)
    tifffile.imwrite("in.tif", SCAN, extratags=[(33723, "B", 8, b"\x1c\x02\x05\x00\x03abc", True)])
    assert json.loads(cli("convert", "in.jpg", "a.tif", "--json")[1])["dropped"] == ["Exif tags"]
    assert "not kept  IPTC tags" in cli("convert", "in.tif", "b.tif")[1]


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_a_fits_extension_and_its_region(cli):
    sky = wcs.WCS(naxis=2)
    sky.wcs.ctype, sky.wcs.crpix, sky.wcs.cdelt = ["RA---TAN", "DEC--TAN"], [30, 20], [1e-4, 1e-4]
    sky.cpdis1 = sky.cpdis2 = wcs.DistortionLookupTable(np.zeros((4, 4), "f4"), (1, 1), (1, 1), (16, 16))
    described, *tables = sky.to_fits()
    described.header.update(INHERIT=True, LTV1=2.0, DATASEC="[9:60,1:48]")
    primary = fits.PrimaryHDU(header=fits.Header({"TELESCOP": "Schmidt"}))
    fits.HDUList([primary, fits.ImageHDU(SCAN, described.header), *tables]).writeto("in.fits")
    assert "WCSDVARR" in cli("convert", "in.fits", "out.fits", "--region", "5,3,20,20")[1]
    header = fits.getheader("out.fits")
    assert (header["TELESCOP"], header["LTV1"], header["DATASEC"]) == ("Schmidt", -3, "[4:20,1:20]")
    assert_allclose(wcs.WCS(header).all_pix2world(0, 0, 0), sky.all_pix2world(5, 3, 0))


@pytest.mark.parametrize("library", [gzip, bz2])
def test_packed_fits(library):
    fits.writeto("in.fits", pixels := SCAN * np.uint16(200))
    Path("in.packed").write_bytes(library.compress(Path("in.fits").read_bytes()))
    assert_array_equal(tr.open_image("in.packed"), pixels)


def test_a_band_interleaved_jpeg_tiff():
    gdal("in.tif", RGB, compress="jpeg", interleave="band")
    assert_allclose(tr.open_image("in.tif"), physical("in.tif"), atol=1)


def test_zarr_refusals_give_the_true_reason():
    zarr.create_group("plate.zarr", attributes={"ome": {"plate": {"wells": [{"path": "A/1"}]}}})
    with pytest.raises(tr.InputError, match=r"plate or well.*A/1/0"):
        tr.open_image("plate.zarr")
    tr.save_image(SCAN, "ours.zarr")
    zarr.open_array("ours.zarr/0")[:] = 0
    with pytest.raises(tr.InputError, match=r"set to the fill value.*ours.zarr/0"):
        tr.open_image("ours.zarr")
    assert not tr.open_image("ours.zarr/0").any()


def test_units_and_masks_come_back():
    mask = SCAN > 200
    masked = tr.restore(np.ma.array(SCAN, mask=mask), MODEL)
    frame = tr.restore(CCDData(SCAN, unit="adu", mask=mask, meta={"OBJECT": "M67"}), MODEL)
    assert_array_equal([masked.mask, frame.mask], [mask, mask])
    assert_array_equal(frame.data, masked.data)
    assert (frame.unit, frame.meta, tr.restore(SCAN * units.Jy, MODEL).unit) == (units.adu, {"OBJECT": "M67"}, units.Jy)


@pytest.mark.parametrize("row", ["(lux s),(OD),(OD)", "log lx.s,D,D", "lux-seconds,density,density", "-,OD,OD"])
def test_a_row_of_units_under_the_header(row):
    Path("curve.csv").write_text(f"Film\nlog exposure,Red,Green\n{row}\n-2,0.1,0.2\n-1,0.7,0.8\n0,1.3,1.5\n")
    assert_allclose(tr.CurveSensor.from_csv("curve.csv", "green").recorded, [0.2, 0.8, 1.5])
