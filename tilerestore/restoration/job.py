"""Turns an image, a model and settings into the job that restores it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilerestore.choices import stated
from tilerestore.errors import InputError
from tilerestore.estimation.completion import completed
from tilerestore.estimation.sampling import plane_shape, usual_sample
from tilerestore.film.positive import Levels, display_curves, exposures, metered
from tilerestore.film.scan import prepared
from tilerestore.io.metadata import ALPHA, COLOUR, RECORD, UNITS, VALUES, without
from tilerestore.io.raster import Layout, Raster
from tilerestore.model.degradation import Degradation, Models
from tilerestore.model.noise import Noise
from tilerestore.model.prior import ARPrior
from tilerestore.model.sensors import LinearSensor
from tilerestore.restoration.channels import measure
from tilerestore.restoration.methods import Particle, chosen_method
from tilerestore.restoration.model_check import disagreements
from tilerestore.restoration.operation import Draw, Plane, Restore
from tilerestore.restoration.settings import RestoreSettings
from tilerestore.tiling.operation import Job

_FEW_COUNTS = 4
_FILM_GRAIN = 0.5  # With none of its grain, film looks like wax.
_FAR_FROM_ZERO = 2**13  # Times its contrast. Beyond this, float32 has too few bits left for a scan's detail.


def restore_job(
    raster: Raster,
    model: Models,
    settings: RestoreSettings,
    prior: ARPrior | None = None,
    with_std: bool = False,
    exclude: Raster | None = None,
    nominal: Layout | None = None,
    levels: Levels | None = None,
) -> Job:
    """`nominal` describes the image in the type that its values are counted in, if that is not its own.

    `levels` are a roll's, and replace the scan's own metering.
    """
    domain, kind = settings.domain, chosen_method(settings, prior, with_std)
    choices: dict[str, Any] = {"dust": settings.dust, "frame": settings.frame, "crop": settings.crop}
    is_tinted = str(settings.white_balance) not in ("auto", "none")
    scan = prepared(raster, model, exclude, nominal, **choices, may_be_grey=domain != "input" and not is_tinted)
    layout, solving = scan.layout, settings
    if scan.film and domain == "display" and settings.keep_grain is None and "keep_grain" in kind.takes:
        solving = replace(settings, keep_grain=_FILM_GRAIN)
    models, _, facts = completed(scan.models, scan.measured, scan.exclude, nominal or layout)
    first = usual_sample(scan.measured, scan.exclude, 0)
    offset = _offset(first, models) if domain != "display" else 0.0
    planes, has_data = [], False
    remarks: list[str] = []
    for number in range(math.prod(plane_shape(layout))):
        sample = (usual_sample(scan.measured, scan.exclude, number) if number else first)[: len(models)] - offset
        has_data |= not np.isnan(sample).all()
        found = [measure(_lowered(each, offset, layout), windows, layout) for each, windows in zip(models, sample)]
        channels, groups = kind.group(found)
        methods = [kind(solving, prior, [found[c] for c in each.channels], each) for each in groups]
        planes.append(Plane(channels, methods))
        remarks = remarks or next(filter(None, map(disagreements, scan.models, found)), [])
    if not has_data:
        raise InputError(f"{raster.name} has no pixel to restore: each is excluded, NaN or the no-data value.")
    sensors = [each.sensor for each in models]
    is_linear = all(isinstance(each, LinearSensor) for each in sensors)
    curves: list[Any] = [
        None if isinstance(each, LinearSensor) or domain != "input" else each.record for each in sensors
    ]
    chosen: dict[str, Any] = {"models": [each.settings() for each in models], "prior": prior and repr(prior)}
    chosen |= stated(settings, RestoreSettings) | {"particles": planes[0].methods[0].count}
    if domain == "display":
        if levels and len(levels.gain) != len(models):
            raise InputError(f"The roll's levels are for {len(levels.gain)} channels, not {len(models)}.")
        chosen |= {"levels": levels} if levels else {}
        levels, white = levels or metered(exposures(scan, sensors), sensors), (nominal or layout).full_scale or 1.0
        curves = display_curves(levels, settings.white_balance, settings.exposure, white)
    else:
        chosen = without(chosen, "white_balance", "exposure")
    used = {"method": settings.method} | _described(planes) | ({"check": " ".join(remarks)} if remarks else {})
    same_units = domain == "input" or (domain == "exposure" and is_linear)
    layouts = _layouts(layout, same_units, domain == "display", np.dtype(np.float64 if offset else np.float32))
    operation = Restore(layout, planes, curves, scan.preparation, offset)
    job = Job(operation, scan.sources, layouts[: 1 + with_std], chosen, used | facts | scan.facts, marks=scan.dusty)
    if same_units and is_linear:
        job.brightens = any(method.has_stars for plane in planes for method in plane.methods)
        is_faint = any(abs(each.usual) < _FEW_COUNTS for each in planes[0].channels)
        job.dithers = layout.dtype.kind != "f" and is_faint and not offset
    return job


def sample_job(job: Job, count: int, axis: str) -> Job:
    """Return the job that writes `count` of a restore's particles along a new first axis."""
    restore, layout = job.operation, job.outputs[0]
    assert isinstance(restore, Restore)
    methods = [method for plane in restore.planes for method in plane.methods]
    if not all(isinstance(method, Particle) for method in methods):
        raise InputError("Only the particle method gives samples. Leave the method out.")
    if not all(method.scans for method in methods):
        raise InputError(
            "The PSF is too wide for samples: over a quarter of its light lies outside the particles' window of 9 px. "
            "Bin the scan, or use the standard deviation, which any PSF has."
        )
    if count > job.settings["particles"]:
        raise InputError(f"There are only {job.settings['particles']} particles, so there cannot be {count} samples.")
    drawn = replace(layout, dims=(axis, *layout.dims), shape=(count, *layout.shape))
    return replace(job, operation=Draw(restore, count), outputs=[drawn], settings=job.settings | {"samples": count})


