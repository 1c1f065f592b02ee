"""Fits the stages before the filters: the tone curve and the flat field.

The model is ``tone(capture) = black + shade(y, x) * response(reference)``. It is fitted to blocks of pixels, so that
blur hardly matters. The shade is a smooth surface, unless other pairs confirm a finer pattern.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from tilerestore.correction.chain import Chain
from tilerestore.correction.mesh import Grid, Mesh
from tilerestore.correction.stages import Flat, Tone, monomials
from tilerestore.correction.training.mosaic import Mosaic
from tilerestore.correction.training.pairs import Pairs
from tilerestore.kernels.smoothing import smooth
from tilerestore.tiling.binning import binned
from tilerestore.tiling.running.schedulers import as_tasks
from tilerestore.window import Window

_BIN, _DEGREE = 8, 4
_SMOOTHINGS = (0.0, 1.0, 2.0, 4.0, 8.0)
_SURFACE_NODES, _PATTERN_PIXELS = 64, 2_500_000
_WORTHWHILE = 0.93  # A stage must leave less than this share of the error.
_DIMMEST = 0.02
_LINES = 256


@dataclass(frozen=True)
class _Fit:
    """For each channel: the black level, the response's and surface's coefficients, and the shade of each block."""

    black: np.ndarray
    response: np.ndarray
    surface: np.ndarray
    shade: np.ndarray


def _least_squares(design: np.ndarray, target: np.ndarray, ridge: np.ndarray | float = 1e-9) -> np.ndarray:
    gram = design.T @ design
    return np.linalg.solve(gram + np.diag(ridge * np.diag(gram) + 1e-30), design.T @ target)


class _Blocks:
    """The mosaic in blocks, and the fits to it."""

    def __init__(self, mosaic: Mosaic, chain: Chain, along_y: bool) -> None:
        self.mosaic, self._shape, self._along_y = mosaic, chain.shape[-2:], along_y
        self._bin = _BIN if mosaic.seen[:, 0].size > 2**15 else 2
        self.low, self.high = np.nanmin(mosaic.shown, axis=(0, 2, 3)), np.nanmax(mosaic.shown, axis=(0, 2, 3))
        self.terms = np.array([self._blocks(np.array(monomials(shown, self.low, self.high))) for shown in mosaic.shown])
        self.shown = self._blocks(mosaic.shown)
        y, x = self._blocks(np.array(np.meshgrid(mosaic.rows, mosaic.columns, indexing="ij"), np.float32)).T
        self.surfaces = self.surface_terms(y, x)
        self.usable = np.isfinite(self._blocks(mosaic.seen)).all(-1) & np.isfinite(self.shown).all(-1)

    @property
    def are_too_few(self) -> bool:
        return self.usable.sum() < 4 * (self.terms.shape[-1] + self.surfaces.shape[-1])

    def _blocks(self, planes: np.ndarray) -> np.ndarray:
        """Turn (..., channel, y, x) into (..., block, channel)."""
        return binned(planes, self._bin).reshape(*planes.shape[:-2], -1).swapaxes(-1, -2).astype(float)

    def surface_terms(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        y, x = (2 * (position + 0.5) / size - 1 for position, size in zip((y, x), self._shape))
        return np.stack([y**i * x**j for i in range(_DEGREE * self._along_y + 1) for j in range(_DEGREE + 1 - i)], -1)

    def toned(self, tone: Tone | None) -> np.ndarray:
        return self._blocks(tone.apply(self.mosaic.seen.copy()) if tone else self.mosaic.seen)

    def fit(self, seen: np.ndarray, kind: str, straight: bool = False) -> _Fit:
        """Fit a shade of the `kind` "none", "surface" or "pattern", and the response, in turn."""
        pair, block = np.nonzero(self.usable)
        terms = self.terms[pair, block, : 1 + seen.shape[-1] if straight else None]
        found = []
        for values in seen[pair, block].T:
            black, surface, shade = 0.0, np.eye(self.surfaces.shape[1])[0], np.ones(len(self.surfaces))
            response = _least_squares(terms, values)
            for turn in range(0 if kind == "none" else 4):
                light = terms @ response
                surface = _least_squares(self.surfaces[block] * light[:, None], values - black, 1e-6)
                shade = self.surfaces @ surface
                if kind == "pattern":
                    slight = 1e-3 * np.mean(light**2)
                    shade = (np.bincount(block, light * (values - black), len(shade)) + slight * shade) / (
                        np.bincount(block, light**2, len(shade)) + slight
                    )
                # Where the shade hardly varies, black cannot be told from the response, and the ridge keeps it at 0.
                design = np.column_stack([terms * shade[block, None], np.full(len(block), float(turn > 0))])
                *coefficients, black = _least_squares(design, values, np.append(np.full(terms.shape[1], 1e-9), 1e-4))
                response = np.array(coefficients)
            found.append((black, response, surface, _lit(shade)))
        black, response, surface, shade = map(np.array, zip(*found))  # type: ignore[assignment]
        return _Fit(np.asarray(black), response.T, surface.T, shade.T)

    def drop_specks(self, seen: np.ndarray, fit: _Fit) -> None:
        misses = np.abs(np.nan_to_num(seen - fit.black - fit.shade * (self.terms @ fit.response))).mean(-1)
        self.usable &= misses <= max(6 * np.median(misses[self.usable]), np.quantile(misses[self.usable], 0.95))

    def error(self, seen: np.ndarray, fit: _Fit) -> float:
        """Return the mean squared error that a linear filter could reach on the flattened blocks."""
        flattened = ((seen - fit.black) / fit.shade)[self.usable]
        design, shown = np.column_stack([flattened, np.ones(len(flattened))]), self.shown[self.usable]
        return float(np.mean(np.square(design @ _least_squares(design, shown) - shown)))

    def response(self, shown: np.ndarray, fit: _Fit) -> np.ndarray:
        """Return what one reference (channel, y, x) would give with no shade and no blur."""
        terms = np.array(monomials(shown, self.low, self.high))
        return np.einsum("n...,nc->c...", terms, fit.response.astype(np.float32))

    def light(self, shown: np.ndarray, fit: _Fit) -> np.ndarray:
        """Return the same, blurred a little as any device does."""
        return np.array([smooth(plane, 1.0) for plane in self.response(shown, fit)])


def _lit(shade: np.ndarray) -> np.ndarray:
    return np.maximum(shade, _DIMMEST * np.abs(np.median(shade)) + 1e-30)


def fit_shading(
    pairs: Pairs, chain: Chain, mosaic: Mosaic, stages: Collection[str], forced: bool, spatial_ndim: int
) -> Chain:
    """Add the tone and flat-field stages that are named in `stages` and, unless `forced`, that help."""
    blocks = _Blocks(mosaic, chain, along_y=spatial_ndim > 1)
    if blocks.are_too_few:
        return chain
    seen, kind, smoothing = blocks.toned(None), "surface" if "flat" in stages else "none", None
    if kind == "surface" and len(pairs) > 1 and spatial_ndim == 2:
        smoothing = _pattern_smoothing(blocks, blocks.fit(seen, "pattern"))
        kind = kind if smoothing is None else "pattern"
    blocks.drop_specks(seen, blocks.fit(seen, kind))
    tone = _best_tone(blocks, kind, forced) if "tone" in stages else None
    chain, seen = replace(chain, tone=tone), blocks.toned(tone)
    fit = blocks.fit(seen, kind)
    if kind != "none" and spatial_ndim == 1 and (shade := _columns(pairs, chain, blocks, fit)) is not None:
        gains = Mesh(Grid((0, 0), (1, 1), (1, len(shade))), (1 / _lit(shade))[None].astype(np.float32))
        return replace(chain, flat=Flat(fit.black.astype(np.float32), gains))
    if kind == "none" or not (
        forced or blocks.error(seen, fit) < _WORTHWHILE * blocks.error(seen, blocks.fit(seen, "none"))
    ):
        return chain
    if smoothing is None:
        grid = Grid.of_cells(chain.shape[-2:], [math.ceil(size / _SURFACE_NODES) for size in chain.shape[-2:]], rim=1)
        shade = blocks.surface_terms(*np.moveaxis(grid.nodes(), -1, 0)) @ fit.surface
    else:
        grid, shade = _pattern(pairs, chain, blocks, fit, smoothing)
    gain = np.stack([1 / _lit(plane) for plane in np.moveaxis(shade, -1, 0)], -1).astype(np.float32)
    if len(chain.shape) == 3:
        grid, gain = Grid((0, *grid.origin), (1, *grid.spacing), (1, *grid.counts)), gain[None]
    return replace(chain, flat=Flat(fit.black.astype(np.float32), Mesh(grid, gain)))


def shade_at(mosaic: Mosaic, chain: Chain, places: np.ndarray) -> np.ndarray | None:
    """Return the smooth shade (place, channel) of a mosaic whose captures are linear, if it has enough to tell by."""
    blocks = _Blocks(mosaic, chain, along_y=True)
    if blocks.are_too_few:
        return None
    seen = blocks.toned(None)
    blocks.drop_specks(seen, blocks.fit(seen, "surface"))
    shade = blocks.surface_terms(*places.T) @ blocks.fit(seen, "surface").surface
    return np.stack([_lit(each) for each in shade.T], 1)


def _columns(pairs: Pairs, chain: Chain, blocks: _Blocks, fit: _Fit) -> np.ndarray | None:
    """Return the shade (column, channel) of each of a line camera's pixels, if half of the lines predict the rest."""
    height, width = min(chain.shape[0], _LINES), chain.shape[1]
    both = pairs.read(chain, Window.whole((height, width)))
    seen = both[:, 0] - fit.black[:, None, None]
    light = np.array([blocks.response(shown, fit) for shown in both[:, 1]])
    # Blur would pass for gain, so each pixel is foreseen from its neighbours along the line.
    near = np.stack([np.roll(light, step, -1) for step in range(-4, 5)], -1)
    usual = (blocks.surface_terms(np.zeros(width), np.arange(width)) @ fit.surface).T[:, None]
    known = np.isfinite(seen) & np.isfinite(near).all(-1)
    seen, near = np.where(known, seen / usual, 0), np.where(known[..., None], near, 0)
    taps = [_least_squares(near[:, c].reshape(-1, 9), seen[:, c].ravel()) for c in range(pairs.channels)]
    light = np.einsum("pcyxt,ct->cxpy", near, taps).reshape(pairs.channels, width, -1)
    seen = seen.transpose(1, 3, 0, 2).reshape(light.shape)
    sums = np.array([[(light * each)[..., half::2].sum(-1) for each in (seen - light, light)] for half in (0, 1)])
    first, second = sums[:, 0] / (sums[:, 1] + 1e-30)
    if np.mean(first * second) < 0.5 * np.mean(first**2 + second**2) / 2 + 1e-12:
        return None
    return (usual[:, 0] * (1 + sums[:, 0].sum(0) / (sums[:, 1].sum(0) + 1e-30))).T


