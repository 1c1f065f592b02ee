"""With registration, stages and regularisation off, the fit is Krell and Michaelis's equations."""

import dask.array as da
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import tilerestore as tr

PAPER = {"register": False, "regularize": False, "stages": (), "channel_axis": -1}
SHAPES = {1: (12, 96), 2: (48, 64), 3: (16, 16, 32)}


def make_pair(ndim, channels=2, seed=0):
    random = np.random.default_rng(seed)
    reference = random.uniform(0, 255, (*SHAPES[ndim], channels))
    kernel = random.random((1,) * (ndim == 1) + (3,) * ndim + (1,)) ** 4
    blurred = 0.6 * reference + 0.4 * ndimage.convolve(reference, kernel / kernel.sum())
    mixing = np.eye(channels) + 0.2 * random.random((channels, channels))
    return reference, blurred @ mixing + 9 + random.normal(0, 2, reference.shape)


def equations(captures, references, size, cell):
    """Return G with a column of ones, and F, for the pixels of `cell` whose neighbourhood is inside the image."""
    rows, targets = [], []
    for capture, reference in zip(captures, references):
        padded = np.pad(capture, [(side // 2,) * 2 for side in size] + [(0, 0)], constant_values=np.nan)
        windows = sliding_window_view(padded, size, range(len(size)))[cell]
        rows.append(windows.reshape(-1, capture.shape[-1] * np.prod(size)))
        targets.append(reference[cell].reshape(-1, capture.shape[-1]))
    design, target = np.concatenate(rows), np.concatenate(targets)
    inside = np.isfinite(design).all(1)
    return np.column_stack([design, np.ones(len(design))])[inside], target[inside]


def check_cells(field, captures, references):
    for index in np.ndindex(field.mesh.grid.counts):
        cell = tuple(slice(i * side, (i + 1) * side) for i, side in zip(index, field.mesh.grid.spacing))
        solution = np.linalg.lstsq(*equations(captures, references, field.size, cell))[0]
        assert_allclose(field.weights[index].reshape(field.channels, -1), solution[:-1].T, atol=1e-4)
        assert_allclose(field.offsets[index], solution[-1], atol=0.02)


@pytest.mark.parametrize("separable", [False, True])
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_weights_equal_lstsq(ndim, separable):
    reference, capture = make_pair(ndim)
    options = {"size": 3, "cell": 16, "separable": separable, "spatial_ndim": ndim}
    corrector = tr.fit_corrector(references=[reference], captures=[capture], **options, **PAPER)
    assert len(corrector.filters) == (ndim if separable else 1)
    assert corrector.filters[0].mesh.grid.counts[-1] == SHAPES[ndim][-1] // 16
    inputs = capture
    for done, field in enumerate(corrector.filters, 1):
        check_cells(field, [inputs], [reference])
        # Each later pass of a separable filter is fitted to what the earlier ones give.
        chain = corrector.chain.__class__(
            corrector.chain.shape, corrector.chain.frame, filters=corrector.filters[:done]
        )
        partial = tr.Corrector(**vars(corrector) | {"chain": chain})
        inputs = partial.apply(capture, channel_axis=-1).astype(float)
    assert np.std(inputs - reference) < (0.9 if separable else 0.6) * corrector.report.error_before


def test_a_filter_for_every_pixel_from_many_pairs():
    random = np.random.default_rng(1)
    references, gain = random.uniform(0, 255, (60, 6, 7, 1)), random.uniform(0.5, 1.5, (6, 7, 1))
    captures = references * gain + random.normal(0, 1, references.shape)
    corrector = tr.fit_corrector(references=list(references), captures=list(captures), size=1, cell=1, **PAPER)
    check_cells(corrector.filters[0], captures, references)
    assert_allclose(corrector.apply(100 * gain, channel_axis=-1), 100, atol=1.5)


def test_keeping_colour_is_the_papers_second_solve():
    reference, capture = make_pair(2, channels=3)
    corrector = tr.fit_corrector(references=[reference], captures=[capture], size=3, cell=32, **PAPER)
    field = corrector.filters[0]
    neutral = field.neutral()
    assert_allclose(neutral.colour_matrix, np.broadcast_to(np.eye(3), (2, 2, 3, 3)), atol=1e-5)
    design, target = equations([capture], [reference], (3, 3), np.s_[:32, :32])
    adapted = np.linalg.solve(field.colour_matrix[0, 0], (target - field.offsets[0, 0]).T).T  # Equation 7.
    assert_allclose(neutral.weights[0, 0].reshape(3, -1), np.linalg.lstsq(design[:, :-1], adapted)[0].T, atol=1e-4)
    flat = np.broadcast_to([200.0, 40, 90], capture.shape)
    assert_allclose(corrector.apply(flat, colour="keep", channel_axis=-1), flat, atol=1e-3)
    assert np.abs(corrector.apply(flat, channel_axis=-1) - flat).mean() > 5


def test_a_line_cameras_filter_serves_any_number_of_lines():
    reference, capture = make_pair(1)
    corrector = tr.fit_corrector(references=[reference], captures=[capture], spatial_ndim=1, channel_axis=-1)
    lines = corrector.apply(np.tile(capture, (50, 1, 1)), channel_axis=-1)
    assert_array_equal(lines[-1], corrector.apply(capture[-1], channel_axis=-1))
    assert np.std((lines[:12] - reference)[:, 8:-8]) < 6


def test_fits_map_over_tiles_with_halos_and_tiles_change_nothing(monkeypatch):
    from tilerestore.correction.training import local_fits

    chart = tr.make_chart((200, 330))
    capture = tr.degrade(chart, tr.Degradation(tr.GaussianPSF([[0.5, 1.1]]), noise=1), channel_axis=-1)
    calls, map_overlap = [], da.map_overlap

    def watched(function, array, **options):
        calls.append((array.numblocks[-2:], options["depth"][-2:]))
        return map_overlap(function, array, **options)

    def fit():
        options = {"size": 5, "cell": 16, "register": False, "stages": (), "channel_axis": -1}
        return tr.fit_corrector(references=[chart], captures=[capture], **options).filters[0].mesh.values

    monkeypatch.setattr(da, "map_overlap", watched)
    whole = fit()
    monkeypatch.setattr(local_fits, "_TILE_BYTES", 200_000)
    assert_array_equal(fit(), whole)
    assert calls == [((1, 1), (0, 0)), ((7, 11), (18, 18))]
