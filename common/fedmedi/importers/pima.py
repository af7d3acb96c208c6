"""The Pima Indians diabetes table."""

from pathlib import Path

from fedmedi.importers.dataset import (
    NO_YES,
    Category,
    Dataset,
    Imported,
    Number,
    Schema,
    SourceTable,
    features,
    numbered,
)

CREDIT = """Pima Indians Diabetes Database, US National Institute of Diabetes and Digestive and
Kidney Diseases (Smith et al., 1988). Confirm the publisher's terms before you pass it on."""

SCHEMA: Schema = {
    "age": Number("Age", 0, 120, "years", fixed=True),
    "pregnancies": Number("Pregnancies", 0, 30, fixed=True),
    "ogtt_glucose": Number("Glucose", 20, 1000, "mg/dL"),
    "ogtt_insulin": Number("Insulin", 1, 2000, "uU/mL"),
    "diastolic": Number("BloodPressure", 10, 200, "mmHg"),
    "triceps_skinfold": Number("SkinThickness", 1, 120, "mm"),
    "bmi": Number("BMI", 10, 150, "kg/m2"),
    "pedigree": Number("DiabetesPedigreeFunction", 0, 5, fixed=True),
}
ZERO_IS_MISSING = ["ogtt_glucose", "ogtt_insulin", "diastolic", "triceps_skinfold", "bmi"]


def read(source: Path) -> Imported:
    table = SourceTable.open(source, "*diabetes*", "Outcome")
    patients = table.read({**SCHEMA, "diabetes_onset": Category("Outcome", NO_YES)})
    zeros = patients[ZERO_IS_MISSING] == 0
    patients[ZERO_IS_MISSING] = patients[ZERO_IS_MISSING].mask(zeros)
    patients.insert(0, "patient_id", numbered("pima", len(patients)))
    tasks = {"diabetes": {"kind": "binary", "label": "diabetes_onset"}}
    left_out = {"zeros that stand for no measurement": int(zeros.to_numpy().sum())}
    return Imported(patients, features(SCHEMA), tasks, left_out)


DATASET = Dataset(read, CREDIT)
