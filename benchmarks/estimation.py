"""How well the noise and the blur are estimated, on simulated scans.

python benchmarks/estimation.py
"""

import numpy as np
from quality import CORNERS, picture, psnr
from scipy import special

import tilerestore as tr


def stars(seed):
    random, sky = np.random.default_rng(seed), np.zeros((512, 512))
    sky[tuple(random.integers(0, 512, (2, 200)))] = 400 * (1 + random.pareto(1.5, 200))
    return sky + 30


def edge(seed):
    y, x = np.indices((256, 256)) - 128
    return 50 + 150 * special.ndtr((x - (0.08 + 0.1 * seed) * y) / 0.29)  # As wide as a pixel's own area makes it.


def trial(truth, sigma, noise):
    """Return the relative errors of the noise's level and of the FWHM, and the gains in dB with and without truth."""
    model = tr.Degradation(tr.GaussianPSF(sigma), noise=noise, tolerance=0)
    scan = tr.degrade(truth, model)
    level = tr.estimate_noise(scan).std / model.noise.std - 1
    psf = tr.estimate_psf(scan)
    gains = [psnr(truth, tr.restore(scan, each)) - psnr(truth, scan) for each in (model, tr.Degradation(psf))]
    return level, psf.fwhm / model.psf.fwhm - 1, *gains


def main():
    pictures = {"stars": stars(0), "slanted edge": edge(0)} | {name: picture(name, 512) for name in CORNERS}
    noises = {"white": 2.0, "grain": tr.CorrelatedNoise(3.0, grain=0.7)}
    print("| Picture | Noise | Level | FWHM | Gain, true model | Gain, estimates | Its worst |\n" + "| --- " * 7 + "|")
    for name, truth in pictures.items():
        for kind, noise in noises.items():
            level, width, known, found = np.transpose([trial(truth, sigma, noise) for sigma in (1.0, 1.5, 2.5)])
            errors = [", ".join(f"{error:+.1%}" for error in each) for each in (level, width)]
            gains = [f"{gain:.1f}" for gain in (known.mean(), found.mean(), found.min())]
            print(f"| {name} | {kind} | {' | '.join(errors + gains)} |")


if __name__ == "__main__":
    main()
