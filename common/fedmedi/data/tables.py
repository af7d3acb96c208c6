"""Tables as users save them: CSV, TSV, Excel or Parquet, compressed or not."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from python_calamine import CalamineError

from fedmedi.data.spelling import column_key
from fedmedi.errors import InputError, listing
from fedmedi.files import read_bytes, read_text, write_atomically

TEXT = (".csv", ".tsv", ".txt")
EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
FORMATS = (*TEXT, *EXCEL, ".parquet")
COMPRESSIONS = ("", ".gz", ".bz2", ".xz", ".zip")
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50
MAX_COLUMNS = 20_000

# What a spreadsheet would run as a formula: anything with such a start but a plain number.
_FORMULA_START = r"'*[=+\-@\t\r]"
_NUMBER = r"[+-]?\d*\.?\d+(?:[eE][+-]?\d+)?"
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median):?")


@dataclass(frozen=True)
class Table:
    source: str
    cells: pd.DataFrame
    """Indexed by the row number that the user sees. An empty cell is "" or null."""
    left_out: dict[str, int]
    separator: str | None = None

    def find(self, *names: str) -> str | None:
        """The header of the column that has one of these names, however it is spelt."""
        for name in names:
            headers = [h for h in self.cells.columns if column_key(h) == column_key(name)]
            if len(headers) > 1:
                raise InputError(
                    f"{self.source}: {len(headers)} columns are called {name!r}. "
                    "Rename or remove all but one."
                )
            if headers:
                return headers[0]
        return None

    def error(self, column: "pd.Series[str]", wrong: np.ndarray, problem: str) -> InputError:
        """An error at the first cell that is `wrong`; `problem` continues from its value."""
        first, count = int(wrong.argmax()), int(wrong.sum())
        others = f" ({count:,} rows in all)" if count > 1 else ""
        return InputError(
            f"{self.source}, row {column.index[first]}, column {column.name!r}{others}: "
            f"{str(column.iloc[first])[:60]!r} {problem}"
        )


def find_table(folder: Path, stem: str) -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Give the folder that holds {stem}.csv.")
    names = {stem + kind + packing for kind in FORMATS for packing in COMPRESSIONS}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if not found:
        raise InputError(f"{folder}: has no {stem}.csv (or .tsv, .xlsx, .parquet). Add it.")
    if len(found) > 1:
        raise InputError(f"{folder}: has {listing(p.name for p in found)}. Keep only one.")
    return found[0]


class _NoHeader(Exception):
    def __init__(self, first_row: Iterable[object]) -> None:
        super().__init__(listing((repr(str(cell)[:30]) for cell in first_row), 6))


def read_table(path: Path, key_column: str, advice: str) -> Table:
    """The header is the row that names `key_column`; `advice` is for when none does."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    try:
        if ".parquet" in suffixes:
            return from_frame(pd.read_parquet(io.BytesIO(read_bytes(path))), str(path))
        if suffixes.intersection(EXCEL):
            return _read_workbook(path, key_column)
        return _read_delimited(path, key_column)
    except _NoHeader as start:
        raise InputError(
            f"{path}: no header row has a column {key_column!r} (the table starts with {start}). "
            + advice
        ) from None
    except (pa.ArrowException, CalamineError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Export it again.") from None


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    frame = frame.reset_index(drop=frame.index.name is None or frame.index.name in frame.columns)
    return _tidy(source, frame.set_axis(range(1, len(frame) + 1)), frame.columns)


def check_output(path: Path, source: Path) -> None:
    """Refuse a place where results would replace or shadow patients."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"{path}: is no name for a CSV file. Give one that ends in .csv.")
    if path.stem.lower() == "patients" and (
        path.exists() or path.parent.resolve() == source.resolve()
    ):
        raise InputError(f"{path}: would replace a table of patients. Choose another name.")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file in which no text is a formula. `read_table` undoes the guard."""
    guarded = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            guarded.isetitem(position, _guard(column.astype("str")).array)
    header = list(_guard(pd.Series(frame.columns, dtype="str")))
    write_atomically(path, guarded.to_csv(index=False, header=header).encode())


def _guard(text: "pd.Series[str]") -> "pd.Series[str]":
    return text.mask(text.str.match(_FORMULA_START) & ~text.str.fullmatch(_NUMBER), "'" + text)


def _unguard(text: "pd.Series[str]") -> "pd.Series[str]":
    if not text.str.startswith("'").any():
        return text
    return text.str.replace(f"^'({_FORMULA_START})", r"\1", regex=True)


def _read_delimited(path: Path, key_column: str) -> Table:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path}: is empty. It needs a header row and a row for each patient.")
    rows = [row for separator in SEPARATORS for row in _top_rows(text, separator)]
    headers = [row for row in rows if _names(row.cells, key_column)]
    if not headers:
        raise _NoHeader(max(rows, key=lambda row: len(row.cells)).cells if rows else [text])
    header = max(headers, key=lambda row: len(row.cells))
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{path}: has more than the limit of {MAX_COLUMNS:,} columns.")
    body = text[header.end :].encode() or b"\n"
    del text
    cells = _parse_body(path, body, header.separator, len(header.cells), header.number)
    return _tidy(str(path), cells, header.cells, header.separator)


