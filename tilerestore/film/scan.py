"""Works out what a scan needs before it is restored: its frame, its film's base and kind, and its dust."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tilerestore.choices import Dust, Frame
from tilerestore.errors import InputError
from tilerestore.estimation.encoding import stated
from tilerestore.estimation.sampling import colour_channels, mask_window, spread_sample, usual_sample
from tilerestore.film.dust import logs
from tilerestore.film.infrared import SILVER, measure_infrared
from tilerestore.film.preparation import INFRARED, Dusty, Preparation, Prepared
from tilerestore.film.survey import Survey, survey
from tilerestore.io.metadata import LEFT_OUT, PER_CHANNEL, without
from tilerestore.io.raster import Layout, Raster
from tilerestore.model.degradation import Degradation, Models, per_channel
from tilerestore.model.film import ScannedFilm
from tilerestore.model.sensors import Sensor
from tilerestore.tiling.region import parse_region
from tilerestore.window import Window

_BARE, _HOLDER = 1.2, 0.7  # Light beyond these shares of the film's clearest and densest is not film.


@dataclass
class Scan:
    """An image and its model, ready to be measured and restored."""

    sources: list[Raster]
    preparation: Preparation
    models: list[Degradation]
    """One for each channel that is solved for. Black-and-white film has one."""
    layout: Layout
    """The result's channels, in the scan's type."""
    measured: Raster
    exclude: Raster | None = None
    """What `measured` has yet to leave out."""
    film: Survey | None = None
    dusty: Raster | None = None
    facts: dict[str, str] = field(default_factory=dict)


def prepared(
    raster: Raster,
    model: Models,
    exclude: Raster | None = None,
    nominal: Layout | None = None,
    *,
    dust: Dust | None = None,
    frame: Frame = "auto",
    crop: bool = False,
    may_be_grey: bool = True,
) -> Scan:
    """`nominal` describes the image in the type that its values are counted in, if that is not its own."""
    layout, nominal = raster.layout, nominal or raster.layout
    count = colour_channels(raster, usual_sample(raster, exclude, 0)) if _may_hide_alpha(raster) else None
    models = per_channel(_with_four(model, layout), layout.channels, count or layout.meaning.measured)
    is_film = all(isinstance(each.sensor, ScannedFilm) for each in models)
    window = None if isinstance(frame, str) and frame.lower() == "auto" else _window(frame, raster)
    if crop and not (window or is_film):
        raise InputError("Cropping needs a frame. Give one, or give the film so that its frame is found.")
    sources, plain = [raster, *([exclude] if exclude else [])], Preparation(layout, exclude.dims if exclude else None)
    if not (is_film or window or dust in ("auto", "infrared")):
        return Scan(sources, plain, models, layout, raster, exclude)

    page = raster.root.infrared if raster.root.infrared and raster.root.infrared.shape == raster.shape[-2:] else None
    has_channel = len(models) == INFRARED + 1 and (is_film or dust == "infrared")
    models = models[:INFRARED] if has_channel else models
    models = [each.replace(sensor=stated(each.sensor, nominal, c)) for c, each in enumerate(models)]
    encodings = [each.sensor.encoding if isinstance(each.sensor, ScannedFilm) else each.sensor for each in models]
    preparation = replace(plain, encodings=encodings, frame=window, infrared_in="channel" if has_channel else None)
    scan = Scan(sources, preparation, models, _without_channel(layout) if has_channel else layout, raster)
    if is_film:
        _survey_film(scan, exclude, may_be_grey)
    if crop:
        page = _crop(scan, page)
    if dust == "infrared" or (dust != "none" and (has_channel or page) and (is_film or dust == "auto")):
        _find_infrared(scan, page, is_asked=dust == "infrared")
    if dust == "auto" and not scan.preparation.repair:
        scan.preparation = replace(scan.preparation, repair="specks")
    scan.measured = Prepared(scan.preparation, scan.sources, len(scan.models))
    if scan.preparation.repair:
        scan.dusty = Dusty(scan.preparation, scan.sources, 1)
        share = np.nanmean(np.append(spread_sample(scan.dusty, 256, 16).values, 0))
        how = "as specks" if scan.preparation.repair == "specks" else "in the infrared"
        scan.facts["dust"] = f"found {how}, and repaired in about {share:.2%} of the picture"
    return scan


def _may_hide_alpha(raster: Raster) -> bool:
    return raster.layout.channels in (2, 4)


def _with_four(model: Models, layout: Layout) -> Models:
    """Let three models do for a scan whose fourth channel is infrared."""
    is_three = isinstance(model, list | tuple) and len(model) == INFRARED == layout.meaning.measured - 1
    is_film = is_three and all(isinstance(getattr(each, "sensor", None), ScannedFilm) for each in model)  # type: ignore[union-attr]
    return [*model, model[0]] if is_film else model  # type: ignore[index, misc]


def _window(frame: Frame, raster: Raster) -> Window:
    return parse_region(frame if isinstance(frame, str) else ",".join(map(str, frame)), raster.shape[-2:], "frame")


def _without_channel(layout: Layout) -> Layout:
    metadata = without(layout.metadata, "extra_samples")
    for key in (key for key in PER_CHANNEL if isinstance(metadata.get(key), list)):
        metadata[key] = metadata[key][:INFRARED] + metadata[key][INFRARED + 1 :]
    metadata[LEFT_OUT] = [*metadata.get(LEFT_OUT, ()), "the infrared channel"]
    return replace(layout, shape=(*layout.shape[:-3], layout.channels - 1, *layout.shape[-2:]), metadata=metadata)


def _survey_film(scan: Scan, exclude: Raster | None, may_be_grey: bool) -> None:
    """Find the frame and the base, and give black-and-white film one model for its channels' mean light."""
    films: list[ScannedFilm] = [each.sensor for each in scan.models]  # type: ignore[misc]
    encodings = scan.preparation.encodings
    found = survey(scan.sources[0], encodings, exclude, scan.preparation.frame, films[0].is_slide)
    bases = [base if film.base == "auto" else float(film.base) for film, base in zip(films, found.base)]
    scan.models = [each.replace(sensor=film.replace(base=base)) for each, film, base in zip(scan.models, films, bases)]
    clear, light = _light(encodings, np.array(bases)), _light(encodings, found.colours)
    limits = _HOLDER * float(np.quantile(light, 0.002)), np.inf if films[0].is_slide else _BARE * float(clear)
    is_monochrome = found.is_monochrome if films[0].monochrome == "auto" else bool(films[0].monochrome)
    is_mixed = is_monochrome and may_be_grey and len(films) == 3
    scan.preparation = replace(scan.preparation, frame=found.frame, film_light=limits, is_monochrome=is_mixed)
    scan.film = found._replace(base=bases, is_monochrome=is_monochrome)
    (y, x), (height, width) = found.frame.start, found.frame.shape
    scan.facts["frame"] = f"{x},{y},{width},{height}"
    if any(film.base == "auto" for film in films):
        scan.facts["film base"] = "from the rebate" if found.has_rebate else "from the clearest part of the picture"
    if is_mixed:
        scan.models = [scan.models[1].replace(sensor=films[1].replace(base=float(encodings[1].record(clear / 3))))]
        scan.facts["film"] = "black and white, so its channels are added up"


