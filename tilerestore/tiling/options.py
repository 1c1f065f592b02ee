"""The options that every tiled function shares."""

from typing import TypedDict

from numpy.typing import DTypeLike

from tilerestore.errors import InputError
from tilerestore.tiling.running.progress import Progress


class RunOptions(TypedDict, total=False):
    """How a job runs. Only `dtype` changes its pixels.

    Attributes
    ----------
    tile
        The side of a task's tile in pixels, rounded up to whole blocks.
    workers
        The most threads to use. By default, the cores that the process is allowed.
    memory
        The most memory to plan for, in bytes or as text such as "4GB".
    progress
        True for a bar, or a function to call with a stage's name, its finished tasks and its total.
    dry_run
        Return the `Plan` instead of running it.
    dtype
        The type of a stored output. Integers are rounded and clipped, and the clipped pixels are counted.
    overwrite
        Replace an image, or drop an unfinished run, that other settings or another input made.
    """

    tile: int | None
    workers: int | None
    memory: int | str | None
    progress: Progress | bool | None
    dry_run: bool
    dtype: DTypeLike | None
    overwrite: bool


def check_options(options: RunOptions, stored: bool) -> None:
    if unknown := sorted(set(options) - set(RunOptions.__annotations__)):
        raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
    if not stored and (options.get("dtype") is not None or options.get("overwrite")):
        raise InputError("dtype and overwrite apply to stored outputs. Give out= too, or leave them out.")
