"""A drawing that goes beside an output, under the same rules: whole or absent, and over nothing unasked."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilerestore.errors import InputError
from tilerestore.io.paths import PathLike, as_path, make_folder, write_whole
from tilerestore.tiling.staging import check_destinations, check_replaceable

_MARK = "tilerestore drawing"


class Picture:
    """Checks its destination when it is made, so that a refusal comes before the work. Our own drawings are redrawn."""

    def __init__(self, name: PathLike, others: Sequence[Path], overwrite: bool) -> None:
        self.path = as_path(name)
        if self.path.suffix.lower() != ".png":
            raise InputError(f"A picture is drawn as PNG, so {self.path} must end with .png.")
        check_destinations([self.path], others)
        check_replaceable(self.path, overwrite or self._is_ours(), lambda folder: False)

    def _is_ours(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return _MARK.encode() in file.read(256)

    def save(self, figure: Any) -> None:
        content = io.BytesIO()
        figure.savefig(content, format="png", metadata={"Software": _MARK})
        make_folder(self.path.parent)
        write_whole(self.path, content.getvalue())
