"""OMOP's large tables, as the pieces of an `Export`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedmedi.data.spelling import NO, YES
from fedmedi.data.times import DAY
from fedmedi.importers.standards import omop_concepts as concepts
from fedmedi.importers.standards.clock import last_moments
from fedmedi.importers.standards.diagnoses import valid_code
from fedmedi.importers.standards.export import LeftOut
from fedmedi.importers.standards.measurements import BY_LOINC, HABIT_BY_CODE, SMOKING
from fedmedi.importers.standards.omop_tables import (
    Tables,
    Vocabulary,
    first_filled,
    looked_up,
    moments,
)
from fedmedi.importers.standards.spool import Spool

# Without their dots, or with a V, the two versions of ICD have codes in common.
_SHAPES = {
    "ICD10": r"[A-UW-Z]\d[0-9A-Z]\.\w{1,4}|[A-DF-UW-Z]\d\d\w{0,4}|E[1-7]\d\w{0,4}",
    "ICD9": r"E?\d{3}\.\d\d?",
    "ATC": r"[A-V]\d\d[A-Z]{2}\d\d",
}
_ALLERGY = r"(?i)(allergy|intolerance|hypersensitivity) to .*|.* allergy|allergy status to .*"


class Entries:
    def __init__(self, tables: Tables, left_out: LeftOut) -> None:
        self._tables, self._left_out, self._vocabulary = tables, left_out, Vocabulary(tables)
        self._conditions = Spool(
            self._findings("condition_occurrence", "condition", "condition_start")
        )
        self._observations = Spool(self._findings("observation", "observation", "observation"))

    def measurements(self) -> Iterator[pd.DataFrame]:
        own_codes = self._vocabulary.own_codes
        variables = {key: BY_LOINC[code] for key, code in own_codes.items() if code in BY_LOINC}
        variables |= concepts.VARIABLES
        needed = "person_id measurement_concept_id measurement_date value_as_number"
        optional = """measurement_datetime measurement_time operator_concept_id unit_concept_id
            unit_source_value measurement_source_value"""
        for rows in self._tables.read("measurement", needed, optional):
            rows["variable"] = first_filled(
                looked_up(rows["measurement_concept_id"], variables),
                looked_up(rows["measurement_source_value"], BY_LOINC),
            )
            rows = self._left_out.drop(rows, rows["variable"] == "", "measurements of other kinds")
            has_clock = rows["measurement_time"].str.fullmatch(r"\d\d:\d\d(:\d\d)?")
            clock = rows["measurement_date"].str[:10] + " " + rows["measurement_time"]
            rows["measurement_datetime"] = first_filled(
                rows["measurement_datetime"], clock.where(has_clock, "")
            )
            yield rows[["patient_id", "variable"]].assign(
                time=(time := moments(rows, "measurement")),
                known=time,
                value=pd.to_numeric(rows["value_as_number"], errors="coerce").astype(float),
                unit=first_filled(
                    looked_up(rows["unit_concept_id"], concepts.UNITS),
                    looked_up(rows["unit_concept_id"], own_codes),
                    rows["unit_source_value"],
                ),
                is_below=rows["operator_concept_id"].isin(concepts.BELOW),
            )
        yield from map(self._smoking, self._observations)

    def _smoking(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The habit is the answer to a question, or the observation itself."""
        answer = rows["answer"].where(rows["concept"] == concepts.SMOKING_STATUS, rows["concept"])
        habit = looked_up(answer, self._vocabulary.own_codes).map(HABIT_BY_CODE).astype(float)
        found = rows[["patient_id", "time"]].assign(
            known=rows["time"], variable=SMOKING, value=habit, unit="", is_below=False
        )
        return found[habit.notna() | (rows["concept"] == concepts.SMOKING_STATUS)]

    def diagnoses(self) -> Iterator[pd.DataFrame]:
        columns = ["patient_id", "stay", "time", "code", "snomed", "name"]
        for rows in self._conditions:
            why = "diagnoses with no ICD code and no SNOMED concept in CONCEPT"
            yield self._left_out.drop(rows[columns], rows["code"] == "", why)
        # The vocabulary sends some ICD codes, such as those of adverse effects, to this table.
        for rows in self._observations:
            yield rows.loc[rows["is_icd"], columns].assign(snomed="", name="")

    def allergies(self) -> Iterator[pd.DataFrame]:
        names = self._vocabulary.names
        for spool in (self._conditions, self._observations):
            for rows in spool:
                title, source = looked_up(rows["concept"], names), looked_up(rows["source"], names)
                value = first_filled(looked_up(rows["answer"], names), rows["answer_text"])
                is_general = rows["concept"].isin(concepts.ALLERGY_TO_ITS_VALUE)
                is_named = title.str.fullmatch(_ALLERGY) & ~title.str.startswith("No ")
                allergen = value.mask(value.str.lower().isin(YES), "")
                drug = first_filled(allergen, source, rows["source_text"]).where(is_general, title)
                is_told = (is_general | is_named) & ~value.str.lower().isin(NO)
                yield rows[["patient_id"]].assign(drug=drug)[is_told]

    def _findings(self, table: str, stem: str, time: str) -> Iterator[pd.DataFrame]:
        """Conditions and observations, in one form."""
        vocabulary = self._vocabulary
        optional = f"""{time}_datetime {stem}_source_concept_id {stem}_source_value
            visit_occurrence_id value_as_concept_id value_as_string"""
        for rows in self._tables.read(table, f"person_id {stem}_concept_id {time}_date", optional):
            concept, source = rows[f"{stem}_concept_id"], rows[f"{stem}_source_concept_id"]
            icd, written = vocabulary.codes(source, "ICD10", "ICD9"), rows[f"{stem}_source_value"]
            if stem == "condition":
                is_unmapped = looked_up(source, vocabulary.own_codes) == ""
                icd = first_filled(icd, _by_shape(written.where(is_unmapped, ""), "ICD10", "ICD9"))
            snomed = vocabulary.codes(concept, "SNOMED")
            yield rows[["patient_id"]].assign(
                stay=rows["visit_occurrence_id"],
                time=moments(rows, time),
                concept=concept,
                source=source,
                source_text=written,
                is_icd=icd != "",
                code=first_filled(icd, snomed, vocabulary.codes(source, "SNOMED")),
                snomed=snomed.str.removeprefix("SNOMED:"),
                name=looked_up(concept, vocabulary.names),
                answer=rows["value_as_concept_id"],
                answer_text=rows["value_as_string"],
            )

    def drugs(self) -> Iterator[pd.DataFrame]:
        vocabulary = self._vocabulary
        needed = "person_id drug_concept_id drug_exposure_start_date"
        optional = """drug_exposure_start_datetime drug_exposure_end_date days_supply
            drug_source_concept_id drug_source_value"""
        for rows in self._tables.read("drug_exposure", needed, optional):
            concept, source = rows["drug_concept_id"], rows["drug_source_concept_id"]
            start = moments(rows, "drug_exposure_start")
            end = last_moments(rows["drug_exposure_end_date"])
            days = pd.to_numeric(rows["days_supply"], errors="coerce").astype(float)
            supplied = start + (days.where(days.between(1, 3660)).to_numpy() - 1) * DAY
            yield rows[["patient_id"]].assign(
                drug=first_filled(
                    looked_up(concept, vocabulary.names),
                    looked_up(source, vocabulary.names),
                    rows["drug_source_value"],
                ),
                code=first_filled(
                    vocabulary.codes(source, "ATC"),
                    _by_shape(rows["drug_source_value"], "ATC"),
                    vocabulary.codes(concept, "ATC", "RXNORM"),
                ),
                start=start,
                stop=np.where(np.isnan(end), supplied, end),
            )

    def notes(self) -> Iterator[pd.DataFrame]:
        optional = "note_datetime note_title note_source_value note_class_concept_id"
        for rows in self._tables.read("note", "person_id note_date note_text", optional):
            kind = looked_up(rows["note_class_concept_id"], self._vocabulary.names)
            yield rows[["patient_id"]].assign(
                time=moments(rows, "note"),
                kind=kind + " " + rows["note_title"] + " " + rows["note_source_value"],
                text=rows["note_text"],
            )


def _by_shape(written: "pd.Series[str]", *systems: str) -> "pd.Series[str]":
    """Source values that are plainly codes of one of these systems."""
    codes = {
        text: valid_code(system, text)
        for system in systems
        for text in written[written.str.fullmatch(_SHAPES[system])].unique()
    }
    return looked_up(written, codes)
