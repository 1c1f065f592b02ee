"""Picture quality when the model is as wrong as a user's will be, or is not given at all.

python benchmarks/mistakes.py
"""

import imagecodecs
import numpy as np
from quality import CORNERS, picture, psnr
from scipy import ndimage
from skimage import restoration

import tilerestore as tr

GAUSSIAN = tr.GaussianPSF(1.5)
# The true blur, the sigma that is given, and how the scan is recorded.
MISTAKES = {
    "None": (GAUSSIAN, 1.5, {}),
    "Saved as JPEG at quality 85": (GAUSSIAN, 1.5, {"quality": 85}),
    "Grain": (GAUSSIAN, 1.5, {"noise": tr.CorrelatedNoise(4, 0.7)}),
    "PSF given 20% too wide": (GAUSSIAN, 1.8, {}),
    "PSF given 20% too narrow": (GAUSSIAN, 1.2, {}),
    "A defocus disc, given as a Gaussian": (tr.DiscPSF(3), 1.6, {}),
    "A PSF with wings, given as a Gaussian": (tr.MoffatPSF(2.8), 1.3, {}),
}


def recorded(truth, psf, noise=2, quality=None):
    scan = np.rint(tr.degrade(truth, tr.Degradation(psf, noise=noise))).clip(0, 255).astype(np.uint8)
    return imagecodecs.jpeg_decode(imagecodecs.jpeg_encode(scan, level=quality)) if quality else scan


def lucy(scan, sigma):
    psf = ndimage.gaussian_filter(np.pad([[1.0]], int(4 * sigma + 0.5)), sigma)
    return restoration.richardson_lucy(np.pad(scan * 1.0, 32, "symmetric"), psf, 30, clip=False)[32:-32, 32:-32]


def gains(truth, psf, sigma, recording):
    scan = recorded(truth, psf, **recording)
    results = lucy(scan, sigma), tr.restore(scan, tr.Degradation(tr.GaussianPSF(sigma))), tr.restore(scan)
    return [psnr(truth, result) - psnr(truth, scan) for result in results]


def main():
    print("Gain in dB over the scan: the mean of ten pictures, and the worst\n")
    print("| Mistake | Lucy | Its worst | Default | Its worst | With no PSF given | Its worst |\n" + "| --- " * 7 + "|")
    for name, mistake in MISTAKES.items():
        found = np.transpose([gains(picture(each, 256), *mistake) for each in CORNERS])
        print(f"| {name} | {' | '.join(f'{each.mean():.1f} | {each.min():.1f}' for each in found)} |")


if __name__ == "__main__":
    main()
