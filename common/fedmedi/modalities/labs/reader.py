"""`labs.csv`, as a `Series` for each record."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, grouped, objects, split_by
from fedmedi.config.feature import Feature
from fedmedi.config.records import Labs
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder
from fedmedi.data.report import VariableReport
from fedmedi.data.spelling import column_key
from fedmedi.data.stays import within_window
from fedmedi.errors import InputError, listing
from fedmedi.modalities.clinical.reader import read_feature
from fedmedi.modalities.clinical.units import MEASUREMENTS, same_unit
from fedmedi.modalities.labs.series import Series

LABS = "labs"
_UNKNOWN = -1
_LIMIT = "^[<>\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}]=? *"


def read_series(labs: Labs, window: int, folder: SiteFolder) -> Array:
    if (table := folder.entries(LABS, LABS)[0]) is None:
        return objects([None] * len(folder.ids))
    names, cells = sorted(labs.variables), table.need("value")
    variables, timed = _variables(labs, folder, table), within_window(folder, table, window)
    owners = np.full(len(table), _UNKNOWN)
    owners[timed.rows] = timed.records
    variables[owners == _UNKNOWN] = _UNKNOWN
    values = np.full(len(table), np.nan)
    for name, own in zip(names, grouped(variables, len(names)), strict=True):
        feature = labs.variables[name].model_copy(update={"column": None})
        for unit, rows in _by_unit(table, name, feature, own):
            values[rows] = _read(table, cells.iloc[rows].rename(name), feature, unit, owners[rows])
    kept = ~np.isnan(values[timed.rows])
    rows, records = timed.rows[kept], timed.records[kept]
    whole, records = _without_ties(
        Series(timed.hours[kept], variables[rows], values[rows]), records
    )
    _describe(folder, names, whole, records)
    return objects(
        [
            Series(whole.hours[run], whole.variables[run], whole.values[run])
            if run.stop > run.start
            else None
            for run in split_by(records, len(folder.ids))
        ]
    )


def without_limits(cells: "pd.Series[str]") -> "pd.Series[str]":
    """A value beyond what the analyser can measure, such as `<0.01`, counts as that limit."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype("str")
    return cells.mask(text.str.match(_LIMIT), text.str.replace(_LIMIT, "", regex=True))


def _variables(labs: Labs, folder: SiteFolder, table: Columns) -> Array:
    known: dict[str, int] = {}
    for position, (name, feature) in enumerate(sorted(labs.variables.items())):
        own = folder.site.columns.get(name)
        if name not in folder.site.absent:
            spellings = [own] if own else [name, feature.column or name]
            known |= dict.fromkeys(map(column_key, spellings), position)
    codes, written = pd.factorize(table.need("variable").astype("str").fillna(""))
    positions = np.array([known.get(column_key(own), _UNKNOWN) for own in written], dtype=np.int16)
    if (positions == _UNKNOWN).all():
        raise InputError(
            f"{table.table.source}: has none of the study's variables ({listing(labs.variables)}). "
            f"It has {listing(written)}. Give your names for them in site.toml, under [columns]."
        )
    folder.report.unused_variables = sorted(written[positions == _UNKNOWN])
    unused = listing(folder.report.unused_variables, 5)
    folder.report.drop(
        f"values of variables that are not in the study ({unused})",
        int((positions[codes] == _UNKNOWN).sum()),
    )
    return np.asarray(positions[codes])


def _by_unit(
    table: Columns, name: str, feature: Feature, rows: Array
) -> Iterator[tuple[str | None, Array]]:
    """A row's own unit comes before that of `site.toml`."""
    stated, header = table.site.units.get(name), table.find("unit")
    if not header or feature.values:
        yield from [(stated, rows)] if len(rows) else []
        return
    column = table.table.cells[header].iloc[rows].astype("str").fillna("")
    codes, units = pd.factorize(column.mask(column.str.lower().isin(table.missing), ""))
    wanted = feature.unit or next(filter(None, units), "")
    for code, unit in enumerate(units):
        known = MEASUREMENTS.get(name)
        converts = known and known.unit(unit) and known.unit(feature.unit)
        if unit and not same_unit(unit, wanted) and not converts:
            raise table.table.error(
                column,
                codes == code,
                f"is not the unit of {name}, which is {wanted}. Spell it so if it means the same, "
                "and else convert those values.",
            )
        yield (unit or stated) if feature.unit else None, rows[codes == code]


def _read(
    table: Columns, cells: "pd.Series[str]", feature: Feature, unit: str | None, owners: Array
) -> Array:
    name = str(cells.name)
    site = table.site.model_copy(update={"columns": {}, "units": {name: unit} if unit else {}})
    part = table.part(cells if feature.values else without_limits(cells), site)
    values = read_feature(name, feature, part, owners)
    table.report.converted |= part.report.converted
    for what, count in part.report.dropped.items():
        table.report.drop(what, count)
    return values


def _without_ties(whole: Series, records: Array) -> tuple[Series, Array]:
    """Values of one variable and moment become their median, so that no order of rows matters."""
    order = np.lexsort([whole.values, whole.variables, whole.hours, records])
    keys = [own[order] for own in (records, whole.hours, whole.variables)]
    is_first = np.ones(len(order), dtype=bool)
    is_first[1:] = np.any([own[1:] != own[:-1] for own in keys], axis=0)
    firsts = np.flatnonzero(is_first)
    kept = order[firsts + np.diff(firsts, append=len(order)) // 2]
    return Series(whole.hours[kept], whole.variables[kept], whole.values[kept]), records[kept]


def _describe(folder: SiteFolder, names: list[str], whole: Series, records: Array) -> None:
    for name, own in zip(names, grouped(whole.variables, len(names)), strict=True):
        values = whole.values[own]
        folder.report.labs[name] = VariableReport(
            values=len(values),
            records=len(np.unique(records[own])),
            spread=np.quantile(values, [0, 0.5, 1]).tolist() if len(values) else [],
        )
