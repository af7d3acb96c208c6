"""A first study file for a site folder, for a person to review."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedmedi.config.records import ADVERSE_DRUG_EVENTS, WINDOW_HOURS
from fedmedi.config.writer import study_text
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder
from fedmedi.data.spelling import NO, YES, column_key, value_key
from fedmedi.errors import InputError, listing, nearest
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.clinical.units import MEASUREMENTS
from fedmedi.modalities.labs.reader import without_limits

MAX_CATEGORIES = 30
MAX_CLASSES = 10
FIXED = ("age", "sex")
# A study file goes to every party, and a rare value can point to one person.
MIN_ROWS_FOR_EACH_VALUE = 5
_WITH_UNIT = re.compile(r"(.+?) *[(\[](.+)[)\]]")
_CODE = re.compile(
    r"(?:^|[^a-z])(?:id|mrn|ssn|zip|postcode|phone|date|dob)$|^(?:admission|index)_time$"
)


def draft_study(source: Path, labels: Sequence[str]) -> str:
    folder = SiteFolder(source, None)
    patients, images = folder.patients, folder.table("fundus")
    tables = [table for table in (patients, images) if table is not None]
    found = [_label_column(label, tables, folder.report.file) for label in labels]
    wearers = len(MODALITIES["cgm"].records(folder))
    if not found and not wearers and not folder.table("visits"):
        raise InputError(
            f"{source}: has no CGM to forecast. Name a column to predict with --label."
        )
    notes = [
        "A draft. Check each kind and unit, add a range to each number, and remove any feature",
        "that is known only after the outcome or that gives the label away.",
        'For counterfactuals, add fixed = true or direction = "down" or "up" where they hold.',
    ]
    of_patients = patients and any(holder is patients for holder, _ in found)
    features = _features(patients, notes) if patients and of_patients else {}
    variables = _variables(folder, notes) if of_patients else {}
    records = {"labs": variables, **{name: folder.table(name) for name in ("notes", "visits")}}
    tasks: dict[str, Any] = {}
    for holder, header in found:
        held = {"clinical": features, "cgm": wearers, **records} if holder is patients else {}
        if not (inputs := [name for name, there in (held | {"fundus": images}).items() if there]):
            raise InputError(f"{holder.table.source}: no column can be a feature. Add some.")
        label = _study_name(header, holder)
        tasks[label] = {"label": label} | _task(header, holder) | {"inputs": inputs}
    if wearers:
        tasks["glucose_forecast"] = {"kind": "forecast", "minutes": [30, 60]}
    if records["visits"] and not found:
        tasks["adverse_event"] = {"events": list(ADVERSE_DRUG_EVENTS)}
    study = {"name": source.resolve().name, "features": features, "tasks": tasks}
    if variables:
        study["labs"] = {"hours": WINDOW_HOURS, "variables": variables}
    return study_text(study, notes)


def _label_column(label: str, tables: list[Columns], place: str) -> tuple[Columns, str]:
    for table in tables:
        if header := table.find(label):
            return table, header
    known = [name for table in tables for name in table.table.cells.columns]
    raise InputError(
        f"{place}: has no column {label!r} to use as the label."
        f"{nearest(label, known)} The columns are: {listing(known) or 'none'}."
    )


def _features(columns: Columns, notes: list[str]) -> dict[str, Any]:
    features: dict[str, Any] = {}
    for header in columns.unused():
        columns.table.find(header)
        name, extra = _study_name(header, columns), {}
        if stated := _WITH_UNIT.fullmatch(header):
            bare = _study_name(stated[1], columns)
            if name == _study_name(header, None) and not (
                bare in features or columns.table.find(bare)
            ):
                name, extra = bare, {"column": header, "unit": stated[2]}
        feature = _feature(name, header, columns)
        if isinstance(feature, str):
            notes.append(f"Left out {header!r}: {feature}.")
            continue
        if feature["kind"] == "category" or name in columns.site.units:
            extra.pop("unit", None)
        features[name] = feature | extra | ({"fixed": True} if name in FIXED else {})
    return features


def _variables(folder: SiteFolder, notes: list[str]) -> dict[str, Any]:
    if not (table := folder.table("labs")):
        return {}
    variables: dict[str, Any] = {}
    written, cells = table.need("variable").astype("str"), table.need("value")
    units = table.table.cells.get(table.find("unit"), pd.Series("", cells.index))
    keys = written.map({own: column_key(own) for own in written.dropna().unique()})
    for key, own in cells.groupby(keys):
        spelt = written[own.index[0]]
        name, part = _study_name(spelt, table), table.part(without_limits(own), table.site)
        if key and len(own) >= MIN_ROWS_FOR_EACH_VALUE:
            feature = _feature(name, str(own.name), part)
            if isinstance(feature, str):
                notes.append(f"Left out the lab variable {spelt!r}: {feature}.")
                continue
            stated = (
                units[own.index].replace("", None).mode() if feature["kind"] == "number" else ()
            )
            variables[name] = feature | ({"unit": str(min(stated))} if len(stated) else {})
    return variables


def _study_name(header: str, columns: Columns | None) -> str:
    own = {column_key(h): name for name, h in columns.site.columns.items()} if columns else {}
    return own.get(column_key(header)) or re.sub(r"[\s_.\-]+", "_", header.casefold())


def _feature(name: str, header: str, columns: Columns) -> dict[str, Any] | str:
    """A feature's settings, or why the column is none."""
    values = _values(header, columns)
    if not values:
        return "it is empty"
    if _CODE.search(name):
        return "its name is that of an identifier or a date"
    if set(values) <= NO | YES and name != "sex":
        return {"kind": "category", "values": ["no", "yes"]}
    if _holds_numbers(header, columns):
        numbers = columns.numbers.read(header)
        return {"kind": "number"} | _unit(name, numbers, columns.site.units.get(name))
    if len(values) > min(MAX_CATEGORIES, max(3, len(columns) / MIN_ROWS_FOR_EACH_VALUE)):
        return "it has too many different values for a category"
    return {"kind": "category", "values": values}


