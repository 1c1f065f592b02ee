"""The commands `restore` and `degrade`."""

from typing import Literal

from tilerestore.cli.options import USUAL, Noise, Psf, Running, Saturation, Sensor
from tilerestore.cli.running import write


def restore(
    source: str,
    output: str,
    /,
    *,
    psf: Psf,
    sensor: Sensor = "auto",
    noise: Noise = "auto",
    saturation: Saturation = "auto",
    method: Literal["particle", "iterative", "wiener", "bootstrap"] = "particle",
    particles: int | None = None,
    domain: Literal["input", "exposure"] = "input",
    std: str | None = None,
    exclude: str | None = None,
    seed: int = 0,
    running: Running = USUAL,
) -> None:
    """Undo a scan's blur, sensor curve and noise.

    Parameters
    ----------
    source
        The scan.
    output
        Where to write. The name gives the format: .zarr or .tif.
    method
        `particle` is the best and gives error bars; `iterative` is faster; the other two are the paper's.
    particles
        How many: 16 for `particle` and 200 for `bootstrap` unless given.
    domain
        `input` keeps the scan's encoding; `exposure` is linear light.
    std
        Also write each pixel's standard deviation to this file.
    exclude
        An image that is not zero at the pixels to ignore and fill in, such as dust.
    seed
        Fixes the particles' random numbers.
    """
    from tilerestore.jobs.model_text import model_files, read_model
    from tilerestore.restoration.api import restore_job
    from tilerestore.tiling.containers import as_image

    image = as_image(source)
    model = read_model(image.raster.layout, psf, sensor, noise, saturation)
    job = restore_job(image, model, method, particles, None, domain, std is not None, exclude, seed)
    job.other_inputs = model_files(psf, sensor)
    write(job, [output, std] if std else [output], running, image.raster.dtype if domain == "input" else None)


def degrade(
    source: str,
    output: str,
    /,
    *,
    psf: Psf,
    sensor: Sensor = "linear",
    noise: Noise = "0",
    saturation: Saturation = "auto",
    seed: int = 0,
    running: Running = USUAL,
) -> None:
    """Blur a picture, send it through a sensor curve and add noise.

    Parameters
    ----------
    source
        The picture, whose values are taken as exposure.
    output
        Where to write.
    seed
        Fixes the noise.
    """
    from tilerestore.jobs.model_text import model_files, read_model
    from tilerestore.simulation.degrade import degrade_job
    from tilerestore.tiling.containers import as_image

    image = as_image(source)
    model = read_model(image.raster.layout, psf, sensor, noise, saturation)
    job = degrade_job(image, model, seed)
    job.other_inputs = model_files(psf, sensor)
    write(job, [output], running, image.raster.dtype)
