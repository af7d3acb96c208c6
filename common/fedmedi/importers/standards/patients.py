"""The columns of `patients.csv`: what was known at each record's index time."""

from typing import Any

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.study import ADMISSION_TIME, INDEX_TIME
from fedmedi.data.labels import category_text
from fedmedi.data.times import DAY, as_text
from fedmedi.importers.dataset import Number
from fedmedi.importers.standards.clock import YEAR
from fedmedi.importers.standards.diagnoses import DISEASES, diseases_of
from fedmedi.importers.standards.export import Pieces
from fedmedi.importers.standards.measurements import COLUMNS, HABITS, MEASURES, SMOKING, feature
from fedmedi.importers.standards.records import Records
from fedmedi.importers.standards.spool import Spool

_OLDEST = 120
_PREGNANCY = 280 * DAY
_TYPES = {"type_1": "1", "type_2": "2", "other_type": "other"}
# For these, no code means no. For the safety rules, it means that nothing was checked.
_TOLD_BY_ABSENCE = ("has_diabetes", "hypertension", "coronary_disease")
_FOR_DRUGS_ONLY = ("egfr", "fasting_glucose")


def _category(*values: str, fixed: bool = True) -> dict[str, Any]:
    return {"kind": "category", "values": list(values)} | ({"fixed": True} if fixed else {})


FEATURES = {
    "age": Number("age", 0, _OLDEST, "years", fixed=True).feature(),
    "sex": _category("female", "male"),
    **{name: feature(name) for name in COLUMNS if name not in _FOR_DRUGS_ONLY},
    SMOKING: _category(*HABITS, fixed=False),
    **{name: _category("no", "yes") for name in _TOLD_BY_ABSENCE},
}


def patients_table(
    people: pd.DataFrame, records: Records, measurements: Pieces, diagnoses: Spool
) -> pd.DataFrame:
    table = records.table
    own = people.iloc[table["patient"]].reset_index(drop=True)
    age = (table["moment"] - own["birth"]) / YEAR
    general = table[["patient_id", "record_id"]].assign(
        **{
            INDEX_TIME: as_text(table["moment"].to_numpy()),
            ADMISSION_TIME: as_text(table["admission"].to_numpy()),
        },
        age=age.round(1).abs().where(age.between(-DAY / YEAR, _OLDEST)),
        sex=own["sex"],
    )
    facts = _facts(records, diagnoses)
    return pd.concat([general, _measured(records, measurements), facts], axis=1).assign(
        diagnosed=facts["has_diabetes"].where(records.is_latest, ""),
        died_in_hospital=table["died"],
        deceased=np.where(records.is_latest, np.where(own["is_dead"], "yes", "no"), ""),
    )


def _measured(records: Records, measurements: Pieces) -> pd.DataFrame:
    names = pd.Index([*COLUMNS, SMOKING])
    values, times = (
        pd.DataFrame(own.reshape(-1, len(names)), columns=names)
        for own in _last_values(records, measurements, names)
    )
    bmi = (values["weight"] / (values["height"] / 100) ** 2).round(1)
    return values.assign(
        bmi=values["bmi"].fillna(bmi.where(bmi.between(MEASURES["bmi"].low, MEASURES["bmi"].high))),
        # The screen prefers an eGFR to a creatinine, so an outdated one must go.
        egfr=values["egfr"].mask(times["creatinine"] > times["egfr"]),
        smoking=category_text(values[SMOKING].to_numpy(), HABITS),
    )


def _last_values(records: Records, measurements: Pieces, names: pd.Index) -> tuple[Array, Array]:
    """Values and times, flat from [records, names]. Of two at one time, the higher counts."""
    values = np.full(len(records.table) * len(names), np.nan)
    times = np.full(len(values), -np.inf)
    for piece in measurements:
        piece = piece[piece["variable"].isin(names)]
        rows, owners = records.known_by(piece, "known")
        cells = owners * len(names) + names.get_indexer(pd.Index(piece["variable"]))[rows]
        time, before = piece["time"].to_numpy()[rows], times[cells]
        np.maximum.at(times, cells, time)
        values[cells[times[cells] > before]] = np.nan
        is_last = time == times[cells]
        np.fmax.at(values, cells[is_last], piece["value"].to_numpy()[rows[is_last]])
    return values, times


def _facts(records: Records, diagnoses: Spool) -> pd.DataFrame:
    found = np.zeros((len(records.table), len(DISEASES)), dtype=bool)
    moments, pregnant = records.table["moment"].to_numpy(), list(DISEASES).index("pregnant")
    for piece in diagnoses:
        codes = zip(*(piece[own].tolist() for own in ("code", "snomed", "name")), strict=True)
        rows, owners = records.known_by(piece, "time")
        told = np.array([diseases_of(*own) for own in codes])[rows]
        told[:, pregnant] &= moments[owners] - piece["time"].to_numpy()[rows] <= _PREGNANCY
        places, diseases = np.nonzero(told)
        found[owners[places], diseases] = True
    has, absent = dict(zip(DISEASES, found.T, strict=True)), "no" if diagnoses else ""
    facts = {
        name: np.where(own, "yes", absent if name in _TOLD_BY_ABSENCE else "")
        for name, own in has.items()
        if name not in _TYPES
    }
    # Type 1 comes first, as the screen then removes the most.
    kinds = [*(has[own] for own in _TYPES), has["has_diabetes"]]
    return pd.DataFrame(facts | {"diabetes_type": np.select(kinds, [*_TYPES.values(), ""], absent)})
