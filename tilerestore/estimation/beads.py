"""Cleans a kernel that was cropped from a picture of a bead or a star. Any other kernel is left as it is."""

from __future__ import annotations

import numpy as np

from tilerestore.model.psf import PSF, KernelPSF, PSFGrid

_SMALLEST = 7
_OFF_CENTRE = 0.75  # In pixels. A kernel with even sides may be half a pixel off by convention.


def cleaned(psf: PSF) -> tuple[PSF, list[str]]:
    """Return the PSF, and what was done to it. A grid's kernels are not centred, since their offsets may be real."""
    if type(psf) not in (KernelPSF, PSFGrid) or psf.is_estimated or min(psf.kernels.shape[1:]) < _SMALLEST:
        return psf, []
    kernels, shares = zip(*map(_without_background, psf.kernels))
    notes = [f"a background that held {np.mean(shares):.0%} of its light was removed"] if any(shares) else []
    if isinstance(psf, PSFGrid):
        return PSFGrid(np.reshape(kernels, (*psf.grid, *kernels[0].shape))) if notes else psf, notes
    taps, distance = _centred(kernels[0])
    notes += [f"it was moved by {distance:.1f} px to the centre"] if distance else []
    return KernelPSF(taps) if notes else psf, notes


def _without_background(taps: np.ndarray) -> tuple[np.ndarray, float]:
    """Remove an even level that reaches the border, and the noise on it. Wings fall off, so they stay."""
    from scipy import ndimage

    recorded = np.outer(taps.any(1), taps.any(0))  # Even sides were padded with zeros.
    depth = ndimage.distance_transform_cdt(np.pad(recorded, 1))[1:-1, 1:-1]
    band = max(depth.max() // 5, 1)
    outer, inner = taps[recorded & (depth <= band)], taps[(depth > band) & (depth <= 2 * band)]
    if not inner.size:
        return taps, 0.0
    level = float(np.median(outer))
    noise = 1.5 * float(np.median(np.abs(outer - level)))
    is_even = abs(np.median(inner) - level) <= 0.02 * abs(level) + 4 * noise / np.sqrt(inner.size)
    if not is_even or level * recorded.sum() < 0.01 or taps.max() - level < max(10 * noise, 0.05 * level):
        return taps, 0.0
    light = (taps - level) * recorded
    parts, _ = ndimage.label(ndimage.gaussian_filter(light, 1) > 0.7 * noise + 1e-9 * taps.max())
    near = ndimage.binary_dilation(parts == parts.flat[light.argmax()])
    return np.maximum(light, 0) * near, level * float(recorded.sum())


def _centred(taps: np.ndarray) -> tuple[np.ndarray, float]:
    """Move a round spot to the centre. A shake's trail has no middle to go by."""
    from scipy import ndimage

    places, weights = np.indices(taps.shape).reshape(2, -1), np.maximum(taps, 0).ravel() ** 2
    middle = np.average(places, 1, weights)
    offset = middle - np.array(taps.shape) // 2
    least, most = np.linalg.eigvalsh(np.cov(places, aweights=weights, ddof=0))
    if np.abs(offset).max() < _OFF_CENTRE or most > 3 * least:
        return taps, 0.0
    moved = ndimage.shift(np.pad(taps, int(np.abs(offset).max()) + 1), -offset).clip(0)
    is_round = np.abs(moved - moved[::-1, ::-1]).sum() < 0.2 * moved.sum()
    return (moved, float(np.hypot(*offset))) if is_round else (taps, 0.0)
