"""ShanghaiT1DM and ShanghaiT2DM: CGM with meals and insulin, and a summary of each recording."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.config.site import SiteSettings
from fedmedi.data.tables import read_table
from fedmedi.data.times import as_text
from fedmedi.errors import InputError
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
)
from fedmedi.modalities.cgm.export import Export
from fedmedi.modalities.cgm.tabular import HEADER, from_table

CREDIT = """Zhao et al., Chinese diabetes datasets for data-driven machine learning, Scientific Data
10:35, 2023. The paper is CC BY 4.0; confirm the data's terms before you pass them on."""


def _lipid(source: str, low: float, high: float) -> Number:
    return Number(f"{source} (mmol/L)", low, high, "mg/dL", source_unit="mmol/L")


SCHEMA: Schema = {
    "age": Number("Age (years)", 0, 120, "years", fixed=True),
    "sex": Category("Gender (Female=1, Male=2)", {"1": "female", "2": "male"}, fixed=True),
    "bmi": Number("BMI (kg/m2)", 10, 150, "kg/m2"),
    "pack_years": Number("Smoking History (pack year)", 0, 300, fixed=True),
    "diabetes_type": Category("Type of Diabetes", {"T1DM": "1", "T2DM": "2"}, fixed=True),
    "diabetes_years": Number("Duration of Diabetes (years)", 0, 100, "years", fixed=True),
    "fasting_glucose": Number("Fasting Plasma Glucose (mg/dl)", 20, 1000, "mg/dL"),
    "fasting_c_peptide": Number("Fasting C-peptide (nmol/L)", 0, 20, "nmol/L"),
    "hba1c": Number("HbA1c (mmol/mol)", 2, 20, "%", source_unit="mmol/mol"),
    "cholesterol": _lipid("Total Cholesterol", 30, 1000),
    "triglycerides": _lipid("Triglyceride", 5, 10000),
    "hdl": _lipid("High-Density Lipoprotein Cholesterol", 1, 300),
}
# Kidney values are no features, since they define nephropathy.
TASKS = FORECASTS | {
    "complications": {"kind": "binary", "label": "microvascular", "inputs": ["clinical", "cgm"]}
}
# The headers differ between files, and the order of the columns does not.
_DIET, _INJECTIONS, _PUMP_BOLUS, _PUMP_RATE = 4, 6, 8, 9
_DOSE = re.compile(r"(.*?)(\d+(?:\.\d+)?)\s*IU")
_LONG_ACTING = re.compile("degludec|detemir|glari?gine")


def read(source: Path) -> Imported:
    summaries = files_named(source, "Shanghai_T?DM_Summary.xls*")
    patients = pd.concat([_read_summary(path) for path in summaries], ignore_index=True)
    files = {path.stem: path for path in files_named(source, "[0-9][0-9][0-9][0-9]_*.xls*")}
    exports, ends = dict[str, list[Export]](), []
    for patient, record in zip(patients["patient_id"], patients["record_id"], strict=True):
        if record not in files:
            raise InputError(f"{source}: lacks the recording {record}. Unpack the whole archive.")
        exports.setdefault(patient, []).append(export := _read_recording(files[record]))
        ends.append(np.nanmax(export.times.clock))
    patients.insert(2, "index_time", as_text(np.array(ends)))
    return Imported(patients, features(SCHEMA), TASKS, exports=exports)


def _read_summary(path: Path) -> pd.DataFrame:
    table = SourceTable.open(path, path.name, "Patient Number")
    rows, records = table.read(SCHEMA), table.text("Patient Number")
    rows.insert(0, "patient_id", "shanghai-" + records.str[:4])
    rows.insert(1, "record_id", records)
    complications = table.text("Diabetic Microvascular Complications").str.strip()
    return rows.assign(microvascular=np.where(complications == "none", "no", "yes"))


def _read_recording(path: Path) -> Export:
    table = read_table(path, HEADER)
    if table.cells.shape[1] <= _PUMP_RATE:
        raise InputError(f"{path}: lacks columns. Give the publisher's own file.")
    export, cells = from_table(table, SiteSettings()), table.cells.astype("str").T.to_numpy()
    clock = export.times.clock
    export.add("meal", clock, np.array([bool(cell.strip()) for cell in cells[_DIET]]))
    export.add("insulin", clock, np.asarray(pd.to_numeric(cells[_PUMP_BOLUS], errors="coerce")))
    rates = np.array(["0" if "suspend" in cell else cell for cell in cells[_PUMP_RATE]])
    export.add_rates("basal", clock, np.asarray(pd.to_numeric(rates, errors="coerce")))
    for row in np.flatnonzero(cells[_INJECTIONS] != ""):
        for drug, units in _DOSE.findall(cells[_INJECTIONS][row]):
            kind = "basal" if _LONG_ACTING.search(drug) else "insulin"
            export.add(kind, clock[[row]], float(units))
    return export


DATASET = Dataset(read, CREDIT, {"shanghai.zip": "https://ndownloader.figshare.com/files/42966622"})
