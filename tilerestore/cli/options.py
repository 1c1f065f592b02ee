"""The options that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

_MODEL = Group("Model", sort_key=1, help="Give an option once, or once for each channel.")
_RUNNING = Group("Running", sort_key=2)


def _part(help: str) -> Parameter:
    return Parameter(group=_MODEL, help=help, show_default=False, json_list=False)


Psf = Annotated[
    Sequence[str],
    _part("The blur: `sigma:1.2` or `fwhm:2.8` for a Gaussian in pixels, or a file with a PSF or a grid of them."),
]
Sensor = Annotated[
    Sequence[str],
    _part(
        "The curve: `linear`, `srgb`, `gamma:2.2`, `film:ALPHA,BETA`, or `FILE.csv[:COLUMN]`. "
        "`auto`, the default for a scan, is sRGB for a JPEG or a file tagged as sRGB, and linear otherwise."
    ),
]
Noise = Annotated[
    Sequence[str],
    _part(
        "A standard deviation in the file's units, `poisson:GAIN,STD`, `multiplicative:FRACTION,STD`, "
        "`outliers:STD,SHARE` for dust and hot pixels, or `auto`, the default for a scan."
    ),
]
Saturation = Annotated[
    Sequence[str], _part("The value of a full pixel, `none`, or `auto`, the default: the top of the bit depth.")
]
AUTO = ("auto",)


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
    scheduler
        `threads`, `local` for processes on this machine, `slurm`, or the address of a running Dask scheduler.
    timeout
        How many seconds a cluster may have no workers before the run fails.
    region
        X,Y,WIDTH,HEIGHT: write only this part of the output, to try settings on a huge scan.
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
    scheduler: str = "threads"
    timeout: float = 600
    region: str | None = None
    dtype: str | None = None
    overwrite: bool = False
    dry_run: bool = False
    json: bool = False
    quiet: bool = False


USUAL = Running()
