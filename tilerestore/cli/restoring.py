"""The commands `restore`, `estimate` and `degrade`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tilerestore.choices import Domain, Method
from tilerestore.cli.options import UNSTATED, USUAL, Model, Running
from tilerestore.cli.running import show, write
from tilerestore.errors import InputError


def restore(
    source: str,
    output: str,
    /,
    *,
    given: Model = UNSTATED,
    model: str | None = None,
    method: Method = "particle",
    particles: int | None = None,
    domain: Domain = "input",
    white_balance: str = "auto",
    exposure: float = 0.0,
    std: str | None = None,
    preview: str | None = None,
    exclude: str | None = None,
    seed: int = 0,
    running: Running = USUAL,
) -> None:
    """Undo a scan's blur, sensor curve and noise. Give the blur with --psf, which may be `auto`.

    Parameters
    ----------
    source
        The scan.
    output
        Where to write. The name gives the format: .zarr, .tif, .fits, .png or .jpg.
    model
        A file that `tilerestore estimate` saved. Options replace its parts.
    method
        `particle` is the best and gives error bars; `iterative` is faster; the other two are the paper's.
    particles
        How many: 16 for `particle` and 200 for `bootstrap` unless given.
    domain
        `input` keeps the scan's encoding; `exposure` is linear light; `display` is an sRGB positive.
    white_balance
        For `display`: `auto`, `none`, or gains `R,G,B`.
    exposure
        For `display`: stops to add to the metered exposure.
    std
        Also write each pixel's standard deviation to this file.
    preview
        Also draw an overview, with full-size crops before and after, to this .png file.
    exclude
        An image that is not zero at the pixels to ignore and fill in, such as dust.
    seed
        Fixes the particles' random numbers.
    """
    from tilerestore.io.paths import as_path
    from tilerestore.jobs.steps import Restore

    step = Restore(**asdict(given), model=model, method=method, particles=particles, exclude=exclude, seed=seed)
    step = replace(step, domain=domain, white_balance=white_balance, exposure=exposure)
    job, dtype = step.plan(as_path(source), None, Path(), std is not None)
    write(job, dtype, [output, std] if std else [output], running, preview)


def estimate(
    source: str,
    output: str | None = None,
    /,
    *,
    given: Model = UNSTATED,
    plot: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Measure a scan's blur and noise, draw them, and save a model for the rest of the roll.

    Parameters
    ----------
    source
        The scan. Only a bounded sample of it is read.
    output
        The model file to write. By default it is NAME.model.toml, in the working folder.
    plot
        The drawing to write. By default it is named as the model is, with .png.
    overwrite
        Replace another model file.
    json
        Print as JSON.
    """
    from tilerestore.estimation.api import estimate_noise
    from tilerestore.estimation.sampling import colour_channels, usual_sample
    from tilerestore.io.formats import open_raster
    from tilerestore.io.paths import as_path, make_folder, write_whole
    from tilerestore.jobs.model_file import ModelKeys, model_toml
    from tilerestore.model.degradation import per_channel
    from tilerestore.plots import estimate_figure
    from tilerestore.tiling.picture import Picture
    from tilerestore.tiling.staging import check_destinations, check_replaceable

    raster, text = open_raster(source), ModelKeys(**asdict(given)).as_text(Path())
    path = as_path(output or f"{as_path(source).stem}.model.toml")
    if path.suffix.lower() != ".toml":
        raise InputError(f"A model file is TOML, so {path} must end with .toml.")
    counts = raster.layout.channels, colour_channels(raster, usual_sample(raster))
    models = per_channel(text.read(raster.layout, raster), *counts)
    if any(model.noise == "auto" for model in models):
        noise = estimate_noise(raster)
        models = per_channel(
            [model.replace(noise=noise) if model.noise == "auto" else model for model in models], *counts
        )
    content = model_toml(text, models).encode()
    check_destinations([path], [*raster.files, *text.files])
    check_replaceable(path, overwrite or (path.is_file() and path.read_bytes() == content), lambda folder: False)
    picture = Picture(plot or path.with_suffix(".png"), path, [*raster.files, *text.files], overwrite)
    make_folder(path.parent)
    write_whole(path, content)
    picture.save(estimate_figure(raster, models, text.blurring))
    described = [model.facts() for model in models]
    facts = {name: "; ".join(dict.fromkeys(each[name] for each in described)) for name in described[0]}
    facts["psf"] += f", FWHM {models[0].psf.fwhm:.2f} px" + (f", from {text.blurring.how}" if text.blurring else "")
    facts["noise"] += "" if given.noise else ", from the calmest blocks"
    data: dict[str, Any] = {"fwhm": models[0].psf.fwhm, "how": text.blurring and text.blurring.how}
    data |= {"noise": [getattr(model.noise, "std", None) for model in models], "channels": described}
    show(facts | {"wrote": f"{path}, {picture.path}"}, data | {"outputs": [str(path), str(picture.path)]}, json)


def degrade(source: str, output: str, /, *, given: Model = UNSTATED, seed: int = 0, running: Running = USUAL) -> None:
    """Blur a picture, send it through a sensor curve and add noise. Unless given, those two change nothing.

    Parameters
    ----------
    source
        The picture, whose values are taken as exposure.
    output
        Where to write.
    seed
        Fixes the noise.
    """
    from tilerestore.jobs.model_file import ModelKeys
    from tilerestore.simulation.degrade import degrade_job
    from tilerestore.tiling.containers import as_image

    if not given.psf or "auto" in given.psf or (given.film and not given.film_base):
        raise InputError("degrade measures nothing, so give it --psf, and with --film also --film-base.")
    given = replace(given, sensor=given.sensor or ["linear"], noise=given.noise or ["0"])
    image, text = as_image(source), ModelKeys(**asdict(given)).as_text(Path())
    job = degrade_job(image, text.read(image.raster.layout, image.raster), seed)
    job.other_inputs = text.files
    write(job, image.raster.dtype, [output], running)
