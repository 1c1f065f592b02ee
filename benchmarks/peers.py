"""The fastest peer for each feature, as a function of an array whose channels come first.

    python peers.py NAME SOURCE

runs one from file to file, as a plain script would. It imports nothing of ours, so it pays only for its own libraries.
"""

import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import dask.array as da
import numpy as np
import tifffile

NOISE, TILE = 400, 1024


class Peer(NamedTuple):
    """`run` takes one block with a halo of `depth`, or the whole image if that is None."""

    title: str
    run: Callable
    depth: int | None

    def tiled(self, image):
        image = image.rechunk((-1,) * (image.ndim - 2) + (TILE, TILE))
        depth = (0,) * (image.ndim - 2) + (self.depth,) * 2
        return image.map_overlap(self.run, depth, boundary="none", meta=np.empty((0,) * image.ndim, np.float32))


def lucy(kernel, block):
    from skimage.restoration import richardson_lucy

    if block.ndim == 3:
        return np.stack([lucy(kernel, plane) for plane in block])
    return richardson_lucy(block.astype(np.float32), np.load(kernel), 30, clip=False)


def wiener(block):
    from skimage.restoration import wiener

    return wiener(block.astype(np.float32), np.load("one.npy"), 0.02, clip=False)


def blur_and_noise(block):
    import cv2

    noise = np.random.default_rng(0).standard_normal(block.shape, np.float32)
    return cv2.GaussianBlur(block.astype(np.float32), (9, 9), 1) + NOISE * noise


@functools.cache
def pylops_blur(shape):
    """Build the operator once for each shape, since PyLops compiles it anew each time."""
    from pylops.signalprocessing import NonStationaryConvolve2D

    places = [np.arange(5) * (size // 5) + size // 10 for size in shape]
    return NonStationaryConvolve2D(shape, np.load("grid.npy"), *places, engine="numba", dtype="float32")


def pylops_grid(image):
    noise = np.random.default_rng(0).standard_normal(image.shape, np.float32)
    return pylops_blur(image.shape) @ image.astype(np.float32) + NOISE * noise


def opencv_chain(block):
    import cv2

    pixels = np.ascontiguousarray(np.moveaxis(block, 0, -1), np.float32)
    y, x = np.indices(pixels.shape[:2], np.float32) * np.float32(0.99) + np.float32(1.3)
    planes = cv2.split(cv2.multiply(cv2.remap(pixels, x, y, cv2.INTER_CUBIC), np.ones_like(pixels)))
    taps = np.random.default_rng(0).random((3, 3, 7, 7), np.float32) / 74
    return np.stack([sum(cv2.filter2D(plane, -1, kernel) for plane, kernel in zip(planes, row)) for row in taps])


def blas_fit(image):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, ((0, 0), (3, 3), (3, 3))), (7, 7), (1, 2))
    for y, x in np.ndindex(image.shape[1] // 64, image.shape[2] // 64):
        cell = np.s_[:, 64 * y : 64 * y + 64, 64 * x : 64 * x + 64]
        design = np.moveaxis(windows[cell], 0, 2).reshape(4096, -1).astype(float)
        np.linalg.solve(design.T @ design, design.T @ image[cell].reshape(3, -1).T)


def wavelet_noise(image):
    """Return the usual estimate, which reads every pixel: the median size of the finest diagonal detail."""
    image = image.astype(np.float32)
    return np.median(np.abs(image[::2, ::2] - image[1::2, ::2] - image[::2, 1::2] + image[1::2, 1::2])) / 1.349


PEERS = {
    **{
        f"lucy {kernel}": Peer("scikit-image Richardson-Lucy", functools.partial(lucy, f"{kernel}.npy"), 32)
        for kernel in ("one", "wide", "shake")
    },
    "wiener": Peer("scikit-image Wiener", wiener, 32),
    "degrade": Peer("OpenCV and NumPy", blur_and_noise, 4),
    "pylops": Peer("PyLops", pylops_grid, None),
    "wavelet": Peer("NumPy wavelet median", wavelet_noise, None),
    "blas": Peer("BLAS normal equations", blas_fit, None),
    "opencv": Peer("OpenCV", opencv_chain, 16),
    "copy": Peer("tifffile and Dask", lambda block: block, 0),
}


def files(peer, source):
    """Write our layout, with tifffile, Dask and Zarr."""
    import zarr

    pixels = zarr.open(tifffile.imread(source, aszarr=True), mode="r")
    colour = pixels.ndim == 3
    image = da.from_zarr(pixels, chunks=(3,) * colour + (TILE, TILE))
    if peer.depth is None:
        result = peer.run(image.compute())
        if not isinstance(result, np.ndarray):  # Fitting and estimating give no image.
            return
        image = da.from_array(result)
    elif peer.depth:
        image = peer.tiled(image)
    image = image.clip(0, 65535).astype(np.uint16) if image.dtype != np.uint16 else image
    codecs = [zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), zarr.codecs.Crc32cCodec()]
    for level in range(20):
        shards = (3,) * colour + (TILE, TILE)
        layout = {"chunks": (1,) * colour + (256, 256), "shards": shards, "compressors": codecs}
        target = zarr.create_array(f"peer.zarr/{level}", shape=image.shape, dtype="u2", overwrite=True, **layout)
        da.store(image.rechunk(shards), target, lock=False)
        if max(image.shape) <= TILE:
            return
        stored = da.from_zarr(target, chunks=(3,) * colour + (2 * TILE,) * 2)
        rows = stored[..., :-1:2, :].astype(np.uint32) + stored[..., 1::2, :]
        image = ((rows[..., :-1:2] + rows[..., 1::2]) // 4).astype(np.uint16)


if __name__ == "__main__":
    files(PEERS[sys.argv[1]], sys.argv[2])
