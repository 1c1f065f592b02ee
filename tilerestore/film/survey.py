"""Finds a film scan's frame, base and kind from a small copy of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.errors import InputError
from tilerestore.estimation.encoding import file_sensor
from tilerestore.estimation.sampling import colour_channels, usual_sample
from tilerestore.io.raster import Raster
from tilerestore.kernels.smoothing import smooth
from tilerestore.model.sensors import Sensor
from tilerestore.tiling.binning import overview
from tilerestore.tiling.containers import ImageLike, as_image
from tilerestore.window import Window

_SIDE = 300
_TILTS = (0, -1, 1, -2, 2, -3, 3, -4, 4)  # In degrees.
_OPAQUE = 0.012  # A line that lets less than this share of the clearest film's light through is the holder.
_CLEAR, _EVEN = 0.88, 0.8  # A line of rebate is nearly as bright as the deepest shadows, and even but for its holes.
_GAP = 4  # How many lines beyond a frame its rebate is read from.
_BARE = 1.5  # No line of a picture is all this many times the brightest that the middle of the frame has.
_BROAD_COLOUR, _FINE_COLOUR = 0.06, 0.08  # The most that silver shows: as a log, and as a share of the contrast.


class Survey(NamedTuple):
    """The picture's area, and what the film is like."""

    frame: Window
    base: list[float]
    """Each channel's recorded value for clear film."""
    has_rebate: bool
    colours: np.ndarray
    """Recorded values (channel, count) from all over the frame."""
    is_monochrome: bool


