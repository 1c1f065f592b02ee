"""`restore`: checks what it is given, completes the model and hands the job to the tiler."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack, get_args

import numpy as np

from tilerestore.choices import Domain, Method, WhiteBalance
from tilerestore.errors import InputError, checked_choice, checked_count
from tilerestore.estimation.sampling import colour_channels, usual_sample
from tilerestore.io.metadata import COLOUR, RECORD, VALUES, without
from tilerestore.io.paths import PathLike
from tilerestore.io.raster import Layout, Raster
from tilerestore.model.degradation import Models, per_channel
from tilerestore.model.prior import ARPrior
from tilerestore.model.sensors import LinearSensor
from tilerestore.restoration.channels import Group, complete
from tilerestore.restoration.operation import Restore
from tilerestore.restoration.positive import display_curves
from tilerestore.tiling.containers import Image, ImageLike, as_image, as_mask
from tilerestore.tiling.operation import Job
from tilerestore.tiling.options import RunOptions
from tilerestore.tiling.run import run

_PARTICLES = {"particle": (16, 256), "bootstrap": (200, 10_000)}  # The default, and the limit.


def restore(
    image: ImageLike,
    model: Models,
    *,
    method: Method = "particle",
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
    **options: Unpack[RunOptions],
) -> Any:
    """Undo a scan's blur, sensor curve and noise.

    Parameters
    ----------
    image
        A NumPy or Dask array, a DataArray or a path. Axes other than channels, y and x are independent planes.
    model
        A `Degradation`, or a list with one for each channel.
    method
        "particle" is a causal particle scan on top of a guide. "iterative" is the guide alone, and is faster.
        "bootstrap" is Sadhar and Rajagopalan's filter, and "wiener" is their comparator.
    particles
        How many: 16 for "particle" and 200 for "bootstrap" unless given.
    prior
        The image model, fitted from the scan if left out. "particle" leans its local models towards it.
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
    **options
        See `RunOptions`.

    Returns
    -------
    restored, or (restored, std)
        float32, in the image's kind of container: lazy for Dask, and the stored image with `out`.

    Examples
    --------
    >>> import tilerestore as tr
    >>> sharp = np.kron(np.random.default_rng(0).uniform(50, 200, (8, 8)), np.ones((8, 8)))
    >>> model = tr.Degradation(tr.GaussianPSF(sigma=1.2), noise=2.0)
    >>> scan = tr.degrade(sharp, model)
    >>> bool(np.std(tr.restore(scan, model) - sharp) < 0.7 * np.std(scan - sharp))
    True
    """
    if (std_out is not None and out is None) or (return_std and out is not None and std_out is None):
        raise InputError("To store the standard deviation, give both out= and std_out=.")
    source = as_image(image, channel_axis)
    with_std = return_std or std_out is not None
    job = restore_job(source, model, method, particles, prior, domain, with_std, exclude, seed, white_balance, exposure)
    results = run(job, source, [path for path in (out, std_out) if path is not None], options)
    return results[0] if isinstance(results, tuple) and not return_std else results


def restore_job(
    image: Image,
    model: Models,
    method: Method = "particle",
    particles: int | None = None,
    prior: ARPrior | None = None,
    domain: Domain = "input",
    with_std: bool = False,
    exclude: ImageLike | None = None,
    seed: int = 0,
    white_balance: WhiteBalance = "auto",
    exposure: float = 0.0,
    white: float | None = None,
) -> Job:
    raster = image.raster
    checked_choice("domain", domain, get_args(Domain))
    count = _checked_options(checked_choice("method", method, get_args(Method)), particles, prior, with_std)
    seed = checked_count("seed", seed, 0, 2**53)
    mask = None if exclude is None else as_mask(exclude, image)
    sample = usual_sample(raster, mask)
    models = per_channel(model, raster.layout.channels, colour_channels(raster, sample))
    channels, groups = complete(models, sample, raster.layout, prior)
    if method in ("wiener", "bootstrap"):
        groups = [Group([c], np.ones((1, 1))) for c in range(len(channels))]
    curves: list[Any] = [
        each.sensor.record if domain == "input" and not isinstance(each.sensor, LinearSensor) else None
        for each in models
    ]
    if domain == "display":
        curves = display_curves(
            raster, [each.sensor for each in models], white_balance, exposure, white or raster.layout.full_scale or 1.0
        )
    elif exposure or not (isinstance(white_balance, str) and white_balance == "auto"):
        raise InputError("white_balance and exposure are for the display domain. Choose that, or leave them out.")
    operation = Restore(raster.layout, channels, groups, method, count, seed, curves, mask.dims if mask else None)
    settings = {
        "models": [each.settings() for each in models],
        "method": method,
        "particles": count or None,
        "prior": prior and repr(prior),
        "domain": domain,
        "seed": seed,
    } | ({"white_balance": white_balance, "exposure": exposure} if domain == "display" else {})
    used: dict[str, Any] = {
        "method": method,
        "psf": [str(channel.psf) for channel in channels],
        "sensor": [str(channel.sensor) for channel in channels],
        "noise": [str(channel.noise) for channel in channels],
        "saturation": [channel.saturation for channel in channels],
        "sky": [channel.has_sky for channel in channels],
        "spectrum": [vars(channel.spectrum) for channel in channels],
    } | ({"scan": str(operation.reach)} if method == "particle" else {})
    if soft := [channel.soft_saturation for channel in channels if channel.soft_saturation is not None]:
        used["kept as recorded above"] = soft
    same_units = domain == "input" or (
        domain == "exposure" and all(isinstance(each.sensor, LinearSensor) for each in models)
    )
    layouts = _layouts(raster, same_units, domain == "display")[: 1 + with_std]
    return Job(operation, [raster] if mask is None else [raster, mask], layouts, settings, used)


def _checked_options(method: str, particles: int | None, prior: ARPrior | None, with_std: bool) -> int:
    """Refuse what the method would ignore, and return the number of particles."""
    if prior is not None and not isinstance(prior, ARPrior):
        raise InputError(f"prior must be an ARPrior, such as ARPrior.fit(picture), not a {type(prior).__name__}.")
    if prior is not None and method == "iterative":
        raise InputError("The iterative method takes no prior. Leave it out, or choose another method.")
    if method in _PARTICLES:
        usual, most = _PARTICLES[method]
        return checked_count("particles", usual if particles is None else particles, 2, most)
    if particles is not None or with_std:
        wanted = "std" if with_std else "particles"
        raise InputError(f"The {method} method has no {wanted}. Leave that out, or use the particle method.")
    return 0


def _layouts(raster: Raster, same_units: bool, for_display: bool) -> list[Layout]:
    """Describe the result and its standard deviation, dropping the metadata that is no longer true of them."""
    metadata = without(raster.metadata, RECORD, *(() if same_units else (*COLOUR, "bit_depth")))
    of_std = without(metadata, *COLOUR, *VALUES, "alpha") | ({"nodata": np.nan} if "nodata" in metadata else {})
    if for_display:
        metadata |= {"colour_space": "srgb"} | {
            key: raster.metadata[key] for key in ("bit_depth",) if key in raster.metadata
        }
    return [replace(raster.layout, dtype=np.dtype(np.float32), metadata=each) for each in (metadata, of_std)]
