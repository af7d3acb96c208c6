"""What MIMIC-III and MIMIC-IV have in common: admissions, stays, measurements and notes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.errors import InputError
from fedmedi.importers.dataset import NO_YES
from fedmedi.importers.icu import Stays, numbers, refuse, require_distinct
from fedmedi.importers.icu_variables import possible
from fedmedi.importers.mimic_items import FACTORS, WORDS
from fedmedi.importers.streaming import pieces, table_file, whole

ADULT = 18
_MARKERS = r"\[\*\*[^\n]*?\*\*\]|_{3,}"


def seconds(rows: pd.DataFrame, column: str, path: Path | None) -> Array:
    """NaN for a blank."""
    times = pd.to_datetime(rows[column], format="ISO8601", errors="coerce", utc=True)
    refuse(
        times.isna() & (rows[column] != ""),
        path,
        f"a {column!r} that is not written like 2150-01-31 23:59:00",
    )
    counted = times.dt.tz_localize(None).to_numpy("datetime64[s]").astype(np.int64)
    return np.where(times.isna(), np.nan, counted)


def read_admissions(source: Path) -> pd.DataFrame:
    path = table_file(source, "admissions")
    rows = whole(path, ["subject_id", "hadm_id", "dischtime", "deathtime", "hospital_expire_flag"])
    require_distinct(rows, "hadm_id", path)
    flags = rows["hospital_expire_flag"]
    refuse(~flags.isin([*NO_YES, ""]), path, "a 'hospital_expire_flag' that is not 0 or 1")
    died = flags.map(NO_YES).fillna("")
    discharged, death = seconds(rows, "dischtime", path), seconds(rows, "deathtime", path)
    return rows[["subject_id", "hadm_id"]].assign(
        died=died,
        discharged=discharged,
        death=np.where(np.isnan(death) & (died == "yes"), discharged, death),
    )


def read_stays(
    source: Path,
    stay_column: str,
    admissions: pd.DataFrame,
    people: pd.DataFrame,
    left_out: Counter[str],
) -> pd.DataFrame:
    """Of adults. `people` has `subject_id`, `gender` and when each was `born`."""
    path = table_file(source, "icustays")
    columns = [stay_column, "subject_id", "hadm_id", "first_careunit", "intime", "outtime"]
    rows = require_distinct(whole(path, columns), stay_column, path)
    rows = rows.assign(start=seconds(rows, "intime", path), end=seconds(rows, "outtime", path))
    stays = rows.merge(admissions, on=["subject_id", "hadm_id"]).merge(people, on="subject_id")
    stays["age"] = _whole_years(stays["born"], stays["start"])
    stays = stays[stays["age"].notna()]
    left_out["stays with no admission, patient, age or start"] += len(rows) - len(stays)
    left_out[f"stays of patients under {ADULT}"] += int((stays["age"] < ADULT).sum())
    stays = stays[stays["age"] >= ADULT]
    if not len(stays):
        raise InputError(
            f"{path}: has no stay of an adult who is also in the tables of patients and "
            "admissions. Give the tables of one release."
        )
    # Many results have no admission or stay, so they are placed by patient and time.
    return stays.assign(key=stays["subject_id"], record_id=stays[stay_column])


def _whole_years(since: "pd.Series[float]", until: "pd.Series[float]") -> "pd.Series[float]":
    first, last = (pd.to_datetime(own, unit="s").dt for own in (since, until))
    days = [own.year * 10_000 + own.month * 100 + own.day for own in (first, last)]
    return ((days[1] - days[0]) // 10_000).astype(float)


def measurements(
    path: Path | None, items: Mapping[str, str], stays: Stays, left_out: Counter[str]
) -> Iterator[pd.DataFrame]:
    """From a table of chart or laboratory events. `items` gives each item's variable."""
    columns = ["subject_id", "itemid", "charttime", "value", "valuenum"]
    for piece in pieces(path, columns, ["storetime", "error"]):
        rows = piece[piece["itemid"].isin(items)]
        rows = stays.place(
            rows[["itemid", "value", "valuenum", "error"]].assign(
                key=rows["subject_id"],
                at=seconds(rows, "charttime", path),
                stored=seconds(rows, "storetime", path),
            )
        )
        left_out["values marked as errors"] += int((is_error := rows["error"] == "1").sum())
        if len(rows := rows[~is_error]):
            rows = rows.assign(variable=rows["itemid"].map(items))
            values = _values(rows, left_out) * rows["itemid"].map(FACTORS).fillna(1)
            yield stays.named(possible(rows.assign(value=values), left_out), ["variable", "value"])


def _values(rows: pd.DataFrame, left_out: Counter[str]) -> Array:
    values = numbers(rows["valuenum"])
    worded = np.isnan(values) & (rows["value"] != "").to_numpy()
    pairs = zip(rows["variable"][worded], rows["value"][worded], strict=True)
    values[worded] = [_meaning(variable, text.strip().lower()) for variable, text in pairs]
    left_out["values that are no number"] += int(np.isnan(values[worded]).sum())
    return values


def _meaning(variable: str, text: str) -> float:
    if text in WORDS.get(variable, {}):
        return WORDS[variable][text]
    # As in "4 Spontaneously", "120/80" and "<10".
    number = r"(\d+\.?\d*|\.\d+)"
    shape = {"systolic": rf"{number}(?:/\d+)?", "diastolic": rf"(?:\d+/)?{number}"}.get(
        variable, rf"{number}(?: .*)?" if variable in WORDS else rf"[<>]? *{number}"
    )
    found = re.fullmatch(shape, text)
    return float(found[1]) if found else np.nan


def notes(path: Path | None, stays: Stays, left_out: Counter[str]) -> Iterator[pd.DataFrame]:
    """Each at the time from which it could be read."""
    columns = ["subject_id", "charttime", "storetime", "text"]
    for piece in pieces(path, columns, ["category", "iserror"]):
        reasons = {
            "discharge summaries": piece["category"].str.lower().str.contains("discharge"),
            "notes marked as errors": numbers(piece["iserror"]) == 1,
            "notes with no time of day": piece["charttime"] == "",
        }
        usable = np.ones(len(piece), dtype=bool)
        for reason, which in reasons.items():
            left_out[reason] += int((usable & which).sum())
            usable &= ~np.asarray(which)
        rows = piece[usable]
        at = np.fmax(seconds(rows, "charttime", path), seconds(rows, "storetime", path))
        rows = stays.place(rows[["text"]].assign(key=rows["subject_id"], at=at))
        text = rows["text"].str.replace(_MARKERS, " ", regex=True)
        rows = rows.assign(text=text.str.replace(r"\s+", " ", regex=True).str.strip())
        yield stays.named(rows[rows["text"] != ""], ["text"])
