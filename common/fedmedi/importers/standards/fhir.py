"""FHIR R4 in JSON: bundles, or the NDJSON files of a bulk export."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.data.times import DAY
from fedmedi.importers.dataset import Dataset, Imported
from fedmedi.importers.standards.clock import births, last_moments
from fedmedi.importers.standards.export import Export
from fedmedi.importers.standards.fhir_scan import Scan
from fedmedi.importers.standards.folder import site_folder

CREDIT = """Your own export in HL7 FHIR R4. The folder holds patients' data, and LOINC, SNOMED CT,
RxNorm, ICD and ATC keep their own terms."""


def read(source: Path) -> Imported:
    scan = Scan(source)
    export = Export(
        _people(scan),
        _stays(scan),
        _measurements(scan),
        _diagnoses(scan),
        _drugs(scan),
        _notes(scan),
        _rows(scan, "allergies"),
        scan.left_out,
    )
    return site_folder(export, source)


def _people(scan: Scan) -> pd.DataFrame:
    columns = ["patient_id", "sex", "birth", "is_dead", "death"]
    rows = pd.DataFrame(list(scan.people.values()), columns=columns, dtype="str")
    born = rows["birth"].str
    return rows.assign(
        birth=births(born[:4], born[5:7], born[8:10]),
        is_dead=rows["is_dead"] != "",
        death=last_moments(rows["death"], scan.offset),
    )


def _stays(scan: Scan) -> pd.DataFrame:
    nothing = pd.DataFrame(columns=["patient_id", "stay", "start", "end", "died"], dtype="str")
    rows = pd.concat([nothing, *_rows(scan, "stays")], ignore_index=True)
    return rows.assign(
        start=last_moments(rows["start"], scan.offset),
        end=last_moments(rows["end"], scan.offset),
        died=rows["died"] != "",
    )


def _measurements(scan: Scan) -> Iterator[pd.DataFrame]:
    for rows in _rows(scan, "measurements"):
        yield rows.drop(columns="comparator").assign(
            time=(time := last_moments(rows["time"], scan.offset)),
            known=np.fmax(time, last_moments(rows["known"], scan.offset)),
            value=pd.to_numeric(rows["value"], errors="coerce").astype(float),
            is_below=rows["comparator"].str.startswith("<"),
        )


def _diagnoses(scan: Scan) -> Iterator[pd.DataFrame]:
    for rows in _rows(scan, "diagnoses"):
        yield rows.assign(
            stay=_ids(scan, "Encounter", rows["stay"]),
            time=last_moments(rows["time"], scan.offset, months=True),
        )


def _drugs(scan: Scan) -> Iterator[pd.DataFrame]:
    for rows in _rows(scan, "drugs"):
        pointed = [scan.drugs.get(own, {}) for own in _ids(scan, "Medication", rows["medication"])]
        told = {
            name: pd.Series([own.get(name) or None for own in pointed], dtype="str").fillna(
                rows[name]
            )
            for name in ("drug", "code")
        }
        start, stop = (
            last_moments(rows[own], scan.offset, months=True) for own in ("start", "stop")
        )
        days = pd.to_numeric(rows["days"], errors="coerce").to_numpy(float)
        rows = rows[["patient_id"]].assign(
            **told, start=start, stop=np.where(np.isnan(stop), start + (days - 1) * DAY, stop)
        )
        is_over = ~np.isnan(days) & rows["stop"].isna()
        yield scan.left_out.drop(rows, is_over, "drugs that have ended and bear no month")


def _notes(scan: Scan) -> Iterator[pd.DataFrame]:
    for rows in _rows(scan, "notes"):
        filed, created = (last_moments(rows[own], scan.offset) for own in ("time", "created"))
        yield rows.drop(columns="created").assign(time=np.fmax(filed, created))


def _rows(scan: Scan, table: str) -> Iterator[pd.DataFrame]:
    for rows in scan.tables[table]:
        yield rows.assign(patient_id=_ids(scan, "Patient", rows["patient_id"]))


def _ids(scan: Scan, kind: str, keys: "pd.Series[str]") -> "pd.Series[str]":
    return keys.map({key: scan.id_of(kind, key) for key in keys.unique()}).astype("str")


DATASET = Dataset(read, CREDIT)
