"""The options that several commands share."""

from dataclasses import dataclass

from cyclopts import Group, Parameter

from tilerestore.restoration.settings import RestoreSettings

_MODEL = Group("Model", sort_key=1, help="Give an option once, or once for each channel.")
_RUNNING = Group("Running", sort_key=2)


@Parameter(name="*", group=_MODEL, json_list=False)
@dataclass(frozen=True, kw_only=True)
class Model:
    """What happened to a picture.

    Parameters
    ----------
    psf
        The blur, in pixels: `sigma:1.2` or `fwhm:2.8` for a Gaussian, `disc:RADIUS`, `moffat:FWHM,BETA`,
        `motion:LENGTH,DEGREES`, a file with a PSF or a grid of them, or `none`. For a scan the default is `auto`.
    sensor
        The curve: `linear`, `srgb`, `gamma:2.2`, `film:ALPHA,BETA` or `FILE.csv[:COLUMN]`. For a scan the default is
        `auto`: the curve of the file's ICC profile, sRGB for an untagged JPEG, and linear otherwise.
    noise
        A standard deviation in the file's units, `poisson:GAIN,STD`, `multiplicative:FRACTION,STD`,
        `grain:STD,SIGMA`, or `outliers:STD,SHARE` for dust and hot pixels. For a scan the default is `auto`.
    saturation
        The value of a full pixel, `none`, or `soft:VALUE` for a plate. The default is the top of the bit depth.
    film
        The scan is of film, with this curve: `gamma:0.6` for a negative, `slide:1.6` for a slide, or
        `FILE.csv[:COLUMN]` of log exposure and density.
    film_base
        The colour of clear film: `R,G,B`, one grey value, or `region:X,Y,WIDTH,HEIGHT`. By default it is found.
    monochrome
        Whether the film is black and white: `auto`, `yes` or `no`.
    tolerance
        How far, as a fraction, the PSF and the noise may be from the truth. The default is 0.2, or an estimate's own.
        Give 0 only for simulations and fine measurements.
    """

    psf: list[str] | None = None
    sensor: list[str] | None = None
    noise: list[str] | None = None
    saturation: list[str] | None = None
    film: list[str] | None = None
    film_base: list[str] | None = None
    monochrome: str | None = None
    tolerance: list[str] | None = None


UNSTATED = Model()


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Restoring(RestoreSettings):
    """`RestoreSettings`, in the types that can be typed."""

    white_balance: str = "auto"
    frame: str = "auto"


PLAIN = Restoring()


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
        Values are kept, so those that do not fit are clipped.
    rescale
        Stretch the values to --dtype's range, as for an 8-bit copy of a 16-bit scan. Floats run from 0 to 1.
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
    rescale: bool = False
    overwrite: bool = False
    dry_run: bool = False
    json: bool = False
    quiet: bool = False


USUAL = Running()
