"""The options that several commands share."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

_MODEL, _RUNNING = Group("Model", sort_key=1), Group("Running", sort_key=2)

Psf = Annotated[
    str,
    Parameter(
        group=_MODEL, help="The blur: `sigma:1.2` or `fwhm:2.8` for a Gaussian, in pixels, or an image of the PSF."
    ),
]
Sensor = Annotated[
    str,
    Parameter(
        group=_MODEL,
        help="The curve: `linear`, `srgb`, `gamma:2.2` or `film:ALPHA,BETA`. "
        "`auto` is sRGB for a JPEG or a file tagged as sRGB, and linear otherwise.",
    ),
]
Noise = Annotated[str, Parameter(group=_MODEL, help="The noise's standard deviation in the file's units, or `auto`.")]
Saturation = Annotated[
    str, Parameter(group=_MODEL, help="The value of a full pixel, `none`, or `auto` for the top of the bit depth.")
]


@Parameter(name="*", group=_RUNNING)
@dataclass(frozen=True, kw_only=True)
class Running:
    """How a command that writes an image runs.

    Parameters
    ----------
    tile
        The side of a task's tile in pixels. It changes speed and memory, never the result.
    workers
        The most threads to use. By default, the cores that this process is allowed.
    memory
        The most memory to use, such as 4GB. A job that cannot fit is refused.
    dtype
        The output's type, such as uint16 or float32. By default it is the input's, or float32 for other units.
    overwrite
        Replace an output, or drop an unfinished run, that other settings or another input made.
    dry_run
        Print the tasks, memory, output size and estimated time, and write nothing.
    json
        Print the summary as JSON.
    quiet
        Print no progress and no summary.
    """

    tile: int | None = None
    workers: int | None = None
    memory: str | None = None
    dtype: str | None = None
    overwrite: bool = False
    dry_run: bool = False
    json: bool = False
    quiet: bool = False


USUAL = Running()
