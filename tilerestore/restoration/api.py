"""The public functions that restore."""

from __future__ import annotations

import logging
from dataclasses import fields
from typing import Any, Unpack

from tilerestore.choices import Domain, Dust, Frame, Method, WhiteBalance
from tilerestore.errors import InputError, checked_count
from tilerestore.io.paths import PathLike
from tilerestore.model.degradation import Degradation, Models
from tilerestore.model.prior import ARPrior
from tilerestore.restoration.job import restore_job, sample_axis, sample_job
from tilerestore.restoration.settings import RestoreSettings
from tilerestore.tiling.containers import Image, ImageLike, as_image, as_mask
from tilerestore.tiling.operation import Job
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.run import run
from tilerestore.tiling.running.memory import check_readable

_UNKNOWN = Degradation()
log = logging.getLogger(__name__)


def restore(
    image: ImageLike,
    model: Models = _UNKNOWN,
    *,
    method: Method = "particle",
    strength: float = 1.0,
    keep_grain: float | None = None,
    particles: int | None = None,
    prior: ARPrior | None = None,
    domain: Domain = "input",
    return_std: bool = False,
    exclude: ImageLike | None = None,
    out: PathLike | None = None,
    std_out: PathLike | None = None,
    channel_axis: int | str | None = None,
    seed: int = 0,
    white_balance: WhiteBalance = "auto",
    exposure: float = 0.0,
    dust: Dust | None = None,
    frame: Frame = "auto",
    crop: bool = False,
    **options: Unpack[RunOptions],
) -> Any:
    """Undo a scan's blur, sensor curve and noise.

    Parameters
    ----------
    image
        A NumPy or Dask array, a DataArray or a path. Axes other than channels, y and x are independent planes.
    model
        A `Degradation`, or a list with one for each channel. What it does not say is found from the scan.
    method
        "particle" is a causal particle scan on top of a guide. "iterative" is the guide alone, and is faster.
        "bootstrap" is Sadhar and Rajagopalan's filter, and "wiener" is their comparator.
    strength, keep_grain
        The share of the blur to remove, and the share of the noise to leave: 0 unless given, or 0.5 for film
        in the "display" domain.
    particles
        How many: 16 for "particle" and 200 for "bootstrap" unless given.
    prior
        The image model, fitted from the scan if left out. "particle" takes from it only how errors are correlated.
    domain
        "input" sends the result back through the sensor curve; "exposure" does not; "display" gives an sRGB positive.
    return_std
        Also return each pixel's standard deviation, in the result's units.
    exclude
        True at pixels to ignore and fill in, as NaN pixels are. Its shape is the image's, or (y, x).
    out, std_out
        Files to write the result and its standard deviation to, in flat memory. The same call again resumes.
    channel_axis
        The axis of an unlabelled array that holds channels.
    seed
        With each pixel's position, fixes the particles' random numbers.
    white_balance, exposure
        For "display": "auto", "none" or a gain for each channel; and stops to add to the metered exposure.
    dust
        "infrared" repairs what a scanner's infrared shows, and is the default for film that has it. "auto" finds
        specks even without infrared, but a speck may be a star. "none" leaves dust.
    frame, crop
        The picture's area as (x, y, width, height), outside which nothing is measured, or "auto" to find a film's;
        and whether to return only that.
    **options
        See `RunOptions`.

    Returns
    -------
    restored, or (restored, std)
        float32, in the image's kind of container: lazy for Dask, and the stored image with `out`.

    Examples
    --------
    >>> import numpy as np
    >>> import tilerestore as tr
    >>> sharp = np.kron(np.random.default_rng(0).uniform(50, 200, (8, 8)), np.ones((8, 8)))
    >>> model = tr.Degradation(tr.GaussianPSF(sigma=1.2), noise=2.0)
    >>> scan = tr.degrade(sharp, model)
    >>> bool(np.std(tr.restore(scan, model) - sharp) < 0.7 * np.std(scan - sharp))
    True
    """
    given = locals()
    if (std_out is not None and out is None) or (return_std and out is not None and std_out is None):
        raise InputError("To store the standard deviation, give both out= and std_out=.")
    source = as_image(image, channel_axis)
    with_std = return_std or std_out is not None
    settings = RestoreSettings(**{each.name: given[each.name] for each in fields(RestoreSettings)})
    job = _job(source, model, settings, prior, with_std, exclude, options)
    results = run(job, source, [path for path in (out, std_out) if path is not None], options)
    return results[0] if isinstance(results, tuple) and not return_std else results


def sample(
    image: ImageLike,
    model: Models = _UNKNOWN,
    samples: int = 16,
    *,
    domain: Domain = "input",
    exclude: ImageLike | None = None,
    out: PathLike | None = None,
    channel_axis: int | str | None = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> Any:
    """Draw pictures that the scan could have come from, for the error bars of any measurement.

    Neighbouring pixels' errors are correlated, so a map of standard deviations cannot give the error of a sum.
    Make the measurement on each sample instead, and take the spread of the answers.

    Parameters
    ----------
    samples
        How many, up to 256. With 16 or more, their mean is `restore`'s picture and their spread its `std`.
    image, model, domain, exclude, out, channel_axis, seed, **options
        As for `restore`.

    Returns
    -------
    samples
        The image's shape after a new first axis. That is "sample" in a DataArray, and "t" or "z" in a file.

    Examples
    --------
    >>> import numpy as np
    >>> scan = np.random.default_rng(0).normal(100, 5, (64, 64))
    >>> sample(scan, Degradation("none", noise=5), samples=8).shape
    (8, 64, 64)
    """
    source, count = as_image(image, channel_axis), checked_count("samples", samples, 2, 256)
    settings = RestoreSettings(domain=domain, seed=seed, particles=max(count, 16))
    job = _job(source, model, settings, None, False, exclude, options)
    axis = "sample" if out is None else sample_axis(source.raster.layout)
    return run(sample_job(job, count, axis), source.stacked(axis), [] if out is None else [out], options)


def _job(
    image: Image,
    model: Models,
    settings: RestoreSettings,
    prior: ARPrior | None,
    with_std: bool,
    exclude: ImageLike | None,
    options: RunOptions,
) -> Job:
    check_readable(image.raster, options.get("memory"))
    job = restore_job(image.raster, model, settings, prior, with_std, as_mask(exclude, image))
    if "check" in job.used:
        log.warning(job.used["check"])
    return job
