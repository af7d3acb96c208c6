"""MIMIC-III: the benchmark's 17 series and the notes, for death in hospital and 25 phenotypes."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.data.times import as_text
from fedmedi.importers import icu, mimic
from fedmedi.importers.dataset import Dataset, Imported, features
from fedmedi.importers.icu_variables import labs_settings
from fedmedi.importers.mimic_items import BENCHMARK
from fedmedi.importers.mimic_phenotypes import PHENOTYPES, phenotype_cell
from fedmedi.importers.streaming import pieces, table_file, whole

CREDIT = """MIMIC-III (Johnson et al., Scientific Data 3:160035, 2016; Goldberger et al.,
Circulation 101, 2000). PhysioNet Credentialed Health Data License; the demo is under ODbL 1.0.
Variables and phenotypes: Harutyunyan et al., Scientific Data 6:96, 2019."""

PREFIX = "mimic3-"
MORTALITY_HOURS, PHENOTYPE_HOURS = 48, 24


def read(source: Path) -> Imported:
    left_out = Counter[str]()
    table = mimic.read_stays(
        source, "icustay_id", mimic.read_admissions(source), _people(source), left_out
    )
    stays = icu.Stays(
        table.assign(patient_id=PREFIX + table["subject_id"]), [MORTALITY_HOURS, PHENOTYPE_HOURS]
    )
    labs = [
        mimic.measurements(table_file(source, name), BENCHMARK, stays, left_out)
        for name in ("chartevents", "labevents")
    ]
    prescriptions = _medications(table_file(source, "prescriptions", required=False), stays)
    tables = icu.with_notes(
        {"labs": itertools.chain(*labs), "medications": prescriptions},
        mimic.notes(table_file(source, "noteevents", required=False), stays, left_out),
    )
    tasks = {
        "mortality": icu.windowed_task(icu.DIED, tables),
        "phenotypes": icu.windowed_task(
            "phenotypes", tables, kind="multilabel", hours=PHENOTYPE_HOURS, values=PHENOTYPES
        ),
    }
    return Imported(
        _patients(source, stays),
        features(icu.DESCRIPTORS),
        tasks,
        left_out,
        tables=tables,
        settings={"labs": labs_settings(MORTALITY_HOURS, BENCHMARK.values())},
    )


def _people(source: Path) -> pd.DataFrame:
    path = table_file(source, "patients")
    rows = icu.require_distinct(whole(path, ["subject_id", "gender", "dob"]), "subject_id", path)
    return rows.assign(born=mimic.seconds(rows, "dob", path))


def _patients(source: Path, stays: icu.Stays) -> pd.DataFrame:
    own = stays.table
    diagnoses = whole(table_file(source, "diagnoses_icd"), ["hadm_id", "icd9_code"])
    coded = diagnoses[diagnoses["icd9_code"] != ""].groupby("hadm_id")["icd9_code"]
    # The moment at which a prescription counts as current.
    moments = np.fmin(own["start"].to_numpy() + MORTALITY_HOURS * icu.HOUR, own["end"].to_numpy())
    return stays.ids.assign(
        index_time=as_text(moments),
        **icu.described(own["age"].to_numpy(), own["gender"], own["first_careunit"]),
        **{icu.DIED: stays.mortality(MORTALITY_HOURS)},
        phenotypes=own["hadm_id"].map(coded.agg(phenotype_cell)),
    )


def _medications(path: Path | None, stays: icu.Stays) -> Iterator[pd.DataFrame]:
    ids = stays.table[["patient_id", "record_id", "hadm_id"]]
    for piece in pieces(path, ["hadm_id", "drug_type", "drug", "startdate", "enddate"]):
        # A base is the fluid that carries a drug.
        rows = piece[(piece["drug_type"] != "BASE") & (piece["drug"] != "")].merge(
            ids, on="hadm_id"
        )
        yield (
            rows[["patient_id", "record_id", "drug"]]
            .assign(start=rows["startdate"].str[:10], stop=rows["enddate"].str[:10])
            .drop_duplicates()
        )


DATASET = Dataset(read, CREDIT)
