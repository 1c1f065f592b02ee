"""Each feature beside the fastest peer for it, as functions of an array whose channels come first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import tilerestore as tr

NOISE = 400


class Feature(NamedTuple):
    """`ours` takes the image, and `peer` one block of it with a halo of `depth`, or all of it if that is None."""

    ours: Callable
    command: list
    peer_name: str
    peer: Callable
    depth: int | None
    colour: bool = False
    largest: int = 10**6


def gaussian(sigma):
    return ndimage.gaussian_filter(np.pad([[1.0]], int(np.ceil(3 * sigma))), sigma, mode="constant").astype(np.float32)


def shake(side=27):
    path = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(size=(2, 2000)), 150).cumsum(1)
    path = (path - path.min(1, keepdims=True)) / np.ptp(path, axis=1, keepdims=True) * (side - 3) + 1
    kernel = ndimage.gaussian_filter(np.histogram2d(*path, np.arange(side + 1) - 0.5)[0], 0.5)
    return (kernel / kernel.sum()).astype(np.float32)


SIGMAS = 0.9 + 0.2 * np.add.outer(*(np.linspace(-1, 1, 5) ** 2,) * 2)
GRID = np.array([[np.pad(k := gaussian(sigma), (9 - len(k)) // 2) for sigma in row] for row in SIGMAS])
FILES = {"shake.npy": shake(), "sigmas.npy": SIGMAS, "grid.npy": GRID}


def each_channel(function):
    return lambda block: function(block) if block.ndim == 2 else np.stack([function(plane) for plane in block])


def lucy(kernel):
    from skimage.restoration import richardson_lucy

    return each_channel(lambda plane: richardson_lucy(plane.astype(np.float32), kernel, 30, clip=False))


def wiener(block):
    from skimage.restoration import wiener

    return wiener(block.astype(np.float32), gaussian(1), 0.02, clip=False)


def blur_and_noise(block):
    import cv2

    noise = np.random.default_rng(0).standard_normal(block.shape, np.float32)
    return cv2.GaussianBlur(block.astype(np.float32), (9, 9), 1) + NOISE * noise


def pylops_grid(image):
    from pylops.signalprocessing import NonStationaryConvolve2D

    places = [np.arange(5) * (size // 5) + size // 10 for size in image.shape]
    blur = NonStationaryConvolve2D(image.shape, GRID, *places, engine="numba", dtype="float32")
    return blur @ image.astype(np.float32) + NOISE * np.random.default_rng(0).standard_normal(image.shape, np.float32)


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


def sift_and_flow(image):
    """Return OpenCV's homography, and its fastest dense flow after it."""
    import cv2

    chart, capture = tr.open_image("chart.tif").values[1], (image[1] >> 8).astype(np.uint8)
    small = [cv2.resize(each, (720, 720), interpolation=cv2.INTER_AREA) for each in (chart, capture)]
    (ours, a), (theirs, b) = (cv2.SIFT_create(4000).detectAndCompute(each, None) for each in small)
    pairs = np.array([(ours[m.queryIdx].pt, theirs[m.trainIdx].pt) for m in cv2.BFMatcher(crossCheck=True).match(a, b)])
    homography = cv2.findHomography(*(pairs.swapaxes(0, 1) * len(chart) / 720), cv2.RANSAC, 0.02 * len(chart))[0]
    warped = cv2.warpPerspective(capture, homography, chart.shape[::-1], flags=cv2.WARP_INVERSE_MAP)
    return cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(chart, warped, None)


def wavelet_noise(image):
    """Return the usual estimate, which reads every pixel: the median size of the finest diagonal detail."""
    image = image.astype(np.float32)
    return np.median(np.abs(image[::2, ::2] - image[1::2, ::2] - image[::2, 1::2] + image[1::2, 1::2])) / 1.349


def restoring(psf, text, kernel, method="particle", colour=False, largest=10**6):
    def ours(image):
        return tr.restore(image, tr.Degradation(psf, noise=NOISE), method=method, channel_axis=0 if colour else None)

    peer = ("scikit-image Wiener", wiener) if method == "wiener" else ("scikit-image Richardson-Lucy", lucy(kernel))
    return Feature(
        ours, ["restore", "IN", "OUT", "--psf", text, "--noise", NOISE, "--method", method], *peer, 32, colour, largest
    )


def degrading(psf, text, *peer):
    command = ["degrade", "IN", "OUT", "--psf", text, "--noise", NOISE]
    return Feature(lambda image: tr.degrade(image, tr.Degradation(psf, noise=NOISE)), command, *peer)


def fit(image, register=False):
    options = {"size": 7, "cell": 64, "register": register, "stages": (), "channel_axis": 0}
    return tr.fit_corrector(references=["chart.tif"], captures=[image], **options)


def register(image):
    from tilerestore.correction.registration.dense import register
    from tilerestore.tiling.containers import as_image

    return register([as_image("chart.tif").raster], [as_image(image, 0).raster])


def correct(image):
    return tr.Corrector.load("camera.zarr").apply(image, channel_axis=0)


def features():
    one, fitting = (
        (tr.GaussianPSF(1), "sigma:1", gaussian(1)),
        ["fit", "OUT", "--reference", "chart.tif", "--capture", "IN"],
    )
    fitting += ["--size", 7, "--cell", 64, "--stages", "none", "--no-register"]
    return {
        "particle": restoring(*one),
        "iterative": restoring(*one, "iterative"),
        "wiener": restoring(*one, "wiener"),
        "bootstrap": restoring(*one, "bootstrap", largest=512),
        "sigma 2.5": restoring(tr.GaussianPSF(2.5), "sigma:2.5", gaussian(2.5)),
        "27 px shake": restoring(FILES["shake.npy"], "shake.npy", FILES["shake.npy"]),
        "sigma map": restoring(tr.GaussianPSF(SIGMAS), "sigma:sigmas.npy", gaussian(1)),
        "PSF grid": restoring(tr.PSFGrid(GRID), "grid.npy", gaussian(1)),
        "RGB": restoring(*one, colour=True),
        "degrade": degrading(*one[:2], "OpenCV and NumPy", blur_and_noise, 4),
        "degrade grid": degrading(tr.PSFGrid(GRID), "grid.npy", "PyLops", pylops_grid, None),
        "estimate": Feature(lambda image: tr.estimate_noise(image), [], "NumPy wavelet median", wavelet_noise, None),
        "register": Feature(register, [], "OpenCV SIFT and DIS", sift_and_flow, None, True),
        "fit": Feature(fit, fitting, "BLAS normal equations", blas_fit, None, True),
        "correct": Feature(
            correct, ["correct", "IN", "OUT", "--corrector", "camera.zarr"], "OpenCV", opencv_chain, 16, True
        ),
        "convert": Feature(None, ["convert", "IN", "OUT"], "tifffile and Dask", lambda block: block, 0),
    }
