"""The measurements that are read, by LOINC code, and their values in the study's units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.importers.dataset import Number
from fedmedi.importers.standards.export import LeftOut
from fedmedi.modalities.clinical.units import MEASUREMENTS, to_unit
from fedmedi.modalities.medications.fact_reader import KIDNEY_FAILURE


@dataclass(frozen=True)
class Measure:
    loinc: str
    low: float
    high: float
    unit: str
    factors: Mapping[str, float] = field(default_factory=dict)
    """For units besides those of `MEASUREMENTS`. "" lets a value come with no unit."""


_BARE = {"": 1}
_RATE = _BARE | {"/min": 1, "bpm": 1, "beats/min": 1, "breaths/min": 1}
_ENZYME = {"iu/l": 1, "ukat/l": 60}
_ION = _BARE | {"meq/l": 1}
_CELLS = {"/nl": 1, "10*3/ul": 1, "10*9/l": 1, "10*3/mm3": 1, "k/ul": 1, "/ul": 0.001}
_FILTRATION = _BARE | {"ml/min": 1, "ml/min/": 1, "ml/min/1.73.m2": 1}
_BLOOD_GLUCOSE = "2345-7 2339-0 14749-6 15074-8 41653-7 14743-9"
_EGFR = "33914-3 48642-3 48643-1 62238-1 69405-9 77147-7 98979-8"

MEASURES = {
    "bmi": Measure("39156-5", 8, 160, "kg/m2", _BARE),
    "weight": Measure("29463-7 3141-9", 0.3, 500, "kg", {"g": 0.001, "oz": 0.028349523}),
    "height": Measure("8302-2", 20, 260, "cm"),
    "waist": Measure("8280-0", 30, 250, "cm"),
    "systolic": Measure("8480-6", 30, 320, "mmHg", _BARE),
    "diastolic": Measure("8462-4", 5, 220, "mmHg", _BARE),
    "pulse": Measure("8867-4", 1, 320, "1/min", _RATE),
    "hba1c": Measure("4548-4 17856-6 59261-8", 2, 25, "%"),
    "glucose": Measure(_BLOOD_GLUCOSE, 10, 3000, "mg/dL"),
    "fasting_glucose": Measure("1558-6 14771-0", 10, 3000, "mg/dL"),
    "creatinine": Measure("2160-0 38483-4 14682-9", 0.1, 40, "mg/dL"),
    "egfr": Measure(_EGFR, 0, 250, "mL/min/1.73m2", _FILTRATION),
    "urea_nitrogen": Measure("3094-0 6299-2 14937-7", 1, 300, "mg/dL", {"mmol/l": 2.801}),
    "urine_albumin_creatinine": Measure(
        "9318-7 14959-1 32294-1", 0, 50000, "mg/g", {"ug/mg": 1, "mg/mmol": 8.84}
    ),
    "albumin": Measure("1751-7", 0.5, 7, "g/dL"),
    "alt": Measure("1742-6", 1, 20000, "U/L", _ENZYME),
    "ast": Measure("1920-8", 1, 40000, "U/L", _ENZYME),
    "potassium": Measure("2823-3 6298-4", 1, 15, "mmol/L", _ION),
    "cholesterol": Measure("2093-3 14647-2", 10, 1500, "mg/dL"),
    "hdl": Measure("2085-9 14646-4", 1, 300, "mg/dL"),
    "ldl": Measure("13457-7 18262-6 2089-1 22748-8", 1, 1000, "mg/dL"),
    "triglycerides": Measure("2571-8 14927-8", 5, 30000, "mg/dL"),
    "respiratory_rate": Measure("9279-1", 0, 120, "1/min", _RATE),
    "temperature": Measure("8310-5", 20, 45, "C", {"cel": 1, "degc": 1}),
    "oxygen_saturation": Measure("2708-6 59408-5", 10, 100, "%", _BARE),
    "sodium": Measure("2951-2 2947-0", 80, 200, "mmol/L", _ION),
    "bicarbonate": Measure("1963-8 2028-9 20565-8", 2, 60, "mmol/L", _ION),
    "lactate": Measure("2524-7 32693-4", 0.1, 40, "mmol/L", {"mg/dl": 0.111}),
    "bilirubin": Measure("1975-2 14631-6", 0, 100, "mg/dL", {"umol/l": 1 / 17.1}),
    "haematocrit": Measure("4544-3 20570-8", 5, 75, "%", {"l/l": 100}),
    "white_cells": Measure("6690-2", 0, 1000, "1/nL", _CELLS),
    "platelets": Measure("777-3", 1, 2500, "1/nL", _CELLS),
}
BY_LOINC = {code: name for name, own in MEASURES.items() for code in own.loinc.split()}

_ACUTE = (
    *("respiratory_rate", "temperature", "oxygen_saturation", "sodium", "bicarbonate"),
    *("lactate", "bilirubin", "haematocrit", "white_cells", "platelets"),
)
COLUMNS = [name for name in MEASURES if name not in _ACUTE]
"""Of `patients.csv`."""
SERIES = [
    *("systolic", "diastolic", "pulse", "glucose", "creatinine", "urea_nitrogen", "albumin"),
    *("alt", "ast", "potassium", *_ACUTE),
]
"""Of `labs.csv`."""

SMOKING, SMOKING_LOINC = "smoking", "72166-2"
HABITS = ("never", "former", "current")
_ANSWERS = (
    "266919005 LA18978-9",
    "8517006 LA15920-4",
    "77176002 449868002 428041000124106 428061000124105 428071000124103 "
    "LA18976-3 LA18977-1 LA18981-3 LA18982-1",
)
HABIT_BY_CODE = {code: place for place, own in enumerate(_ANSWERS) for code in own.split()}
"""From SNOMED CT and LOINC's answers. The position in `HABITS` is the variable's value."""

_SEVERE_EGFR = 30


def feature(name: str) -> dict[str, Any]:
    own = MEASURES[name]
    return Number(name, own.low, own.high, own.unit, fixed=name == "height").feature()


def in_study_units(rows: pd.DataFrame, left_out: LeftOut) -> pd.DataFrame:
    """A value beyond a limit counts as that limit."""
    rows = left_out.drop(rows, rows["time"].isna(), "measurements with no day")
    rows = left_out.drop(rows, rows["value"].isna(), "measurements with no usable value")
    values = rows["value"].to_numpy(float, copy=True)
    for places in rows.groupby(["variable", "unit"]).indices.values():
        name, unit = rows[["variable", "unit"]].iloc[places[0]]
        if name != SMOKING:
            values[places] = _possible(name, values[places], unit, left_out)
    kept = pd.Series(~np.isnan(values), rows.index)
    # "<30" read as 30 would clear metformin. "<60" says too little, but outdates an older value.
    is_below = rows["is_below"] & (rows["variable"] == "egfr")
    values = np.where(is_below, np.where(values <= _SEVERE_EGFR, KIDNEY_FAILURE, np.nan), values)
    return rows.drop(columns=["unit", "is_below"]).assign(value=values.round(3)).loc[kept]


def _possible(name: str, values: Array, unit: str, left_out: LeftOut) -> Array:
    converted, own = _converted(name, values, _plain(unit)), MEASURES[name]
    if converted is None:
        # Free text in a unit's place is not quoted.
        shown = repr(unit) if re.fullmatch(r"\S{1,20}", unit) else "no known unit"
        left_out[f"values of {name} in {shown}, which cannot become {own.unit}"] += len(values)
        return np.full(len(values), np.nan)
    is_possible = (own.low <= converted) & (converted <= own.high)
    left_out[f"impossible values of {name}"] += int((~is_possible).sum())
    return np.where(is_possible, converted, np.nan)


def _converted(name: str, values: Array, unit: str) -> Array | None:
    own, like = MEASURES[name], name.removeprefix("fasting_")
    if unit == own.unit.lower() or unit in own.factors:
        return np.asarray(values * own.factors.get(unit, 1))
    if like in MEASUREMENTS and MEASUREMENTS[like].unit(unit):
        return to_unit(like, values, unit, own.unit)
    if name == "temperature" and unit in ("degf", "f"):
        return np.asarray((values - 32) / 1.8)
    return None


def _plain(unit: str) -> str:
    """UCUM's `mm[Hg]`, `[lb_av]` and `{beats}/min` become `mmhg`, `lb` and `/min`."""
    unit = unit.casefold().replace("\u03bc", "u").replace("²", "2")
    unit = re.sub(r"\{.*?\}|_(av|us|i)(?=\])|[\[\]\s°]", "", unit)
    return re.sub(r"(?<=m)\^", "", unit).replace("^", "*")
