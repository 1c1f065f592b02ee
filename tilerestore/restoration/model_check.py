"""Compares a given model with what the scan shows, and says in plain words where they disagree."""

import math

import numpy as np

from tilerestore.estimation.network import judge_all
from tilerestore.estimation.noise import noise_level
from tilerestore.model.degradation import Degradation
from tilerestore.model.noise import Noise
from tilerestore.model.psf import sigma_of_width
from tilerestore.restoration.channels import Measured

_FEWEST_CELLS = 100
_SURE = 3  # How many of its expected errors the estimator must be off by, for a warning to be false.
_PIXEL = 0.6  # Narrower widths cannot be told apart.
_GRAINY = 3  # Noise has at most this many times the level of its finest part, unless its grain is coarse.
_FAR = 1.6  # Noise is far off at this factor beyond the tolerance.


def disagreements(model: Degradation, found: Measured) -> list[str]:
    if len((cells := found.cells).weights) < _FEWEST_CELLS:
        return []
    verdict, said = judge_all(cells), []
    is_given = not (model.finds_psf or model.psf.is_estimated)
    widest = max(float(verdict.width), _PIXEL) * math.exp(_SURE * verdict.doubt)
    if is_given and widest < model.psf.widths.min() / (1 + model.tolerance):
        sigma = sigma_of_width(float(verdict.width))
        fitting = f"sigma:{sigma:.2g}" if sigma else "none"
        said.append(f"The scan is sharper than the given PSF allows. --psf {fitting} would fit.")
    if isinstance(model.noise, Noise) and not model.noise.law.outliers:
        spread = np.broadcast_to(found.channel.spread(cells.means), cells.means.shape)
        given, seen = math.exp(np.average(np.log(spread), weights=cells.weights)), noise_level(cells)
        # The estimator may take faint texture for noise, but a blurred picture has none at the very finest scale.
        least = min(seen, _GRAINY * _finest(found.recorded)) if model.psf.widths.min() > 0.9 else 0
        if max(given / seen, least / given) > _FAR * (1 + model.tolerance):
            more = "more" if seen > given else "less"
            said.append(f"The scan has much {more} noise than the {given:.3g} given. --noise {seen:.3g} would fit.")
    return said


def _finest(windows: np.ndarray) -> float:
    """Return the level of white noise that would give the windows' second differences along both axes."""
    return float(np.median(np.abs(np.diff(np.diff(windows[:4], 2, axis=1), 2, axis=2)))) / (6 * 0.6745)
