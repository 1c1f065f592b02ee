"""`measure`, and what it gives."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from tilerestore.display import Described
from tilerestore.errors import InputError, MissingExtraError
from tilerestore.estimation.encoding import file_sensor
from tilerestore.estimation.network import read_cells
from tilerestore.estimation.noise import noise_level
from tilerestore.estimation.sampling import usual_sample
from tilerestore.io.metadata import resolution
from tilerestore.io.paths import as_path, is_path
from tilerestore.io.planes import planes_of
from tilerestore.io.profiles import primaries
from tilerestore.io.raster import Layout, Raster
from tilerestore.kernels.smoothing import smooth
from tilerestore.measurement.edges import FREQUENCIES, Edge, find_edges
from tilerestore.targets.colour_chart import find_patches, lab, true_colours
from tilerestore.tiling.binning import binned, overview
from tilerestore.tiling.containers import ImageLike, as_image
from tilerestore.window import Window

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OVERVIEW, _ZONES = 1600, 12
_SMOOTH, _ALIKE = 1.0, 12.0  # In L*a*b*: how little the ground changes nearby, and how far it may be from its usual.
_MILLIMETRES = 25.4


@dataclass(frozen=True, repr=False, eq=False)
class Measurement(Described):
    """What a scan of a test target shows. What it has no target for is None.

    Attributes
    ----------
    edges
        Each slanted edge, with its `x`, `y`, `mtf50` in cycles a pixel, `peak`, and `response` at `frequencies`.
    colour_errors
        CIEDE2000 of each patch of a 24-patch chart, row by row from dark skin.
    ground
        The L* of the picture's even ground in each zone of the frame, or NaN where it has none.
    noise
        Each channel's standard deviation, in recorded values.
    """

    edges: list[Edge]
    colour_errors: np.ndarray | None
    ground: np.ndarray | None
    noise: list[float]
    dpi: float | None
    frequencies = FREQUENCIES

    @property
    def mtf50(self) -> float | None:
        """The edges' median."""
        return float(np.median([edge.mtf50 for edge in self.edges])) if self.edges else None

    @property
    def peak(self) -> float | None:
        """The edges' greatest."""
        return max((edge.peak for edge in self.edges), default=None)

    @property
    def colour_error(self) -> float | None:
        return None if self.colour_errors is None else float(np.nanmean(self.colour_errors))

    @property
    def unevenness(self) -> float | None:
        """The range of the ground's L*."""
        return None if self.ground is None else float(np.nanmax(self.ground) - np.nanmin(self.ground))

    def facts(self) -> dict[str, str]:
        facts = {"MTF50": "no clean slanted edge was found"}
        if self.mtf50:
            facts["MTF50"] = f"{self.mtf50:.3f} cycles/px"
            facts["MTF50"] += f", or {self.mtf50 * self.dpi / _MILLIMETRES:.1f} cycles/mm" if self.dpi else ""
            facts["peak SFR"] = f"{self.peak:.2f}"
        for edge in sorted(self.edges, key=lambda edge: (edge.y, edge.x)):
            facts[f"  edge at {edge.x},{edge.y}"] = f"MTF50 {edge.mtf50:.3f}, peak {edge.peak:.2f}"
        facts["colour error"] = "no 24-patch chart was found" if find_spec("cv2") else "needs the 'targets' extra"
        if self.colour_errors is not None:
            facts["colour error"] = (
                f"dE00 {self.colour_error:.2f} on average, and {np.nanmax(self.colour_errors):.2f} at worst"
            )
        facts["evenness"] = (
            "no even ground spans the frame" if self.ground is None else f"L* ranges over {self.unevenness:.2f}"
        )
        return facts | {"noise": ", ".join(f"{each:.3g}" for each in self.noise) + " recorded values"}

    def summary(self) -> dict[str, Any]:
        """Return everything as what JSON holds."""
        found = {name: getattr(self, name) for name in ("mtf50", "peak", "colour_error", "unevenness", "noise", "dpi")}
        found["colour_errors"] = (
            None if self.colour_errors is None else [None if math.isnan(e) else e for e in self.colour_errors.tolist()]
        )
        found["edges"] = [
            {
                "x": edge.x,
                "y": edge.y,
                "mtf50": edge.mtf50,
                "peak": edge.peak,
                "response": edge.response.round(4).tolist(),
            }
            for edge in self.edges
        ]
        return found | {"frequencies": FREQUENCIES.round(2).tolist()}

    def plot(self, figure: Figure | None = None) -> Figure:
        """Draw the edges' responses, the patches' errors and the ground. Save the result with its `savefig`."""
        from matplotlib.figure import Figure

        figure = figure or Figure(figsize=(15, 4.4), layout="constrained")
        sharpness, colour, evenness = figure.subplots(1, 3)
        for edge in self.edges:
            sharpness.plot(FREQUENCIES, edge.response, linewidth=1)
        sharpness.axvline(0.5, color="grey", linestyle=":")
        sharpness.set(title="SFR of each edge", xlabel="cycles/px", xlim=(0, 1), ylim=(0, None))
        errors = None if self.colour_errors is None else self.colour_errors.reshape(4, 6)
        for axes, values, title in ((colour, errors, "each patch's dE00"), (evenness, self.ground, "the ground's L*")):
            axes.set(title=title if values is not None else f"{title}: not found", xticks=[], yticks=[])
            if values is not None:
                figure.colorbar(axes.imshow(values), shrink=0.8)
        return figure