def _task(header: str, columns: Columns) -> dict[str, Any]:
    values = _values(header, columns)
    if len(values) < 2:
        raise InputError(
            f"{columns.table.source}, column {header!r}: has fewer than two different labels. "
            "Choose another column."
        )
    if set(values) <= NO | YES:
        return {"kind": "binary"}
    if len(values) == 2:
        # The rarer outcome is taken as the positive one.
        counts = columns.table.cells[header].map(value_key).value_counts()
        return {"kind": "binary", "values": sorted(values, key=lambda value: -counts[value])}
    if _holds_numbers(header, columns):
        if len(values) > MAX_CLASSES or not all(value.isdecimal() for value in values):
            return {"kind": "regression"}
        return {"kind": "ordinal", "values": sorted(map(int, values))}
    if len(values) > MAX_CATEGORIES:
        raise InputError(
            f"{columns.table.source}, column {header!r}: has {len(values)} different values, "
            "too many for a label. Choose another column."
        )
    return {"kind": "multiclass", "values": values}


def _values(header: str, columns: Columns) -> list[str]:
    distinct = {value_key(cell) for cell in columns.table.cells[header].unique()}
    return sorted(distinct - columns.missing)


def _holds_numbers(header: str, columns: Columns) -> bool:
    """Mostly, so that a slip in a number column is reported and does not make it a category."""
    text = columns.table.cells[header].astype("str").fillna("").str.strip().str.lower()
    known: pd.Series[str] = text[~text.isin(columns.missing)]
    return bool(known.str.fullmatch(r"[+-]?[0-9 ]*[.,]?[0-9]+(?:[.,][0-9]+)?").mean() > 0.8)


def _unit(name: str, numbers: np.ndarray, declared: str | None) -> dict[str, str]:
    measurement, measured = MEASUREMENTS.get(name), numbers[numbers > 0]
    if not declared and measurement and measurement.typical and len(measured):
        median = np.median(measured, keepdims=True)
        declared = next(
            (u.name for u in measurement.units if measurement.is_typical(median, u)), None
        )
    return {"unit": declared} if declared else {}