def _best_tone(blocks: _Blocks, kind: str, forced: bool) -> Tone | None:
    from scipy.optimize import minimize

    white = float(np.nanmax(np.abs(blocks.mosaic.seen)))

    def error(tone: Tone | None) -> float:
        seen = blocks.toned(tone)
        return blocks.error(seen, blocks.fit(seen, kind, straight=True))

    def as_tone(point: np.ndarray) -> Tone:
        return Tone(math.exp(point[0]), float(point[1]), white)

    plain = error(None)
    tries = {step: error(as_tone(np.array([step, 0]))) for step in (-0.8, -0.25, 0.25, 0.8)}
    if not forced and min(tries.values()) > 2 * plain:  # It is straight, or a gamma this near would do no worse.
        return None
    start = min(tries, key=lambda step: tries[step])
    options = {"initial_simplex": [[start, 0], [start * 0.6, 0], [start, 0.04]], "maxfev": 24}
    best = minimize(
        lambda point: error(as_tone(point)),
        [start, 0],
        method="Nelder-Mead",
        bounds=[(-1.5, 1.5), (-0.2, 0.3)],
        options=options,
    )
    return as_tone(best.x) if forced or best.fun < _WORTHWHILE * plain else None


def _products(seen: np.ndarray, light: np.ndarray, black: np.ndarray) -> np.ndarray:
    """Return the two sides of each pixel's equation for its shade."""
    products = np.array([light * (seen - black[:, None, None].astype(np.float32)), light * light])
    return np.where(np.isfinite(products[0]), products, np.float32(0))


