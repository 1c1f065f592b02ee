"""The commands `chart`, `fit` and `correct`."""

import re
from typing import Annotated, Any

from cyclopts import Parameter

from tilerestore.choices import ColourMode, GridChoice, Medium, Target
from tilerestore.cli.options import USUAL, Running
from tilerestore.cli.running import reporting, run_step, show, write
from tilerestore.errors import InputError


def chart(
    output: str,
    /,
    *,
    medium: Medium = "print",
    paper: str | None = None,
    dpi: float | None = None,
    size: str | None = None,
    channels: int = 3,
    seed: int = 0,
    running: Running = USUAL,
) -> None:
    """Draw a chart to print or display, and then capture.

    Print it on matte paper, so that it fills the area that you will scan, or show it at one screen pixel to a pixel.

    Parameters
    ----------
    output
        Where to write.
    medium
        `print` keeps within a printer's range, and tells `fit` not to learn the printer. `display` is an exact
        reference, for a projector or a screen.
    paper
        A2 to A6, letter, legal or tabloid. The chart fills it, but for margins of 10 mm.
    dpi
        The resolution of a print: 300 unless given. It is best near the capture's own.
    size
        WIDTHxHEIGHT in pixels, instead of a paper. With neither it is 4000x3000.
    channels
        3 for colour, or 1 for grey.
    seed
        The same seed and size give the same layout.
    """
    from tilerestore.correction.chart import USUAL_DPI, chart_job, paper_shape

    if paper and size:
        raise InputError("Give --paper or --size, and not both.")
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX\u00d7]\s*(\d+)\s*", size or "4000x3000")):
        raise InputError(f"The size must be WIDTHxHEIGHT, such as 4000x3000, not {size!r}.")
    shape = paper_shape(paper, USUAL_DPI if dpi is None else dpi) if paper else (int(match[2]), int(match[1]))
    write(chart_job(shape, seed, channels, medium, dpi), None, [output], running)


