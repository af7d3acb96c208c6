"""MIMIC-IV's diagnoses and prescriptions as `visits.csv`."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pandas as pd

from fedmedi.data.codes import MAX_CODE_BYTES, canonical
from fedmedi.drugs.formulary import built_in
from fedmedi.drugs.names import Names, words_of
from fedmedi.importers.icu import refuse
from fedmedi.importers.streaming import pieces, table_file

_SYSTEMS = {"9": "ICD9", "10": "ICD10"}


def visits(
    source: Path, admissions: pd.DataFrame, left_out: Counter[str]
) -> Iterator[pd.DataFrame]:
    """Every code bears the day of discharge.

    Diagnoses are coded then. A drug with its own date could fall into the month before, where a
    task would see the antidote to the event that it is to predict.
    """
    days = pd.to_datetime(admissions["discharged"], unit="s").dt.strftime("%Y-%m-%d")
    dated = admissions[["patient_id", "record_id", "hadm_id"]].assign(date=days).dropna()
    coded = itertools.chain(
        _diagnoses(table_file(source, "diagnoses_icd"), left_out),
        _drugs(table_file(source, "prescriptions", required=False)),
    )
    return (_dated(own.drop_duplicates(), dated, left_out) for own in coded)


def _dated(codes: pd.DataFrame, dated: pd.DataFrame, left_out: Counter[str]) -> pd.DataFrame:
    rows = codes.merge(dated, on="hadm_id")
    left_out["codes with no admission or no discharge"] += len(codes) - len(rows)
    return rows[["patient_id", "record_id", "date", "code"]]


def _diagnoses(path: Path | None, left_out: Counter[str]) -> Iterator[pd.DataFrame]:
    for piece in pieces(path, ["hadm_id", "icd_code", "icd_version"]):
        refuse(~piece["icd_version"].isin(_SYSTEMS), path, "an 'icd_version' that is not 9 or 10")
        named = piece["icd_version"].map(_SYSTEMS).astype("str") + ":" + piece["icd_code"]
        codes = named.map({own: _diagnosis(own) for own in named.unique()})
        left_out["diagnoses with no valid code"] += int((codes == "").sum())
        yield piece[["hadm_id"]].assign(code=codes)[codes != ""]


@cache
def _diagnosis(named: str) -> str:
    try:
        code = canonical(named)
    except ValueError:
        return ""
    # Without its system, a code such as F32A would be read as ATC.
    return code if canonical(code) == code else named


def _drugs(path: Path | None) -> Iterator[pd.DataFrame]:
    names = built_in().names()
    for piece in pieces(path, ["hadm_id", "drug_type", "drug"]):
        # A base is the fluid that carries a drug.
        rows = piece[piece["drug_type"] != "BASE"].drop_duplicates()
        pairs = [(own, code) for own in rows["drug"].unique() for code in _drug_codes(own, names)]
        codes = pd.DataFrame(pairs, columns=["drug", "code"], dtype="str")
        yield rows.merge(codes, on="drug")[["hadm_id", "code"]]


def _drug_codes(text: str, names: Names) -> list[str]:
    """Its ingredients if they are known, or else its name without dose and form."""
    words, resolved = words_of(text), names.resolve(text)
    if "flush" in words:
        return []
    drugs = resolved.ingredients or [" ".join(own for own in words if own in resolved.unknown)]
    codes = [f"DRUG:{'-'.join(own.upper().split())}" for own in drugs if own]
    return [own.encode()[:MAX_CODE_BYTES].decode(errors="ignore") for own in codes]