def _light(encodings: Sequence[Sensor], recorded: np.ndarray) -> np.ndarray:
    return np.sum([each.expose(values) for each, values in zip(encodings, recorded)], 0)


def _crop(scan: Scan, page: Raster | None) -> Raster | None:
    """Cut every source down to the frame, and return the infrared page's part."""
    frame, raster = scan.preparation.frame, scan.sources[0]
    assert frame
    if any(not each.finds_psf and len(each.psf.kernels) > 1 for each in scan.models):
        raise InputError("A PSF that changes is stretched over the whole scan, so crop with --region instead.")
    window = Window.whole(raster.shape[:-2]) + frame
    scan.sources = [each.cropped(mask_window(window, raster.dims, each.dims)) for each in scan.sources]
    layout = scan.sources[0].layout
    scan.preparation = replace(scan.preparation, layout=layout, frame=None)
    scan.layout = _without_channel(layout) if scan.preparation.infrared_in else layout
    return page and page.cropped(frame)


def _find_infrared(scan: Scan, page: Raster | None, is_asked: bool) -> None:
    raster, encoding = scan.sources[0], scan.preparation.encodings[0]
    page = None if scan.preparation.infrared_in else page
    if not (page or scan.preparation.infrared_in):
        raise InputError(f"{raster.name} has no infrared channel or page. Use --dust auto to find specks without one.")
    frame = scan.preparation.frame or Window.whole(raster.shape[-2:])
    windows, values = spread_sample(raster.cropped(Window.whole(raster.shape[:-2]) + frame), 256, 16)
    infrared = [page.read(each[-2:].shift(frame.start)) for each in windows] if page else values[INFRARED]
    pair = [np.nan_to_num(each, nan=np.nanmedian(values[0])) for each in (values[0], np.array(infrared, float))]
    found = measure_infrared(*(logs(encoding.expose(each)) for each in pair))
    if found.ghost >= SILVER:
        why = "the infrared shows the picture, as it does on silver film"
        if is_asked:
            raise InputError(f"Dust cannot be told in {raster.name}: {why}. Use --dust auto or none.")
        scan.facts["dust"] = f"left, since {why}"
        return
    scan.preparation = replace(scan.preparation, repair=found, infrared_in="page" if page else "channel")
    scan.sources += [page] if page else []
