"""PhysioNet Challenge 2012: the first 48 hours in intensive care, and death in hospital."""

import io
import itertools
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import pandas as pd

from fedmedi.errors import InputError
from fedmedi.files import read_bytes, visible_files
from fedmedi.importers.dataset import (
    NO_YES,
    Category,
    Dataset,
    Imported,
    Number,
    Schema,
    SourceTable,
    features,
    files_named,
)

CREDIT = """PhysioNet/CinC Challenge 2012 (Silva et al., Computing in Cardiology 39, 2012;
Goldberger et al., Circulation 101, 2000). Open Data Commons Attribution License 1.0."""

PREFIX = "physionet2012-"
_UNITS = {"1": "coronary", "2": "cardiac surgery", "3": "medical", "4": "surgical"}
DESCRIPTORS: Schema = {
    "age": Number("Age", 0, 120, "years", fixed=True),
    "sex": Category("Gender", {"0": "female", "1": "male"}, fixed=True),
    "height": Number("Height", 100, 250, "cm", fixed=True),
    "icu_type": Category("ICUType", _UNITS, fixed=True),
}
VARIABLES = {
    "albumin": Number("Albumin", 0.5, 7, "g/dL"),
    "alkaline_phosphatase": Number("ALP", 1, 5000, "U/L"),
    "alt": Number("ALT", 1, 20000, "U/L"),
    "ast": Number("AST", 1, 40000, "U/L"),
    "bicarbonate": Number("HCO3", 2, 60, "mmol/L"),
    "bilirubin": Number("Bilirubin", 0, 100, "mg/dL"),
    "cholesterol": Number("Cholesterol", 10, 1000, "mg/dL"),
    "creatinine": Number("Creatinine", 0.05, 40, "mg/dL"),
    "cuff_diastolic": Number("NIDiasABP", 5, 250, "mmHg"),
    "cuff_mean_pressure": Number("NIMAP", 5, 300, "mmHg"),
    "cuff_systolic": Number("NISysABP", 10, 320, "mmHg"),
    "fio2": Number("FiO2", 0.2, 1),
    "glasgow_coma_scale": Number("GCS", 3, 15),
    "glucose": Number("Glucose", 5, 2500, "mg/dL"),
    "haematocrit": Number("HCT", 5, 75, "%"),
    "heart_rate": Number("HR", 1, 320, "1/min"),
    "lactate": Number("Lactate", 0.1, 40, "mmol/L"),
    "line_diastolic": Number("DiasABP", 5, 290, "mmHg"),
    "line_mean_pressure": Number("MAP", 5, 300, "mmHg"),
    "line_systolic": Number("SysABP", 10, 320, "mmHg"),
    "magnesium": Number("Mg", 0.1, 25),
    "paco2": Number("PaCO2", 5, 200, "mmHg"),
    "pao2": Number("PaO2", 10, 700, "mmHg"),
    "ph": Number("pH", 6.3, 8),
    "platelets": Number("Platelets", 1, 2500, "1/nL"),
    "potassium": Number("K", 1, 15, "mmol/L"),
    "respiratory_rate": Number("RespRate", 0, 120, "1/min"),
    "sao2": Number("SaO2", 10, 100, "%"),
    "sodium": Number("Na", 80, 200, "mmol/L"),
    "temperature": Number("Temp", 20, 45, "C"),
    "troponin_i": Number("TroponinI", 0, 100, "ug/L"),
    "troponin_t": Number("TroponinT", 0, 50, "ug/L"),
    "urea_nitrogen": Number("BUN", 1, 300, "mg/dL"),
    "urine": Number("Urine", 0, 12000, "mL"),
    "ventilated": Number("MechVent", 0, 1),
    "weight": Number("Weight", 20, 400, "kg"),
    "white_cells": Number("WBC", 0, 1000, "1/nL"),
}
_NAMES = {own.source: name for name, own in VARIABLES.items()}
_UNKNOWN = -1
_STAY_FILE = "[0-9]*[0-9].txt"
_MAX_STAY_BYTES = 2**22
_STAYS_AT_ONCE = 1000


