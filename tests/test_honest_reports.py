"""Correctors for exact references say what is true of them, and take what projectors and line cameras give."""

import functools

import dask
import numpy as np
import pytest
from pictures import rms
from scipy import ndimage
from skimage import data, feature, transform

import tilerestore as tr

SHAPE = (200, 240)
CHART = tr.make_chart(SHAPE)
NAMES = ("coffee", "astronaut", "chelsea", "rocket", "immunohistochemistry")
PICTURES = [getattr(data, name)()[top : top + 200, 150:390] for top in (40, 100) for name in NAMES]
CLOTH = 0.75 + 0.25 * np.sin(np.indices((*SHAPE, 3)).T @ [0.05, 0.03, 2]).T


def projected(picture, seed=0):
    """A picture on tinted cloth, as a 16-bit camera sees it."""
    return np.rint(200 * tr.simulate_capture(picture * CLOTH, seed=seed).clip(0)).astype(np.uint16)


@functools.cache
def projector(count):
    sent = [CHART, *PICTURES][:count]
    return tr.fit_corrector(references=sent, captures=list(map(projected, sent, range(count))), size=5, channel_axis=-1)


def test_the_error_on_other_pictures_is_foreseen_or_not_claimed():
    assert projector(1).report.error_elsewhere is None
    assert "cannot be told" in repr(projector(1))
    results = [projector(6).apply(projected(each, 9), channel_axis=-1) for each in PICTURES[5:]]
    true = np.mean([rms(result, each) for result, each in zip(results, PICTURES[5:])])
    assert projector(6).report.error_elsewhere == pytest.approx(true, rel=0.3)


def test_any_reference_can_be_realigned_to():
    moved = projected(transform.rotate(np.roll(PICTURES[2] * 1.0, (3, -4), (0, 1)), 1, order=3))
    left, found = (projector(6).apply(moved, realign=each, channel_axis=-1)[12:-12, 12:-12] for each in (False, True))
    assert rms(found, PICTURES[2][12:-12, 12:-12]) < 0.5 * rms(left, PICTURES[2][12:-12, 12:-12])


@pytest.mark.parametrize("wanted", [PICTURES[6], PICTURES[6].astype(np.uint16) * 257], ids=["8 bits", "16 bits"])
def test_a_picture_of_the_projectors_size_is_fitted_into_the_lit_area(wanted):
    sent = projector(6).predistort(wanted, channel_axis=-1)
    assert sent.shape == CHART.shape
    assert 0.7 < sent[20:-20, 20:-20].mean() / PICTURES[6].mean() < 1.3
    seen = projected(sent)[..., 1] * 1.0
    # Around the picture nothing is sent, and beyond that lies the simulated camera's grey margin.
    likeness = feature.match_template(seen, transform.rescale(PICTURES[6][40:-40, 40:-40, 1] * 1.0, 0.96))
    assert likeness.max() > 0.9


def test_where_registration_fails_is_said_and_marked():
    covered = CHART.copy()
    covered[:100, :120] = tr.make_chart(SHAPE, seed=5)[:100, :120]
    report = tr.fit_corrector(references=[CHART], captures=[projected(covered)], size=3, channel_axis=-1).report
    assert report.unregistered == pytest.approx(0.25, abs=0.07)
    assert np.nanmean(report.failed_map[:10, :12]) > 0.9
    assert "failed in" in repr(report)
    assert projector(1).report.unregistered == 0


def test_a_drawn_chessboard_is_refused_as_ambiguous():
    board = 30.0 + 200 * ((np.indices(SHAPE) // 20).sum(0) % 2)
    with pytest.raises(tr.InputError, match=r"repeats itself.*--target"):
        tr.fit_corrector(references=[board], captures=[ndimage.gaussian_filter(board, 1)])


def test_a_line_camera_gets_its_offset_and_each_columns_gain():
    random = np.random.default_rng(0)
    gains = random.normal(1, 0.02, 400)

    def camera(lines):
        seen = ndimage.gaussian_filter1d(np.roll(lines * 1.0, 12, 1), 0.8)
        return gains * seen + random.normal(0, 0.3, lines.shape)

    chart = tr.make_chart((200, 400), channels=1)
    corrector = tr.fit_corrector(references=[chart], captures=[camera(chart)], spatial_ndim=1)
    even = corrector.apply(camera(np.full((300, 400), 150)))
    assert np.isnan(even[:, -12:]).all()
    assert even[:, 20:-30].mean(0).std() < 0.005 * 150
    assert (
        rms(
            corrector.apply(camera(PICTURES[0].mean(-1).repeat(2, 1)[:, :400]))[:, 20:-30],
            PICTURES[0].mean(-1).repeat(2, 1)[:, 20:370],
        )
        < 2
    )


def test_a_grey_corrector_gives_a_colour_picture_its_geometry_and_shading():
    grey, scan = tr.make_chart(SHAPE, channels=1), tr.simulate_capture(np.full((*SHAPE, 3), (90.0, 150, 200)))
    capture = tr.simulate_capture(grey[..., None].repeat(3, -1))[..., 1]
    result = tr.fit_corrector(references=[grey], captures=[capture], size=3).apply(scan, channel_axis=-1)
    before, after = (ndimage.uniform_filter(each[40:-40, 40:-40], (15, 15, 1)) for each in (scan, result))
    assert result.shape == scan.shape
    assert np.ptp(after[..., 1]) < 0.4 * np.ptp(before[..., 1])
    assert np.ptp(after.mean((0, 1))) > 0.8 * np.ptp(before.mean((0, 1)))


@pytest.mark.parametrize(("sigma", "gains", "undoes"), [(0, 1, "nothing"), (1, 1, "blur"), (0, (0.5, 1, 1), "colour")])
def test_the_summary_names_only_what_is_undone(sigma, gains, undoes):
    capture = ndimage.gaussian_filter(CHART * 1.0, (sigma, sigma, 0)) * gains
    capture += np.random.default_rng(0).normal(0, 0.1, CHART.shape)
    corrector = tr.fit_corrector(
        references=[CHART], captures=[capture], register=False, size=3, stages=(), channel_axis=-1
    )
    assert corrector.facts()["undoes"] == undoes


def test_a_fit_is_the_same_on_a_cluster(cluster):
    with cluster.as_current(), dask.config.set(scheduler=cluster):
        there = tr.fit_corrector(references=[CHART], captures=[projected(CHART)], size=5, channel_axis=-1)
    for ours, theirs in zip(projector(1).chain.meshes, there.chain.meshes, strict=True):
        np.testing.assert_array_equal(ours.values, theirs.values)
    with pytest.raises(tr.InputError, match="is allowed"):
        tr.fit_corrector(references=[CHART], captures=[CHART], memory="100MB", channel_axis=-1)
