"""`notes.csv`, as a `Chart` for each record."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, objects, split_by
from fedmedi.config.records import Notes
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.stays import within_window

NOTES = "notes"
MAX_LETTERS = 200_000
MAX_NOTES = 1000


@dataclass(frozen=True, slots=True)
class Chart:
    """One stay's notes, in order of time."""

    hours: Array
    texts: Array

    @classmethod
    def joined(cls, stays: Array, window: float = np.inf) -> tuple["Chart", Array]:
        """End to end, up to the window's end, with each note's stay."""
        held = [own or cls(np.empty(0), objects([])) for own in (None, *stays)]
        hours = np.concatenate([own.hours for own in held])
        texts = np.concatenate([own.texts for own in held])
        owners = np.arange(-1, len(stays)).repeat([len(own.hours) for own in held])
        return cls(hours[hours <= window], texts[hours <= window]), owners[hours <= window]


def settings(study: Study) -> Notes:
    assert study.notes, "a study whose task reads notes has [notes]"
    return study.notes


def read_charts(window: int, folder: SiteFolder) -> Array:
    if (table := folder.entries(NOTES, NOTES)[0]) is None:
        return objects([None] * len(folder.ids))
    column = table.need("text").astype("str").fillna("")
    if (too_long := (column.str.len() > MAX_LETTERS).to_numpy()).any():
        raise table.table.error(
            column, too_long, f"has over {MAX_LETTERS:,} letters. Check its quotes, or shorten it."
        )
    timed = within_window(folder, table, window)
    texts = [" ".join(own.split()) for own in column.iloc[timed.rows]]
    found = pd.DataFrame({"record": timed.records, "hours": timed.hours, "text": texts}, timed.rows)
    found = found.astype({"text": "str"})
    is_empty = found["text"].str.lower().isin(table.missing)
    folder.report.drop("empty notes", int(is_empty.sum()))
    folder.report.drop("repeated notes", int(found[~is_empty].duplicated().sum()))
    found = found[~is_empty].drop_duplicates().sort_values(["record", "hours", "text"])
    if len(beyond := found.index[found.groupby("record").cumcount() >= MAX_NOTES]):
        raise table.table.error(
            table.table.cells[table.find("patient_id")],
            np.isin(np.arange(len(table)), beyond),
            f"has over {MAX_NOTES:,} notes in one window. Join those of one time into one note.",
        )
    folder.report.notes = len(found)
    hours, words = found["hours"].to_numpy(), found["text"].to_numpy(object)
    runs = split_by(found["record"].to_numpy(), len(folder.ids))
    return objects(
        [Chart(hours[own], words[own]) if own.stop > own.start else None for own in runs]
    )
