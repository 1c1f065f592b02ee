"""The public face of tiling: run a job as its container asks, and open and save images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from tilerestore.errors import InputError
from tilerestore.io.formats import open_raster
from tilerestore.io.paths import PathLike
from tilerestore.tiling.containers import Image, ImageLike, as_image, labelled
from tilerestore.tiling.copying import OneOutput, copy_job
from tilerestore.tiling.graph import GraphRaster
from tilerestore.tiling.in_memory import fill
from tilerestore.tiling.operation import Job
from tilerestore.tiling.options import RunOptions, check_options
from tilerestore.tiling.plan import make_plan, timed
from tilerestore.tiling.running.memory import machine_memory
from tilerestore.tiling.running.progress import shown
from tilerestore.tiling.running.schedulers import active_client


def run(job: Job, image: Image, outputs: Sequence[PathLike], options: RunOptions) -> Any:
    """Store the results if `outputs` are named; otherwise return them as lazily as the image came."""
    check_options(options, stored=bool(outputs))
    if outputs:
        from tilerestore.tiling.storing.stored import store

        stored = store(job, outputs, options)
        if options.get("dry_run"):
            return stored.plan
        results = [open_image(path) for path in stored.paths]
    else:
        plan = make_plan(job, options)
        if options.get("dry_run"):
            return timed(job, plan)
        if image.lazy or active_client():
            import dask

            from tilerestore.tiling.lazy import lazy_outputs

            arrays: Sequence[Any] = lazy_outputs(job, plan)
            arrays = arrays if image.lazy else dask.compute(*arrays)
        else:
            arrays = [image.empty(layout) for layout in job.outputs]
            with shown(options.get("progress")) as progress:
                fill(job, plan, arrays, progress)
        results = [image.wrap(pixels, layout, job.regrids) for pixels, layout in zip(arrays, job.outputs)]
    return results[0] if len(results) == 1 else tuple(results)


def open_image(path: PathLike) -> Any:
    """Open an image file lazily.

    Returns
    -------
    xarray.DataArray
        Backed by Dask, with dims ``(..., "c", "y", "x")`` and no "c" if grey. Its attrs hold the file's metadata.
    """
    from tilerestore.tiling.lazy import lazy_pixels

    raster = open_raster(path)
    return labelled(lazy_pixels(raster), raster.layout)


def save_image(
    image: ImageLike, path: PathLike, *, channel_axis: int | str | None = None, **options: Unpack[RunOptions]
) -> Any:
    """Write an image tile by tile, in the format that its name gives, and return it as `open_image` does.

    The file appears only when it is whole. The same call again resumes an unfinished one.

    Parameters
    ----------
    image
        A NumPy or Dask array, a DataArray, or the path of a file to convert.
    path
        Where to write.
    channel_axis
        The axis of an unlabelled array that holds channels.
    **options
        See `RunOptions`. Values keep their type unless `dtype` is given.
    """
    source = as_image(image, channel_axis)
    return run(_saving_job(source), source, [path], options)


def _saving_job(image: Image) -> Job:
    """Return the job behind an untouched lazy result, since running that file to file keeps memory flat."""
    raster = image.raster
    job, output = (raster.root.origin if isinstance(raster.root, GraphRaster) else None) or (None, 0)
    if job is None or not raster.dims == raster.root.dims == job.outputs[output].dims:
        if (
            isinstance(raster.root, GraphRaster)
            and raster.root.holds_a_scan
            and raster.layout.nbytes > machine_memory() / 4
        ):
            raise InputError(
                "This lazy array was computed from a restore, and could outgrow memory while it is saved. "
                "Give restore out=, and do the rest on the stored image that it returns."
            )
        return copy_job(raster)
    if len(job.outputs) > 1:
        job = replace(job, operation=OneOutput(job, output), settings=job.settings | {"output": output})
    return replace(job, outputs=[raster.layout])