def survey(
    raster: Raster, encodings: Sequence[Sensor], exclude: Raster | None, frame: Window | None, is_slide: bool = False
) -> Survey:
    """Look at the first plane. A `frame` that is given is kept."""
    image = Window.whole(raster.shape[-2:])
    factor = math.ceil(max(image.shape) / _SIDE)
    recorded = _small(raster, factor)[: len(encodings)]
    if exclude is not None:
        recorded = np.where(_small(exclude, factor).max(0) > 0, np.nan, recorded)
    light = np.array([encoding.expose(values) for encoding, values in zip(encodings, recorded)])
    if frame is None:
        inner = _find_frame(light.sum(0), is_slide)
        frame = Window(*(tuple(factor * a for a in corner) for corner in (inner.start, inner.stop))) & image
    inner = Window(tuple(a // factor for a in frame.start), tuple(-(-b // factor) for b in frame.stop))
    colours = recorded[:, *inner.slices].reshape(len(recorded), -1)
    if not (colours := colours[:, np.isfinite(colours).all(0)]).size:
        raise InputError(f"{raster.name} has no pixel to restore in its frame: each is excluded or has no data.")
    inside = np.array([encoding.expose(values) for encoding, values in zip(encodings, colours)])
    clearest = inside.sum(0) >= np.quantile(inside.sum(0), 0.995)
    rebate = None if is_slide else _rebate(light.sum(0), inner, float(np.median(inside.sum(0)[clearest])))
    base = np.median(colours[:, clearest] if rebate is None else recorded[:, rebate], axis=1)
    return Survey(frame, base.tolist(), rebate is not None, colours, _is_neutral(light[:, *inner.slices]))


def estimate_film_base(image: ImageLike, *, channel_axis: int | str | None = None) -> list[float]:
    """Return each channel's recorded value for a negative's clear film: its rebate, or else its deepest shadows."""
    raster = as_image(image, channel_axis).raster
    count = min(colour_channels(raster, usual_sample(raster)), 3)
    return survey(raster, [file_sensor(raster.layout, c) for c in range(count)], None, None).base


def _small(raster: Raster, factor: int) -> np.ndarray:
    plane = raster.cropped(Window.whole([size if dim in "cyx" else 1 for dim, size in raster.layout.sizes.items()]))
    pixels = overview(plane, factor).pixels
    pixels = pixels.reshape(-1, *pixels.shape[-2:]).astype(float)
    return np.where(pixels[-1] > 0, pixels, np.nan) if raster.layout.meaning.has_alpha else pixels


def _find_frame(light: np.ndarray, is_slide: bool) -> Window:
    """Go out from the middle to the first line of rebate or holder on each side. The film may lie a little askew."""
    from scipy import ndimage

    whole = Window.whole(light.shape)
    middle = whole.grow(*(-(side // 4) for side in light.shape))
    if min(light.shape) < 16 or not np.isfinite(light[middle.slices]).any():
        return whole
    clearest = float(np.nanquantile(light[middle.slices], 0.99))
    light = np.where(np.isnan(light), np.nanmedian(light[middle.slices]), light) / max(clearest, 1e-30)
    tilted = {tilt: ndimage.rotate(light, tilt, reshape=False, order=1, mode="nearest") for tilt in _TILTS}
    tilt = max(tilted, key=lambda each: _straightness(tilted[each]))
    light = tilted[tilt]
    frame, beyond = _frame_about(light, middle, is_slide)
    # If the middle has no deep shadow, a dark doorpost passes for rebate. The other sides show how clear that is.
    if len(rebates := sorted(level for level in beyond if level > _CLEAR)) > 2 and not is_slide:
        light = light / max(_EVEN * rebates[1], 1)
    frame, _ = _frame_about(light, frame, is_slide)
    # The upright frame lies inside the tilted one, and clear of the border's soft edge.
    insets = [1 + math.ceil(side / 2 * math.sin(math.radians(abs(tilt)))) for side in light.shape[::-1]]
    start = [a + inset if a else 0 for a, inset in zip(frame.start, insets)]
    stop = [b - inset if b < side else side for b, inset, side in zip(frame.stop, insets, light.shape)]
    return Window(tuple(start), tuple(stop))


def _frame_about(light: np.ndarray, guess: Window, is_slide: bool) -> tuple[Window, list[float]]:
    """Judge lines over most of a guess's length. Return the frame, and the light just beyond each of its sides."""
    rows, columns = guess.grow(*(-(side // 12) for side in guess.shape)).slices
    both = light[:, columns], light[rows].T
    frame = Window(*zip(*(_between(_are_borders(lines, is_slide)) for lines in both)))
    beyond = [
        float(np.median(outer, axis=1).max(initial=0))
        for lines, start, stop in zip(both, frame.start, frame.stop)
        for outer in (lines[max(start - _GAP, 0) : start], lines[stop : stop + _GAP])
    ]
    return frame, beyond


def _are_borders(lines: np.ndarray, is_slide: bool) -> np.ndarray:
    darkest, usual, brightest = np.quantile(lines, [0.03, 0.4, 0.95], axis=1)
    is_rebate = (usual > _CLEAR) & (darkest > _EVEN * usual) & (not is_slide)
    return (brightest < _OPAQUE) | is_rebate | (darkest > _BARE)


def _between(borders: np.ndarray) -> tuple[int, int]:
    """Return the span round the middle that has no border. The middle third is always the picture."""
    count, places = len(borders), np.flatnonzero(borders)
    return int(places[places < count / 3].max(initial=-1) + 1), int(places[places >= 2 * count / 3].min(initial=count))


def _straightness(light: np.ndarray) -> float:
    """Return how sharply the means of rows and of columns step, which is most at the film's true tilt."""
    return float(sum(np.square(np.diff(np.minimum(light, 1).mean(axis))).sum() for axis in (0, 1)))


def _rebate(light: np.ndarray, frame: Window, clearest: float) -> np.ndarray | None:
    """Mark the clear film just outside the frame. Holes, which are brighter, lie further out."""
    near = np.zeros(light.shape, bool)
    near[frame.grow(*(max(side // 25, 4) for side in frame.shape)).clip(light.shape).slices] = True
    near[frame.slices] = False
    with np.errstate(invalid="ignore"):
        clear = near & (light > _CLEAR * clearest)
    if clear.sum() < max(0.1 * near.sum(), 8):
        return None
    level = np.quantile(light[clear], 0.6)
    return clear & (np.abs(light / level - 1) < 0.05) if level > 0.95 * clearest else None


def _is_neutral(light: np.ndarray) -> bool:
    """Tell whether a frame's colour follows its brightness alone, as silver's does under a light of any colour.

    An uneven light leaves a little broad colour, but none in the detail.
    """
    if len(light) != 3 or min(light.shape[1:]) < 8 or not np.nanmax(light) > 0:
        return False
    light = np.fmax(light, 1e-4 * np.nanmax(light))  # Each value counts for as much light as it has.
    logs, brightness = np.log(light), np.log(light.sum(0))
    terms, weights = np.vander(brightness.ravel() - brightness.mean(), 4), np.exp(brightness / 2).reshape(-1, 1)
    fitted = terms @ np.linalg.lstsq(terms * weights, logs.reshape(3, -1).T * weights)[0]
    colour = logs - fitted.T.reshape(logs.shape)
    details = np.array([smooth(each, 1.0) - smooth(each, 4.0) for each in (brightness, *colour)])
    sizes = (math.sqrt(np.sum(light * np.square(each)) / light.sum()) for each in (colour, details[1:], details[0]))
    broad, fine, contrast = sizes
    return broad < _BROAD_COLOUR and fine < _FINE_COLOUR * contrast