def read(source: Path) -> Imported:
    descriptors = [own.source for own in DESCRIPTORS.values()]
    rows = pd.concat(own[own["Parameter"].isin(descriptors)] for own in _rows(source))
    wide = rows.drop_duplicates(["stay", "Parameter"]).pivot(
        index="stay", columns="Parameter", values="Value"
    )
    patients = SourceTable.of(wide.reindex(columns=descriptors), source).read(DESCRIPTORS)
    patients.insert(0, "patient_id", PREFIX + wide.index)
    patients["died_in_hospital"] = _outcomes(source).reindex(wide.index).to_numpy()
    left_out = Counter[str]()
    return Imported(
        patients,
        features(DESCRIPTORS),
        {"mortality": {"label": "died_in_hospital", "inputs": ["clinical", "labs"]}},
        left_out,
        tables={"labs": (_labs(own, left_out) for own in _rows(source))},
        settings={"labs": {"hours": 48, "variables": features(VARIABLES)}},
    )


def _outcomes(source: Path) -> "pd.Series[str]":
    """Survival and the length of stay give the label away, so they are not read."""
    found = []
    for path in files_named(source, "outcomes-*"):
        table = SourceTable.open(path, "", "RecordID")
        died = table.read({"died": Category("In-hospital_death", NO_YES)})["died"]
        found.append(died.set_axis(table.text("RecordID")))
    outcomes: pd.Series[str] = pd.concat(found)
    return outcomes[~outcomes.index.duplicated()]


def _labs(rows: pd.DataFrame, left_out: Counter[str]) -> pd.DataFrame:
    rows = rows[rows["Parameter"].isin(_NAMES)]
    limits = pd.DataFrame([(own.low, own.high) for own in VARIABLES.values()], list(_NAMES))
    low, high = limits.loc[rows["Parameter"]].to_numpy().T
    values = pd.to_numeric(rows["Value"], errors="coerce")
    left_out["impossible values"] += int((~(possible := values.between(low, high))).sum())
    rows = rows[possible]
    return pd.DataFrame(
        {
            "patient_id": PREFIX + rows["stay"],
            "time": rows["Time"],
            "variable": rows["Parameter"].map(_NAMES),
            "value": rows["Value"],
        }
    )


def _rows(source: Path) -> Iterator[pd.DataFrame]:
    """All stays' known values, as text."""
    stays, columns = _stays(source), ["stay", "Time", "Parameter", "Value"]
    while some := list(itertools.islice(stays, _STAYS_AT_ONCE)):
        lines = b"".join(
            b"".join(b"%s,%s\n" % (stay.encode(), line) for line in content.splitlines()[1:])
            for stay, content in some
        )
        try:
            rows = pd.read_csv(io.BytesIO(lines), names=columns, dtype="str", engine="pyarrow")
        except ValueError:
            raise InputError(
                f"{source}: a stay from {some[0][0]} to {some[-1][0]} has a row that is not "
                "Time,Parameter,Value. Give the publisher's own files."
            ) from None
        yield rows[pd.to_numeric(rows["Value"], errors="coerce") != _UNKNOWN]


def _stays(source: Path) -> Iterator[tuple[str, bytes]]:
    """Each once, from the archives or from their unpacked folders."""
    seen = set()
    for name, content in _files(source):
        if (stay := Path(name).stem) not in seen:
            seen.add(stay)
            yield stay, content
    if not seen:
        raise InputError(f"{source}: holds no set-a.tar.gz or set-a/. Give the publisher's folder.")


def _files(source: Path) -> Iterator[tuple[str, bytes]]:
    for path in visible_files(source):
        if fnmatch(path.name, _STAY_FILE):
            yield path.name, read_bytes(path, _MAX_STAY_BYTES)
        elif fnmatch(path.name.lower(), "set-*.t*gz"):
            try:
                with tarfile.open(path, "r|gz") as archive:
                    for member in archive:
                        is_stay = fnmatch(Path(member.name).name, _STAY_FILE) and member.isfile()
                        if is_stay and (file := archive.extractfile(member)):
                            yield member.name, file.read(_MAX_STAY_BYTES)
            except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
                raise InputError(f"{path}: cannot be read ({error}). Copy it again.") from None


_ARCHIVE = "https://physionet.org/files/challenge-2012/1.0.0/"
_FILES = ("set-a.tar.gz", "set-b.tar.gz", "Outcomes-a.txt", "Outcomes-b.txt")
DATASET = Dataset(read, CREDIT, {name: _ARCHIVE + name for name in _FILES})
