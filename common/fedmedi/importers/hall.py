"""The glucotypes study: the publisher's two supplements, or Glucose-ML's harmonised copy."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fedmedi.config.site import SiteSettings
from fedmedi.data.tables import read_table
from fedmedi.errors import InputError
from fedmedi.importers.dataset import (
    FORECASTS,
    Category,
    Dataset,
    Imported,
    Number,
    SourceTable,
    features,
    files_named,
)
from fedmedi.modalities.cgm.export import Export
from fedmedi.modalities.cgm.tabular import HEADER, from_table, read_tabular

CREDIT = """Hall et al., Glucotypes reveal new patterns of glucose dysregulation, PLoS Biology
16(7):e2005143, 2018. CC BY 4.0; confirm that before you pass it on."""

# HbA1c is no feature, since the label is drawn from it.
AGE = Number("age", 0, 120, "years", fixed=True)
TASKS = FORECASTS | {
    "dysglycaemia": {"kind": "binary", "label": "dysglycaemia", "inputs": ["clinical", "cgm"]}
}
_HARMONISED = Category("diabetes_type", {"No Diabetes": "no", "Prediabetes": "yes", "T2D": "yes"})
_PUBLISHED = Category("diagnosis", {"non-diabetic": "no", "pre-diabetic": "yes", "diabetic": "yes"})


def read(source: Path) -> Imported:
    if any(source.rglob("*s014*")):
        table, key, label, exports = _database(source), "userID", _PUBLISHED, _supplement(source)
    else:
        table, key, label = (
            SourceTable.open(source, "metadata.csv", "person_id"),
            "person_id",
            _HARMONISED,
        )
        exports = {
            path.stem: read_tabular(path, SiteSettings())
            for path in files_named(source, "[0-9]*.csv")
        }
    patients = table.read({"age": AGE, "dysglycaemia": label})
    patients.insert(0, "patient_id", "hall-" + table.text(key))
    by_id = {f"hall-{person}": [export] for person, export in exports.items()}
    return Imported(patients, features({"age": AGE}), TASKS, exports=by_id)


def _database(source: Path) -> SourceTable:
    path = files_named(source, "*s014*")[0]
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            return SourceTable.of(pd.read_sql("SELECT * FROM clinical", database), path)
    except (sqlite3.Error, pd.errors.DatabaseError):
        raise InputError(f"{path}: has no table 'clinical'. Download S5 Data again.") from None


def _supplement(source: Path) -> dict[str, Export]:
    table = read_table(files_named(source, "*s010*")[0], HEADER)
    if not (person := table.find("subjectId")):
        raise InputError(f"{table.source}: has no column 'subjectId'. Download S1 Data again.")
    return {
        str(name): from_table(replace(table, cells=cells), SiteSettings())
        for name, cells in table.cells.groupby(person)
    }


_SUPPLEMENT = "https://doi.org/10.1371/journal.pbio.2005143."
DATASET = Dataset(
    read, CREDIT, {"s010.tsv.gz": _SUPPLEMENT + "s010", "s014.db": _SUPPLEMENT + "s014"}
)
