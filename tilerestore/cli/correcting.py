"""The commands `chart`, `fit` and `correct`."""

import re
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tilerestore.choices import ColourMode
from tilerestore.cli.options import USUAL, Running
from tilerestore.cli.running import reporting, show, write
from tilerestore.errors import InputError


def chart(
    output: str, /, *, size: str = "4000x3000", channels: int = 3, seed: int = 0, running: Running = USUAL
) -> None:
    """Draw a chart to print or display, and then capture.

    Print it on matte paper, scaled to fill the area that you will scan, or show it at one screen pixel to a pixel.

    Parameters
    ----------
    output
        Where to write.
    size
        WIDTHxHEIGHT in pixels. Corrected scans get this size, so match the pixels that the chart will cover.
    channels
        3 for colour, or 1 for grey.
    seed
        The same seed gives the same chart.
    """
    from tilerestore.correction.chart import chart_job

    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX\u00d7]\s*(\d+)\s*", size)):
        raise InputError(f"The size must be WIDTHxHEIGHT, such as 4000x3000, not {size!r}.")
    write(chart_job((int(match[2]), int(match[1])), seed, channels), None, [output], running)


def fit(
    output: str,
    /,
    *,
    reference: list[str],
    capture: list[str],
    size: int | None = None,
    cell: int | None = None,
    separable: bool = False,
    register: Annotated[bool, Parameter(negative="--no-register")] = True,
    regularize: Annotated[bool, Parameter(negative="--no-regularize")] = True,
    stages: str = "auto",
    spatial_ndim: int = 2,
    report: str | None = None,
    overwrite: bool = False,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Learn to undo a camera, scanner or projector from its capture of a chart.

    Parameters
    ----------
    output
        The corrector to write, ending with .zarr.
    reference
        The chart's file. Repeat this and --capture for more pairs.
    capture
        The device's picture of it.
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
        Also draw the held-out scores and their maps to this .png file.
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
    from tilerestore.io.identity import digest
    from tilerestore.io.paths import as_path
    from tilerestore.tiling.picture import Picture
    from tilerestore.tiling.staging import check_destinations

    path, inputs = as_path(output), [as_path(name) for name in (*reference, *capture)]
    check_destinations([path], inputs)
    named: Any = "auto" if stages == "auto" else [name for name in re.findall(r"\w+", stages) if name != "none"]
    settings: dict[str, Any] = {"size": size, "cell": cell, "separable": separable, "register": register}
    settings |= {"regularize": regularize, "stages": named, "spatial_ndim": spatial_ndim}
    fingerprint = digest([settings, len(reference), [open_raster(each).identity() for each in inputs]])
    picture = Picture(report, path, [path, *inputs], overwrite) if report else None
    corrector = tr.Corrector.load(path) if storage.read_header(path) and not overwrite else None
    status = "already finished"
    if corrector is None or corrector.record.get("fingerprint") != fingerprint:
        storage.check_destination(path, overwrite)
        with reporting(quiet) as progress:
            corrector, status = (
                tr.fit_corrector(references=reference, captures=capture, progress=progress, **settings),
                "wrote",
            )
        corrector.record.update(fingerprint=fingerprint, inputs=list(map(str, inputs)))
        corrector.save(path, overwrite=overwrite)
    if picture:
        picture.save(corrector.report.plot())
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
        Where to write. It has the chart's size and type.
    corrector
        What `tilerestore fit` wrote.
    colour
        `keep` sharpens and straightens, but leaves flat colours alone.
    realign
        The scan shows the reference's sheet, which has moved: find it again.
    predistort
        The source is what should be seen. Write what to send to the projector or printer.
    preview
        Also draw an overview, with full-size crops before and after, to this .png file.
    """
    from tilerestore.io.paths import as_path
    from tilerestore.jobs.steps import Correct

    step = Correct(corrector=corrector, colour=colour, realign=realign, predistort=predistort)
    write(*step.plan(as_path(source), None, Path()), [output], running, preview)
