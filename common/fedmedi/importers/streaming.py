"""A publisher's large table, piece by piece, so that memory does not grow with it."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fedmedi.data.spelling import column_key
from fedmedi.data.tables import SEPARATORS
from fedmedi.errors import InputError, listing
from fedmedi.files import UNREADABLE, unpacked, visible_files

PIECE_BYTES = 2**24
_MAX_HEADER_BYTES = 2**16
_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet"}


def table_file(source: Path, name: str, required: bool = True) -> Path | None:
    """The table of this name, at any depth, in any letter case, and compressed or not."""
    if not source.is_dir():
        raise InputError(f"{source}: is no folder. Give the folder with the tables, unpacked.")
    found = [
        path
        for path in visible_files(source)
        if path.name.lower().partition(".")[0] == name.lower()
        and _SUFFIXES.intersection(own.lower() for own in path.suffixes)
    ]
    if len(found) > 1:
        raise InputError(f"{source}: has {listing(found)}. Keep only one.")
    if required and not found:
        raise InputError(
            f"{source}: holds no table named {name}. Give the folder with all the tables."
        )
    return found[0] if found else None


def pieces(
    path: Path | None, columns: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """These columns as text, under these names. An empty cell, or an absent column, is ""."""
    if path is None:
        return
    read = _parquet if path.suffix.lower() == ".parquet" else _delimited
    try:
        for piece in read(path, columns, optional):
            yield piece.reindex(columns=[*columns, *optional]).astype("str").fillna("")
    except (*UNREADABLE, pa.ArrowException, csv.Error, UnicodeError) as error:
        # Arrow quotes the row, which is a patient's.
        cause = str(error).partition(": Expected")[0][:200]
        raise InputError(f"{path}: cannot be read ({cause}). Copy or export it again.") from None


def whole(path: Path | None, columns: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """For a table with a row for each patient or stay, or a dictionary."""
    nothing = pd.DataFrame(columns=[*columns, *optional], dtype="str")
    return pd.concat([nothing, *pieces(path, columns, optional)], ignore_index=True)


def _delimited(
    path: Path, columns: Sequence[str], optional: Sequence[str]
) -> Iterator[pd.DataFrame]:
    with unpacked(path) as file:
        line = file.readline(_MAX_HEADER_BYTES).decode("utf-8-sig")
        separator = max(SEPARATORS, key=line.count)
        header = next(csv.reader([line], delimiter=separator), [])
        names = _names(path, header, columns, optional)
        if not file.peek(1):
            return
        # With tabs, a quote is mostly a letter like any other, and would swallow rows.
        texts = [own for own in header if column_key(own).endswith("text")] * (separator == "\t")
        is_quoted = separator != "\t" or '"' in line or bool(texts)
        for batch in pa.csv.open_csv(
            file,
            pa.csv.ReadOptions(column_names=header, block_size=PIECE_BYTES, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=separator, quote_char=is_quoted and '"', newlines_in_values=True
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), include_columns=list(names)
            ),
        ):
            piece, row = batch.to_pandas(), r"\n" + r"[^\t\n]*\t" * (len(header) - 1)
            if any(piece[own].str.contains(row).any() for own in texts if own in names):
                raise csv.Error("a text opens a quote that runs on into the next rows")
            yield piece.rename(columns=names)


def _parquet(path: Path, columns: Sequence[str], optional: Sequence[str]) -> Iterator[pd.DataFrame]:
    with pa.parquet.ParquetFile(path) as file:
        names = _names(path, file.schema_arrow.names, columns, optional)
        for batch in file.iter_batches(columns=list(names)):
            text = pa.schema([(name, pa.large_string()) for name in batch.schema.names])
            yield batch.cast(text).to_pandas().rename(columns=names)


def _names(
    path: Path, header: Sequence[str], columns: Sequence[str], optional: Sequence[str]
) -> dict[str, str]:
    """Ours, by the file's."""
    wanted = {column_key(name): name for name in (*columns, *optional)}
    names = {own: wanted[column_key(own)] for own in header if column_key(own) in wanted}
    if lacking := [name for name in columns if name not in names.values()]:
        raise InputError(
            f"{path}: has no column {lacking[0]!r}. Give the table unedited, with its header."
        )
    return names
