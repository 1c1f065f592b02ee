"""A drawing that goes beside an output, under the same rules: whole or absent, and over nothing unasked."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilerestore.errors import InputError
from tilerestore.io.identity import digest
from tilerestore.io.paths import PathLike, as_path, make_folder, write_whole
from tilerestore.tiling.storing.destinations import check_destinations, check_replaceable


class Picture:
    """Checks its destination when made, so that a refusal comes before the work. It redraws only its own `subject`."""

    def __init__(self, name: PathLike, subject: Path, others: Sequence[Path], overwrite: bool) -> None:
        self._mark = f"tilerestore drawing {digest(subject.name)}"
        self.path = as_path(name)
        if self.path.suffix.lower() != ".png":
            raise InputError(f"A picture is drawn as PNG, so {self.path} must end with .png.")
        check_destinations([self.path], others)
        check_replaceable(self.path, overwrite or self._is_ours(), lambda folder: False)

    def _is_ours(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return self._mark.encode() in file.read(256)

    def save(self, figure: Any) -> None:
        content = io.BytesIO()
        figure.savefig(content, format="png", metadata={"Software": self._mark})
        make_folder(self.path.parent)
        write_whole(self.path, content.getvalue())
