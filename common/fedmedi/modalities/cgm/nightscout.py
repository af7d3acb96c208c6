"""Nightscout's `entries.json` and `treatments.json`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.data.times import from_utc, unix_seconds
from fedmedi.errors import InputError
from fedmedi.files import read_text
from fedmedi.modalities.cgm.export import Export

# More changes of offset than travel explains come from two uploaders that disagree.
_MAX_SHARE_OF_OFFSET_CHANGES = 0.02


def read_nightscout(path: Path, site: SiteSettings) -> Export:
    try:
        entries = pd.DataFrame.from_records(json.loads(read_text(path)))
    except (ValueError, TypeError, RecursionError):
        entries = pd.DataFrame()
    if not {"sgv", "carbs", "insulin"} & set(entries.columns):
        raise InputError(
            f"{path}: is no list of Nightscout entries or treatments. Export it again."
        )

    def numbers(name: str) -> Array:
        column = entries.get(name, pd.Series(np.nan, entries.index))
        return pd.to_numeric(column, errors="coerce").to_numpy(float, copy=True)

    absolute = unix_seconds(numbers("date"))
    for name in entries.columns.intersection(["dateString", "created_at"]):
        stated = pd.to_datetime(entries[name], format="ISO8601", utc=True, errors="coerce")
        seconds = (stated - pd.Timestamp(0, tz="UTC")).dt.total_seconds() // 1
        absolute = np.where(np.isnan(absolute), seconds, absolute)
    offsets = np.nan_to_num(60 * numbers("utcOffset"))
    changes = np.count_nonzero(np.diff(offsets[np.argsort(absolute)]))
    if changes > 2 + _MAX_SHARE_OF_OFFSET_CHANGES * len(offsets):
        offsets[:] = offsets[np.abs(offsets).argmax()]
    export = Export(from_utc(absolute, offsets, site), numbers("sgv"))
    untimed = np.isnan(absolute) & ~np.isnan(export.glucose)
    export.left_out["readings with no readable time"] = int(untimed.sum())
    for kind in ("carbs", "insulin"):
        export.add(kind, export.times.clock, numbers(kind))
    return export
