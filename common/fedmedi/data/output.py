"""CSV files that we write, in which users' text stays text."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fedmedi.errors import InputError
from fedmedi.files import write_atomically

_SITE_TABLES = (
    *("patients", "fundus", "labs", "notes", "visits"),
    *("medications", "allergies", "interactions", "formulary"),
)
# What a spreadsheet would run as a formula: anything with such a start but a plain number.
_FORMULA_START = r"'*[=+\-@\t\r]"
_NUMBER = r"[+-]?\d*\.?\d+(?:[eE][+-]?\d+)?"


def check_output(path: Path, source: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a place where results would replace or shadow patients."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"{path}: is no name for a CSV file. Give one that ends in .csv.")
    if path.stem.lower() in _SITE_TABLES and (
        path.exists() or path.parent.resolve() == source.resolve()
    ):
        raise InputError(f"{path}: would replace a table of patients. Choose another name.")
    if any(own and path.resolve().is_relative_to(own.resolve()) for own in inputs):
        raise InputError(f"{path}: is also given for something else. Choose another name.")
    if path.resolve().is_relative_to(source.resolve() / "cgm"):
        raise InputError(f"{path}: would lie among the CGM exports. Choose another place.")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file in which no text is a formula. `read_table` undoes the guard."""
    write_chunks([frame], path)


def write_chunks(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """As `write_table`, for a table that comes in pieces with the same columns."""
    write_atomically(path, (_as_csv(own, number == 0) for number, own in enumerate(frames)))


def _as_csv(frame: pd.DataFrame, with_header: bool) -> bytes:
    guarded = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            guarded.isetitem(position, _guard(column.astype("str")).array)
    header = list(_guard(pd.Series(frame.columns, dtype="str")))
    return guarded.to_csv(index=False, header=with_header and header).encode()


def _guard(text: "pd.Series[str]") -> "pd.Series[str]":
    return text.mask(text.str.match(_FORMULA_START) & ~text.str.fullmatch(_NUMBER), "'" + text)


def unguard(text: "pd.Series[str]") -> "pd.Series[str]":
    if not text.str.startswith("'").any():
        return text
    return text.str.replace(f"^'({_FORMULA_START})", r"\1", regex=True)
