"""Reads and checks a job file. docs/job-files.md describes the format."""

from __future__ import annotations

import itertools
import string
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from tilerestore.errors import InputError
from tilerestore.jobs.steps import Convert, Correct, Restore, Step
from tilerestore.jobs.toml_files import checked, read_toml
from tilerestore.tiling.running.clusters import Cluster

_STEPS: dict[str, type[Step]] = {"convert": Convert, "correct": Correct, "restore": Restore}
_PLACES = ("stem", "name", "parent")


@dataclass(frozen=True, kw_only=True)
class Outline:
    """A job file's top-level keys."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    version: Literal[1, 2] = 2
    inputs: str | list[str]
    output: str
    std: str | None = None
    samples: str | None = None
    report: str | None = None
    dtype: str | None = None
    rescale: bool = False
    tile: int | None = None
    overwrite: bool = False
    settle: float = 60
    steps: list[dict[str, Any]]
    cluster: dict[str, Any] = field(default_factory=dict)

    @property
    def patterns(self) -> list[str]:
        return [each for each in (self.output, self.std, self.samples) if each]


@dataclass(frozen=True)
class JobFile:
    """A checked job file. Its paths count from its own folder."""

    path: Path
    outline: Outline
    steps: list[Step]
    cluster: Cluster


def read_job(path: Path) -> JobFile:
    outline = checked(Outline, read_toml(path), str(path))
    steps = []
    for number, table in enumerate(outline.steps, 1):
        if (kind := str(table.get("do"))) not in _STEPS:
            raise InputError(
                f"Step {number} of {path} needs `do` to be one of {', '.join(_STEPS)}, not {table.get('do')!r}."
            )
        steps.append(checked(_STEPS[kind], table, f"Step {number} of {path}"))
    if not steps or (outline.patterns[1:] and not isinstance(steps[-1], Restore)):
        raise InputError(f"{path} needs at least one [[steps]] table, and `std` or `samples` needs a restore last.")
    for pattern in outline.patterns:
        try:
            places = {place for _, place, *_ in string.Formatter().parse(pattern) if place is not None}
        except ValueError:
            places = {pattern}
        if not places <= set(_PLACES):
            raise InputError(f"The pattern {pattern!r} in {path} may hold only {{stem}}, {{name}} and {{parent}}.")
    return JobFile(path, outline, _in_order(steps), checked(Cluster, outline.cluster, f"[cluster] in {path}"))


def _in_order(steps: list[Step]) -> list[Step]:
    """A corrector's PSF is the capture's. So a restore with it comes first, and the corrector then does not sharpen."""
    for correct, restore in itertools.product(steps, steps):
        if (
            isinstance(correct, Correct)
            and isinstance(restore, Restore)
            and Path(str(restore.psf)) == Path(correct.corrector)
        ):
            unsharpened = replace(correct, only=correct.only or "geometry,shading,colour")
            first, last = sorted(map(steps.index, (correct, restore)))
            return [*steps[:first], restore, unsharpened, *steps[first + 1 : last], *steps[last + 1 :]]
    return steps
