"""A site's table, read in the study's names and values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.data.numbers import NumberReader
from fedmedi.data.report import ReadReport
from fedmedi.data.spelling import MISSING, NO, YES, column_key, value_key
from fedmedi.data.tables import Table
from fedmedi.data.times import read_times
from fedmedi.errors import InputError, listing, nearest

_UNKNOWN = -1.0


class Columns:
    def __init__(self, table: Table, site: SiteSettings, report: ReadReport | None = None) -> None:
        self.table = table
        self.site = site
        self.report = report or ReadReport(file=table.source)
        for what, count in table.left_out.items():
            self.report.drop(what, count)
        self.used: set[str] = set()
        self.missing = MISSING | {value_key(word) for word in site.missing}
        self.numbers = NumberReader(table, site.decimal, self.missing)

    def __len__(self) -> int:
        return len(self.table.cells)

    @property
    def name(self) -> str:
        return Path(self.table.source).name.removeprefix("DataFrame of ")

    def need(self, name: str) -> "pd.Series[str]":
        """A column without which the table is of no use."""
        if not (header := self.find(name)):
            raise InputError(
                f"{self.table.source}: has no column {name!r}. Add it, or give your name for it "
                f'in site.toml: {name} = "..." under [columns].'
            )
        return self.table.cells[header]

    def part(self, cells: "pd.Series[str]", site: SiteSettings) -> "Columns":
        """Some cells as a table of their own, whose numbers are written as this one's are."""
        part = Columns(replace(self.table, cells=cells.to_frame(), left_out={}), site)
        part.numbers.context = self.numbers
        return part

    def find(self, name: str, column: str | None = None) -> str | None:
        """The header that holds a feature or label, if the table has one."""
        if name in self.site.absent:
            return None
        own = self.site.columns.get(name)
        header = self.table.find(own) if own else self.table.find(column or name, name)
        if header:
            self.used.add(header)
        return header

    def require(self, name: str, column: str | None = None) -> str | None:
        """As `find`, but only `site.toml` can excuse a column, so that no typo goes unnoticed."""
        header = self.find(name, column)
        if header is None and name not in self.site.absent:
            wanted = self.site.columns.get(name, column or name)
            raise InputError(
                f"{self.table.source}: has no column {wanted!r}."
                f"{nearest(wanted, self.table.cells.columns)} Add it, or edit site.toml: give "
                f'your name for it under [columns], or set absent = ["{name}"] if you do not '
                "record it."
            )
        return header

    def ids(self, distinct: bool = True, blank_records: bool = False) -> pd.DataFrame:
        """`patient_id`, and `record_id` where the table has it."""
        patient = self.find("patient_id")
        if patient is None:
            raise InputError(f"{self.table.source}: has no column 'patient_id'. Add it.")
        ids = pd.DataFrame({"patient_id": self._id_text(patient)})
        if record := self.find("record_id"):
            ids["record_id"] = self._id_text(record, blank_records)
        if distinct and (repeated := ids.duplicated().to_numpy()).any():
            earlier = ids.index[(ids == ids[repeated].iloc[0]).all(axis=1)][0]
            raise self.table.error(
                self.table.cells[record or patient],
                repeated,
                f"is already in row {earlier}. Remove the duplicate, or give each of a "
                "patient's encounters its own value in a record_id column.",
            )
        return ids.reset_index(drop=True)

    def categories(self, name: str, header: str, values: Sequence[str]) -> Array:
        """Each cell's position in `values`, with NaN for a missing value."""
        known = self._spellings(name, values)
        codes, distinct = self._distinct(header)
        positions = np.array([known.get(key, _UNKNOWN) for key in distinct])[codes]
        self._refuse_unknown(name, header, values, positions == _UNKNOWN)
        return positions

    def category_sets(self, name: str, header: str, values: Sequence[str]) -> Array:
        """[rows, values] of 0 and 1 from cells such as `a;b` or `none`; NaN for an empty cell."""
        known = self._spellings(name, values)
        codes, distinct = self._distinct(header)
        sets = np.zeros((len(distinct), len(values)))
        for chosen, cell in zip(sets, distinct, strict=True):
            parts = [cell] if cell in known else filter(None, re.split(r" ?[;|,] ?", cell))
            positions = np.array([known.get(value_key(part), _UNKNOWN) for part in parts])
            if (positions == _UNKNOWN).any():
                chosen[:] = _UNKNOWN
            elif not np.isnan(positions).any():
                chosen[positions.astype(int)] = 1
            elif cell != "none":
                chosen[:] = np.nan
        self._refuse_unknown(name, header, values, sets[codes, 0] == _UNKNOWN)
        return sets[codes]

    def times(self, name: str) -> Array:
        """Seconds on the patient's clock, with NaN where the cell or the column is missing."""
        header = self.find(name)
        if header is None:
            return np.full(len(self), np.nan)
        column, (codes, distinct) = self.table.cells[header], self._distinct(header)
        filled = np.array([key not in self.missing | {"nat"} for key in distinct])[codes]
        clock = read_times(
            column.where(filled), self.site, f"{self.table.source}, {header!r}"
        ).clock
        if (wrong := filled & np.isnan(clock)).any():
            raise self.table.error(column, wrong, "is no time. Write it as 2024-03-16 14:30.")
        return clock

    def unused(self) -> list[str]:
        return [h for h in self.table.cells.columns if h not in self.used and column_key(h)]

    def _id_text(self, header: str, may_be_blank: bool = False) -> "pd.Series[str]":
        column = self.table.cells[header]
        text = column.astype("str").fillna("").str.strip()
        if pd.api.types.is_float_dtype(column):
            text = text.str.removesuffix(".0")
        if not may_be_blank and (empty := (text == "").to_numpy()).any():
            raise self.table.error(
                text, empty, "is no id. Fill it in, or remove the row if it is no patient."
            )
        return text

    def _distinct(self, header: str) -> tuple[Array, list[str]]:
        codes, distinct = pd.factorize(self.table.cells[header], use_na_sentinel=False)
        return codes, [value_key(cell) for cell in distinct]

    def _spellings(self, name: str, values: Sequence[str]) -> dict[str, float]:
        declared = {value_key(value): float(index) for index, value in enumerate(values)}
        known = dict.fromkeys(self.missing, np.nan)
        no, yes = declared.keys() & NO, declared.keys() & YES
        if len(values) == 2 and no and yes:
            known |= dict.fromkeys(NO, declared[no.pop()]) | dict.fromkeys(YES, declared[yes.pop()])
        known |= declared
        own = {}
        for spelling, meaning in self.site.categories.get(name, {}).items():
            if value_key(meaning) not in known:
                raise InputError(
                    f"site.toml: [categories.{name}] maps {spelling!r} to {meaning!r}, which the "
                    f"study does not have. Use one of: {listing(values)}."
                )
            own[value_key(spelling)] = known[value_key(meaning)]
        return known | own

    def _refuse_unknown(self, name: str, header: str, values: Sequence[str], wrong: Array) -> None:
        if wrong.any():
            raise self.table.error(
                self.table.cells[header],
                wrong,
                f"is not one of the study's values ({listing(values)}). Correct it, or map your "
                f"spelling to the study's in site.toml, under [categories.{name}].",
            )
