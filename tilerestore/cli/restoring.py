"""The commands `restore` and `degrade`."""

from pathlib import Path
from typing import Any, Literal

from tilerestore.cli.options import AUTO, USUAL, Noise, Psf, Running, Saturation, Sensor
from tilerestore.cli.running import write


def restore(
    source: str,
    output: str,
    /,
    *,
    psf: Psf,
    sensor: Sensor = AUTO,
    noise: Noise = AUTO,
    saturation: Saturation = AUTO,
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
        Where to write. The name gives the format: .zarr, .tif, .fits, .png or .jpg.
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
    from tilerestore.io.paths import as_path
    from tilerestore.jobs.steps import Restore

    model: dict[str, Any] = {"psf": psf, "sensor": sensor, "noise": noise, "saturation": saturation}
    step = Restore(**model, method=method, particles=particles, domain=domain, exclude=exclude, seed=seed)
    write(*step.plan(as_path(source), None, Path(), std is not None), [output, std] if std else [output], running)


def degrade(
    source: str,
    output: str,
    /,
    *,
    psf: Psf,
    sensor: Sensor = ("linear",),
    noise: Noise = ("0",),
    saturation: Saturation = AUTO,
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
    from tilerestore.jobs.model_text import ModelText
    from tilerestore.simulation.degrade import degrade_job
    from tilerestore.tiling.containers import as_image

    image = as_image(source)
    text = ModelText(psf, sensor, noise, saturation)
    model = text.read(image.raster.layout)
    job = degrade_job(image, model, seed)
    job.other_inputs = text.files
    write(job, image.raster.dtype, [output], running)
