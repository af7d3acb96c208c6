"""Simulated stays and histories with planted signals. They support no claim about accuracy."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from fedmedi.arrays import Array, places_within
from fedmedi.data.output import write_table

STAY_STUDY = """\
name = "stays"
simulated = true

[tasks.deterioration]
label = "deteriorated"
inputs = ["labs", "notes"]

[tasks.conditions]
kind = "multilabel"
label = "conditions"
values = ["sepsis", "bleeding"]
inputs = ["labs", "notes"]
hours = 24

[labs.variables]
heart_rate = { unit = "1/min", range = [0, 300] }
lactate = { unit = "mmol/L", range = [0, 40] }
glucose = { unit = "mg/dL", range = [10, 2000] }
"""
HISTORY_STUDY = """\
name = "histories"
simulated = true

[tasks.adverse_event]
events = ["T88.7"]

[visits]
keywords = ["dizzy"]
titles = { "ATC:C09" = "ACE inhibitor or ARB", N17 = "Acute kidney failure" }
"""
DRUG, DIAGNOSIS = "ATC:C09", "N17"

_ROUTINE = (
    "Admitted to the unit. Lines placed and monitoring started.",
    "Comfortable in bed, answers questions.",
    "Family informed of the plan for the day.",
    "Skin intact. Turned and washed.",
)
_BLEEDING = "Black stools and fresh blood on the dressing."
_REVIEW = "Senior doctor called to review the patient."
_OTHER_CODES = [f"{letter}{number}.9" for letter in "EIJKM" for number in range(10, 90, 10)]
_OTHER_CODES += [f"{letter}0{number}AA01" for letter in "ABNR" for number in range(1, 6)]


def write_stays(folder: Path, count: int, seed: int) -> None:
    """Every chart ends with the same note, and only its time tells who deteriorates.

    Sepsis shows in the lactate, and bleeding in a note's words.
    """
    random, ids = np.random.default_rng(seed), _ids(count)
    reviewed = random.uniform(8, 48, count).round(2)
    septic, bleeding = random.random((2, count)) < 0.3
    has_labs, has_notes = (kind := random.random(count)) > 0.1, kind < 0.9
    stay = np.arange(count).repeat(random.integers(1, 4, count))
    routine = (stay, random.uniform(0, 7, len(stay)), random.choice(_ROUTINE, len(stay)))
    told = np.flatnonzero(bleeding), random.uniform(0, 7, bleeding.sum()), _BLEEDING
    notes = pd.concat(
        pd.DataFrame({"patient_id": ids[own], "time": hours.round(2), "text": text})[has_notes[own]]
        for own, hours, text in (routine, told, (np.arange(count), reviewed, _REVIEW))
    )
    labs = []
    usual = {"heart_rate": (85, 12, 20), "lactate": (1.3, 0.3, 5), "glucose": (130, 15, 6)}
    for name, (mean, sd, often) in usual.items():
        stay = np.arange(count).repeat(has_labs * (1 + random.poisson(often, count)))
        values = random.normal(mean, sd, len(stay)) + (name == "lactate") * 1.5 * septic[stay]
        times = random.uniform(0, 52, len(stay)).round(2)
        rows = {"patient_id": ids[stay], "time": times, "variable": name}
        labs.append(pd.DataFrame(rows).assign(value=abs(values).round(1)))
    patients = {
        "patient_id": ids,
        "deteriorated": (random.random(count) < expit((reviewed - 34) / 3)).astype(int),
        "conditions": np.array(["none", "sepsis", "bleeding", "sepsis;bleeding"])[
            septic + 2 * bleeding
        ],
    }
    tables = {"patients": pd.DataFrame(patients), "labs": pd.concat(labs), "notes": notes}
    _write(folder, STAY_STUDY, tables)


def write_histories(folder: Path, count: int, seed: int) -> None:
    """An adverse event follows if the drug comes before the diagnosis, and not the other way."""
    random, ids = np.random.default_rng(seed), _ids(count)
    lengths = random.integers(4, 13, count)
    patient, visit = np.arange(count).repeat(lengths), places_within(lengths)
    months = pd.Series(random.integers(1, 5, len(visit))).groupby(patient).cumsum().to_numpy()
    dates = (np.datetime64("2015-01") + months).astype("datetime64[D]") + 9
    first = random.integers(0, lengths - 2)
    second = random.integers(first + 1, lengths - 1)
    kinds = ["planted", "reversed", "drug", "diagnosis", "neither"]
    kind = random.choice(kinds, count, p=[0.2, 0.1, 0.15, 0.15, 0.4])
    happens = random.random(count) < np.where(kind == "planted", 0.85, 0.03)
    swapped = kind == "reversed"
    placed = {
        "C09AA02": np.where(np.isin(kind, kinds[:3]), np.where(swapped, second, first), -1),
        "N17.9": np.where(~np.isin(kind, kinds[2::2]), np.where(swapped, first, second), -1),
        "T88.7": np.where(happens, lengths - 1, -1),
    }
    rows = np.arange(len(visit)).repeat(random.integers(1, 5, len(visit)))
    coded = [pd.Series(random.choice(_OTHER_CODES, len(rows)), rows)]
    coded += [pd.Series(code, np.flatnonzero(visit == at[patient])) for code, at in placed.items()]
    codes = pd.concat(coded).sort_index(kind="stable")
    visits = {
        "patient_id": ids[patient[codes.index]],
        "date": dates[codes.index].astype(str),
        "code": codes.to_numpy(),
        "text": np.where(random.random(len(codes)) < 0.03, "Feels dizzy on standing.", ""),
    }
    patients = pd.DataFrame({"patient_id": ids, "kind": kind})
    _write(folder, HISTORY_STUDY, {"patients": patients, "visits": pd.DataFrame(visits)})


def _ids(count: int) -> Array:
    return np.array([f"simulated-{number:05}" for number in range(1, count + 1)])


def _write(folder: Path, study: str, tables: dict[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        write_table(table, folder / f"{name}.csv")
    (folder / "study.toml").write_text(study)
