"""MIMIC-IV: death in hospital for each ICU stay, and adverse drug events for each patient.

A stay's record has no visits. Those belong to one further record of the patient, so a history
counts once, and no stay can see the diagnoses of its own admission.
"""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.config.records import ADVERSE_EFFECTS
from fedmedi.importers import icu, mimic, mimic_visits
from fedmedi.importers.dataset import Dataset, Imported, features
from fedmedi.importers.icu_variables import labs_settings
from fedmedi.importers.mimic_items import BEDSIDE, BLOOD_TESTS
from fedmedi.importers.streaming import table_file, whole

CREDIT = """MIMIC-IV (Johnson et al., Scientific Data 10:1, 2023; Goldberger et al.,
Circulation 101, 2000). PhysioNet Credentialed Health Data License; the demo is under ODbL 1.0."""

PREFIX = "mimic4-"
HISTORY = "history"
MORTALITY_HOURS = 24


def read(source: Path) -> Imported:
    left_out, admissions = Counter[str](), mimic.read_admissions(source)
    admissions["patient_id"] = PREFIX + admissions["subject_id"]
    stays = icu.Stays(
        mimic.read_stays(source, "stay_id", admissions, _people(source), left_out),
        [MORTALITY_HOURS],
    )
    series = [(table_file(source, "labevents"), BLOOD_TESTS)]
    if charts := table_file(source, "chartevents", required=False):
        series.append((charts, BEDSIDE))
    labs = [mimic.measurements(path, items, stays, left_out) for path, items in series]
    admissions["record_id"] = HISTORY
    tables = icu.with_notes(
        {
            "labs": itertools.chain(*labs),
            "visits": mimic_visits.visits(source, admissions, left_out),
        },
        mimic.notes(table_file(source, "radiology", required=False), stays, left_out),
    )
    own = stays.table
    patients = stays.ids.assign(
        **icu.described(own["age"].to_numpy(), own["gender"], own["first_careunit"]),
        **{icu.DIED: stays.mortality(MORTALITY_HOURS)},
    )
    tasks = {
        "mortality": icu.windowed_task(icu.DIED, tables),
        "adverse_event": {"inputs": ["visits"], "events": list(ADVERSE_EFFECTS)},
    }
    variables = [name for _, items in series for name in items.values()]
    return Imported(
        pd.concat([patients, admissions[["patient_id", "record_id"]].drop_duplicates()]),
        features(icu.DESCRIPTORS),
        tasks,
        left_out,
        tables=tables,
        settings={"labs": labs_settings(MORTALITY_HOURS, variables)},
    )


def _people(source: Path) -> pd.DataFrame:
    """An age is given for one year, so everyone counts as born on 1 January."""
    path = table_file(source, "patients")
    rows = whole(path, ["subject_id", "gender", "anchor_age", "anchor_year"])
    icu.require_distinct(rows, "subject_id", path)
    year, age = (icu.strict_numbers(rows, own, path) for own in ("anchor_year", "anchor_age"))
    since_1970 = np.nan_to_num(year - age - 1970).astype(np.int64).astype("datetime64[Y]")
    born = since_1970.astype("datetime64[s]").astype(np.int64)
    return rows.assign(born=np.where(np.isnan(year - age), np.nan, born))


DATASET = Dataset(read, CREDIT)
