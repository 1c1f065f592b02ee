"""The files that people really have, against independent readers."""

import json
import struct
import tracemalloc
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from pictures import LOPSIDED, photograph
from PIL import Image, ImageCms, ImageOps

import tilerestore as tr
from tilerestore.io.shard_codec import has_our_codecs

SHARED = Path(__file__).parents[2] / "shared" / "data"
SAMPLES = sorted((SHARED / "formats").glob("*/*"))
REFUSED = {"pil_sample_cmyk.jpg": "CMYK", "tiff_strip_cmyk_jpeg.tif": "CMYK", "hopper.Lab.tif": "CIELAB"}
RGB = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
MODEL = tr.Degradation(tr.GaussianPSF(0.8), noise=1)
pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform", "ignore::PendingDeprecationWarning")


def independently(path):
    """Return (..., c, y, x) as zarr, astropy, Pillow or GDAL reads it."""
    import rasterio

    if path.suffix == ".zarr":
        pixels = zarr.open_array(path / "0", mode="r")[:]
        return pixels.swapaxes(1, 2) if pixels.ndim == 5 else pixels
    if path.suffix == ".fits":
        return fits.getdata(path)
    if path.name in ("input7_uint8_zcyx.tif", "multi-channel-z-series.ome.tif"):
        pages = []
        for page in range(1, 51 if "zcyx" in path.name else 16):
            with rasterio.open(f"GTIFF_DIR:{page}:{path}") as dataset:
                pages.append(dataset.read(1))
        return (
            np.reshape(pages, (25, 2, 50, 50))
            if "zcyx" in path.name
            else np.reshape(pages, (3, 5, 167, 439)).swapaxes(0, 1)
        )
    if path.name == "poppies.tif":  # Pillow does not turn this palette image as its orientation tag asks.
        with tifffile.TiffFile(path) as file, rasterio.open(path) as dataset:
            return np.rot90(file.pages[0].colormap[:, dataset.read(1)], -1, (1, 2))
    if path.name.startswith(("geo_", "CMU", "house", "16bit", "12bit", "tiff_16bit", "basn2c16")):
        with rasterio.open(path) as dataset:
            return dataset.read().squeeze()
    with Image.open(path) as picture:
        shown = ImageOps.exif_transpose(picture)
        shown = shown.convert({"1": "L", "P": "RGBA" if "transparency" in picture.info else "RGB"}.get(shown.mode))
    return np.moveaxis(np.atleast_3d(shown), -1, 0).squeeze()


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_every_sample_converts_and_restores_or_is_refused_by_name(cli, path, tmp_path):
    if path.name in REFUSED:
        status, _, error = cli("convert", path, tmp_path / "out.zarr")
        assert (status, REFUSED[path.name] in error, list(tmp_path.iterdir())) == (2, True, [])
        return
    expected, original = independently(path), tr.open_image(path)
    assert cli("info", path)[0] == 0
    for name in ("out.zarr", "out.tif"):
        assert cli("convert", path, tmp_path / name)[0] == 0
        converted = tr.open_image(tmp_path / name)
        assert (converted.squeeze().dims, converted.dtype) == (original.squeeze().dims, original.dtype)
        assert_array_equal(converted.squeeze(), original.squeeze())
        for key in set(original.attrs) - {"left_out", "pixel_size"}:
            np.testing.assert_equal(converted.attrs[key], original.attrs[key])
        assert converted.attrs.get("pixel_size") == pytest.approx(original.attrs.get("pixel_size"))
    if original.attrs.get("mask_band"):
        with rasterio.open(path) as file:
            expected = np.concatenate([expected, file.dataset_mask()[None]])
    if (original.dtype, expected.dtype) == (np.uint16, np.uint8):
        original = original // 256  # Pillow shows only the top 8 bits of a palette.
    # JPEG decoders differ in how they spread subsampled colour.
    lossy = path.name in ("geo_cogeo.tif", "CMU-1-Small-Region.svs")
    assert (
        np.abs(original.values - expected.astype(float)).mean() < 1
        if lossy
        else np.array_equal(original, expected, True)
    )
    region = "0,0,{},{}".format(*np.minimum(original.shape[:-3:-1], 200))
    options = ["--psf", "sigma:0.8", "--region", region, *(["--noise", 1] if original.size < 500 else [])]
    status, _, error = cli("restore", path, tmp_path / "restored.tif", *options)
    assert status == 0, error


