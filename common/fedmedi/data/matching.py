"""Which record each row of a further table is about."""

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, in_runs, starts
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder

_EXPONENT = r"\d[.,]\d+[Ee]\+\d+"


def named_records(folder: SiteFolder, table: Columns | None) -> pd.DataFrame:
    """The table's own ids count only where no table of patients says who is here."""
    if table is None or folder.patients is not None:
        return folder.ids.head(0)
    return table.ids(distinct=False, blank_records=True).drop_duplicates()


def matched(folder: SiteFolder, table: Columns, by_record: bool = True) -> tuple[Array, Array]:
    """Pairs of a row and a record. A row with no `record_id` holds for all of its patient's."""
    ids = table.ids(distinct=False, blank_records=True)
    key_of_row = ids.groupby(list(ids.columns), sort=False).ngroup().to_numpy()
    keys = ids.iloc[np.unique(key_of_row, return_index=True)[1]]
    keys = keys.assign(key=range(len(keys)))
    is_ours = keys["patient_id"].isin(folder.ids["patient_id"]).to_numpy()
    _check_strangers(folder, table, keys["patient_id"], is_ours, key_of_row)
    named = keys.get("record_id", pd.Series("", keys.index)).ne("")
    named &= by_record and "record_id" in folder.ids
    records = folder.ids.reset_index(names="record")
    pairs = keys[~named].merge(records, on="patient_id")
    if named.any():
        pairs = pd.concat([pairs, keys[named].merge(records, on=["patient_id", "record_id"])])
    counts = np.bincount(pairs["key"], minlength=len(keys))
    if (lost := is_ours & (counts == 0)).any():
        column = table.table.cells[table.find("record_id")]
        raise table.table.error(
            column, lost[key_of_row], "is no record of this patient. Correct it."
        )
    record_of_pair = pairs.sort_values(["key", "record"])["record"].to_numpy()
    rows = np.arange(len(ids)).repeat(counts[key_of_row])
    return rows, record_of_pair[in_runs(starts(counts)[key_of_row], counts[key_of_row])]


def _check_strangers(
    folder: SiteFolder, table: Columns, ids: "pd.Series[str]", is_ours: Array, key_of_row: Array
) -> None:
    """An id that a spreadsheet has changed would silently lose its patient an allergy."""
    if is_ours.all():
        return

    def loosely(own: "pd.Series[str]") -> "pd.Series[str]":
        return own.str.casefold().str.replace(r"[.,]0+$|[\W_]|(?<![0-9])0+", "", regex=True)

    changed = loosely(ids).isin(loosely(folder.ids["patient_id"])) | ids.str.fullmatch(_EXPONENT)
    if (wrong := ~is_ours & changed.to_numpy()).any():
        raise table.table.error(
            table.table.cells[table.find("patient_id")],
            wrong[key_of_row],
            "is no patient's id, but looks like one that was changed. Copy it from patients.csv.",
        )
    strangers = int((~is_ours[key_of_row]).sum())
    folder.report.drop(f"rows of {table.name} for patients who are not here", strangers)