def measure(image: ImageLike, *, colours: Any = None, channel_axis: int | str | None = None) -> Measurement:
    """Measure slanted-edge sharpness, a colour chart's error, evenness and noise, in an image's first plane.

    Parameters
    ----------
    image
        A NumPy or Dask array, a DataArray or a path. Its light is taken from the encoding that it states, and
        otherwise as linear.
    colours
        The colour chart's own L*a*b* under D50, as 24 rows or a table's path. By default, the published ones.

    Examples
    --------
    >>> from scipy.special import ndtr
    >>> y, x = np.indices((100, 100))
    >>> round(measure(50 + 100 * ndtr((x - 45 - 0.1 * y) / 1.5)).mtf50, 2)
    0.13
    """
    plane = next(planes_of(as_image(image, channel_axis).raster, 2))
    if min(plane.shape[1:]) < 32:
        raise InputError(f"{plane.name} is too small to measure: it needs 32 px a side.")
    true, factor = (
        true_colours(as_path(colours) if is_path(colours) else colours),
        math.ceil(max(plane.shape) / _OVERVIEW),
    )
    small, channels = overview(plane, factor).pixels, Window.whole(plane.shape[:1])
    white = plane.layout.full_scale or max(float(np.nanmax(small)), 1.0)

    def light(pixels: np.ndarray) -> np.ndarray:
        """Return (y, x, 3)."""
        pixels = np.where(plane.layout.meaning.is_nodata(pixels), np.nan, pixels)
        linear = np.stack(
            [file_sensor(plane.layout, c, white).expose(each) / white for c, each in enumerate(pixels)], -1
        )
        return linear if len(pixels) == 3 else linear.mean(-1, keepdims=True).repeat(3, -1)

    def luminance(window: Window) -> np.ndarray:
        return light(plane.read(channels + window).astype(float)) @ primaries(plane.layout.meaning.profile)[:, 1]

    edges = find_edges(np.nan_to_num(light(small).mean(-1)), factor, luminance, Window.whole(plane.shape[1:]))
    errors = None
    with contextlib.suppress(MissingExtraError):
        if windows := find_patches(plane):
            from skimage.color import deltaE_ciede2000

            seen = np.array([light(plane.read(channels + each).astype(float)).mean((0, 1)) for each in windows])
            errors = deltaE_ciede2000(lab(seen, plane.layout), true)
    ground = _ground(light(binned(small, math.ceil(max(small.shape) / 400))), plane.layout)
    dpi = resolution(plane.metadata, "inch") if "resolution_unit" in plane.metadata else None
    return Measurement(edges, errors, ground, _noise(plane), dpi[0] if dpi else None)


def _noise(plane: Raster) -> list[float]:
    return [noise_level(read_cells(windows, plane.layout.full_scale)) for windows in usual_sample(plane)]


def _ground(light: np.ndarray, layout: Layout) -> np.ndarray | None:
    """Return each zone's L* of the commonest even colour, if that reaches over most of the frame."""
    from scipy import ndimage

    colours = lab(np.nan_to_num(light, nan=-1.0).astype(float), layout)
    is_even = ndimage.maximum_filter(np.abs(smooth(colours[..., 0], 1.0) - smooth(colours[..., 0], 3.0)), 5) < _SMOOTH
    if not (is_even := is_even & np.isfinite(light).all(-1)).any():
        return None
    is_ground = is_even & (np.linalg.norm(colours - np.median(colours[is_even], 0), axis=-1) < _ALIKE)
    # Patches that are nearly the ground's colour are small, and the ground is in one piece.
    pieces = ndimage.label(is_ground)[0]
    is_ground &= np.bincount(pieces.ravel())[pieces] > pieces.size / 20
    side = math.ceil(max(is_ground.shape) / _ZONES)
    shares, sums = binned(is_ground.astype(float), side), binned(colours[..., 0] * is_ground, side)
    return np.where(shares > 0.25, sums / np.maximum(shares, 0.25), np.nan) if np.mean(shares > 0.25) > 0.6 else None