@pytest.mark.parametrize("code", range(1, 9))
@pytest.mark.parametrize("suffix", [".tif", ".jpg", ".png"])
def test_orientation(tmp_path, code, suffix):
    exif = Image.Exif()
    exif[274] = code
    Image.fromarray(RGB).save(path := tmp_path / f"turned{suffix}", exif=exif)
    assert_array_equal(tr.open_image(path)[:, 3:30, 7:], independently(path)[:, 3:30, 7:])


@pytest.mark.parametrize("name", ["Négatif 1.PNG", "a b.FITS", "x.TIFF", "x.OME.ZARR"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_pixels_and_metadata_survive_every_lossless_format(tmp_path, name, dtype):
    pixels = RGB.astype(dtype) * (257 if dtype == "u2" else 1)
    tifffile.imwrite(tmp_path / "in.tif", pixels, resolution=(4000, 2000), resolutionunit="inch", iccprofile=PROFILE)
    tr.save_image(tr.save_image(tmp_path / "in.tif", tmp_path / name), tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        page = file.pages[0]
        assert_array_equal(page.asarray(), pixels, strict=True)
        assert (page.iccprofile, page.resolutionunit, page.photometric) == (PROFILE, 2, 2)
        assert page.resolution == pytest.approx((4000, 2000))


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_photo_editors_see_the_profile_and_resolution(tmp_path, suffix):
    tifffile.imwrite(
        tmp_path / "in.tif", photograph().astype("u1"), resolution=(600, 600), resolutionunit="inch", iccprofile=PROFILE
    )
    assert "tilerestore" in tr.save_image(tmp_path / "in.tif", tmp_path / f"out{suffix}").attrs
    with Image.open(tmp_path / f"out{suffix}") as picture:
        assert picture.info["icc_profile"] == PROFILE
        assert picture.info["dpi"] == pytest.approx((600, 600), abs=0.1)
        assert_allclose(picture, photograph(), atol=12)


@pytest.mark.parametrize(
    ("pixels", "name", "cause"),
    [
        (RGB / 2, "x.png", "not float64"),
        (RGB.astype("u2"), "x.jpg", "not uint16"),
        (np.stack([RGB] * 2), "x.png", "one grey or RGB"),
    ],
)
def test_a_format_that_cannot_hold_the_image_says_so(tmp_path, pixels, name, cause):
    with pytest.raises(tr.InputError, match=cause):
        tr.save_image(pixels, tmp_path / name, channel_axis=-1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_ilastik_2687_ome_zarr_is_valid_and_keeps_sizes_and_names(tmp_path):
    import ngff_zarr
    import yaozarrs

    pixels = np.random.default_rng(0).integers(0, 4000, (2, 3, 1100, 60), np.uint16)
    notes = {
        "axes": "CZYX",
        "PhysicalSizeX": 0.25,
        "PhysicalSizeY": 0.25,
        "PhysicalSizeZ": 2,
        "Channel": {"Name": ["DAPI", "<b>&"]},
    }
    tifffile.imwrite(tmp_path / "in.ome.tif", pixels, metadata=notes, photometric="minisblack")
    tr.restore(tmp_path / "in.ome.tif", MODEL, method="wiener", out=tmp_path / "out.zarr")
    yaozarrs.validate_zarr_store(tmp_path / "out.zarr")
    full, half = ngff_zarr.from_ngff_zarr(str(tmp_path / "out.zarr")).images
    assert (list(full.dims), full.data.shape, half.scale["x"]) == (list("czyx"), pixels.shape, 0.5)
    assert (full.scale["x"], full.scale["z"], full.axes_units["x"]) == (0.25, 2, "micrometer")
    tr.save_image(tmp_path / "out.zarr", tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        described = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert (described["PhysicalSizeX"], described["PhysicalSizeZ"]) == (0.25, 2)
    assert [channel["Name"] for channel in described["Channel"]] == ["DAPI", "<b>&"]


def test_geotiff_keeps_its_place_and_a_crop_moves_with_it(cli, tmp_path):
    import rasterio

    place, pixels = rasterio.Affine(2, 0, 500000, 0, -2, 4100000), np.moveaxis(RGB, -1, 0).repeat(2, 0)[:4].clip(1)
    pixels[:, :5] = 0
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", 50, 40, 4, "EPSG:32633", place, "uint8", 0, photometric="minisblack"
    ) as file:
        file.write(pixels)
    cli("restore", tmp_path / "in.tif", tmp_path / "whole.zarr", "--psf", "sigma:1", "--noise", 2)
    cli("convert", tmp_path / "whole.zarr", tmp_path / "whole.tif")
    cli("convert", tmp_path / "in.tif", tmp_path / "region.tif", "--region", "10,20,30,15")
    tr.save_image(tr.open_image(tmp_path / "in.tif")[:, 20:, 10:], tmp_path / "sliced.tif")
    for name, corner in (("whole", (0, 0)), ("region", (10, 20)), ("sliced", (10, 20))):
        with rasterio.open(tmp_path / f"{name}.tif") as file:
            assert (file.crs, file.nodata, file.count) == ("EPSG:32633", 0, 4)
            assert file.transform == rasterio.Affine(2, 0, 500000 + 2 * corner[0], 0, -2, 4100000 - 2 * corner[1])
            assert name != "whole" or np.array_equal(file.read() == 0, pixels == 0)
    assert "geotiff" not in tr.save_image(tr.open_image(tmp_path / "in.tif")[:, ::-1], tmp_path / "flipped.tif").attrs


@pytest.mark.parametrize("dtype", ["u2", "i1", "i4", "f8"])
def test_fits_keeps_its_header_and_a_crop_keeps_its_sky_position(cli, tmp_path, dtype):
    pixels = (RGB[..., 0] // 2).astype(dtype)
    fits.writeto(
        tmp_path / "in.fits", pixels, fits.Header({"OBJECT": "M67", "CRPIX1": 25.5, "CRPIX2": 20.0}), checksum=True
    )
    cli("convert", tmp_path / "in.fits", tmp_path / "between.zarr")
    cli("convert", tmp_path / "between.zarr", tmp_path / "out.fits", "--region", "10,5,20,20")
    found, header = fits.getdata(tmp_path / "out.fits", header=True)
    assert_array_equal(found, pixels[5:25, 10:30])
    assert (header["OBJECT"], header["CRPIX1"], header["CRPIX2"], "CHECKSUM" in header) == ("M67", 15.5, 15, False)


def test_alpha_is_kept_and_exposure_loses_the_profile(cli, tmp_path):
    Image.fromarray(np.dstack([RGB, RGB[..., 0].clip(1)])).save(tmp_path / "in.png", icc_profile=PROFILE)
    options = ["--psf", "sigma:1", "--noise", 2]
    assert "SRGBSensor" in cli("restore", tmp_path / "in.png", tmp_path / "out.png", *options)[1]
    assert_array_equal(imagecodecs.imread(tmp_path / "out.png")[..., 3], RGB[..., 0].clip(1))
    cli("restore", tmp_path / "in.png", tmp_path / "light.tif", *options, "--domain", "exposure")
    assert not {"icc_profile", "colour_space"} & set(tr.open_image(tmp_path / "light.tif").attrs)
    assert "alpha" not in tr.save_image(tr.open_image(tmp_path / "in.png")[:3], tmp_path / "rgb.tif").attrs


def test_a_region_has_the_whole_runs_pixels(cli, tmp_path):
    np.save(tmp_path / "in.npy", np.asfortranarray(tr.degrade(photograph(1100, 700), MODEL)))
    for method, tolerance in (("iterative", 0), ("particle", 0.3)):
        options = ["--psf", "sigma:0.8", "--method", method, "--overwrite"]
        cli("restore", tmp_path / "in.npy", tmp_path / "whole.tif", *options)
        cli("restore", tmp_path / "in.npy", tmp_path / "part.tif", *options, "--region", "480,530,100,510")
        assert_allclose(
            tifffile.imread(tmp_path / "part.tif"),
            tifffile.imread(tmp_path / "whole.tif")[530:1040, 480:580],
            atol=tolerance,
        )
    assert cli("convert", tmp_path / "in.npy", tmp_path / "x.tif", "--region", "600,0,200,10")[0] == 2


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "layout", [{"tile": (256, 256), "compression": "zlib"}, {"rowsperstrip": 16, "compression": "zlib"}, {}]
)
def test_dask_image_356_a_crop_of_a_large_tiff_is_a_bounded_read(tmp_path, layout):
    tifffile.imwrite(tmp_path / "in.tif", np.zeros((8192, 8192), np.uint16), **layout)
    image = tr.open_image(tmp_path / "in.tif")
    assert peak_bytes(lambda: image[100:300, 100:300].compute()) < image.nbytes / 4


def test_dask_3671_memory_does_not_grow_with_the_image(tmp_path):
    def peak(side):
        zarr.create_array(tmp_path / f"{side}.zarr", shape=(side, side), dtype="u1", chunks=(512, 512), fill_value=9)
        options = {"workers": 1, "tile": 1024, "dtype": "u1"}
        return peak_bytes(
            lambda: tr.restore(tmp_path / f"{side}.zarr", MODEL, out=tmp_path / f"out{side}.zarr", **options)
        )

    peak(64)
    assert peak(5120) < 1.25 * peak(2048)


@pytest.mark.parametrize("stored", [True, False])
def test_a_striped_tiff_is_not_decoded_again_for_each_tile(tmp_path, monkeypatch, stored):
    from tilerestore.io.tiff_reader import Segments

    tifffile.imwrite(tmp_path / "in.tif", np.zeros((600, 4200), np.uint8), rowsperstrip=8, compression="lzw")
    monkeypatch.setattr(Segments, "_segment_at", Segments._segment_at.__wrapped__)  # A real scan outgrows the cache.
    decoded, decode = [], Segments._decode
    monkeypatch.setattr(
        Segments, "_decode", lambda self, data, index: decoded.append(index) or decode(self, data, index)
    )
    np.asarray(
        tr.degrade(tr.open_image(tmp_path / "in.tif"), MODEL, tile=512, out=tmp_path / "out.zarr" if stored else None)
    )
    assert sorted(decoded) == list(range(75))


def absurd(path):
    content = bytearray(path.read_bytes())
    if path.suffix == ".png":
        content[16:24] = struct.pack(">II", 90000, 90000)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    elif path.suffix == ".jpg":
        at = content.index(b"\xff\xc0") + 5
        content[at : at + 4] = struct.pack(">HH", 65000, 65000)
    elif path.suffix == ".tif":
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength"):
                file.pages[0].tags[tag].overwrite(900000)
        return
    else:
        content = content.replace(b"(40, 50, 3), }      ", b"(40000, 50000, 3), }").replace(
            b"=                   50", b"=            500000000"
        )
    path.write_bytes(content)


@pytest.mark.parametrize(
    "spoil",
    [absurd, lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])],
    ids=["absurd", "cut"],
)
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "raw.tif", "packed.tif", "stack.tif", "a.fits", "a.npy"])
def test_cut_off_and_absurd_files_are_refused_before_any_work(tmp_path, name, spoil):
    path = tmp_path / name
    writers = {
        "raw.tif": lambda: tifffile.imwrite(path, RGB, metadata=None),
        "packed.tif": lambda: tifffile.imwrite(path, RGB, compression="zlib", metadata=None),
        "stack.tif": lambda: Image.fromarray(RGB).save(path, save_all=True, append_images=[Image.fromarray(RGB)] * 4),
        "a.fits": lambda: fits.writeto(path, RGB[..., 0] * 1.0),
        "a.npy": lambda: np.save(path, RGB),
    }
    writers.get(name, lambda: Image.fromarray(RGB).save(path))()
    tr.open_image(path)
    spoil(path)

    def refuse():
        with pytest.raises(tr.InputError):
            tr.open_image(path)

    assert peak_bytes(refuse) < 2e7


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}, {}]]))
    with pytest.raises(tr.InputError, match="real numbers"):
        tr.open_image(tmp_path / "objects.npy")


