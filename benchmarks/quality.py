"""Picture quality on ten pictures that no constant was fitted to.

python benchmarks/quality.py
"""

import numpy as np
from scipy import ndimage
from skimage import color, data, restoration

import tilerestore as tr

FILM = tr.FilmSensor(65.14, -1)
SIGMAS, SNRS = (0.5, 1, 2, 4), (10, 30, 50)
CORNERS = {
    "page": (0, 60),
    "text": (0, 100),
    "hubble_deep_field": (300, 400),
    "cell": (280, 300),
    "immunohistochemistry": (100, 100),
    "retina": (500, 150),
    "microaneurysms": (0, 0),
    "grass": (100, 100),
    "gravel": (100, 100),
    "moon": (30, 80),
}


def picture(name, side=192):
    whole, (top, left) = getattr(data, name)(), CORNERS[name]
    grey = 255 * color.rgb2gray(whole) if whole.ndim == 3 else whole.astype(float)
    return grey[top : top + side, left : left + side].clip(8)


def psnr(truth, result):
    return 10 * np.log10(255**2 / np.mean((truth - result) ** 2))


def tuned_peer(truth, inverted, sigma):
    """Return the best PSNR of scikit-image's Wiener and Richardson-Lucy, chosen with the truth in hand."""
    psf, padded = (
        ndimage.gaussian_filter(np.pad([[1.0]], int(4 * sigma + 0.5)), sigma),
        np.pad(inverted, 32, "symmetric"),
    )
    results = [restoration.wiener(padded, psf, balance, clip=False) for balance in np.logspace(-5, 2, 15)]
    results += [restoration.richardson_lucy(padded, psf, steps, clip=False) for steps in (1, 3, 10, 30)]
    return max(psnr(truth, result[32:-32, 32:-32]) for result in results)


def measure(truth, sigma, snr):
    """Return the gains in dB over the inverted curve of the peer, the guide and the default, and the coverage."""
    model = tr.Degradation(tr.GaussianPSF(sigma), sensor=FILM, noise=0, tolerance=0)
    model = model.replace(noise=float(tr.degrade(truth, model).std()) / 10 ** (snr / 20))
    scan = tr.degrade(truth, model)
    result, std = tr.restore(scan, model, domain="exposure", return_std=True)
    guide, inverted = tr.restore(scan, model, method="iterative", domain="exposure"), FILM.expose(scan)
    scores = np.array([tuned_peer(truth, inverted, sigma), psnr(truth, guide), psnr(truth, result)])
    return *(scores - psnr(truth, inverted)), np.mean(np.abs(result - truth) < 1.645 * std)


def main():
    print(f"Gain in dB over inverting the curve; sigma {SIGMAS}, SNR {SNRS} dB\n")
    print("| Picture | Tuned peer | `iterative` | Default | Default's worst | In the 90% interval | Its range |")
    print("| --- " * 7 + "|")
    found = {name: np.array([measure(picture(name), s, snr) for s in SIGMAS for snr in SNRS]) for name in CORNERS}
    found["all"] = np.concatenate(list(found.values()))
    for name, rows in found.items():
        (peer, guide, ours, held), low, high = rows.mean(0), rows.min(0), rows.max(0)
        cells = [f"{gain:.2f}" for gain in (peer, guide, ours, low[2])] + [
            f"{held:.0%}",
            f"{low[3]:.0%} to {high[3]:.0%}",
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    peer, _, ours, held = found["all"].T
    print(f"\nOf {len(held)} cases, the default beats the peer in {np.sum(ours > peer)}.")
    print(f"At worst it is {np.min(ours - peer):+.2f} dB against it.")
    print(f"Its interval holds 80% to 97% in {np.sum((held >= 0.8) & (held <= 0.97))}.")


if __name__ == "__main__":
    main()
