"""The corrector's SIMD kernels against plain statements of them."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from tilerestore.correction.filter_field import FilterField
from tilerestore.correction.interleaving import copy_planes
from tilerestore.correction.mesh import Grid, Mesh
from tilerestore.correction.registration.comparing import add_moments
from tilerestore.correction.registration.thin_plate import Measured, smooth_field
from tilerestore.correction.stages import Colour, monomials
from tilerestore.correction.training.moments import Design
from tilerestore.correction.training.pairs import held_out
from tilerestore.correction.warp import footprint, resample
from tilerestore.kernels import simd
from tilerestore.window import Window

RANDOM = np.random.default_rng(0)
WINDOW = Window((8, 5), (77, 90))


def blended(mesh, window):
    """Return (y, x, ...) by SciPy's linear interpolation."""
    steps = [
        (np.arange(a, b) - o) / s for a, b, o, s in zip(window.start, window.stop, mesh.grid.origin, mesh.grid.spacing)
    ]
    flat = np.moveaxis(mesh.values.reshape(*mesh.grid.counts, -1), -1, 0)
    planes = [ndimage.map_coordinates(v, np.meshgrid(*steps, indexing="ij"), order=1, mode="nearest") for v in flat]
    return np.stack(planes, -1).reshape(*window.shape, *mesh.values.shape[2:])


def random_mesh(cell, *shape):
    grid = Grid.of_cells((80, 96), cell)
    return Mesh(grid, RANDOM.normal(size=(*grid.counts, *shape)).astype(np.float32))


def test_mesh():
    mesh, planes = random_mesh((7, 20), 2), RANDOM.random((2, *WINDOW.shape))
    expected = np.moveaxis(blended(mesh, WINDOW), -1, 0)
    assert_allclose(mesh.over(WINDOW), expected, atol=1e-5)
    scaled = simd.filled(planes)
    mesh.scale(scaled, WINDOW, np.array([1, 2], np.float32))
    assert_allclose(scaled, (planes - [[[1]], [[2]]]) * expected, atol=1e-5)


@pytest.mark.parametrize(("channels", "cell"), [(1, (1, 1)), (3, (9, 21)), (4, (80, 32)), (3, (32, 32))])
def test_filters_blend_between_cells(channels, cell):
    field = FilterField(random_mesh(cell, channels, channels * 15 + 1), (3, 5))
    planes = RANDOM.normal(size=(channels, *WINDOW.grow(1, 2).shape))
    if cell[0] == 32:  # Tall cells share their taps among eight rows, so only flat colours are exact.
        planes = planes[:, :1, :1] * np.ones_like(planes)
    weights = blended(field.mesh, WINDOW)
    windows = np.moveaxis(sliding_window_view(planes, (3, 5), (1, 2)), 0, 2).reshape(*WINDOW.shape, -1)
    expected = np.einsum("yxot,yxt->oyx", weights[..., :-1], windows) + np.moveaxis(weights[..., -1], -1, 0)
    assert_allclose(field.apply(simd.filled(planes), WINDOW), expected, atol=5e-5)


