"""Each feature, as a function of an array whose channels come first and as a command."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from peers import NOISE
from scipy import ndimage

import tilerestore as tr


class Feature(NamedTuple):
    """`peer` is a key of `peers.PEERS`."""

    ours: Callable
    command: list
    peer: str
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
FILES = {"one": gaussian(1), "wide": gaussian(2.5), "shake": shake(), "sigmas": SIGMAS, "grid": GRID}


def restoring(psf, text, peer="lucy one", method="particle", colour=False, largest=10**6):
    def ours(image):
        return tr.restore(image, tr.Degradation(psf, noise=NOISE), method=method, channel_axis=0 if colour else None)

    command = ["restore", "IN", "OUT", "--psf", text, "--noise", NOISE, "--method", method]
    return Feature(ours, command, peer, colour, largest)


def degrading(psf, text, peer):
    command = ["degrade", "IN", "OUT", "--psf", text, "--noise", NOISE]
    return Feature(lambda image: tr.degrade(image, tr.Degradation(psf, noise=NOISE)), command, peer)


def fit(image, register=False):
    options = {"size": 7, "cell": 64, "register": register, "stages": (), "channel_axis": 0}
    return tr.fit_corrector(references=["chart.tif"], captures=[image], **options)


@functools.cache
def corrector():
    return tr.Corrector.load("camera.zarr")


def correct(image):
    return corrector().apply(image, channel_axis=0)


def features():
    one = tr.GaussianPSF(1), "sigma:1"
    fitting = ["fit", "OUT", "--reference", "chart.tif", "--capture", "IN"]
    fitting += ["--size", 7, "--cell", 64, "--stages", "none", "--no-register"]
    return {
        "particle": restoring(*one),
        "no options": Feature(tr.restore, ["restore", "IN", "OUT"], "lucy one"),
        "iterative": restoring(*one, method="iterative"),
        "wiener": restoring(*one, "wiener", "wiener"),
        "bootstrap": restoring(*one, method="bootstrap", largest=512),
        "sigma 2.5": restoring(tr.GaussianPSF(2.5), "sigma:2.5", "lucy wide"),
        "27 px shake": restoring(FILES["shake"], "shake.npy", "lucy shake"),
        "sigma map": restoring(tr.GaussianPSF(SIGMAS), "sigma:sigmas.npy"),
        "PSF grid": restoring(tr.PSFGrid(GRID), "grid.npy"),
        "RGB": restoring(*one, colour=True),
        "degrade": degrading(*one, "degrade"),
        "degrade grid": degrading(tr.PSFGrid(GRID), "grid.npy", "pylops"),
        "estimate": Feature(tr.estimate_noise, ["estimate", "IN", "--psf", "sigma:1"], "wavelet"),
        "fit": Feature(fit, fitting, "blas", True),
        "correct": Feature(correct, ["correct", "IN", "OUT", "--corrector", "camera.zarr"], "opencv", True),
        "convert": Feature(None, ["convert", "IN", "OUT"], "copy"),
    }
