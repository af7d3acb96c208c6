"""The rows of `labs.csv` or `notes.csv` that lie in a stay's window, in hours from admission."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.study import ADMISSION_TIME
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder
from fedmedi.data.matching import matched
from fedmedi.data.times import DAY
from fedmedi.errors import InputError

HOURS_BEFORE = 24
"""What was recorded this long before admission, as in the emergency room, counts as at it."""
_LONGEST_STAY = 20_000
_MANY_STAYS = 10
_CLOCK = r"^(?P<sign>-?)(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?$"
_NUMBER = r"\W?\d*[.,]?\d+([eE][+-]?\d+)?"


@dataclass(frozen=True)
class Timed:
    """Sorted by record, then by time."""

    rows: Array
    records: Array
    hours: Array


def within_window(folder: SiteFolder, table: Columns, window: int) -> Timed:
    rows, records = matched(folder, table)
    written, admitted = _written_hours(folder, table), _admissions(folder)
    # A spreadsheet writes a date as a count of days, and no stay lasts so many hours.
    if written is None or np.fmin.reduce(written) > _LONGEST_STAY:
        hours = (_moments(folder, table, admitted)[rows] - admitted[records]) / 3600
    else:
        _refuse_mixed_stays(folder, table, rows)
        hours = written[rows]
    hours = np.where(hours > (folder.moments - admitted)[records] / 3600, np.inf, hours)
    reasons = {
        "with no time, or no time of admission": np.isnan(hours),
        f"from over {HOURS_BEFORE} hours before admission": hours < -HOURS_BEFORE,
        "after the window's end": hours > window,
    }
    kept = np.flatnonzero((hours >= -HOURS_BEFORE) & (hours <= window))
    for reason, which in reasons.items():
        # A dated row is tried against each of its patient's stays, and one is enough.
        unused = np.zeros(len(table), dtype=bool)
        unused[rows[which]], unused[rows[kept]] = True, False
        folder.report.drop(f"rows of {table.name} {reason}", int(unused.sum()))
    if not len(kept) and len(np.unique(records[np.isfinite(hours)])) >= _MANY_STAYS:
        raise InputError(
            f"{table.table.source}: no row lies in the first {window} hours of a stay. "
            "Give 'time' in hours from admission, such as 1.5."
        )
    kept = kept[np.lexsort([hours[kept], records[kept]])]
    return Timed(rows[kept], records[kept], hours[kept])


def _written_hours(folder: SiteFolder, table: Columns) -> Array | None:
    """None if the column holds dates."""
    column = table.need("time")
    if pd.api.types.is_numeric_dtype(column):
        return table.numbers.read(str(column.name))
    if pd.api.types.is_timedelta64_dtype(column):
        return np.asarray(column.to_numpy() / np.timedelta64(1, "h"))
    codes, distinct = pd.factorize(column.astype("str").fillna(""))
    text = pd.Series(distinct)
    clock = text.str.extract(_CLOCK)
    is_clock = clock["hours"].notna().to_numpy()
    is_duration = is_clock | text.str.fullmatch(_NUMBER).to_numpy()
    if is_duration.sum() < (~is_duration & ~text.str.lower().isin(table.missing)).sum():
        return None
    plain = table.part(column.mask(is_clock[codes], ""), table.site).numbers.read(str(column.name))
    parts = clock[["hours", "minutes", "seconds"]].astype(float).fillna(0).to_numpy()
    counted = parts @ [3600, 60, 1] / 3600 * np.where(clock["sign"] == "-", -1, 1)
    if is_clock.any() and counted.max() < 24 and _admission_header(folder):
        raise table.table.error(
            column,
            is_clock[codes],
            "could be a time of day or the time since admission. Add its date, or write hours "
            "from admission as a number.",
        )
    return np.where(is_clock[codes], counted[codes], plain)


def _admission_header(folder: SiteFolder) -> str | None:
    return None if folder.patients is None else folder.patients.find(ADMISSION_TIME)


def _admissions(folder: SiteFolder) -> Array:
    """For each record, or NaN."""
    if folder.patients is None:
        return np.full(len(folder.ids), np.nan)
    return folder.padded(folder.patients.times(ADMISSION_TIME)[:, None])[:, 0]


def _moments(folder: SiteFolder, table: Columns, admitted: Array) -> Array:
    if folder.patients is None or not (header := _admission_header(folder)):
        raise InputError(
            f"{table.table.source}: 'time' holds dates, and nothing says when each stay began. Add "
            f"a column {ADMISSION_TIME} to patients.csv, or give hours from admission."
        )
    began = folder.patients.table.cells[header]
    if (is_vague := _is_date_alone(began, admitted[: len(began)])).any():
        raise folder.patients.table.error(
            began, is_vague, "has no time of day, so its window cannot be placed. Add it."
        )
    times, column = table.times("time"), table.need("time")
    if (~np.isnan(times)).sum() > 1 and not np.nansum(times % DAY):
        raise table.table.error(
            column,
            ~np.isnan(times),
            "has no time of day, and so could lie after the window's end. Add it.",
        )
    if (is_vague := _is_date_alone(column, times)).any():
        folder.report.converted[f"{table.name}, {is_vague.sum():,} dates"] = "to the day's end"
    return np.asarray(times + is_vague * (DAY - 1))


def _is_date_alone(column: "pd.Series[str]", times: Array) -> Array:
    found = times % DAY == 0
    if not pd.api.types.is_datetime64_any_dtype(column):
        found[found] = ~column[found].astype("str").str.contains(":").to_numpy(bool)
    return np.asarray(found)


def _refuse_mixed_stays(folder: SiteFolder, table: Columns, rows: Array) -> None:
    """Hours belong to one stay."""
    patients = table.table.cells[table.find("patient_id")]
    if (shared := np.bincount(rows, minlength=len(table)) > 1).any():
        raise table.table.error(
            patients, shared, "has several records. Say in a record_id column which one is meant."
        )
    if table.find("record_id") and "record_id" not in folder.ids:
        ids = table.ids(distinct=False, blank_records=True)
        stays = ids[ids["record_id"] != ""].drop_duplicates()["patient_id"]
        if (several := ids["patient_id"].isin(stays[stays.duplicated()]).to_numpy()).any():
            raise table.table.error(
                patients, several, "has several stays. Give patients.csv a record_id column too."
            )
