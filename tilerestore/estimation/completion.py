"""Fills in the sensor and the PSF where a model leaves them to the scan. Every interface comes through here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilerestore.estimation.beads import cleaned
from tilerestore.estimation.blur import Blurring, hidden_disc, measure_blur
from tilerestore.estimation.encoding import stated
from tilerestore.io.raster import Layout, Raster
from tilerestore.model.degradation import Degradation
from tilerestore.model.film import ScannedFilm

_LOOSE = 0.15  # With this tolerance or more, a Gaussian is taken as a rough description.
_FILM_DOUBT = 0.3  # A film's blur is partly the scanner's, which acted after the curve and not before it.


class Completed(NamedTuple):
    """A model for each channel, how the blur was found if it was, and what the summary should say."""

    models: list[Degradation]
    blurring: Blurring | None
    facts: dict[str, str]


def completed(
    models: Sequence[Degradation], raster: Raster, exclude: Raster | None = None, nominal: Layout | None = None
) -> Completed:
    """`nominal` describes the image in the type that its values are counted in, if that is not its own."""
    sensors = [stated(each.sensor, nominal or raster.layout, c) for c, each in enumerate(models)]
    blurring = measure_blur(raster, sensors, exclude) if any(each.finds_psf for each in models) else None
    facts, whole = {"psf found": blurring.account} if blurring else {}, []
    is_shared = all(str(each.psf) == str(models[0].psf) and each.tolerance >= _LOOSE for each in models)
    if is_shared and (disc := hidden_disc(models[0].psf, raster, sensors, exclude)):
        facts["psf refined"] = f"the given {models[0].psf} is really a {disc.psf}, by {disc.how}"
        models = [each.replace(psf=disc.psf) for each in models]
    for c, (model, sensor) in enumerate(zip(models, sensors)):
        psf, notes = cleaned(model.psf) if model.tolerance else (model.psf, [])
        facts |= {"psf cleaned": ", and ".join(notes)} if notes else {}
        if blurring and model.finds_psf:
            psf = blurring.psfs[c]
            if isinstance(sensor, ScannedFilm) and not len(blurring.points):
                psf.tolerance = max(psf.tolerance, _FILM_DOUBT)
        if model.saturation == "auto" and model.soft_saturation is None and psf.soft_saturation is not None:
            model = model.replace(soft_saturation=psf.soft_saturation)
        whole.append(model.replace(psf=psf, sensor=sensor))
    return Completed(whole, blurring, facts)
