"""`medications.csv` and `allergies.csv`, as a `Treatment` for each record."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TypeVar

import numpy as np

from fedmedi.arrays import Array, objects
from fedmedi.config.study import Study
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder
from fedmedi.data.matching import matched
from fedmedi.data.spelling import value_key
from fedmedi.data.times import DAY
from fedmedi.drugs.references import read_formulary
from fedmedi.modalities.medications.fact_reader import read_facts
from fedmedi.modalities.medications.treatment import Prescription, Treatment

MEDICATIONS, ALLERGIES = "medications", "allergies"
BEST_RATING = 10
MAX_NAME_LETTERS = 1000
UNNAMED = "unnamed drug"
_EPOCH = datetime(1970, 1, 1)
_NOTHING = re.compile(r"nkd?a|nil|(no|none)( known)?( drug)?( medications?| allerg(y|ies))?\.?")

Entry = TypeVar("Entry")


def read_treatments(study: Study, folder: SiteFolder) -> Array:
    if not folder.allows(MEDICATIONS):
        return objects([None] * len(folder.ids))
    taken = _by_record(folder, MEDICATIONS, lambda table: _prescriptions(study, folder, table))
    avoided = _by_record(folder, ALLERGIES, _texts)
    patients, now = folder.ids["patient_id"].tolist(), (datetime.now() - _EPOCH).total_seconds()
    ever: dict[str, list[tuple[float, Prescription]]] = {}
    for row in np.flatnonzero(folder.ids["patient_id"].duplicated(keep=False)) if taken else ():
        ever.setdefault(patients[row], []).extend((folder.moments[row], own) for own in taken[row])
    history = {patient: tuple(own) for patient, own in ever.items()}
    return objects(
        [
            Treatment(
                facts,
                tuple(taken[row]) if taken else None,
                tuple(dict.fromkeys(avoided[row])) if avoided else None,
                now if np.isnan(moment) else moment,
                not np.isnan(moment),
                history.get(patients[row], ()),
            )
            for row, (facts, moment) in enumerate(
                zip(read_facts(study, folder), folder.moments, strict=True)
            )
        ]
    )


def _texts(table: Columns) -> list[str]:
    """Each row's drug, with "" where a row says that there is none. A blank does not say so."""
    column = table.need("drug").astype("str").fillna("")
    if (too_long := (column.str.len() > MAX_NAME_LETTERS).to_numpy()).any():
        raise table.table.error(column, too_long, "is too long for a drug's name. Shorten it.")
    keys = {text: value_key(text) for text in column.unique()}
    meant = {text: UNNAMED if key in table.missing else text for text, key in keys.items()}
    meant |= {text: "" for text, key in keys.items() if _NOTHING.fullmatch(key)}
    return [meant[text] for text in column.tolist()]


def _prescriptions(study: Study, folder: SiteFolder, table: Columns) -> list[Prescription | None]:
    formulary, texts = read_formulary(folder.path), _texts(table)
    names, ingredients = formulary.names(study.drugs.candidates if study.drugs else ()), {}
    for text in set(texts):
        own = names.resolve(text).ingredients
        ingredients[text] = (*own, *filter(None, map(formulary.parent_of, own)))
    ratings = np.full(len(table), np.nan)
    if header := table.find("rating"):
        ratings = table.numbers.read(header)
        if (wrong := (ratings < 1) | (ratings > BEST_RATING)).any():
            raise table.table.error(
                table.table.cells[header], wrong, "is no rating from 1 to 10. Correct it."
            )
    start, stop = table.times("start"), table.times("stop")
    # Systems write 1900-01-01 or 1970-01-01 for no date.
    impossible = (stop <= DAY) | (stop + DAY <= start)
    folder.report.drop(
        "stop dates that cannot be true (the drugs count as taken)", int(impossible.sum())
    )
    rows = zip(
        texts,
        start.tolist(),
        np.where(impossible, np.nan, stop).tolist(),
        ratings.tolist(),
        strict=True,
    )
    return [Prescription(text, ingredients[text], *rest) if text else None for text, *rest in rows]


def _by_record(
    folder: SiteFolder, stem: str, read: Callable[[Columns], Sequence[Entry | None]]
) -> list[list[Entry]]:
    """Empty if the folder does not tell. A row with no `record_id` holds for all of a patient's."""
    table, is_there = folder.entries(stem, MEDICATIONS)
    found: list[list[Entry]] = [[] for _ in range(len(folder.ids) * is_there)]
    if table is None:
        return found
    entries = read(table)
    # An allergy lasts, whichever record it was noted in.
    rows, records = matched(folder, table, by_record=stem == MEDICATIONS)
    for row, record in zip(rows.tolist(), records.tolist(), strict=True):
        if entry := entries[row]:
            found[record].append(entry)
    return found if len(rows) else []
