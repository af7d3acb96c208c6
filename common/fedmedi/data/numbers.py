"""Numbers as people write them: `1,234.5`, `1.234,5`, `1 234`, `7,2 %`."""

import re
from collections.abc import Set
from functools import cached_property

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.data.tables import Table


def _style(decimal: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping} ][0-9]{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[+-]?[0-9]+)?"


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}
_SPACES = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\u2019]"


class NumberReader:
    """Reads a table's numbers. `1,234` is settled by the table's other numbers, or refused."""

    def __init__(
        self, table: Table, decimal: str | None, missing: Set[str], lenient: bool = False
    ) -> None:
        """If `lenient`, a cell that is no number reads as missing."""
        self._lenient = lenient
        self._table = table
        self._declared = decimal
        self._missing = missing
        self.context: NumberReader | None = None

    def read(self, header: str, unit: str | None = None) -> Array:
        """Float64, with NaN for a missing value."""
        column = self._table.cells[header]
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
            values[np.isin(values, _as_numbers(self._missing))] = np.nan
        else:
            values = self._parse(column, unit)
        if (infinite := np.abs(values) > 1e30).any():
            raise self._table.error(column, infinite, "is too large. Correct or empty the cell.")
        return values

    def _parse(self, column: "pd.Series[str]", unit: str | None) -> Array:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        text = _normalise(pd.Series(distinct), unit)
        present = ~text.isin(self._missing).to_numpy()
        point, comma = (_parse_style(text, mark) for mark in _STYLES)
        # A workbook's numeric cells have no spelling to doubt.
        comma[_typed(distinct)] = np.nan

        if (unreadable := present & np.isnan(point) & np.isnan(comma)).any() and not self._lenient:
            raise self._table.error(
                column,
                unreadable[codes],
                "is not a number. Correct or empty the cell; if it stands for a missing value, "
                'list it in site.toml, as missing = ["..."].',
            )
        values = np.where(np.isnan(point), comma, point)
        if (doubtful := present & ((point < comma) | (point > comma))).any():
            mark = self._declared or self._decimal_mark
            plain = self._table.separator != ";" and not text[doubtful].str.contains(",").any()
            if mark is None and not (plain and "," not in self._marks_seen):
                first = codes[doubtful[codes].argmax()]
                raise self._table.error(
                    column,
                    doubtful[codes],
                    f"could be {point[first]:g} or {comma[first]:g}. "
                    'Set decimal = "." or decimal = "," in site.toml.',
                )
            values[doubtful] = (comma if mark == "," else point)[doubtful]
        values[~present | np.isin(values, _as_numbers(self._missing))] = np.nan
        return values[codes]

    @property
    def _decimal_mark(self) -> str | None:
        return next(iter(self._marks_seen)) if len(self._marks_seen) == 1 else None

    @cached_property
    def _marks_seen(self) -> set[str]:
        """The decimal marks of those cells that can be read in one way only."""
        marks = set(self.context._marks_seen if self.context else ())
        for _, column in self._table.cells.select_dtypes(exclude="number").items():
            distinct = pd.Index(column.unique())
            text = _normalise(pd.Series(distinct[~_typed(distinct)]), None)
            point, comma = (text.str.fullmatch(style) for style in _STYLES.values())
            # Codes and lists in a column of text say nothing about numbers.
            if (point | comma | text.isin(self._missing)).all():
                marks |= {"."} if (point & ~comma).any() else set()
                marks |= {","} if (comma & ~point).any() else set()
        return marks


def _typed(cells: pd.Index) -> Array:
    if cells.dtype != object:
        return np.zeros(len(cells), dtype=bool)
    return np.array([not isinstance(cell, str) for cell in cells], dtype=bool)


def _normalise(cells: "pd.Series[str]", unit: str | None) -> "pd.Series[str]":
    text = cells.astype("str").fillna("").str.lower().str.replace(_SPACES, " ", regex=True)
    if unit:
        text = text.str.replace(rf"([0-9]) *{re.escape(unit.lower())} *$", r"\1", regex=True)
    return text.str.replace("\N{MINUS SIGN}", "-").str.strip()


def _parse_style(text: "pd.Series[str]", decimal: str) -> Array:
    digits = text.where(text.str.fullmatch(_STYLES[decimal])).str.replace(" ", "")
    digits = digits.str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
    return digits.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan, copy=True)


def _as_numbers(words: Set[str]) -> list[float]:
    return [float(word) for word in words if re.fullmatch(r"-?\d+(\.\d+)?", word)]
