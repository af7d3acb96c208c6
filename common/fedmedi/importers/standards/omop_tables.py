"""The files of an OMOP export, read in pieces, and the part of its vocabulary that they use."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.errors import InputError, listing
from fedmedi.files import visible_files
from fedmedi.importers.standards.clock import last_moments
from fedmedi.importers.standards.diagnoses import valid_code
from fedmedi.importers.standards.measurements import BY_LOINC
from fedmedi.importers.standards.omop_concepts import SNOMED_CODES
from fedmedi.importers.streaming import pieces, table_file

logger = logging.getLogger(__name__)

_OPTIONAL = (
    *("visit_occurrence", "death", "measurement", "observation", "condition_occurrence"),
    *("drug_exposure", "note", "concept"),
)
# How databases and R write an empty cell.
_NULLS = ("NULL", "null", "NA", "NaN", "nan", "NaT", "\\N")
_ENDING = r"\.(csv|tsv|txt|parquet)(\.\w+)?"
_ISO_DAY = r"\d{4}-?\d\d-?\d\d([T ]\d\d:\d\d.*)?"
_FORMS = {
    "date": (_ISO_DAY, "2024-03-16"),
    "datetime": (_ISO_DAY, "2024-03-16 14:30:00"),
    "number": (r"[^,]*", "1234.5"),
}
"""By the last word of a column's name."""
_SYSTEMS = {
    **dict.fromkeys(("ICD10", "ICD10CM", "ICD10GM", "ICD10CN", "CIM10", "KCD7"), "ICD10"),
    **{"ICD9CM": "ICD9", "ATC": "ATC", "SNOMED": "SNOMED", "RxNorm": "RXNORM"},
    "RxNorm Extension": "RXNORM",
}
_USES = {
    "condition_occurrence": "condition_concept_id condition_source_concept_id",
    "drug_exposure": "drug_concept_id drug_source_concept_id",
    "observation": "observation_concept_id observation_source_concept_id value_as_concept_id",
    "note": "note_class_concept_id",
}


class Tables:
    def __init__(self, source: Path) -> None:
        self.source = source
        self._files = visible_files(source)
        if not self.files("person"):
            raise InputError(f"{source}: holds no table PERSON. Give the folder of OMOP tables.")
        if lacking := [own.upper() for own in _OPTIONAL if not self.files(own)]:
            logger.warning("%s: has no %s", source, listing(lacking))

    def files(self, table: str) -> list[Path]:
        """One file, numbered files such as `note_001.csv`, or a folder of parts."""
        in_folder = rf"{table}(\.parquet)?/([^/]+=[^/]*/)*(part|data|\d)[^/]*"
        named = re.compile(
            rf"(.*/)?(?P<part>{in_folder}|{table}[._-]?\d+)?(?(part)|{table}){_ENDING}"
        )
        found = {
            path: match["part"]
            for path in self._files
            if (match := named.fullmatch(path.relative_to(self.source).as_posix().lower()))
        }
        if any(found.values()):
            return list(found)
        return [*filter(None, [table_file(self.source, table, required=False)])]

    def read(self, table: str, needed: str, optional: str = "") -> Iterator[pd.DataFrame]:
        """As text. A concept of 0, which stands for none, is ""."""
        for path in self.files(table):
            for piece in pieces(path, needed.split(), optional.split()):
                cells = {str(name): _plain(str(name), own) for name, own in piece.items()}
                for name, own in cells.items():
                    _check_form(path, name, own)
                yield pd.DataFrame(cells).rename(columns={"person_id": "patient_id"})


def _plain(name: str, cells: "pd.Series[str]") -> "pd.Series[str]":
    cells = cells.str.strip()
    cells = cells.mask(cells.isin(_NULLS), "")
    if name.endswith("_id"):
        # A column with gaps often passes through floating point.
        cells = cells.str.removesuffix(".0")
    return cells.mask(cells == "0", "") if name.endswith("concept_id") else cells


def _check_form(path: Path, name: str, cells: "pd.Series[str]") -> None:
    """A date or number in a local form could be misread, so none is guessed at."""
    form, example = _FORMS.get(name.rpartition("_")[2], ("", ""))
    if form and not (cells.str.fullmatch(form) | (cells == "")).all():
        raise InputError(
            f"{path}: {name!r} has a value that is not written like {example}. "
            "Export it again in that form, without opening it in a spreadsheet."
        )


def moments(rows: pd.DataFrame, stem: str) -> Array:
    """From `stem_datetime`, which is optional, or else from `stem_date`."""
    exact, day = last_moments(rows[f"{stem}_datetime"]), last_moments(rows[f"{stem}_date"])
    return np.where(np.isnan(exact), day, exact)


def first_filled(first: "pd.Series[str]", *others: "pd.Series[str]") -> "pd.Series[str]":
    for other in others:
        first = first.mask(first == "", other)
    return first


def looked_up(cells: "pd.Series[str]", meanings: dict[str, str]) -> "pd.Series[str]":
    places, distinct = pd.factorize(cells)
    found = pd.array([meanings.get(own, "") for own in distinct.tolist()], dtype="str")
    return pd.Series(found.take(places), cells.index)


class Vocabulary:
    """By concept id. A whole vocabulary has millions of rows, so only those in use are kept."""

    def __init__(self, tables: Tables) -> None:
        used = set[str]()
        for table, columns in _USES.items():
            for rows in tables.read(table, "person_id", columns):
                used.update(*(rows[own].unique().tolist() for own in columns.split()))
        self.names: dict[str, str] = {}
        self.own_codes: dict[str, str] = {}
        self._codes: dict[str, dict[str, str]] = {system: {} for system in _SYSTEMS.values()}
        self._codes["SNOMED"] |= {key: f"SNOMED:{own}" for key, own in SNOMED_CODES.items()}
        columns = "concept_id concept_name vocabulary_id concept_code"
        for rows in tables.read("concept", columns):
            vocabularies = rows["vocabulary_id"]
            is_measure = (vocabularies == "LOINC") & rows["concept_code"].isin(BY_LOINC)
            is_kept = (
                rows["concept_id"].isin(used) | vocabularies.isin(["UCUM", "ATC"]) | is_measure
            )
            for concept, name, vocabulary, code in rows[is_kept].itertuples(index=False):
                self.names[concept], self.own_codes[concept] = name, code
                if system := _SYSTEMS.get(vocabulary):
                    self._codes[system][concept] = valid_code(system, code)
        self.names.pop("", None)
        self.own_codes.pop("", None)
        self._add_drug_classes(tables, used)

    def codes(self, concepts: "pd.Series[str]", *systems: str) -> "pd.Series[str]":
        """As `visits.csv` spells them, and "" for a concept of another system."""
        return first_filled(*(looked_up(concepts, self._codes[own]) for own in systems))

    def _add_drug_classes(self, tables: Tables, used: set[str]) -> None:
        """A drug gets an ATC code if it descends from just one of the fifth level."""
        atc, found = self._codes["ATC"], dict[str, set[str]]()
        fifth = [concept for concept, code in atc.items() if len(code) == len("ATC:A10BA02")]
        columns = "ancestor_concept_id descendant_concept_id"
        for rows in tables.read("concept_ancestor", columns) if fifth else ():
            rows = rows[rows["ancestor_concept_id"].isin(fifth)]
            for ancestor, drug in rows.itertuples(index=False):
                if drug in used:
                    found.setdefault(drug, set()).add(atc[ancestor])
        atc |= {drug: own.pop() for drug, own in found.items() if len(own) == 1}
