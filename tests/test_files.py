"""Writing and reading TIFF and Zarr, and never losing what is there."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from pictures import files_in

import tilerestore as tr

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("name", ["image.zarr", "image.tif"])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((300, 520), None, "u2"),
        ((1, 1), None, "u1"),
        ((70, 90, 3), -1, "u1"),
        ((5, 70, 90), 0, "i2"),
        ((2, 3, 2, 30, 40), 2, "f4"),
    ],
)
def test_round_trip(tmp_path, name, shape, axis, dtype):
    pixels = (RANDOM.random(shape) * 200).astype(dtype)
    stored = tr.save_image(pixels, tmp_path / name, channel_axis=axis, tile=256)
    assert isinstance(stored.data, da.Array)
    assert stored.dtype == dtype
    assert ("c" in stored.dims, stored.dims[-2:]) == (axis is not None, ("y", "x"))
    assert_array_equal(stored, pixels if axis is None else np.moveaxis(pixels, axis, -3))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_other_readers_see_the_same_pixels_and_a_pyramid(tmp_path):
    pixels = RANDOM.integers(0, 60000, (1100, 4201), np.uint16)
    tr.save_image(pixels, tmp_path / "image.zarr")
    tr.save_image(tmp_path / "image.zarr", tmp_path / "image.tif")
    group = zarr.open_group(tmp_path / "image.zarr", mode="r")
    assert group["0"].shards
    with tifffile.TiffFile(tmp_path / "image.tif") as file:
        assert file.pages[0].is_tiled
        for levels in ([group[name][:] for name in "0123"], [level.asarray() for level in file.series[0].levels]):
            assert_array_equal(levels[0], pixels)
            assert_array_equal(levels[1][:, :-1], np.floor(pixels[:, :-1].reshape(550, 2, 2100, 2).mean((1, 3)) + 0.5))
            assert levels[3].shape == (138, 526)


@pytest.mark.parametrize(
    "layout", [{}, {"byteorder": ">"}, {"tile": (64, 48)}, {"rowsperstrip": 7, "compression": "lzw"}]
)
def test_windows_of_a_tiff(tmp_path, layout):
    pixels = RANDOM.integers(0, 60000, (300, 2200, 3), np.uint16)
    tifffile.imwrite(tmp_path / "image.tif", pixels, **layout)
    window = tr.open_image(tmp_path / "image.tif").isel(y=slice(61, 290), x=slice(2000, 2190))
    assert_array_equal(window.transpose("y", "x", "c"), pixels[61:290, 2000:2190])


@pytest.mark.parametrize("format", [2, 3])
def test_plain_zarr(tmp_path, format):
    pixels = RANDOM.integers(0, 5, (30, 40), np.uint16)
    zarr.create_array(tmp_path / "image.zarr", data=pixels, chunks=(7, 9), zarr_format=format)
    assert_array_equal(tr.open_image(tmp_path / "image.zarr"), pixels)


def test_integers_are_rounded_clipped_and_counted(tmp_path):
    stored = tr.save_image(np.array([[-1.2, 70000, 1.9, 65535.2, np.nan]]), tmp_path / "image.zarr", dtype="uint16")
    assert stored.values.tolist() == [[0, 65535, 2, 65535, 0]]
    assert stored.attrs["tilerestore"]["clipped"] == 3


@pytest.mark.parametrize("name", ["image.zarr", "image.tif"])
def test_nothing_is_overwritten_unasked(tmp_path, name):
    tr.save_image(np.eye(9), tmp_path / name)
    before = files_in(tmp_path)
    tr.save_image(da.from_array(np.eye(9), 4), tmp_path / name, progress=lambda *_: pytest.fail("It ran again."))
    with pytest.raises(tr.InputError, match="already exists"):
        tr.save_image(-np.eye(9), tmp_path / name)
    assert files_in(tmp_path) == before
    assert_array_equal(tr.save_image(-np.eye(9), tmp_path / name, overwrite=True), -np.eye(9))


def test_an_input_or_a_folder_of_other_things_is_never_replaced(tmp_path):
    image = tr.save_image(np.eye(9), tmp_path / "image.zarr")
    (tmp_path / "link.zarr").symlink_to(tmp_path / "image.zarr")
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr" / "thesis.txt").write_text("precious")
    before = files_in(tmp_path)
    for source in (image, image + 1):
        for name in ("image.zarr", "link.zarr", "image.zarr/inner.zarr", "notes.zarr"):
            with pytest.raises(tr.InputError, match=r"the input|something else"):
                tr.save_image(source, tmp_path / name, overwrite=True)
    assert files_in(tmp_path) == before


def test_a_damaged_or_missing_shard_is_never_read_as_pixels(tmp_path):
    image = tr.save_image(RANDOM.random((300, 300)), tmp_path / "image.zarr", tile=256)
    shard = tmp_path / "image.zarr/0/c/0/0"
    content = bytearray(shard.read_bytes())
    content[5000] ^= 1
    shard.write_bytes(content)
    with pytest.raises(tr.InputError, match="damaged"):
        image.compute()
    shard.unlink()
    with pytest.raises(tr.InputError, match="3 of its 4 shards"):
        tr.open_image(tmp_path / "image.zarr")