class _Row(NamedTuple):
    number: int
    cells: list[str]
    separator: str
    end: int


def _top_rows(text: str, separator: str) -> Iterator[_Row]:
    top = io.StringIO(text[: 2**22], newline="")
    rows = csv.reader(top, delimiter=separator, skipinitialspace=True)
    # With the wrong separator, a quote can run on past the limit for one cell.
    with suppress(csv.Error):
        for number, cells in enumerate(itertools.islice(rows, HEADER_SEARCH_ROWS), 1):
            yield _Row(number, cells, separator, top.tell())


def _parse_body(path: Path, body: bytes, separator: str, width: int, above: int) -> pd.DataFrame:
    uneven: list[pa.csv.InvalidRow] = []
    blank: list[int] = []

    def on_uneven_row(row: pa.csv.InvalidRow) -> str:
        if row.text.strip(separator + " \t\x1a"):
            uneven.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    names = [str(position) for position in range(width)]
    try:
        parsed = pa.csv.read_csv(
            pa.BufferReader(body),
            # Row numbers are known only without threads.
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pa.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven_row,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        if not uneven:
            raise
        raise InputError(
            f"{path}, row {above + uneven[0].number}: has {uneven[0].actual_columns} cells, and "
            f"the header has {width}. Give each row every cell, put quotes around a value that "
            f"contains {separator!r}, and remove notes and totals."
        ) from None
    numbers = np.arange(1, parsed.num_rows + len(blank) + 1)
    cells: pd.DataFrame = parsed.to_pandas().set_axis(above + np.setdiff1d(numbers, blank))
    return cells.reindex(above + numbers) if blank else cells


def _read_workbook(path: Path, key_column: str) -> Table:
    content = io.BytesIO(read_bytes(path))
    sheets = pd.read_excel(
        content, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    found = {}
    for name, sheet in sheets.items():
        top = sheet.head(HEADER_SEARCH_ROWS).to_numpy().tolist()
        rows = [number for number, cells in enumerate(top) if _names(cells, key_column)]
        if rows:
            found[name] = sheet.set_axis(sheet.index + 1).iloc[rows[0] :]
    if not found:
        raise _NoHeader(next(iter(sheets.values())).head(1).to_numpy().ravel())
    if len(found) > 1:
        raise InputError(f"{path}: the sheets {listing(found)} each hold a table. Keep only one.")
    [sheet] = found.values()
    return _tidy(str(path), sheet.iloc[1:], sheet.iloc[0])


def _names(cells: Iterable[object], column: str) -> bool:
    return any(column_key(str(cell)) == column_key(column) for cell in cells)


def _tidy(
    source: str, cells: pd.DataFrame, header: Iterable[object], separator: str | None = None
) -> Table:
    cells = cells.copy(deep=False)
    filled = np.zeros(len(cells), dtype=bool)
    for position, (_, column) in enumerate(cells.items()):
        if isinstance(column.dtype, pd.StringDtype):
            column = _unguard(column.fillna("").str.strip().str.rstrip("\0"))
            cells.isetitem(position, column.array)
        if not filled.all():
            filled |= (column.notna() & (column.astype("str").str.strip() != "")).to_numpy()
    left_out = {"empty rows": int((~filled).sum()), "rows of totals": 0}
    for last in np.flatnonzero(filled)[::-1]:
        if not _TOTAL.fullmatch(str(cells.iloc[last, 0]).strip()):
            break
        filled[last] = False
        left_out["rows of totals"] += 1
    if not filled.any():
        raise InputError(f"{source}: has no rows below its header. Add a row for each patient.")
    names = _unguard(pd.Series([str(name).strip() for name in header], dtype="str"))
    return Table(source, cells.set_axis(names, axis=1)[filled], left_out, separator)
