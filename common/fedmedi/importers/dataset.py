"""What importers share: their result, and columns declared as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.data.columns import Columns
from fedmedi.data.labels import category_text
from fedmedi.data.tables import FORMATS, read_table
from fedmedi.errors import InputError, listing

NO_YES = {"0": "no", "1": "yes"}


@dataclass(frozen=True)
class Imported:
    patients: pd.DataFrame
    study: dict[str, Any]
    credit: str
    left_out: dict[str, int] = field(default_factory=dict)


Importer = Callable[[Path], Imported]


@dataclass(frozen=True)
class Number:
    source: str
    low: float
    high: float
    unit: str | None = None
    fixed: bool = False

    def feature(self) -> dict[str, Any]:
        optional = {"unit": self.unit, "fixed": self.fixed}
        return {"kind": "number", "range": [self.low, self.high]} | {
            key: value for key, value in optional.items() if value
        }


@dataclass(frozen=True)
class Category:
    source: str
    meanings: Mapping[str, str]
    """The publisher's codes and our values. "" is a code for no value."""
    fixed: bool = False

    def feature(self) -> dict[str, Any]:
        values = [value for value in dict.fromkeys(self.meanings.values()) if value]
        return {"kind": "category", "values": values} | ({"fixed": True} if self.fixed else {})


Schema = Mapping[str, Number | Category]


def features(schema: Schema) -> dict[str, Any]:
    return {name: column.feature() for name, column in schema.items()}


class SourceTable:
    """A publisher's table, checked as strictly as a site's."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    @classmethod
    def open(cls, source: Path, file_pattern: str, key_column: str) -> "SourceTable":
        """`source` is the file, or a folder in which one table matches the pattern."""
        if source.is_dir():
            found = [p for p in sorted(source.glob(file_pattern)) if set(p.suffixes) & {*FORMATS}]
            if len(found) != 1:
                raise InputError(
                    f"{source}: should hold one table named {file_pattern}, and holds "
                    f"{listing(p.name for p in found) or 'none'}. Give the file's own path."
                )
            [source] = found
        advice = "Give the publisher's own file, with its header row."
        return cls(Columns(read_table(source, key_column, advice), SiteSettings()))

    def header(self, name: str) -> str:
        header = self.columns.find(name)
        if header is None:
            raise InputError(
                f"{self.columns.table.source}: has no column {name!r}. "
                "Give the publisher's own file."
            )
        return header

    def text(self, name: str) -> "pd.Series[str]":
        return self.columns.table.cells[self.header(name)].astype("str").reset_index(drop=True)

    def read(self, schema: Schema) -> pd.DataFrame:
        return pd.DataFrame({name: self._column(column) for name, column in schema.items()})

    def _column(self, column: Number | Category) -> Array:
        header = self.header(column.source)
        if isinstance(column, Number):
            return self.columns.numbers.read(header)
        positions = self.columns.categories(column.source, header, list(column.meanings))
        return category_text(positions, tuple(column.meanings.values()))


def numbered(prefix: str, rows: int) -> Array:
    """Ids for a table that has none. The prefix keeps two datasets' patients apart."""
    return np.char.add(f"{prefix}-", np.arange(1, rows + 1).astype(str))