@pytest.mark.parametrize("name", ["psf.npy", "psf.tif", "psf.png", "psf.fits", "psf.txt", "psf é.CSV"])
def test_psfs_from_files(cli, tmp_path, name):
    counts, path = (LOPSIDED * 14).round().astype(np.uint8), tmp_path / name
    writers = {
        ".npy": lambda: np.save(path, counts),
        ".fits": lambda: fits.writeto(path, counts),
        ".txt": lambda: np.savetxt(path, counts),
        ".CSV": lambda: np.savetxt(path, counts, delimiter=";"),
    }
    writers.get(path.suffix, lambda: Image.fromarray(counts).convert("RGB").save(path))()
    np.save(tmp_path / "point.npy", np.pad([[14.0]], 1))
    assert (
        json.loads(cli("degrade", tmp_path / "point.npy", tmp_path / "out.tif", "--psf", path, "--json")[1])["status"]
        == "wrote"
    )
    assert_allclose(tifffile.imread(tmp_path / "out.tif"), counts, atol=1e-5)


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.zarr", "out.png", "out.jpg", "out.fits"])
def test_the_catalogue_is_kept(name, tmp_path):
    words, rights = "Box 12, plate 4: Zürich <west>", "© County Archive"
    xmp = b'<rdf:Description tiff:Orientation="3" dc:title="Plate 4"/>'
    tags = [(33432, "s", 0, rights.encode(), True), (700, "B", len(xmp), xmp, True), (274, "H", 1, 3, True)]
    source = tmp_path / "scan.tif"
    tifffile.imwrite(source, np.ones((40, 50), np.uint8), description=words.encode(), extratags=tags)
    attrs = tr.save_image(source, tmp_path / name).attrs
    assert attrs["catalogue"] == {"description": words, "copyright": rights}
    assert name == "out.jpg" or attrs["xmp"] == xmp.decode().replace("3", "1")
    if name in ("out.tif", "out.png", "out.jpg"):  # Other programs find it in its usual place.
        with Image.open(tmp_path / name) as picture:
            assert [picture.getexif()[code].encode("latin-1").decode() for code in (270, 33432)] == [words, rights]


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "bool"])
def test_shards_that_zarr_wrote_with_our_codecs_are_read_directly(tmp_path, dtype):
    pixels, codecs = (photograph(100, 130) % 7).astype(dtype), [zarr.codecs.BloscCodec(), zarr.codecs.Crc32cCodec()]
    layout = {"chunks": (16, 20), "shards": (48, 40), "compressors": codecs, "fill_value": pixels.dtype.type(1)}
    array = zarr.create_array(tmp_path / "a.zarr", shape=pixels.shape, dtype=dtype, **layout)
    array[20:, :70] = pixels[20:, :70]  # That leaves whole chunks and whole shards unwritten.
    assert has_our_codecs(array.metadata.to_dict())
    assert_array_equal(tr.open_image(tmp_path / "a.zarr")[7:90, 33:], array[7:90, 33:])
    shard = tmp_path / "a.zarr/c/1/0"
    shard.write_bytes(bytes([shard.read_bytes()[0] ^ 1]) + shard.read_bytes()[1:])
    with pytest.raises(tr.InputError, match="damaged"):
        tr.open_image(tmp_path / "a.zarr").compute()