def _ratio(products: np.ndarray, usual: np.ndarray, smoothing: float) -> np.ndarray:
    pull, weight = (
        np.array([[smooth(plane, smoothing) for plane in side] for side in products]) if smoothing else products
    )
    slight = 1e-3 * weight.mean() + 1e-30
    return (pull + slight * usual) / (weight + slight)


def _pattern_smoothing(blocks: _Blocks, fit: _Fit) -> float | None:
    """Return how to smooth a per-pixel shade so that it best predicts each pair from the others, if it helps at all."""
    mosaic = blocks.mosaic
    products = [_products(seen, blocks.light(shown, fit), fit.black) for seen, shown in zip(mosaic.seen, mosaic.shown)]
    usual = np.moveaxis(
        blocks.surface_terms(*np.meshgrid(mosaic.rows, mosaic.columns, indexing="ij")) @ fit.surface, -1, 0
    )
    total, errors = np.sum(products, axis=0), np.zeros(len(_SMOOTHINGS) + 1)
    for own in products[:: max(len(products) // 8, 1)]:
        shades = [*(_ratio(total - own, usual, smoothing) for smoothing in _SMOOTHINGS), usual]
        misses = np.array([np.sum(np.square(own[0] - shade * own[1]) / (own[1] + 1e-30)) for shade in shades])
        errors += misses / max(misses[-1], 1e-30) * (own[1].std() > 0.2 * own[1].mean())  # A white pair only teaches.
    return _SMOOTHINGS[int(errors.argmin())] if errors.min() < 0.8 * errors[-1] else None


def _pattern(pairs: Pairs, chain: Chain, blocks: _Blocks, fit: _Fit, smoothing: float) -> tuple[Grid, np.ndarray]:
    step = math.ceil(math.sqrt(math.prod(chain.shape) / _PATTERN_PIXELS))
    grid = Grid.of_cells(chain.shape, (step, step))
    products, side = np.zeros((2, pairs.channels, *grid.counts), np.float32), max(512 // step, 1)

    def measure(nodes: Window) -> np.ndarray:
        tile = Window(*(tuple(step * a for a in corner) for corner in (nodes.start, nodes.stop)))
        window = tile.grow(3, 3).clip(chain.shape)
        total = sum(_products(seen, blocks.light(shown, fit), fit.black) for seen, shown in pairs.read(chain, window))
        return binned(tile.take(np.asarray(total), window), step)

    parts = [nodes.clip(grid.counts) for _, nodes in Window.whole(grid.counts).cells((side, side))]
    for nodes, found in zip(parts, as_tasks(measure, parts, "shading")):
        products[..., *nodes.slices] = found
    usual = np.moveaxis(blocks.surface_terms(*np.moveaxis(grid.nodes().astype(np.float32), -1, 0)) @ fit.surface, -1, 0)
    return grid, np.moveaxis(_ratio(products, usual, smoothing / step), 0, -1)
