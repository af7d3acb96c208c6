"""Exports that are tables: Dexcom Clarity, LibreView, CareLink, iPro and plain ones."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.data.numbers import NumberReader
from fedmedi.data.spelling import MISSING, YES, column_key
from fedmedi.data.tables import Header, Table, read_table
from fedmedi.data.times import read_times
from fedmedi.errors import InputError
from fedmedi.modalities.cgm.export import EVENTS, HIGH, LOW, Export
from fedmedi.modalities.clinical.units import MG_PER_MMOL_GLUCOSE

_UNIT = r"[(\[]?(m(g|mol)/?d?l)?[)\]]?"
# For each column, patterns of its header without spaces, the most specific first. LibreView's
# scans and finger-stick readings are on no list: they are not the sensor's regular history.
_COLUMNS = {
    "glucose": (
        r"(historicglucose|glukosewertverlauf|historiquedelaglycémie|historialdeglucosa)" + _UNIT,
        r"(sensorglucose|glucosevalue|glukosewert|valeurduglucose)" + _UNIT,
        r"(glucose(level|reading)?|cgm|sgv|gl)" + _UNIT,
    ),
    "timestamp": (
        r"(device|meter)?timestamp(\(.*\))?|(geräte)?zeitstempel.*|horodatage.*|sellodetiempo.*",
        r"date/?time|displaytime",
    ),
    "date": ("date",),
    "time": ("time",),
    "carbs": (
        r"(carb(s|ohydrates|value|amount)|bwzcarbinput)(\(g(rams)?\))?",
        r"(kohlenhydrate|glucides|carbohidratos)\(gram.*",
    ),
    "meal": (r"meal(size)?|nonnumericfood|carbohydrates\(servings\)",),
    "insulin": (
        r"(insulin(value|units)?|bolus(volumedelivered)?|rapidactinginsulin)(\(u(nits)?\))?",
        r"(schnellwirkendesinsulin|insulineàactionrapide|insulinadeacciónrápida)\(.*",
    ),
    "basal": (r"basal|longactinginsulin(value)?\(units\)|depotinsulin\(.*",),
    "steps": ("steps",),
    "exercise": ("exercise",),
    "sleep": ("sleep",),
    "rate": (r"basalrate\(u/h\)",),
    "marker": ("eventmarker",),
    "type": ("eventtype",),
    "subtype": ("eventsubtype",),
    "duration": (r"duration\(hh:mm:ss\)",),
    "patient": (r"(patient|subject|participant)(id)?|ptid",),
    "running": (r"transmittertime.*",),
}
_LIMITS = {r"lo|low|niedrig|bas|bajo|<.*": LOW, r"hi|high|hoch|haut|élevé|alto|>.*": HIGH}
# No sensor reads this low in mg/dL, or this high in mmol/L.
_UNIT_DIVIDE = 35
MAX_SHARE_WITHOUT_TIME = 0.05


def _find(header: Sequence[object], column: str) -> int | None:
    keys = [column_key(str(cell)) for cell in header]
    places = (
        at for own in _COLUMNS[column] for at, key in enumerate(keys) if re.fullmatch(own, key)
    )
    return next(places, None)


def _is_header(cells: Sequence[object]) -> bool:
    timed = any(_find(cells, name) is not None for name in ("timestamp", "date", "time"))
    return timed and _find(cells, "glucose") is not None


HEADER = Header(
    _is_header,
    "a time and a glucose column",
    "Export it again in English, or name those columns timestamp and glucose.",
)


def read_tabular(path: Path, site: SiteSettings) -> Export:
    return from_table(read_table(path, HEADER, ragged=True), site)


def from_table(table: Table, site: SiteSettings) -> Export:
    header = list(table.cells.columns)
    if not _is_header(header):
        raise InputError(f"{table.source}: does not have {HEADER.wanted}. {HEADER.advice}")
    places = {name: at for name in _COLUMNS if (at := _find(header, name)) is not None}
    cells = table.cells.iloc[:, list(places.values())].set_axis(list(places), axis=1)
    columns = _Cells(replace(table, cells=cells), site)
    if (patients := len(set(columns.text("patient")[1].str.strip()) - MISSING)) > 1:
        raise InputError(
            f"{table.source}: holds {patients} patients. Give each their own file or folder."
        )
    times = read_times(columns.stamps(), site, table.source, is_recording=True)

    # Clarity keeps alert thresholds and calibrations in the glucose column.
    is_reading = columns.says("type", "egv") if "type" in places else np.ones(len(cells), bool)
    numbers = np.where(is_reading, columns.numbers("glucose"), np.nan)
    export = Export(times, numbers, order=columns.numbers("running"))
    _convert(export, header[places["glucose"]], table.source)
    for words, limit in _LIMITS.items():
        export.glucose[beyond := is_reading & columns.says("glucose", words)] = limit
        export.notes["Low or High, read as 40 or 400 mg/dL"] += int(beyond.sum())
    is_text = is_reading & np.isnan(export.glucose) & columns.filled("glucose")
    export.left_out["glucose cells that are no number"] = int((is_text & (times.clock > 0)).sum())

    untimed = ~np.isnan(export.glucose) & np.isnan(times.clock)
    if untimed.sum() > max(1, MAX_SHARE_WITHOUT_TIME * (~np.isnan(export.glucose)).sum()):
        raise table.error(columns.stamps(), untimed, "is no date and time. Export it again.")
    export.left_out["readings with no readable time"] = int(untimed.sum())
    _add_events(export, columns)
    return export


class _Cells:
    """A column that the export lacks reads as empty."""

    def __init__(self, table: Table, site: SiteSettings) -> None:
        self._table, self._site = table, site
        self._distinct: dict[str, tuple[Array, pd.Series[str]]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._table.cells

    def stamps(self) -> "pd.Series[str]":
        cells = self._table.cells
        if "timestamp" not in self and "date" in self and "time" in self:
            day = cells["date"].astype("str").str.removesuffix(" 00:00:00")
            return (day + " " + cells["time"].astype("str")).rename("date")
        return cells[next(name for name in ("timestamp", "date", "time") if name in self)]

    def text(self, name: str) -> tuple[Array, "pd.Series[str]"]:
        """Each row's position among the column's distinct texts, and those in lower case."""
        if name not in self:
            return np.zeros(len(self._table.cells), dtype=int), pd.Series([""], dtype="str")
        if name not in self._distinct:
            codes, own = pd.factorize(self._table.cells[name], use_na_sentinel=False)
            self._distinct[name] = codes, pd.Series(own).astype("str").fillna("").str.lower()
        return self._distinct[name]

    def says(self, name: str, pattern: str) -> Array:
        codes, text = self.text(name)
        return np.asarray(text.str.strip().str.fullmatch(pattern).to_numpy()[codes])

    def filled(self, name: str) -> Array:
        codes, text = self.text(name)
        return np.asarray(~text.str.strip().isin(MISSING).to_numpy()[codes])

    def numbers(self, name: str) -> Array:
        """Text is no error here, since sections repeat their headers and sensors write notes."""
        if name not in self:
            return np.full(len(self._table.cells), np.nan)
        # Devices write no thousands separators.
        mark = self._site.decimal or ("," if self.says(name, r".*\d,\d.*").any() else ".")
        missing = MISSING | set(self._site.missing)
        return NumberReader(self._table, mark, missing, lenient=True).read(name)


def _convert(export: Export, header: str, source: str) -> None:
    known = export.glucose[export.glucose > 0]
    if len(known):
        is_mmol, stated = np.median(known) < _UNIT_DIVIDE, column_key(header)
        if ("mg" if is_mmol else "mmol") in stated:
            raise InputError(
                f"{source}, column {header!r}: its median of {np.median(known):.3g} does not fit "
                "that unit. Correct the header."
            )
        if is_mmol:
            export.glucose = export.glucose * MG_PER_MMOL_GLUCOSE
            export.notes["mmol/L, converted to mg/dL"] = len(known)


def _add_events(export: Export, columns: _Cells) -> None:
    clock = export.times.clock
    for kind in (kind for kind in EVENTS if kind in columns):
        amounts = columns.numbers(kind)
        if kind == "meal":
            amounts = (amounts > 0) | columns.says(kind, "small|medium|large|" + "|".join(YES))
        if kind == "sleep":
            amounts = (amounts > 0) | columns.says(kind, "|".join(YES))
        if kind == "insulin":
            slow = columns.says("subtype", "long.*")
            export.add("basal", clock[slow], amounts[slow])
            amounts = np.where(slow, 0, amounts)
        export.add(kind, clock, amounts)
    export.add_rates("basal", clock, columns.numbers("rate"))
    if "marker" in columns:
        codes, text = columns.text("marker")
        for kind, word in (("carbs", "meal"), ("insulin", "insulin")):
            digits = text.str.extract(rf"^{word}: *(\d+(?:[.,]\d+)?)")[0].str.replace(",", ".")
            export.add(kind, clock, digits.astype(float).to_numpy()[codes])
    if (exercised := columns.says("type", "exercise|activity")).any():
        codes, text = columns.text("duration")
        minutes = pd.to_timedelta(text, errors="coerce").dt.total_seconds().to_numpy() / 60
        export.add("exercise", clock[exercised], minutes[codes][exercised])
