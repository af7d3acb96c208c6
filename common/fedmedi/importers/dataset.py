"""What importers share: their result, and columns declared as data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.data.columns import Columns
from fedmedi.data.labels import category_text
from fedmedi.data.tables import FORMATS, Header, from_frame, read_table
from fedmedi.errors import InputError, listing
from fedmedi.files import visible_files
from fedmedi.modalities.cgm.export import Export
from fedmedi.modalities.clinical.units import to_unit

NO_YES = {"0": "no", "1": "yes"}
FORECASTS = {"glucose": {"kind": "forecast", "minutes": [30, 60]}, "trend": {"kind": "trend"}}


@dataclass(frozen=True)
class Imported:
    """Every patient is in `patients`. A public dataset's name and a hyphen come before the id."""

    patients: pd.DataFrame
    features: dict[str, Any]
    tasks: Mapping[str, Any]
    left_out: Mapping[str, int] = field(default_factory=dict)
    exports: Mapping[str, Sequence[Export]] = field(default_factory=dict)
    """By patient."""
    images: pd.DataFrame | None = None
    """The rows of `fundus.csv`, with each file's own path under `image`."""
    medications: pd.DataFrame | None = None
    recommends: bool = False
    """Whether the study has `[drugs]`."""
    tables: Mapping[str, Iterable[pd.DataFrame]] = field(default_factory=dict)
    """Such as `labs`, in pieces that are read as they are written. They may add to `left_out`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Further tables of the study, such as `[labs]`."""


@dataclass(frozen=True)
class Dataset:
    read: Callable[[Path], Imported]
    credit: str
    """Who made it, and its terms."""
    downloads: Mapping[str, str] = field(default_factory=dict)
    """Addresses by file name, if the publisher asks for no account."""


@dataclass(frozen=True)
class Number:
    source: str
    low: float
    high: float
    unit: str | None = None
    fixed: bool = False
    source_unit: str | None = None
    direction: str | None = None

    def feature(self) -> dict[str, Any]:
        optional = _set(unit=self.unit, fixed=self.fixed, direction=self.direction)
        return {"kind": "number", "range": [self.low, self.high]} | optional


@dataclass(frozen=True)
class Category:
    source: str
    meanings: Mapping[str, str]
    """The publisher's codes and our values. "" is a code for no value."""
    fixed: bool = False
    direction: str | None = None

    def feature(self) -> dict[str, Any]:
        values = [value for value in dict.fromkeys(self.meanings.values()) if value]
        return {"kind": "category", "values": values} | _set(
            fixed=self.fixed, direction=self.direction
        )


def _set(**settings: object) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value}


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
            found = [p for p in files_named(source, file_pattern) if set(p.suffixes) & {*FORMATS}]
            if len(found) > 1:
                raise InputError(
                    f"{source}: should hold one table named {file_pattern}, and holds "
                    f"{listing(p.name for p in found)}. Give the file's own path."
                )
            source = (found or files_named(source, file_pattern))[0]
        advice = "Give the publisher's own file, with its header row."
        return cls(
            Columns(
                read_table(source, Header.naming(key_column, advice)), SiteSettings(missing=("/",))
            )
        )

    @classmethod
    def of(cls, frame: pd.DataFrame, source: Path) -> "SourceTable":
        return cls(Columns(from_frame(frame, str(source)), SiteSettings()))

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
        return pd.DataFrame({name: self._column(name, column) for name, column in schema.items()})

    def _column(self, name: str, column: Number | Category) -> Array:
        header = self.header(column.source)
        if isinstance(column, Number):
            values = self.columns.numbers.read(header)
            if column.source_unit:
                return to_unit(name, values, column.source_unit, column.unit).round(3)
            return values
        positions = self.columns.categories(column.source, header, list(column.meanings))
        return category_text(positions, tuple(column.meanings.values()))


def numbered(prefix: str, rows: int) -> Array:
    """Ids for a table that has none. The prefix keeps two datasets' patients apart."""
    return np.char.add(f"{prefix}-", np.arange(1, rows + 1).astype(str))


def files_named(source: Path, pattern: str) -> list[Path]:
    """At any depth and in any letter case. There is at least one."""
    found = [path for path in visible_files(source) if fnmatch(path.name.lower(), pattern.lower())]
    if not found:
        raise InputError(f"{source}: holds no file named {pattern}. Give the publisher's folder.")
    return found
