"""Maps a blur that changes over an ordinary picture: from all of a small one, or a lattice of a large one's windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilerestore.estimation.light import Light
from tilerestore.estimation.network import Cells, Verdict, attended, judge_blur, read_cells
from tilerestore.estimation.pictures import UNTOLD, Guess, cautious, doubted, is_sharp, tolerance_of
from tilerestore.estimation.sampling import lattice_sample, plane_shape
from tilerestore.io.raster import Raster
from tilerestore.kernels.smoothing import halved
from tilerestore.model.psf import GaussianPSF, sigma_of_width
from tilerestore.window import Shape

_LATTICE_SIDE, _LATTICE_COUNT = 128, 80
_SEEN = (0.7, 1.0)  # Between these widths at a smaller scale, blur starts to be told from sharpness there.
_DIFFERENT = 1.5  # How many times their doubt the parts must differ by. An evenly blurred subject reaches 1.4.
_NODES, _REACH = 32, 28.0  # A map's most nodes along a side, and the least sigma in pixels that a node pools over.
_WORTH_A_MAP = 0.14  # The spread of the widths' logs. The guide's usual tolerance covers less.
_AGREED = 1.5  # How many times the variance that two halves of a lattice share must exceed the rest.
_POOLED = 0.9  # The sigma, in windows, of the neighbours that a window is pooled with.
_STEP = 1.3  # An edge in depth lies anywhere between two windows, so neither may be wider than this times the other.


class WidthMap(NamedTuple):
    """Widths at the middles of equal cells that cover the image."""

    verdict: Verdict
    tolerance: float

    def guess(self, scale: float) -> Guess:
        sigmas = np.vectorize(sigma_of_width)(cautious(self.verdict, scale))
        psf = doubted(GaussianPSF(sigmas.round(2)), self.tolerance)
        return Guess(psf, "each part's edges and texture, since they differ")


def map_widths(raster: Raster, exclude: Raster | None, light: Light, cells: Cells, overall: Verdict) -> WidthMap | None:
    """Return a map if the blur clearly changes, given the scan's usual sample and what that showed."""
    if is_sharp(overall):  # Behind a sharp subject, blur is taken to be meant.
        return None
    if light.recorded.shape == (1, *raster.shape[-2:]):
        return _map_whole(light.recorded[0], cells)
    if math.prod(plane_shape(raster.layout)) > 1 or not _may_differ(cells, len(light.recorded)):
        return None
    lattice, sample = lattice_sample(raster, _LATTICE_SIDE, _LATTICE_COUNT, exclude)
    return _map_lattice(light.grey(sample.values), lattice, overall)


def _map_whole(picture: np.ndarray, cells: Cells) -> WidthMap | None:
    """Return a map, if the picture's parts differ by more than their doubt."""
    if min(picture.shape) < 4 * _REACH:
        return None
    local = _at_three_scales(picture[None], cells, lambda cells, scale: _around_nodes(cells, scale, picture.shape))
    weights = local.doubt**-2.0
    differs = _variance(np.log(local.width), weights) > _DIFFERENT**2 * np.average(local.doubt**2, weights=weights)
    return WidthMap(local, UNTOLD) if differs else None


def _may_differ(cells: Cells, count: int) -> bool:
    """Tell whether a sample's windows differ enough for a lattice to be worth reading."""
    each = _in_windows(cells, np.eye(count))
    return _variance(np.log(each.width), each.doubt**-2.0) > (_WORTH_A_MAP / 2) ** 2


def _map_lattice(windows: np.ndarray, lattice: Shape, overall: Verdict) -> WidthMap | None:
    """Return a map, if the black and the white squares of the lattice each show the same change.

    Otherwise the differences are the subject's, or too fine for the lattice to follow.
    """
    from scipy import ndimage

    places = np.indices(lattice).reshape(2, -1, 1)
    near, is_black = np.exp(-0.5 * np.square((places - places.mT) / _POOLED).sum(0)), places.sum((0, 2)) % 2
    pools = np.stack([near, near * is_black, near * (1 - is_black)])
    found = _at_three_scales(windows, read_cells(windows), lambda cells, _: _in_windows(cells, pools))
    weights = np.square(found.doubt[1:]).sum(0) ** -1
    (first, shared), (_, second) = np.cov(np.log(found.width[1:]), aweights=weights, ddof=0)
    unshared = (first + second) / 2 - shared
    if shared < max(_AGREED * unshared, _WORTH_A_MAP**2):
        return None
    widths, doubts = found.width[0].reshape(lattice), found.doubt[0].reshape(lattice)
    widths = np.minimum(widths, _STEP * ndimage.minimum_filter(widths, 3))
    doubt = np.sqrt(np.average(np.square(found.doubt[0]), weights=weights) + unshared / 2)
    return WidthMap(overall._replace(width=widths, doubt=doubts), tolerance_of(overall._replace(doubt=doubt)))


def _variance(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(np.square(values - np.average(values, weights=weights)), weights=weights))


def _at_three_scales(windows: np.ndarray, cells: Cells, judge: Callable[[Cells, int], Verdict]) -> Verdict:
    """A wide disc lets some fine detail through, which passes for sharpness until the picture is made smaller."""
    local = judge(cells, 1)
    for scale in (2, 4):
        windows = np.stack([halved(each) for each in windows])
        coarse = judge(read_cells(windows), scale)
        share = np.interp(coarse.width, _SEEN, [0, 1]) * (scale * coarse.width > local.width)
        local = local._replace(
            width=local.width + share * (scale * coarse.width - local.width),
            doubt=local.doubt + share * (coarse.doubt - local.doubt),
        )
    return local


def _in_windows(cells: Cells, pools: np.ndarray) -> Verdict:
    """Judge pools of windows. Their last axis holds each window's weight."""
    members = (cells.places[:, 0] == np.arange(pools.shape[-1])[:, None]).astype(np.float32)
    return judge_blur(pools @ (members @ attended(cells)), pools @ (members @ cells.attention))


def _around_nodes(cells: Cells, scale: int, image: Shape) -> Verdict:
    reach = max(_REACH, max(image) / _NODES)
    nodes = [(np.arange(count := round(side / reach)) + 0.5) * side / count for side in image]
    distances = (each[:, None] - scale * at for each, at in zip(nodes, cells.places[:, 1:].T))
    down, across = (np.exp(-0.5 * np.square(each / reach)).astype(np.float32) for each in distances)
    features, heads = np.hstack([attended(cells), cells.attention]), cells.attention.shape[1]
    sums = np.stack([(across * row) @ features for row in down])
    return judge_blur(sums[..., :-heads], sums[..., -heads:])
