"""Measures blur and fringes in patches of a registered chart, and evens the sharpness out.

One capture cannot tell a print's ink spread from the lens's blur. The ink is the same everywhere, though, so how the
blur changes over the field is the lens's alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.correction.camera.surfaces import fit_surface, grid_over
from tilerestore.correction.chain import Chain
from tilerestore.correction.filter_field import FilterField
from tilerestore.correction.mesh import Mesh
from tilerestore.correction.training.pairs import Pairs
from tilerestore.model.sensors import Sensor, SRGBSensor
from tilerestore.tiling.running.schedulers import as_tasks
from tilerestore.window import Shape, Window

_SIDE, _ACROSS, _FEWEST = 64, 18, 12
_BAND = (0.03, 0.3)  # In cycles for each of the chart's pixels.
_JUDGED_AT = 0.2
_MOST_GAIN = 3.0
_SPLINE = 1 / 3  # The variance of the blur that resampling onto the chart's grid adds.
_CELLS, _PSF_CELLS = 32, 5


class Patches(NamedTuple):
    """What each patch shows in each channel."""

    places: np.ndarray
    """(patch, 2), on the chart."""
    shifts: np.ndarray
    """(patch, channel, 2): where the capture shows the chart, from where the warp says."""
    responses: np.ndarray
    """(patch, channel, term): the log of the response, as multiples of `_terms`."""
    covariances: np.ndarray
    """(patch, channel, 3): the Gaussian that fits it best, as (yy, yx, xx)."""


def _terms(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The first three are the log of a Gaussian's response, for a covariance of (yy, yx, xx)."""
    gaussian = -2 * np.pi**2 * np.stack(np.broadcast_arrays(down**2, 2 * down * across, across**2), -1)
    radial = (down**2 + across**2)[..., None]
    return np.concatenate([gaussian, 100 * radial**2, 1000 * radial**3], -1)


