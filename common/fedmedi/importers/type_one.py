"""Weeks of CGM, insulin and meals in type 1 diabetes: HUPA-UCM and OhioT1DM."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.config.site import SiteSettings
from fedmedi.data.times import Times
from fedmedi.importers.dataset import FORECASTS, Dataset, Imported, SourceTable, files_named
from fedmedi.modalities.cgm.export import Export
from fedmedi.modalities.cgm.ohio import read_ohio

_HUPA_ROW_SECONDS = 300
_GRAMS_IN_A_SERVING = 10
_LOGGED_IN_GRAMS = ("HUPA0002P", "HUPA0004P", "HUPA0011P", "HUPA0022P")


def _read_hupa(source: Path) -> Imported:
    paths = {path.name[:9].upper(): path for path in files_named(source, "HUPA????P.csv*")}
    return _wearers(
        {f"hupa-{name[4:8]}": [_hupa_export(name, path)] for name, path in paths.items()}
    )


def _hupa_export(name: str, path: Path) -> Export:
    table = SourceTable.open(path, path.name, "carb_input")
    clock = table.columns.times(table.header("time"))

    def numbers(column: str) -> np.ndarray:
        return table.columns.numbers.read(table.header(column))

    # The publisher drew straight lines between readings, which leaks each into the rows before it.
    glucose = numbers("glucose")
    on_a_line = np.pad(np.abs(np.diff(glucose, 2)) < 1e-6, 1)
    export = Export(Times(clock), np.where(on_a_line, np.nan, glucose))
    export.left_out["interpolated readings"] = int(on_a_line.sum())
    grams = 1 if name in _LOGGED_IN_GRAMS else _GRAMS_IN_A_SERVING
    export.add("carbs", clock, grams * numbers("carb_input"))
    export.add("insulin", clock, numbers("bolus_volume_delivered"))
    # These are totals for the five minutes that a row begins.
    export.add("basal", clock + _HUPA_ROW_SECONDS, numbers("basal_rate").round(3))
    export.add("steps", clock + _HUPA_ROW_SECONDS, numbers("steps"))
    return export


def _read_ohio(source: Path) -> Imported:
    exports: dict[str, list[Export]] = {}
    for path in files_named(source, "*-ws-*.xml"):
        patient = "ohio-" + path.name.partition("-")[0]
        exports.setdefault(patient, []).append(read_ohio(path, SiteSettings()))
    return _wearers(exports)


def _wearers(exports: dict[str, list[Export]]) -> Imported:
    return Imported(pd.DataFrame({"patient_id": list(exports)}), {}, FORECASTS, exports=exports)


HUPA = Dataset(
    _read_hupa,
    """HUPA-UCM Diabetes Dataset (Hidalgo et al., Data in Brief 55:110559, 2024). CC BY 4.0; confirm
that before you pass it on.""",
    {"hupa.zip": "https://data.mendeley.com/public-api/zip/3hbcscwz44/download/1"},
)
OHIO = Dataset(
    _read_ohio,
    "OhioT1DM (Marling and Bunescu, 2020). Your Data Use Agreement with its publisher applies.",
)
