"""One feature's column, in the study's unit and within its range."""

import numpy as np

from fedmedi.arrays import Array
from fedmedi.config.feature import Feature
from fedmedi.data.columns import Columns
from fedmedi.modalities.clinical.units import MEASUREMENTS, same_unit, to_unit

# A few impossible values are slips. More than this share is another unit or a missing-value code.
MAX_SHARE_OUT_OF_RANGE = 0.1
_FEW = 3


def read_feature(
    name: str, feature: Feature, columns: Columns, owners: Array | None = None
) -> Array:
    """`owners` has each row's record, where a record has many rows."""
    header = columns.require(name, feature.column)
    if header is None:
        return np.full(len(columns), np.nan)
    if feature.kind == "category":
        return columns.categories(name, header, feature.values)
    own_unit = columns.site.units.get(name)
    values = written = columns.numbers.read(header, own_unit or feature.unit)
    if own_unit and not same_unit(own_unit, feature.unit or ""):
        values = to_unit(name, written, own_unit, feature.unit)
        columns.report.converted[name] = f"{own_unit} to {feature.unit}"
    _check_unit(name, own_unit or feature.unit, written, columns, header, owners)
    if feature.range:
        low, high = feature.range
        outside, allowed = (values < low) | (values > high), f"outside {low:g} to {high:g}"
    else:
        outside, allowed = (written <= 0) & (name in MEASUREMENTS), "at or below 0"
    if _is_systematic(outside, ~np.isnan(values), owners):
        raise columns.table.error(
            columns.table.cells[header],
            outside,
            f"is {allowed}, which is impossible. Correct the column, or edit site.toml: give its "
            'unit under [units], or list a code for no value in missing = ["..."].',
        )
    columns.report.drop(f"values of '{name}' {allowed} (read as missing)", int(outside.sum()))
    values = np.where(outside, np.nan, values)
    if len(known := values[~np.isnan(values)]):
        columns.report.spread[name] = np.quantile(known, [0, 0.5, 1]).tolist()
    return values


def _check_unit(
    name: str,
    stated: str | None,
    values: Array,
    columns: Columns,
    header: str,
    owners: Array | None,
) -> None:
    measurement = MEASUREMENTS.get(name)
    unit = measurement and measurement.unit(stated)
    if not (measurement and unit):
        return
    odd = (values > 0) & ~measurement.is_typical(values, unit)
    # A few patients can be extreme, and site.toml has the last word on those.
    if name in columns.site.units and odd.sum() <= _FEW:
        return
    for other in measurement.units:
        fits = odd & measurement.is_typical(values, other)
        if _is_systematic(fits, values > 0, owners):
            raise columns.table.error(
                columns.table.cells[header],
                fits,
                f"looks like {other.name}, and was to be in {unit.name}. Keep the column to one "
                f'unit, and state it in site.toml under [units], as {name} = "{other.name}" or '
                f'"{unit.name}".',
            )


def _is_systematic(wrong: Array, known: Array, owners: Array | None) -> bool:
    count, total = wrong.sum(), known.sum()
    # One very ill patient, or one loose sensor, gives a run of extreme values.
    if owners is not None and count <= total / 2 and len(np.unique(owners[wrong])) <= _FEW:
        return False
    return bool(count > max(_FEW, MAX_SHARE_OUT_OF_RANGE * total) or count == total > 0)
