"""A simulated poor camera, for trying the corrector without one."""

import numpy as np
from numpy.typing import ArrayLike

from tilerestore.errors import InputError
from tilerestore.model.degradation import Degradation
from tilerestore.model.psf import GaussianPSF
from tilerestore.simulation.degrade import degrade

_MIXING = np.array([[0.80, 0.14, 0.02], [0.08, 0.82, 0.08], [0.03, 0.15, 0.72]])


def simulate_capture(scene: ArrayLike, *, margin: int = 32, rotation: float = 2.0, seed: int = 0) -> np.ndarray:
    """Return what a poor camera records of a scene that fits in memory.

    It bends, turns and blurs the scene, more so towards the corners, and adds colour fringes, vignetting, crosstalk,
    a black level and noise.

    Parameters
    ----------
    scene
        (height, width, 3), with values from 0 to 255.
    margin
        How many pixels larger the frame is on each side.
    rotation
        In degrees.
    seed
        Fixes the noise.
    """
    from scipy import ndimage

    pixels = np.asarray(scene, np.float32)
    if pixels.ndim != 3 or pixels.shape[2] != 3:
        raise InputError(f"The scene must have the shape (height, width, 3), not {pixels.shape}.")
    height, width = pixels.shape[:2]
    y, x = np.ix_(*(np.arange(-margin, size + margin, dtype=np.float32) - (size - 1) / 2 for size in (height, width)))
    outwards = (y**2 + x**2) / (height**2 + width**2) * 4
    turned = ((x + 1j * y) * np.exp(1j * np.radians(rotation))).astype(np.complex64)
    planes = []
    for channel, fringe in enumerate((-0.003, 0, 0.003)):
        seen = turned * (1 + 0.05 * outwards + fringe)
        at = (seen.imag + (height - 1) / 2, seen.real + (width - 1) / 2)
        planes.append(ndimage.map_coordinates(pixels[..., channel], at, cval=110) * (1 - 0.3 * outwards))
    light = np.stack(planes, -1) @ _MIXING.T.astype(np.float32) + 8
    corners = np.add.outer(*(np.linspace(-1, 1, 5) ** 2,) * 2) / 2
    return degrade(light, Degradation(GaussianPSF(0.8 + 0.6 * corners), noise=1.0), channel_axis=-1, seed=seed)
