"""The paper's filter against exact and plain statements of it."""

import numpy as np
from numpy.testing import assert_allclose
from pictures import FILM, LOPSIDED, gain_db, photograph, rms

import tilerestore as tr
from tilerestore.restoration import bootstrap
from tilerestore.restoration.randomness import draws, scramble, stream_key


def kalman_rows(recorded, slope, innovation, noise, mean):
    estimate, variance = np.zeros(len(recorded)), innovation / (1 - slope**2)
    means = []
    for column in (recorded - mean).T:
        estimate, variance = slope * estimate, slope**2 * variance + innovation
        gain = variance / (variance + noise)
        estimate, variance = estimate + gain * (column - estimate), (1 - gain) * variance
        means.append(estimate + mean)
    return np.transpose(means), np.sqrt(variance)


def test_approaches_the_kalman_filter_as_particles_grow():
    random = np.random.default_rng(0)
    truth = np.zeros((12, 64))
    for x in range(64):
        truth[:, x] = 0.8 * truth[:, x - 1] + random.normal(0, 3, 12)
    recorded = 50 + truth + random.normal(0, 4, truth.shape)
    exact, exact_std = kalman_rows(recorded, 0.8, 9, 16, 50)
    model, prior = tr.Degradation([[1]], noise=4), tr.ARPrior([(0, 1)], [0.8], variance=9, mean=50)
    errors = []
    for particles in (20, 200, 5000):
        result, std = tr.restore(recorded, model, method="bootstrap", particles=particles, prior=prior, return_std=True)
        errors.append(rms(result[:, 8:], exact[:, 8:]) / exact_std)
    assert errors[0] > 2 * errors[1] > 6 * errors[2]
    assert errors[2] < 0.04
    assert_allclose(std[:, 8:].mean(), exact_std, rtol=0.01)


def four_steps(density, noise, prior, count, key):
    """Predict, weight, estimate and resample, pixel by pixel, over one lane and its overlap."""
    pad, overlap = 8, bootstrap.OVERLAP
    height, width = density.shape
    inverted = np.pad(10 ** ((density + 1) / 65.14), pad, "symmetric")
    particles = np.repeat(inverted[..., None], count, axis=2)
    estimate = np.zeros(inverted.shape)
    for y in range(height):
        for x in range(-overlap, width):
            i, j = y + pad, x + pad
            pixel = scramble(
                scramble(np.array([key], np.uint64), np.array([y], np.uint64)), np.array([x]).astype(np.uint64)
            )
            normal, uniform = draws(pixel, np.arange(count))
            predicted = sum(c * particles[i - up, j - left] for c, (up, left) in zip(prior.coefficients, prior.support))
            particles[i, j] = predicted + (1 - sum(prior.coefficients)) * prior.mean + np.sqrt(prior.variance) * normal
            blurred = np.tensordot(LOPSIDED[::-1, ::-1], particles[i - 1 : i + 2, j - 1 : j + 2])
            misses = (density[y, x] - (65.14 * np.log10(blurred) - 1)) / noise if x >= 0 else np.zeros(count)
            weights = np.exp(-0.5 * (misses**2 - np.min(misses**2)))
            weights /= weights.sum()
            estimate[i, j] = weights @ particles[i, j]
            parents = np.searchsorted(np.cumsum(weights), uniform)
            for at in ((i, j), (i, j - 1), (i - 1, j), (i - 1, j + 1), (i - 1, j + 2)):
                particles[at] = particles[at][parents]
    return estimate[pad:-pad, pad:-pad]


def test_matches_the_papers_four_steps_given_the_same_random_numbers():
    truth = photograph()[100:108, 100:126] + 60
    model, prior = tr.Degradation(LOPSIDED, sensor=FILM, noise=1.5), tr.ARPrior.fit(photograph() + 60)
    density = tr.degrade(np.pad(truth, ((0, 0), (0, 6)), "symmetric"), model)
    result = tr.restore(density, model, method="bootstrap", particles=12, prior=prior, domain="exposure", seed=3)
    expected = four_steps(density.astype(float), 1.5, prior, 12, stream_key(3, 0, 0))
    # Each row feels the lane's right-hand overlap two columns further in.
    assert_allclose(result[:, :14], expected[:, :14], atol=0.02)
    assert rms(result[:, :14], FILM.expose(density)[:, :14]) > 2


def test_more_particles_help_at_sharp_edges_under_a_wide_psf():
    truth = np.kron(np.random.default_rng(0).choice([30.0, 220], (5, 8)), np.ones((12, 12)))
    model, prior = tr.Degradation(tr.GaussianPSF(2.0), sensor=FILM, noise=1.0), tr.ARPrior.fit(truth)
    scan = tr.degrade(truth, model)
    few, many = (
        tr.restore(scan, model, method="bootstrap", particles=n, prior=prior, domain="exposure") for n in (10, 200)
    )
    assert gain_db(truth, few, many) > 0.5
