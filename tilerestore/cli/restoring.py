"""The commands `restore`, `estimate` and `degrade`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tilerestore.cli.options import PLAIN, UNSTATED, USUAL, Model, Restoring, Running
from tilerestore.cli.running import run_step, show, write
from tilerestore.errors import InputError


def restore(
    source: str,
    output: str,
    /,
    *,
    given: Model = UNSTATED,
    model: str | None = None,
    settings: Restoring = PLAIN,
    std: str | None = None,
    samples: str | None = None,
    preview: str | None = None,
    exclude: str | None = None,
    running: Running = USUAL,
) -> None:
    """Undo a scan's blur, sensor curve and noise. What is not given is found from the scan.

    Parameters
    ----------
    source
        The scan.
    output
        Where to write. The name gives the format: .zarr, .tif, .fits, .png or .jpg.
    model
        A file that `tilerestore estimate` saved. Options replace its parts.
    std
        Also write each pixel's standard deviation to this file.
    samples
        Also write each particle, as a picture that the scan could have come from, to this file.
    preview
        Also draw an overview, with full-size crops before and after, to this .png file.
    exclude
        An image that is not zero at the pixels to ignore and fill in, such as dust.
    """
    from tilerestore.jobs.steps import Restore

    step = Restore(**asdict(given), **asdict(settings), model=model, exclude=exclude)
    run_step(step, source, [output, std] if std else [output], running, preview, samples)


def estimate(
    *files: str,
    given: Model = UNSTATED,
    plot: str | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Measure a scan's blur and noise, or a roll's base, balance and blur, and save them as a model.

    Parameters
    ----------
    files
        One scan, or several frames of a roll, and then the .toml file to write. By default that is NAME.model.toml,
        in the working folder.
    plot
        The drawing to write. By default it is named as the model is, with .png.
    overwrite
        Replace another model file.
    json
        Print as JSON.
    """
    from tilerestore.film.roll import measure_roll, measure_scan
    from tilerestore.io.formats import open_raster
    from tilerestore.io.paths import as_path, make_folder, write_whole
    from tilerestore.jobs.model_file import ModelKeys, model_toml
    from tilerestore.plots import estimate_figure
    from tilerestore.tiling.storing.destinations import check_destinations, check_replaceable
    from tilerestore.tiling.storing.picture import Picture

    paths = list(map(as_path, files))
    path = paths.pop() if paths and paths[-1].suffix.lower() == ".toml" else None
    if not paths or (paths[1:] and not path and not paths[-1].exists()):
        raise InputError("Give one or more scans that exist, and then the model file, which must end with .toml.")
    path = path or as_path(f"{paths[0].stem}.model.toml")
    frames, text = list(map(open_raster, paths)), ModelKeys(**asdict(given)).as_text(Path())
    model = text.read(frames[0].layout, frames[0])
    roll = measure_roll(frames, model) if frames[1:] else measure_scan(frames[0], model)
    content, models, blurring = model_toml(text, roll).encode(), roll.models, roll.blurring
    inputs = [*text.files, *(file for frame in frames for file in frame.files)]
    check_destinations([path], inputs)
    check_replaceable(path, overwrite or (path.is_file() and path.read_bytes() == content), lambda folder: False)
    picture = Picture(plot or path.with_suffix(".png"), path, inputs, overwrite)
    make_folder(path.parent)
    write_whole(path, content)
    picture.save(estimate_figure(roll.shown, models, blurring))
    described = [model.facts() for model in models]
    facts = {name: "; ".join(dict.fromkeys(each[name] for each in described)) for name in described[0]}
    facts["psf"] += f", FWHM {models[0].psf.fwhm:.2f} px"
    facts |= roll.facts
    data: dict[str, Any] = {"fwhm": models[0].psf.fwhm, "how": blurring and blurring.how}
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