@pytest.mark.parametrize(
    ("channels", "shift", "interleaved"), [(1, 0, False), (3, 0, False), (3, 60, True), (6, 0, True)]
)
def test_warp_is_a_cubic_b_spline(channels, shift, interleaved):
    pixels = RANDOM.random((200, 220, channels), np.float32)
    pixels = np.moveaxis(pixels, -1, 0) if interleaved else np.moveaxis(pixels, -1, 0).copy()
    grid = Grid.of_cells((80, 96), (16, 16), rim=1)
    warp = Mesh(grid, grid.nodes() @ [[0.9, 0.4], [-0.4, 0.9]] + shift + RANDOM.normal(size=(*grid.counts, 2)))
    held, positions = footprint(warp, WINDOW, (200, 220), 1), np.moveaxis(blended(warp, WINDOW), -1, 0)
    expected = [ndimage.map_coordinates(plane, positions, prefilter=False, mode="nearest") for plane in pixels]
    assert_allclose(resample(pixels[:, *held.slices], held, warp, WINDOW, 1), expected, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_colour_polynomial(channels):
    planes, low = RANDOM.normal(size=(channels, 5, 37)), np.full(channels, -1.5, np.float32)
    terms = np.array(monomials(planes, low, -low))
    colour = Colour(RANDOM.normal(size=(len(terms), channels)).astype(np.float32), low, -low)
    assert_allclose(
        colour.apply(simd.filled(planes)), planes + np.tensordot(colour.coefficients.T, terms, 1), atol=1e-5
    )


def test_interleaving():
    planes, out = RANDOM.random((3, 4, 37), np.float32), np.zeros((4, 40, 3), np.float32)
    copy_planes(planes, np.moveaxis(out[:, :37], -1, 0))
    assert_array_equal(out, np.pad(np.moveaxis(planes, 0, -1), ((0, 0), (0, 3), (0, 0))))


@pytest.mark.parametrize(("size", "cell"), [((7, 7), (38, 45)), ((5, 3), (64, 64)), ((1, 7), (30, 30))])
def test_moments_are_the_products_of_the_usable_pixels(size, cell):
    random, held = np.random.default_rng(0), Window((3, 2), (80, 93))
    both = random.normal(size=(2, 2, 2, *held.shape)).astype(np.float32)
    both[random.random(both.shape) < 5e-4] = np.nan
    design, cells = Design(size, np.zeros((2, 2)), np.ones((2, 2))), Window.whole((2, 2))
    inner = held.grow(*(-radius for radius in design.radius))
    expected = np.zeros((2, 2, design.unknowns + 2, design.unknowns + 2))
    for pair, (seen, shown) in enumerate(both.astype(float)):
        taps = sliding_window_view(seen, size, (1, 2)).reshape(2, *inner.shape, -1)
        middle = taps.shape[-1] // 2
        taps = taps - taps[..., [middle]] * (np.arange(taps.shape[-1]) != middle)
        rows = np.dstack([*taps, np.ones(inner.shape), *shown[:, *inner.within(held)]])
        rows[held_out(inner, pair) | np.isnan(rows).any(-1)] = 0
        for index in np.ndindex(2, 2):
            part = rows[(Window.whole(cell).shift(np.multiply(index, cell)) & inner).within(inner)]
            expected[index] += np.einsum("yxi,yxj->ij", part, part)
    assert_allclose(design.moments(both, held, cell, cells, hold_out=True), expected, rtol=1e-5, atol=3e-3)


def test_registration_moments():
    r, c = (simd.filled(each) for each in np.random.default_rng(0).normal(size=(2, 20, 37)))
    weight, sums = simd.filled(np.pad(r[2:-2, 2:-2] > -1, 2)), simd.zeros(12, 20, 37)
    add_moments(r, c, weight, 9, sums)
    (y, x), e, none = np.gradient((r + c) / 2), r - c, 0 * r
    expected = [y * y, y * x, x * x, y * e, x * e, e * e, none, none, none, r * c, r * r, c * c]
    assert_allclose(sums, expected * weight, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 8), (7, 4)])
def test_the_smooth_field_has_the_least_misfit_and_bending(shape):
    random = np.random.default_rng(0)
    roots = random.normal(size=(*shape, 2, 2))
    measured = Measured(roots @ roots.swapaxes(-1, -2), random.normal(size=(*shape, 2)))

    def cost(field):
        bends = [np.diff(np.diff(field, a, axis=0), 2 - a, axis=1) for a in (0, 1, 1, 2)]
        return measured.misfit(field) + 0.7 * sum(np.sum(each**2) for each in bends)

    best, step = smooth_field(measured, 0.7), random.normal(size=(*shape, 2))
    assert cost(best + step) == pytest.approx(cost(best - step), abs=1e-3)
