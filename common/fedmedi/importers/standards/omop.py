"""Tables of the OMOP Common Data Model, versions 5.3 and 5.4."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.errors import InputError
from fedmedi.importers.dataset import Dataset, Imported
from fedmedi.importers.standards import omop_concepts as concepts
from fedmedi.importers.standards.clock import births
from fedmedi.importers.standards.export import Export, LeftOut
from fedmedi.importers.standards.folder import site_folder
from fedmedi.importers.standards.omop_entries import Entries
from fedmedi.importers.standards.omop_tables import Tables, first_filled, looked_up, moments

CREDIT = """Your own export in the OMOP Common Data Model (OHDSI). The folder holds patients' data,
and LOINC, SNOMED CT, RxNorm, ICD and ATC keep their own terms."""

_WRITTEN_SEXES = {"m": "male", "male": "male", "f": "female", "female": "female"}


def read(source: Path) -> Imported:
    tables, left_out = Tables(source), LeftOut()
    people = _people(tables, left_out)
    entries = Entries(tables, left_out)
    export = Export(
        people,
        _together(_stays(tables), patient_id="str", stay="str", start=float, end=float, died=bool),
        entries.measurements(),
        entries.diagnoses(),
        entries.drugs(),
        entries.notes(),
        entries.allergies(),
        left_out,
    )
    return site_folder(export, source)


def _people(tables: Tables, left_out: LeftOut) -> pd.DataFrame:
    optional = "month_of_birth day_of_birth gender_source_value"
    found = list(tables.read("person", "person_id gender_concept_id year_of_birth", optional))
    if not found:
        raise InputError(f"{tables.source}: the table PERSON has no rows. Export it again.")
    rows = pd.concat(found, ignore_index=True)
    rows = left_out.drop(rows, rows["patient_id"] == "", "people with no id")
    deaths = (
        own.assign(death=moments(own, "death"))
        for own in tables.read("death", "person_id death_date", "death_datetime")
    )
    death = _together(deaths, patient_id="str", death=float).groupby("patient_id")["death"].min()
    return rows[["patient_id"]].assign(
        sex=first_filled(
            looked_up(rows["gender_concept_id"], concepts.SEXES),
            looked_up(rows["gender_source_value"].str.lower(), _WRITTEN_SEXES),
        ),
        birth=births(rows["year_of_birth"], rows["month_of_birth"], rows["day_of_birth"]),
        is_dead=rows["patient_id"].isin(death.index),
        death=death.reindex(rows["patient_id"]).to_numpy(),
    )


def _stays(tables: Tables) -> Iterator[pd.DataFrame]:
    needed = "person_id visit_occurrence_id visit_concept_id visit_start_date visit_end_date"
    # Version 5.4 renamed the first of these.
    outcomes = ["discharge_to_concept_id", "discharged_to_concept_id"]
    optional = "visit_start_datetime visit_end_datetime visit_type_concept_id"
    for rows in tables.read("visit_occurrence", needed, " ".join([optional, *outcomes])):
        rows = rows[rows["visit_concept_id"].isin(concepts.INPATIENT)]
        goes_on = rows["visit_type_concept_id"] == concepts.STILL_PATIENT
        yield rows.assign(
            stay=rows["visit_occurrence_id"],
            start=moments(rows, "visit_start"),
            end=np.where(goes_on, np.nan, moments(rows, "visit_end")),
            died=(rows[outcomes] == concepts.PATIENT_DIED).any(axis=1),
        )


def _together(pieces: Iterator[pd.DataFrame], **types: str | type) -> pd.DataFrame:
    nothing = pd.DataFrame(columns=list(types)).astype(types)
    return pd.concat([nothing, *(own[list(types)] for own in pieces)], ignore_index=True)


DATASET = Dataset(read, CREDIT)