def fit(
    output: str,
    /,
    *,
    reference: list[str] | None = None,
    capture: list[str] | None = None,
    target: list[Target] | None = None,
    white: list[str] | None = None,
    dark: list[str] | None = None,
    colours: str | None = None,
    mirrored: bool = False,
    size: int | None = None,
    cell: int | None = None,
    separable: bool = False,
    register: Annotated[bool, Parameter(negative="--no-register")] = True,
    regularize: Annotated[bool, Parameter(negative="--no-regularize")] = True,
    stages: str = "auto",
    spatial_ndim: int = 2,
    report: str | None = None,
    workers: int | None = None,
    memory: str | None = None,
    scheduler: str = "threads",
    timeout: float = 600,
    overwrite: bool = False,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Learn to undo a camera, scanner or projector from its captures of a chart, targets or flat frames.

    Parameters
    ----------
    output
        The corrector to write, ending with .zarr.
    reference
        The chart's file. Repeat this and --capture for more pairs.
    capture
        The device's picture of each reference, and then of each target.
    target
        What a capture with no reference shows. Repeat it for a grid and a colour chart.
    white
        A capture of an even white. Repeat it for less noise.
    dark
        A capture with no light. Repeat it for less noise.
    colours
        A table of the colour chart's own L*, a* and b*, in 24 rows. By default the published values are used.
    mirrored
        Accept a capture that shows its reference as a mirror image.
    size
        A filter's taps along each axis. Chosen by validation if left out.
    cell
        The spacing of the local fits in pixels. Chosen by validation if left out.
    separable
        Fit one filter along each axis in turn.
    register
        Find the warp between each pair.
    regularize
        Use local fits only as far as they help on held-out data.
    stages
        `auto`, `none`, or some of `tone,flat,colour`.
    spatial_ndim
        1 for a line camera, 2 for images, 3 for volumes.
    report
        Also draw what was found to this .png file.
    workers
        The most threads to use.
    memory
        The most memory to use, such as 2GB.
    scheduler
        `threads`, `local`, `slurm`, or the address of a running Dask scheduler.
    timeout
        How many seconds a cluster may have no workers before the run fails.
    overwrite
        Replace another corrector, and the report.
    json
        Print the summary as JSON.
    quiet
        Print no progress and no summary.
    """
    import tilerestore as tr
    from tilerestore.correction import storage
    from tilerestore.io.formats import open_raster
    from tilerestore.io.identity import digest, file_identity
    from tilerestore.io.paths import as_path
    from tilerestore.tiling.running.clusters import Cluster
    from tilerestore.tiling.storing.destinations import check_destinations
    from tilerestore.tiling.storing.picture import Picture

    images: dict[str, Any] = {"references": reference, "captures": capture, "white": white, "dark": dark}
    images = {name: each or [] for name, each in images.items()}
    path, inputs = as_path(output), [as_path(name) for names in images.values() for name in names]
    check_destinations([path], inputs)
    named: Any = "auto" if stages == "auto" else [name for name in re.findall(r"\w+", stages) if name != "none"]
    settings: dict[str, Any] = {"size": size, "cell": cell, "separable": separable, "register": register}
    settings |= {"regularize": regularize, "stages": named, "spatial_ndim": spatial_ndim}
    settings |= {
        name: each for name, each in (("target", target), ("colours", colours), ("mirrored", mirrored)) if each
    }
    others = [
        len(images["white"]),
        len(images["dark"]),
        colours and as_path(colours).is_file() and file_identity(as_path(colours)),
    ]
    identities = [open_raster(each).identity() for each in inputs]
    fingerprint = digest([settings, len(images["references"]), identities, *(others if any(others) else ())])
    picture = Picture(report, path, [path, *inputs], overwrite) if report else None
    corrector = tr.Corrector.load(path) if storage.read_header(path) and not overwrite else None
    status = "already finished"
    if corrector is None or corrector.record.get("fingerprint") != fingerprint:
        storage.check_destination(path, overwrite)
        with reporting(quiet) as progress, Cluster(scheduler, workers, memory, timeout).connect() as limits:
            running: dict[str, Any] = {**limits, "progress": progress}
            corrector, status = tr.fit_corrector(**images, **settings, **running), "wrote"
        corrector.record.update(fingerprint=fingerprint, inputs=[each.name for each in inputs])
        corrector.save(path, overwrite=overwrite)
    if picture:
        from tilerestore.plots import corrector_figure

        picture.save(corrector_figure(corrector))
    if json or not quiet:
        show(
            {status: str(path)} | corrector.facts() | ({"drew": str(picture.path)} if picture else {}),
            {"status": status, "outputs": [str(path)]} | corrector.summary(),
            json,
        )


def correct(
    source: str,
    output: str,
    /,
    *,
    corrector: str,
    only: str | None = None,
    grid: GridChoice | None = None,
    colour: ColourMode = "correct",
    realign: bool = False,
    predistort: bool = False,
    preview: str | None = None,
    running: Running = USUAL,
) -> None:
    """Remove a device's blur, distortion, colour fringes, shading and colour errors in one pass.

    Parameters
    ----------
    source
        A scan with the frame and resolution of the chart's capture.
    output
        Where to write.
    corrector
        What `tilerestore fit` wrote.
    only
        Some of `geometry,shading,colour,sharpness`. The result is then on the capture's grid.
    grid
        `capture` keeps the frame, its resolution, depth, profile and dpi, and is the default for printed charts and
        targets. `reference` gives the chart's area and size, and for an exact reference its type too.
    colour
        `keep` sharpens and straightens, but leaves flat colours alone.
    realign
        The scan shows the reference's sheet, which has moved: find it again.
    predistort
        The source is what should be seen, at any size. Write what to send to the projector or printer.
    preview
        Also draw an overview, with full-size crops before and after, to this .png file.
    """
    from tilerestore.jobs.steps import Correct

    step = Correct(corrector=corrector, colour=colour, realign=realign, predistort=predistort, only=only, grid=grid)
    run_step(step, source, [output], running, preview)