def all_samples(job: Job) -> Job:
    """Return the job that writes every particle of a restore to a file."""
    return sample_job(job, job.settings["particles"], sample_axis(job.outputs[0]))


def sample_axis(layout: Layout) -> str:
    """Return the axis that samples lie along in a file, whose axes have fixed names."""
    if not (free := [dim for dim in "tz" if dim not in layout.dims]):
        raise InputError("A file has no axis left for samples of an image with both t and z. Take one time at a time.")
    return free[0]


def _offset(sample: np.ndarray, models: Sequence[Degradation]) -> float:
    """Return a level to take from a scan that lies far from zero, if nothing in its model depends on that."""
    noises = [each.noise for each in models if isinstance(each.noise, Noise)]
    is_even = all(np.ndim(noise.variance(np.zeros(1))) == 0 for noise in noises)
    if not is_even or not all(isinstance(each.sensor, LinearSensor) for each in models):
        return 0.0
    known = sample[: len(models)][~np.isnan(sample[: len(models)])]
    return float(np.rint(known.mean())) if known.size and abs(known.mean()) > _FAR_FROM_ZERO * known.std() > 0 else 0.0


def _lowered(model: Degradation, offset: float, layout: Layout) -> Degradation:
    hard = layout.full_scale if isinstance(model.saturation, str) else model.saturation
    hard, soft = (None if level is None else level - offset for level in (hard, model.soft_saturation))
    return model.replace(saturation=hard, soft_saturation=soft)


def _described(planes: Sequence[Plane]) -> dict[str, Any]:
    """Return what the model came to in each channel of the first plane."""
    channels, methods = planes[0]
    used: dict[str, Any] = {key: [str(getattr(each, key)) for each in channels] for key in ("psf", "sensor", "noise")}
    used |= {key: [getattr(each, key) for each in channels] for key in ("saturation", "tolerance")}
    if len(levels := {channel.noise.std for plane in planes for channel in plane.channels}) > len(channels):
        used["noise of all planes"] = f"{min(levels):.4g} to {max(levels):.4g}"
    if soft := [each.kept_above for method in methods for each in method.highlights if each.kept_above is not None]:
        used["kept as recorded above"] = soft
    return used | methods[0].facts()


def _layouts(scan: Layout, same_units: bool, for_display: bool, dtype: np.dtype) -> list[Layout]:
    """Describe the result and its standard deviation, dropping the metadata that is no longer true of them."""
    metadata = without(scan.metadata, RECORD, *(() if same_units else (*COLOUR, *UNITS, "bit_depth")))
    of_std = without(metadata, *COLOUR, *VALUES, *ALPHA, "add_offset", "white_is_zero")
    of_std |= {"nodata": np.nan} if "nodata" in metadata else {}
    if for_display:
        metadata |= {"colour_space": "srgb"} | {
            key: scan.metadata[key] for key in ("bit_depth",) if key in scan.metadata
        }
    return [replace(scan, dtype=dtype, metadata=metadata), replace(scan, dtype=np.dtype(np.float32), metadata=of_std)]
