"""Measures the noise in a sample of a scan."""

import numpy as np

from tilerestore.errors import InputError
from tilerestore.model.noise import GaussianNoise, Noise

_SIDE = 8


def measure_noise(windows: np.ndarray, saturation: float | None) -> Noise:
    """Measure the highest frequencies of the blocks that have the least at other frequencies."""
    count, height, width = windows.shape
    blocks = windows[:, : height // _SIDE * _SIDE, : width // _SIDE * _SIDE]
    blocks = (
        blocks.reshape(count, height // _SIDE, _SIDE, width // _SIDE, _SIDE).swapaxes(2, 3).reshape(-1, _SIDE, _SIDE)
    )
    blocks = blocks[np.all(blocks < (np.inf if saturation is None else saturation), axis=(1, 2))]
    if len(blocks) < 4:
        raise InputError("There are too few usable pixels to estimate the noise from. Give its level.")
    blocks = blocks[np.ptp(blocks, axis=(1, 2)) > 0]
    if not len(blocks):
        return GaussianNoise(0.0)
    steps = np.arange(_SIDE)
    basis = np.sqrt((2 - (steps[:, None] == 0)) / _SIDE) * np.cos(np.pi * np.outer(steps, steps + 0.5) / _SIDE)
    energy = np.square(basis @ blocks @ basis.T)
    frequency = np.add.outer(steps, steps)
    calm = np.argsort(energy[:, (frequency > 2) & (frequency < 9)].sum(1))[: len(blocks) // 2 + 1]
    return GaussianNoise(float(np.sqrt(energy[calm][:, frequency >= 9].mean())))