def measure_patches(pairs: Pairs, chain: Chain, encodings: Sequence[Sensor]) -> Patches | None:
    """Return None if too few patches have detail and are free of clipping."""
    side = min(_SIDE, min(chain.shape) // 4)
    counts = [max(min(round(_ACROSS * size / max(chain.shape)), 2 * size // side - 2), 1) for size in chain.shape]
    tops, lefts = (np.linspace(4, size - side - 4, n).astype(int).tolist() for size, n in zip(chain.shape, counts))
    decoding = SRGBSensor(pairs.references[0].layout.full_scale or 1.0)

    def measure_row(top: int) -> list[tuple]:
        found = []
        for window in (Window.whole((side, side)).shift((top, left)) for left in lefts):
            both = pairs.read(chain, window)
            seen = np.stack([each.expose(both[:, 0, c]) for c, each in enumerate(encodings)], 1)
            if measured := _measure(seen, decoding.expose(both[:, 1])):
                found.append((np.add(window.start, (side - 1) / 2), *measured))
        return found

    found = [each for row in as_tasks(measure_row, tops, "sharpness") for each in row] if side >= 24 else []
    return Patches(*map(np.array, zip(*found))) if len(found) >= _FEWEST else None


def _measure(seen: np.ndarray, shown: np.ndarray) -> tuple | None:
    """Both are (pair, channel, y, x)."""
    known, side = np.isfinite(seen) & np.isfinite(shown), seen.shape[-1]
    if known.mean() < 0.9 or not known.any((2, 3)).all():
        return None
    taper = np.outer(*[np.sin(np.pi * (np.arange(side) + 0.5) / side)] * 2) * known
    seen, shown = (np.where(known, each, 0) for each in (seen, shown))
    ours, theirs = (
        np.fft.rfft2(taper * (each - (taper * each).sum((2, 3), keepdims=True) / taper.sum((2, 3), keepdims=True)))
        for each in (seen, shown)
    )
    down, across = np.broadcast_arrays(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    band = (np.hypot(down, across) > _BAND[0]) & (np.hypot(down, across) < _BAND[1])
    crossed, power = (ours * theirs.conj()).sum(0)[:, band], np.square(np.abs(theirs)).sum(0)[:, band]
    if not (power.all() and crossed.all()):
        return None
    frequencies, terms = np.column_stack([down[band], across[band]]), _terms(down[band], across[band])
    found = []
    for cross, weight in zip(crossed, power):
        root = np.sqrt(np.abs(cross) * (np.linalg.norm(frequencies, axis=1) < _JUDGED_AT / 1.5))
        shift = np.linalg.lstsq(-2 * np.pi * frequencies * root[:, None], np.angle(cross) * root)[0]
        response = (cross * np.exp(2j * np.pi * frequencies @ shift)).real / weight
        found.append((shift, *(_log_fit(each, response, weight) for each in (terms, terms[:, :3]))))
    return tuple(map(np.array, zip(*found)))


def _log_fit(terms: np.ndarray, response: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fit ``exp(level + terms @ numbers)`` by Gauss and Newton's steps. Logs of noisy values would be biased."""
    design, root = np.column_stack([np.ones(len(terms)), terms]), weight**0.25
    numbers = np.zeros(design.shape[1])
    numbers[0] = math.log(max(np.average(response, weights=weight), 1e-30))
    for _ in range(8):
        fitted = np.exp(design @ numbers)
        step = np.linalg.lstsq(design * (fitted * root)[:, None], (response - fitted) * root)[0]
        numbers += step / max(np.abs(design @ step).max() / 2, 1)
    return numbers[1:]


def _slopes(warp: Mesh, shape: Shape) -> np.ndarray:
    """Return how a place in the capture changes with one on the chart, in the chart's middle."""
    middle, steps = np.divide(shape, 2), np.diag(shape) / 8
    return np.column_stack([(warp.at(middle + each) - warp.at(middle - each)) / (2 * each.max()) for each in steps])


def evening_filters(patches: Patches, warp: Mesh, chain: Chain) -> tuple[tuple[FilterField, ...], float]:
    """Return each channel's filter that makes every place as sharp as the best, and their greatest gain."""
    places, slopes, grid = warp.at(patches.places), _slopes(warp, chain.shape), grid_over(chain.frame, _CELLS)
    radius = int(np.clip(round(3 * math.sqrt(abs(np.linalg.det(slopes)))), 3, 8))
    frequencies = np.stack(np.meshgrid(np.fft.fftfreq(32), np.fft.rfftfreq(32), indexing="ij"), -1).reshape(-1, 2)
    on_chart = frequencies @ slopes
    reach = np.linalg.norm(on_chart, axis=1, keepdims=True) / (0.9 * _BAND[1])
    # Beyond what was measured there is little but noise, so the gain falls back towards 1.
    terms = _terms(*(on_chart / np.maximum(reach, 1)).T) * np.clip(1.7 - 0.7 * reach, 0, 1)
    taps = np.indices((2 * radius + 1,) * 2).reshape(2, -1) - radius
    weights = 1 / (0.01 + np.square(reach))
    solver = np.linalg.pinv(np.cos(2 * np.pi * frequencies @ taps) * weights, 1e-9) * weights.T
    angles = np.arange(8) * np.pi / 8
    judged = _terms(_JUDGED_AT * np.sin(angles), _JUDGED_AT * np.cos(angles)).mean(0)
    filters, most = [], 1.0
    for responses in patches.responses.swapaxes(0, 1):
        surface = fit_surface(places, responses @ (judging := terms.T[:, reach[:, 0] < 2]), chain.frame, (0, 2, 4))
        best = (surface(places) @ np.linalg.pinv(judging) @ judged).argmax()
        gains = np.ones((*grid.counts, len(frequencies)))
        gains[..., reach[:, 0] < 2] = np.exp(
            np.clip(surface(places[best]) - surface(grid.nodes()), 0, math.log(_MOST_GAIN))
        )
        values = gains @ solver.T
        values = np.concatenate([values / values.sum(-1, keepdims=True), np.zeros((*grid.counts, 1))], -1)
        filters.append(FilterField(Mesh(grid, values[:, :, None].astype(np.float32)), (2 * radius + 1,) * 2))
        most = max(most, float(gains[1:-1, 1:-1].max()))
    return tuple(filters), most


def blur_grid(patches: Patches, warp: Mesh, chain: Chain, is_exact: bool) -> np.ndarray:
    """Return covariances (channel, row, column, 3) over the capture. For a print they are beyond the best part's."""
    places, slopes = warp.at(patches.places), _slopes(warp, chain.shape)
    centres = (np.moveaxis(np.indices((_PSF_CELLS,) * 2), 0, -1) + 0.5) / _PSF_CELLS * chain.frame
    found = []
    for covariances in patches.covariances.swapaxes(0, 1):
        on_capture = (slopes @ covariances[:, [[0, 1], [1, 2]]] @ slopes.T)[:, [0, 0, 1], [0, 1, 1]]
        surface = fit_surface(places, on_capture, chain.frame, (0, 2, 4))
        ours = (_SPLINE * chain.binning**2 + (chain.binning**2 - 1) / 12) * np.array([1, 0, 1])
        beyond = surface(centres) - (ours if is_exact else min(surface(places), key=lambda each: each[0] + each[2]))
        sizes, axes = np.linalg.eigh(beyond[..., [[0, 1], [1, 2]]])
        found.append(((axes * sizes.clip(0.01, 200)[..., None, :]) @ axes.mT)[..., [0, 0, 1], [0, 1, 1]])
    return np.array(found)
