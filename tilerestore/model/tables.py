"""Reads a table of numbers from text, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilerestore.errors import InputError

LARGEST = 2**22
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_FAILED = re.compile(r"#[A-Z/0]+[!?]|#{3,}|Err:\d+")  # What a spreadsheet shows for a formula that failed.
_UNIT = re.compile(
    r"[(\[].*[)\]]|(log\S* ?)?\(?(lu?x.{0,2}s\w*|mj/cm2|density|od|d|du|adu|dn|counts?|a\.?u\.?|ev|stops|%|-|1)?\)?",
    re.I,
)
_MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null")


class Table(NamedTuple):
    """The columns' names, which are empty if there is no header, and the values, which are NaN in empty cells."""

    names: list[str]
    values: np.ndarray


def read_table(path: Path) -> Table:
    """Read the one block of numbers in a file. Titles above it, notes below it and empty rows are passed over."""
    try:
        if path.stat().st_size > LARGEST:
            raise InputError(f"{path} is over {LARGEST >> 20} MB, which is too large for a curve or a PSF.")
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    lines = {n: line for n, line in enumerate(text.splitlines(), 1) if line.strip(' \t;,|"\xa0')}
    splits = [_without_remarks({n: _cells(line, separator) for n, line in lines.items()}) for separator in _SEPARATORS]
    rows = max(splits, key=lambda split: sum(_count_numbers(cells) > 1 for cells in split.values()))
    numeric = [n for n, cells in rows.items() if _count_numbers(cells) > 1]
    if not numeric:
        raise InputError(f"{path} has no rows of two or more numbers.")
    above = [n for n in rows if n < numeric[0] and len(rows[n]) > 1]
    below = [n for n in rows if n > numeric[-1]]
    for n in (n for n in rows if numeric[0] < n < numeric[-1] or n in above[-1:] + below[:1]):
        first = next((cell for cell in rows[n] if cell), "#")
        inside = numeric[0] < n < numeric[-1] and not first.startswith("#")
        mistyped = re.search(r"\d[.,]\d", first) and len(rows[n]) == len(rows[numeric[0]]) and _is_number(rows[n][-1])
        failed = any(_FAILED.fullmatch(cell) for cell in rows[n]) and any(map(_is_number, rows[n]))
        # A header or note has no number first. A row that has is data with a typing error.
        if not _count_numbers(rows[n]) and (inside or _is_number(first) or mistyped or failed):
            raise InputError(f"Line {n} of {path} is not all numbers: {lines[n].strip()[:60]!r}. Correct or remove it.")
    width = max(len(rows[n]) for n in numeric)
    if len({len(rows[n]) for n in numeric}) > 1 and rows is splits[-1]:
        raise InputError(
            f"The rows of {path} differ in length, and spaces cannot show which cells are empty. Use commas."
        )
    values = np.array([[_value(cell) for cell in rows[n]] + [math.nan] * (width - len(rows[n])) for n in numeric])
    headers = [rows[n] for n in above if len(rows[n]) >= width - 1][-2:]  # A row of units may lie under the names.
    header = next((cells for cells in headers[::-1] if not all(map(_UNIT.fullmatch, cells))), (headers or [[]])[0])
    names, used = (header + [""] * width)[:width], ~np.isnan(values).all(0)
    return Table([name.lstrip("# ") for name, keep in zip(names, used) if keep], values[:, used])


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]


def _without_remarks(rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """Blank the columns that hold words beside the numbers, and never a digit first."""
    data = [cells for cells in rows.values() if sum(map(_is_number, cells)) > 1]
    numbers = {k for cells in data for k, cell in enumerate(cells) if re.match(r"\W*\d", cell) or _FAILED.match(cell)}
    remarks = {k for cells in data for k in range(len(cells))} - numbers if len(data) > 2 else set()
    return {n: ["" if k in remarks else cell for k, cell in enumerate(cells)] for n, cells in rows.items()}


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.lower()) is not None and not cell.endswith(",")


def _count_numbers(cells: list[str]) -> int:
    """Count a row's numbers, or return 0 if it holds anything else."""
    filled = [cell for cell in cells if cell.lower() not in _MISSING]
    return len(filled) if all(map(_is_number, filled)) else 0


def _value(cell: str) -> float:
    return float(cell.replace(",", ".")) if _is_number(cell) else math.nan
