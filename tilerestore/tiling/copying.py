"""The operations that only move pixels: a copy, and one output of several."""

from tilerestore.io.raster import Raster
from tilerestore.tiling.operation import Arrays, Job, State, TileOperation, Wrapper, plane_block
from tilerestore.window import Window

_SIDE = 256
_WIDEST_UNIT = 2048


def needs_retiling(job: Job, source: Raster) -> bool:
    """Tell whether the job's tiles would decode the same wide pieces of `source` again and again."""
    return len(source.shape) > 1 and max(source.unit[-2:]) > _WIDEST_UNIT and not isinstance(job.operation, Copy)


class Copy(TileOperation):
    """Copies an image in tiles that decode each of its pieces about once."""

    def __init__(self, source: Raster, name: str) -> None:
        self.name = name
        spatial = min(len(source.shape), 2)
        sides = [-(-unit // _SIDE) * _SIDE for unit in source.unit[-spatial:]]
        self.block = (*plane_block(source.layout, _SIDE, spatial)[:-spatial], *sides)
        self.usual_tile = max(2048**2 // max(*sides, 2048) // _SIDE * _SIDE, _SIDE)

    def needs(self, window: Window) -> list[Window]:
        return [window]

    def compute(self, window: Window, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = inputs[0]


def copy_job(source: Raster, name: str = "convert") -> Job:
    return Job(Copy(source, name), [source], [source.layout])


class OneOutput(Wrapper):
    """A job's operation, with all but one of its outputs thrown away."""

    def __init__(self, job: Job, output: int) -> None:
        super().__init__(job)
        self._output = output

    def step(self, window: Window, inputs: Arrays, outputs: Arrays, state: State) -> State:
        every = self.blank_outputs(window)
        every[self._output] = outputs[0]
        return self.inner.step(window, inputs, every, state)
