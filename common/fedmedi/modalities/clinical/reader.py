"""One feature's column, in the study's unit and within its range."""

import numpy as np

from fedmedi.arrays import Array
from fedmedi.config.study import Feature
from fedmedi.data.columns import Columns
from fedmedi.errors import InputError, listing
from fedmedi.modalities.clinical.units import MEASUREMENTS, convert, same_unit

# A few impossible values are slips. More than this share is another unit or a missing-value code.
MAX_SHARE_OUT_OF_RANGE = 0.1
_FEW = 3


def read_feature(name: str, feature: Feature, columns: Columns) -> Array:
    header = columns.require(name, feature.column)
    if header is None:
        return np.full(len(columns), np.nan)
    if feature.kind == "category":
        return columns.categories(name, header, feature.values)
    own_unit = columns.site.units.get(name)
    values = columns.numbers.read(header, own_unit or feature.unit)
    if own_unit and not same_unit(own_unit, feature.unit or ""):
        values = _convert(name, values, own_unit, feature.unit)
        columns.report.converted[name] = f"{own_unit} to {feature.unit}"
    _check_unit(name, feature, values, f"{columns.table.source}, column {header!r}")
    return _within_range(name, feature, values, columns, header) if feature.range else values


def _convert(name: str, values: Array, own_unit: str, study_unit: str | None) -> Array:
    measurement = MEASUREMENTS.get(name)
    if measurement:
        source, target = measurement.unit(own_unit), measurement.unit(study_unit)
        if source and target:
            return convert(values, source, target)
    known = listing(unit.name for unit in measurement.units) if measurement else "none"
    raise InputError(
        f"site.toml: [units] gives {name} in {own_unit!r}, which cannot be converted to the "
        f"study's unit ({study_unit or 'not stated'}). Known units of {name}: {known}. "
        "Convert the column yourself, and remove the line."
    )


def _check_unit(name: str, feature: Feature, values: Array, place: str) -> None:
    measurement = MEASUREMENTS.get(name)
    unit = measurement and measurement.unit(feature.unit)
    # Zeros are often a code for "not measured", and fit no unit.
    measured = values[values > 0]
    if not (measurement and unit and len(measured)):
        return
    median = float(np.median(measured))
    likely = [other for other in measurement.units if measurement.is_typical(median, other)]
    if likely and unit not in likely:
        raise InputError(
            f"{place}: its median of {median:.3g} looks like {likely[0].name}, and the study "
            f'uses {unit.name}. Give the unit in site.toml, as {name} = "{likely[0].name}" '
            "under [units], or convert the column."
        )


def _within_range(
    name: str, feature: Feature, values: Array, columns: Columns, header: str
) -> Array:
    low, high = feature.range or (-np.inf, np.inf)
    outside = (values < low) | (values > high)
    count, known = int(outside.sum()), int((~np.isnan(values)).sum())
    if count > max(_FEW, MAX_SHARE_OUT_OF_RANGE * known) or count == known > 0:
        raise columns.table.error(
            columns.table.cells[header],
            outside,
            f"is outside the study's range of {low:g} to {high:g}. Correct the column, or edit "
            "site.toml: give its unit under [units], or list a code for no value in "
            'missing = ["..."].',
        )
    columns.report.drop(f"values of '{name}' outside {low:g} to {high:g} (read as missing)", count)
    return np.where(outside, np.nan, values)
