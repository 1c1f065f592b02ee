"""Measures one model from one scan, or from several frames so that their positives match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilerestore.errors import InputError
from tilerestore.estimation.blur import Blurring
from tilerestore.estimation.completion import completed
from tilerestore.estimation.network import read_cells
from tilerestore.estimation.noise import check_measurable, measure_noise
from tilerestore.estimation.pictures import doubted
from tilerestore.estimation.sampling import usual_sample
from tilerestore.film.positive import Levels, exposures, metered
from tilerestore.film.scan import Scan, prepared
from tilerestore.io.raster import Raster
from tilerestore.model.degradation import Degradation, Models
from tilerestore.model.film import ScannedFilm
from tilerestore.model.psf import GaussianPSF, sigma_of_width


class Roll(NamedTuple):
    """What frames share. `shown` is the frame whose blur was taken."""

    models: list[Degradation]
    base: list[float]
    is_monochrome: bool
    levels: Levels | None
    shown: Raster
    blurring: Blurring | None
    facts: dict[str, str]


def measure_scan(raster: Raster, model: Models) -> Roll:
    scan = prepared(raster, model, may_be_grey=False)
    models, blurring, facts = completed(scan.models, scan.measured, None, raster.layout)
    for c, windows in enumerate(usual_sample(scan.measured)[: len(models)]):
        if models[c].noise == "auto":
            check_measurable(raster.shape)
            models[c] = models[c].replace(noise=measure_noise(read_cells(windows, raster.layout.full_scale)))
    base = scan.film.base if scan.film else []
    return Roll(models, base, False, None, raster, blurring, facts | scan.facts)


def measure_roll(frames: Sequence[Raster], model: Models) -> Roll:
    """Noise is left to each frame, since it follows the frame's density."""
    for other in (each for each in frames if _kind(each) != _kind(frames[0])):
        raise InputError(f"{other.name} and {frames[0].name} differ in depth or channels, so they are not one roll.")
    scans = [prepared(each, model, may_be_grey=False) for each in frames]
    base: list[float] = []
    is_monochrome, levels = False, None
    if films := [scan.film for scan in scans if scan.film]:
        rebates = [film.base for film in films if film.has_rebate]
        base = np.median(rebates, 0).tolist() if rebates else max((film.base for film in films), key=sum)
        is_monochrome = all(film.is_monochrome for film in films)
        shared = [_with_film(each, base=value, monochrome=is_monochrome) for each, value in zip(scans[0].models, base)]
        scans = [prepared(each, shared) for each in frames]
        sensors = [each.sensor for each in scans[0].models]
        levels = metered(np.hstack([exposures(scan, sensors) for scan in scans]), sensors)
    # A frame may be out of focus, or soft by itself. The blur that all share shows best in the sharper ones.
    found = sorted(map(_blur, scans), key=lambda each: each.models[0].psf.fwhm)
    taken = found[(len(found) - 1) // 4]
    facts = {"roll": f"{len(frames)} frames" + ", black and white" * is_monochrome} | taken.facts
    return taken._replace(base=base, is_monochrome=is_monochrome, levels=levels, facts=facts)


def _kind(raster: Raster) -> tuple:
    return raster.layout.channels, raster.layout.full_scale


def _with_film(model: Degradation, **changes: float | bool) -> Degradation:
    assert isinstance(model.sensor, ScannedFilm)
    return model.replace(sensor=model.sensor.replace(**changes))


def _blur(scan: Scan) -> Roll:
    """Find a frame's blur. One that changes with the subject's depth is the frame's own, but for its least."""
    models, blurring, facts = completed(scan.models, scan.measured, None, scan.layout)
    for c, psf in enumerate(each.psf for each in models):
        if psf.is_estimated and isinstance(psf, GaussianPSF) and len(psf.kernels) > 1:
            least = GaussianPSF(round(sigma_of_width(float(psf.widths.min())), 3))
            models[c] = models[c].replace(psf=doubted(least, psf.tolerance))
    return Roll(models, [], False, None, scan.sources[0], blurring, facts)
