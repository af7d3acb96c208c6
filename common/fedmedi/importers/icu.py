"""Stays in intensive care: their features, their label, and which timed rows they may see."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from fedmedi.arrays import Array
from fedmedi.data.stays import HOURS_BEFORE
from fedmedi.errors import InputError
from fedmedi.importers.dataset import Category, Number, Schema

HOUR = 3600
OLDEST = 90
"""The publishers hide every age over 89."""
DIED = "died_in_hospital"

# The first pattern that fits counts.
_UNITS = {
    "neurological": "Neuro",
    "coronary": "CCU|Cardiac ICU",
    "cardiac surgery": "CSRU|CVICU|CSICU|CTICU",
    "medical and surgical": "MICU/SICU|Med-Surg",
    "trauma": "TSICU",
    "medical": "MICU",
    "surgical": "SICU",
    "other": ".",
}
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
DESCRIPTORS: Schema = {
    "age": Number("", 0, 120, "years", fixed=True),
    "sex": Category("", _SEXES, fixed=True),
    "icu_type": Category("", {own: own for own in _UNITS}, fixed=True),
}
_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$"


class Stays:
    """All times are in seconds, on the dataset's own clock.

    `table` has `patient_id`, `record_id`, `start`, `end`, `death` (NaN for a survivor) and `died`
    ("no", "yes" or ""), and the `key` by which timed rows name a stay or all of a patient's.
    """

    def __init__(self, table: pd.DataFrame, windows: Sequence[int]) -> None:
        self.table, self.windows = table.reset_index(drop=True), sorted(windows)
        self.ids = self.table[["patient_id", "record_id"]]
        self._spans = self.table[["key", "start", "end"]].reset_index(names="stay")

    def __len__(self) -> int:
        return len(self.table)

    def mortality(self, window: int) -> "pd.Series[str]":
        """Blank unless the patient was alive and in the unit at the window's end."""
        moment = self.table["start"] + window * HOUR
        was_there = (self.table["end"] >= moment) & ~(self.table["death"] <= moment)
        return self.table["died"].where(was_there, "")

    def place(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Rows with `key`, `at` and perhaps `stored`, once for each `stay` that may see them.

        `time` is in hours from admission. What was measured inside a window and stored after its
        end was not known in time, so it moves to when it was stored.
        """
        rows = rows.merge(self._spans, on="key")
        time = (rows["at"] - rows["start"]) / HOUR
        if "stored" in rows:
            stored = (rows["stored"] - rows["start"]) / HOUR
            for end in self.windows:
                time = time.mask((time <= end) & (stored > end), stored)
        seen = time.between(-HOURS_BEFORE, self.windows[-1]) & ~(rows["at"] > rows["end"])
        # Upwards, so that rounding moves nothing into a window.
        return rows.assign(time=np.ceil((time * 100).round(6)) / 100 + 0.0)[seen]

    def named(self, placed: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        """As a site's table has them."""
        ids = self.ids.iloc[placed["stay"].to_numpy()].reset_index(drop=True)
        return pd.concat([ids, placed[["time", *columns]].reset_index(drop=True)], axis=1)


def described(ages: Array, sexes: "pd.Series[str]", units: "pd.Series[str]") -> dict[str, Array]:
    fits = [units.str.contains(own).to_numpy(bool) for own in _UNITS.values()]
    return {
        "age": np.minimum(ages, OLDEST),
        "sex": sexes.str.lower().map(_SEXES).to_numpy(),
        "icu_type": np.select(fits, list(_UNITS), ""),
    }


def with_notes(
    tables: dict[str, Iterable[pd.DataFrame]], notes: Iterator[pd.DataFrame]
) -> dict[str, Iterable[pd.DataFrame]]:
    """Only if there is a note, which takes reading up to the first."""
    first = next((own for own in notes if len(own)), None)
    return tables if first is None else tables | {"notes": itertools.chain([first], notes)}


def windowed_task(label: str, tables: Iterable[str], **settings: Any) -> dict[str, Any]:
    inputs = ["clinical", *(own for own in tables if own in ("labs", "notes"))]
    return {"label": label, "inputs": inputs} | settings


def numbers(text: "pd.Series[str]") -> Array:
    """NaN for what is no number. Several times as fast as pandas."""
    cells = pa.array(text, pa.large_string())
    plain = pa.compute.if_else(pa.compute.match_substring_regex(cells, _NUMBER), cells, None)
    return np.array(plain.cast(pa.float64()))


def strict_numbers(rows: pd.DataFrame, column: str, path: Path | None) -> Array:
    values = numbers(rows[column])
    refuse(np.isnan(values) & (rows[column] != ""), path, f"a {column!r} that is no number")
    return values


def refuse(wrong: "Array | pd.Series[bool]", path: Path | None, what: str) -> None:
    """The cell is not shown, as it is a patient's."""
    if wrong.any():
        raise InputError(f"{path}: has {what}. Give the publisher's own file, unedited.")


def require_distinct(rows: pd.DataFrame, key: str, path: Path | None) -> pd.DataFrame:
    if not len(rows):
        raise InputError(f"{path}: has no rows. Give the publisher's own file.")
    refuse(rows[key].duplicated() | (rows[key] == ""), path, f"a blank or repeated {key!r}")
    return rows
