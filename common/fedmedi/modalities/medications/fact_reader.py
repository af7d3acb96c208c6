"""The columns of `patients.csv` that rules know by name, whether or not the study lists them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.feature import Feature
from fedmedi.config.study import Study
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder
from fedmedi.data.spelling import value_key
from fedmedi.data.tables import Table
from fedmedi.drugs.facts import FACTS, Fact
from fedmedi.modalities.clinical.reader import read_feature
from fedmedi.modalities.clinical.units import MEASUREMENTS, same_unit, to_unit

KIDNEY_FAILURE = 14


def read_facts(study: Study, folder: SiteFolder) -> Array:
    """[records, FACTS]"""
    facts, patients = np.full((len(folder.ids), len(FACTS)), np.nan), folder.patients
    if patients is None or not folder.allows("clinical"):
        return facts
    for position, (name, fact) in enumerate(FACTS.items()):
        listed = study.features.get(name)
        names = (listed.column if listed else None, *fact.other_names)
        if header := next(filter(None, (patients.find(name, own) for own in names)), None):
            read = _number if fact.range else _code
            facts[: len(patients), position] = read(name, fact, listed, patients, header)
    return facts


def fact_cells(study: Study, facts: Array) -> dict[str, Array]:
    """The columns that `read_facts` turns into these facts."""
    cells = {}
    for (name, fact), values in zip(FACTS.items(), facts.T, strict=True):
        listed = study.features.get(name)
        if not np.isnan(values).all():
            own = np.array([*map(fact.word, values)]) if not fact.range else values
            if fact.range and listed and listed.unit:
                own = _converted(name, values, fact.unit, listed.unit)
            cells[study.column(name) if listed else name] = own
    return cells


def _number(name: str, fact: Fact, listed: Feature | None, columns: Columns, header: str) -> Array:
    stated = columns.site.units.get(name) or (listed.unit if listed else None)
    if (listed and listed.values) or (fact.unit == "years" and (stated or "y")[0].lower() != "y"):
        return np.full(len(columns), np.nan)
    own = Columns(
        _uncensored(columns.table, header) if name == "egfr" else columns.table, columns.site
    )
    # A feature's own reading has reported on it already.
    if not listed:
        own.report = columns.report
    like = name.removeprefix("fasting_")
    unit = (stated or fact.unit) if like in MEASUREMENTS else stated
    low, high = _converted(name, np.array(fact.range), fact.unit, unit)
    values = read_feature(name, Feature(column=header, unit=unit, range=(low, high)), own)
    return _converted(name, values, unit, fact.unit)


def _uncensored(table: Table, header: str) -> Table:
    """Laboratories report an eGFR as ">90" or "<15". "<60" says too little to clear a drug."""
    column = table.cells[header]
    if pd.api.types.is_numeric_dtype(column):
        return table
    bound = column.astype("str").str.extract(r"^([<>≤≥])=? *(\d+)$")
    limit, is_below = bound[1].astype(float), bound[0].isin(["<", "≤"])
    nearest = (
        limit.mask(is_below, KIDNEY_FAILURE).map("{:.0f}".format).mask(is_below & (limit > 30), "")
    )
    return replace(
        table, cells=table.cells.assign(**{header: column.mask(bound[1].notna(), nearest)})
    )


def _converted(name: str, values: Array, source: str | None, target: str | None) -> Array:
    like = name.removeprefix("fasting_")
    if like not in MEASUREMENTS or same_unit(source or "", target or ""):
        return values
    return to_unit(like, values, source or "", target)


def _code(name: str, fact: Fact, listed: Feature | None, columns: Columns, header: str) -> Array:
    codes, distinct = pd.factorize(column := columns.table.cells[header], use_na_sentinel=False)
    spellings = columns.site.categories.get(name, {}).items()
    own = {value_key(spelling): value_key(meaning) for spelling, meaning in spellings}
    keys = [
        own.get(key, key) for key in ("" if pd.isna(cell) else value_key(cell) for cell in distinct)
    ]
    missing = columns.missing - {"none"} | {value_key(word) for word in columns.site.missing}
    found = [np.nan if key in missing else fact.code(key) for key in keys]
    found = [
        np.nan if code is None and key in columns.missing else code
        for key, code in zip(keys, found, strict=True)
    ]
    if listed and fact.is_strict and fact.is_yes_no:
        # A study's own grades or kinds of a condition, such as HFrEF, all mean that it is there.
        found = [1.0 if code is None else code for code in found]
    unknown = np.array([code is None for code in found])[codes]
    if unknown.any() and fact.is_strict and not listed:
        words = " or ".join(filter(None, map(fact.word, fact.spellings.values())))
        raise columns.table.error(
            column,
            unknown,
            f"is not {words}, and the safety rules need it. Correct it, or map your spelling in "
            f"site.toml, under [categories.{name}].",
        )
    if fact.is_strict:
        columns.report.drop(
            f"values of '{name}' that the safety rules cannot read", int(unknown.sum())
        )
    return np.array([np.nan if code is None else code for code in found])[codes]
