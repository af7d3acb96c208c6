"""People at risk who wore a CGM for two days, and who of them later had type 2 diabetes."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.data.times import DAY, Times
from fedmedi.errors import InputError
from fedmedi.files import read_text
from fedmedi.importers.dataset import (
    FORECASTS,
    Category,
    Dataset,
    Imported,
    Number,
    Schema,
    SourceTable,
    features,
    files_named,
    numbered,
)
from fedmedi.modalities.cgm.export import Export

CREDIT = "Colás et al., PLoS ONE 14(12):e0225817, 2019, supplement S1. CC BY 4.0."

SCHEMA: Schema = {
    "age": Number("age", 0, 120, "years", fixed=True),
    "sex": Category("gender", {"1": "female", "0": "male"}, fixed=True),
    "bmi": Number("BMI", 10, 150, "kg/m2"),
    "fasting_glucose": Number("glycaemia", 20, 1000, "mg/dL"),
    "hba1c": Number("HbA1c", 2, 20, "%"),
}
LABEL = Category("T2DM", {"false": "no", "true": "yes"})
TASKS = FORECASTS | {
    "later_diabetes": {"kind": "binary", "label": "later_diabetes", "inputs": ["clinical", "cgm"]}
}
# The files have clock times and no dates.
_PLACEHOLDER_DATE = pd.Timestamp("2000-01-01").timestamp()


def read(source: Path) -> Imported:
    path = files_named(source, "clinical_data.txt")[0]
    try:
        clinical = pd.read_csv(io.StringIO(read_text(path)), sep=" ")
    except ValueError:
        raise InputError(f"{path}: cannot be read. Give the publisher's own file.") from None
    patients = SourceTable.of(clinical, path).read({**SCHEMA, "later_diabetes": LABEL})
    # The recordings follow the rows' positions. The rows' own names skip a number.
    patients.insert(0, "patient_id", numbered("colas", len(patients)))
    exports = {
        "colas-" + re.sub(r"\D", "", file.stem): [_read_recording(file)]
        for file in files_named(source, "case*[0-9].csv")
    }
    return Imported(patients, features(SCHEMA), TASKS, exports=exports)


def _read_recording(path: Path) -> Export:
    table = SourceTable.open(path, path.name, "glucemia")
    seconds = pd.to_timedelta(table.text("hora"), errors="coerce").dt.total_seconds()
    days = (seconds.ffill().diff() < -DAY / 2).cumsum()
    clock = np.asarray(_PLACEHOLDER_DATE + days * DAY + seconds)
    return Export(Times(clock), table.columns.numbers.read(table.header("glucemia")))


_SUPPLEMENT = "https://journals.plos.org/plosone/article/file?type=supplementary&id=10.1371/"
DATASET = Dataset(read, CREDIT, {"colas.zip": _SUPPLEMENT + "journal.pone.0225817.s001"})
