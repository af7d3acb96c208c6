"""`visits.csv`, as a `History` for each record."""

import re

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, objects, split_by
from fedmedi.config.records import Visits
from fedmedi.data.codes import canonical, keyword_code
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder
from fedmedi.data.matching import matched
from fedmedi.data.spelling import value_key
from fedmedi.modalities.visits.history import History

VISITS = "visits"


def read_histories(settings: Visits, folder: SiteFolder) -> Array:
    if (table := folder.entries(VISITS, VISITS)[0]) is None:
        return objects([None] * len(folder.ids))
    table.need("date")
    (rows, records), times = matched(folder, table), table.times("date")
    folder.report.drop(f"rows of {table.name} with no date", int(np.isnan(times).sum()))
    is_late = times[rows] > folder.moments[records]
    folder.report.drop("codes from after a record's index time", int(is_late.sum()))
    kept = ~is_late & ~np.isnan(times[rows])
    months = times[rows[kept]].astype(np.int64).astype("datetime64[s]").astype("datetime64[M]")
    dated = pd.DataFrame({"row": rows[kept], "record": records[kept], "month": months.astype(int)})
    codes = pd.concat([_codes(table), *_keywords(settings, table)]).rename("code")
    found = dated.join(codes, on="row", how="inner").drop(columns="row").drop_duplicates()
    found = found.sort_values(["record", "month", "code"], ascending=[True, False, True])
    return _histories(folder, found)


def _codes(table: Columns) -> "pd.Series[str]":
    """By row, for those that have one."""
    column = table.need("code")
    header = table.find("system")
    pairs = pd.DataFrame({"code": column, "system": table.table.cells[header] if header else ""})
    pairs = pairs.astype("str").fillna("")
    places = pairs.groupby(["code", "system"], sort=False).ngroup().to_numpy()
    names = []
    for place, (code, system) in enumerate(pairs.drop_duplicates().itertuples(index=False)):
        try:
            names.append("" if value_key(code) in table.missing else canonical(code, system))
        except ValueError as problem:
            raise table.table.error(column, places == place, str(problem)) from None
    codes = pd.Series(pd.array(names, dtype="str").take(places))
    return codes[codes != ""]


def _keywords(settings: Visits, table: Columns) -> "list[pd.Series[str]]":
    if not (settings.keywords and (header := table.find("text"))):
        return []
    places, distinct = pd.factorize(table.table.cells[header].astype("str").fillna(""))
    texts, found = pd.Series([value_key(own) for own in distinct], dtype=object), []
    for word in settings.keywords:
        is_in = texts.str.contains(rf"(?<!\w){re.escape(value_key(word))}(?!\w)").to_numpy(bool)
        found.append(pd.Series(keyword_code(word), np.flatnonzero(is_in[places]), dtype="str"))
    return found


def _histories(folder: SiteFolder, found: pd.DataFrame) -> Array:
    records, months = found["record"].to_numpy(), found["month"].to_numpy()
    # Equal codes share one string.
    places, distinct = pd.factorize(found["code"])
    codes = distinct.to_numpy(object)[places]
    is_first = ~found.duplicated(["record", "month"]).to_numpy()
    numbers, dates = np.cumsum(is_first) - 1, months[is_first].astype("datetime64[M]")
    folder.report.visits = len(dates)

    def history(patient: str, run: slice) -> History:
        own = numbers[run]
        return History(patient, dates[own[0] : own[-1] + 1], own - own[0], codes[run])

    runs = zip(folder.ids["patient_id"], split_by(records, len(folder.ids)), strict=True)
    return objects([history(own, run) if run.stop > run.start else None for own, run in runs])
