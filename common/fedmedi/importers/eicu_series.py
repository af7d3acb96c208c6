"""eICU's vital signs and laboratory results as `labs.csv`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.errors import InputError
from fedmedi.importers.icu import HOUR, Stays, numbers, strict_numbers
from fedmedi.importers.icu_variables import possible
from fedmedi.importers.streaming import pieces, table_file

STAY = "patientunitstayid"
STAYS_AT_ONCE = 2000

# By table, each variable's name there and in YAIB's hourly bins. The bins mix the pressures of
# cuff and line, so they would repeat vitalAperiodic.
_SOURCES: dict[str, dict[str, tuple[str, str | None]]] = {
    "vitalPeriodic": {
        "heart_rate": ("heartrate", "hr"),
        "line_diastolic": ("systemicdiastolic", None),
        "line_mean_pressure": ("systemicmean", None),
        "line_systolic": ("systemicsystolic", None),
        "oxygen_saturation": ("sao2", "o2sat"),
        "respiratory_rate": ("respiration", "resp"),
        "temperature": ("temperature", "temp"),
    },
    "vitalAperiodic": {
        "cuff_diastolic": ("noninvasivediastolic", None),
        "cuff_mean_pressure": ("noninvasivemean", None),
        "cuff_systolic": ("noninvasivesystolic", None),
    },
    "lab": {
        "albumin": ("albumin", "alb"),
        "alkaline_phosphatase": ("alkaline phos.", "alp"),
        "alt": ("ALT (SGPT)", "alt"),
        "ast": ("AST (SGOT)", "ast"),
        "bicarbonate": ("bicarbonate", "bicar"),
        "bilirubin": ("total bilirubin", "bili"),
        "calcium": ("calcium", "ca"),
        "chloride": ("chloride", "cl"),
        "creatinine": ("creatinine", "crea"),
        "fio2": ("FiO2", "fio2"),
        "glucose": ("glucose", "glu"),
        "haemoglobin": ("Hgb", "hgb"),
        "inr": ("PT - INR", "inr_pt"),
        "lactate": ("lactate", "lact"),
        "magnesium": ("magnesium", "mg"),
        "paco2": ("paCO2", "pco2"),
        "pao2": ("paO2", "po2"),
        "ph": ("pH", "ph"),
        "phosphate": ("phosphate", "phos"),
        "platelets": ("platelets x 1000", "plt"),
        "potassium": ("potassium", "k"),
        "ptt": ("PTT", "ptt"),
        "sodium": ("sodium", "na"),
        "troponin_t": ("troponin - T", "tnt"),
        "urea_nitrogen": ("BUN", "bun"),
        "white_cells": ("WBC x 1000", "wbc"),
    },
}
_FURTHER_TESTS = {"bedside glucose": "glucose"}


def seconds(rows: pd.DataFrame, column: str, path: Path | None) -> Array:
    """From an offset, which is in minutes from admission to the unit."""
    return strict_numbers(rows, column, path) * 60


def series(
    source: Path, stays: Stays, left_out: Counter[str]
) -> tuple[list[str], Iterator[pd.DataFrame]]:
    """The variables, and their rows. Each comes from its own table, or else from the bins."""
    variables, parts, binned = list[str](), list[Iterator[pd.DataFrame]](), dict[str, str]()
    for table, own in _SOURCES.items():
        if path := table_file(source, table, required=False):
            names = {theirs: name for name, (theirs, _) in own.items()}
            parts.append((_results if table == "lab" else _vitals)(path, names, stays, left_out))
            variables += own
        else:
            binned |= {column: name for name, (_, column) in own.items() if column}
    if binned and (path := table_file(source, "yaib_hourly", required=False)):
        parts.append(_bins(path, binned, stays, left_out))
        variables += binned.values()
    if not variables:
        raise InputError(
            f"{source}: holds no table named {' or '.join(_SOURCES)}. Give the publisher's folder."
        )
    return variables, (stays.named(own, ["variable", "value"]) for own in itertools.chain(*parts))


def _results(
    path: Path, names: Mapping[str, str], stays: Stays, left_out: Counter[str]
) -> Iterator[pd.DataFrame]:
    names = {**names, **_FURTHER_TESTS}
    columns = [STAY, "labresultoffset", "labresultrevisedoffset", "labname", "labresult"]
    for piece in pieces(path, columns):
        rows = piece[piece["labname"].isin(names)]
        timed = {
            "key": rows[STAY],
            "at": seconds(rows, "labresultoffset", path),
            "stored": seconds(rows, "labresultrevisedoffset", path),
            "variable": rows["labname"].map(names),
            "value": numbers(rows["labresult"]),
        }
        yield possible(stays.place(pd.DataFrame(timed)), left_out)


def _vitals(
    path: Path, names: Mapping[str, str], stays: Stays, left_out: Counter[str]
) -> Iterator[pd.DataFrame]:
    def readings() -> Iterator[pd.DataFrame]:
        for piece in pieces(path, [STAY, "observationoffset", *names]):
            timed = piece.assign(key=piece[STAY], at=seconds(piece, "observationoffset", path))
            yield _long(stays.place(timed[timed["at"] >= 0]), names, left_out)

    return _last_of_each_hour(readings(), list(names.values()), stays)


def _bins(
    path: Path, names: Mapping[str, str], stays: Stays, left_out: Counter[str]
) -> Iterator[pd.DataFrame]:
    for piece in pieces(path, ["stay_id", "hour", *names]):
        # A bin is known once its hour is over.
        ends = (strict_numbers(piece, "hour", path) + 1) * HOUR
        yield _long(stays.place(piece.assign(key=piece["stay_id"], at=ends)), names, left_out)


def _long(wide: pd.DataFrame, names: Mapping[str, str], left_out: Counter[str]) -> pd.DataFrame:
    return pd.concat(
        possible(
            wide[["stay", "time"]].assign(variable=name, value=numbers(wide[column])), left_out
        )
        for column, name in names.items()
    )


def _last_of_each_hour(
    readings: Iterable[pd.DataFrame], variables: list[str], stays: Stays
) -> Iterator[pd.DataFrame]:
    """Monitors report every few minutes, which is more than a file may hold. Rows have no order."""
    shape, names = (len(stays), stays.windows[-1] + 1, len(variables)), pd.Index(variables)
    times, values = np.full(shape, -1, np.float32), np.zeros(shape, np.float32)
    for rows in readings:
        time, value = rows["time"].to_numpy(np.float32), rows["value"].to_numpy()
        stay, hour = rows["stay"].to_numpy(), np.ceil(time).astype(int)
        cells = stay, hour, names.get_indexer(pd.Index(rows["variable"]))
        np.maximum.at(times, cells, time)
        is_last = times[cells] == time
        values[tuple(own[is_last] for own in cells)] = value[is_last]
    for first in range(0, len(stays), STAYS_AT_ONCE):
        stay, hour, variable = np.nonzero(times[first : first + STAYS_AT_ONCE] >= 0)
        cells = stay + first, hour, variable
        yield pd.DataFrame(
            {
                "stay": cells[0],
                "time": times[cells].astype(float).round(2),
                "variable": names[variable],
                "value": values[cells].astype(float).round(3),
            }
        )
