"""A first study file for a site folder, for a person to review."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedmedi.config.study import ID_COLUMNS
from fedmedi.config.writer import study_text
from fedmedi.data.cohort import open_columns
from fedmedi.data.columns import Columns
from fedmedi.data.spelling import NO, YES, column_key, value_key
from fedmedi.errors import InputError, nearest
from fedmedi.modalities.clinical.units import MEASUREMENTS

MAX_CATEGORIES = 30
MAX_CLASSES = 10
FIXED = ("age", "sex")
# A study file goes to every party, and a rare value can point to one person.
MIN_ROWS_FOR_EACH_VALUE = 5
_CODE = re.compile(r"(?:^|[^a-z])(?:id|mrn|ssn|zip|postcode|phone|date|dob)$")


def draft_study(folder: Path, label: str) -> str:
    columns = open_columns(folder, None)
    for name in (*ID_COLUMNS, "index_time"):
        columns.find(name)
    columns.ids()
    names = {column_key(own): name for name, own in columns.site.columns.items()}
    label_header = columns.find(label)
    if label_header is None:
        raise InputError(
            f"{columns.table.source}: has no column {label!r} to use as the label."
            + nearest(label, columns.table.cells.columns)
        )
    notes = [
        "A draft. Check each kind and unit, add a range to each number, and remove any feature",
        "that is known only after the outcome or that gives the label away.",
    ]
    features = {}
    for header in columns.unused():
        columns.table.find(header)
        name = names.get(column_key(header)) or _study_name(header)
        feature = _feature(name, header, columns)
        if isinstance(feature, str):
            notes.append(f"Left out {header!r}: {feature}.")
        else:
            features[name] = feature | ({"fixed": True} if name in FIXED else {})
    if not features:
        raise InputError(f"{columns.table.source}: no column can be a feature. Add some.")
    label = names.get(column_key(label_header)) or _study_name(label_header)
    task = {"label": label} | _task(label_header, columns)
    name = folder.resolve().name
    return study_text({"name": name, "features": features, "tasks": {label: task}}, notes)


def _study_name(header: str) -> str:
    return re.sub(r"[\s_.\-]+", "_", header.casefold())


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
        median = float(np.median(measured))
        declared = next(
            (u.name for u in measurement.units if measurement.is_typical(median, u)), None
        )
    return {"unit": declared} if declared else {}
