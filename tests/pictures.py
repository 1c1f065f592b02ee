"""Test pictures and scores."""

import numpy as np
from scipy import ndimage
from skimage import data

import tilerestore as tr

LOPSIDED = np.array([[0.0, 1, 0], [1, 6, 3], [0, 2, 1]]) / 14
FILM = tr.FilmSensor(65.14, -1)


def photograph(height=160, width=200):
    """Return a real grey picture with values from 8 to 255, mirrored out to any size."""
    camera = data.camera()[60:, 150:].clip(8).astype(np.float32)
    return np.pad(camera, ((0, max(height - 400, 0)), (0, max(width - 300, 0))), "symmetric")[:height, :width]


def texture(height, width, seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 1.0)
    return (128 + 25 * field / field.std()).astype(np.float32)


def rms(a, b=0.0):
    return float(np.sqrt(np.mean(np.square(np.asarray(a, float) - b))))


def gain_db(truth, before, after):
    return 20 * np.log10(rms(before, truth) / rms(after, truth))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
