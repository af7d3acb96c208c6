"""eICU's pick-list text as `notes.csv`. The database has no narrative notes."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.importers.eicu_series import STAY, STAYS_AT_ONCE, seconds
from fedmedi.importers.icu import Stays
from fedmedi.importers.streaming import pieces, table_file


@dataclass(frozen=True)
class PickList:
    heading: str
    offsets: tuple[str, ...]
    """The latest counts."""
    path: tuple[str, ...]
    """The columns that lead to the chosen entry."""
    separator: str = r"\|"
    wanted: str = ""
    """What the start of a path must match."""


# Groups are listed so that none is read by default: others tell of limits to care, the prognosis,
# talks with the family and plans for discharge.
_CARE_GROUPS = (
    "Activity|Airway|Analgesia|Baseline Status|DVT Prophylaxis|Infectious Disease|Route-Status"
    "|Sedation|Stress Ulcer Prophylaxis|Ventilation|Volume Status"
)
_SLASH = "(?<! )/(?! )"
_LISTS = {
    "admissionDx": PickList("Admitted for", ("admitdxenteredoffset",), ("admitdxpath",)),
    "diagnosis": PickList("Diagnosis", ("diagnosisoffset",), ("diagnosisstring",)),
    "pastHistory": PickList(
        "History",
        ("pasthistoryoffset", "pasthistoryenteredoffset"),
        ("pasthistorypath",),
        _SLASH,
        "(?!.*Obtain Options/(Performed|Not))",
    ),
    "treatment": PickList("Treatment", ("treatmentoffset",), ("treatmentstring",)),
    # The paths of vital signs and fluids name a field for a number, and say nothing themselves.
    "physicalExam": PickList(
        "Examination",
        ("physicalexamoffset",),
        ("physicalexampath",),
        _SLASH,
        "(?!.*(Obtain Options|Score/scored|Weight and I&O"
        "|Physiological Data/(?!HR Rhythm|Resp Mode)))",
    ),
    "carePlanGeneral": PickList(
        "Care plan",
        ("cplitemoffset",),
        ("cplgroup", "cplitemvalue"),
        wanted=rf"({_CARE_GROUPS})\|.",
    ),
}
_TELLS_OUTCOME = re.compile(
    r"palliat|hospice|\bcomfort (care|measures)|end.of.life|care limitation|prognos|\bterminal\b"
    r"|do not resuscitate|\bDNR\b|brain dea|organ don|withdraw\w* (of )?(care|life|support)",
    re.IGNORECASE,
)
_UNWANTED, _TELLING = -1, -2


def pseudo_notes(source: Path, stays: Stays, left_out: Counter[str]) -> Iterator[pd.DataFrame]:
    """One for each stay and time of entry.

    A note draws on several tables, so the entries inside a window wait in memory, as numbers.
    """
    phrases: dict[tuple[str, str], int] = {}
    found = [
        entries
        for name, own in _LISTS.items()
        for entries in _entries(
            table_file(source, name, required=False), own, stays, phrases, left_out
        )
    ]
    if not found:
        return
    entries, listed = pd.concat(found, ignore_index=True), list(phrases)
    for _, some in entries.groupby(entries["stay"] // STAYS_AT_ONCE):
        some = some.drop_duplicates().sort_values(["stay", "time"], kind="stable")
        notes = [
            (stay, time, _note([listed[phrase] for *_, phrase in rows]))
            for (stay, time), rows in itertools.groupby(
                some.itertuples(index=False), lambda row: row[:2]
            )
        ]
        yield stays.named(pd.DataFrame(notes, columns=["stay", "time", "text"]), ["text"])


def _entries(
    path: Path | None,
    own: PickList,
    stays: Stays,
    phrases: dict[tuple[str, str], int],
    left_out: Counter[str],
) -> Iterator[pd.DataFrame]:
    def number(text: str) -> int:
        if _TELLS_OUTCOME.search(text):
            return _TELLING
        if not (re.match(own.wanted, text) and (phrase := _phrase(text, own.separator))):
            return _UNWANTED
        return phrases.setdefault((own.heading, phrase), len(phrases))

    for piece in pieces(path, [STAY, *own.offsets, *own.path]):
        at = np.fmax.reduce([seconds(piece, column, path) for column in own.offsets])
        rows = stays.place(piece.assign(key=piece[STAY], at=at))
        paths = rows[own.path[0]]
        for column in own.path[1:]:
            paths = paths + "|" + rows[column]
        places, distinct = pd.factorize(paths)
        phrase = np.array([number(text) for text in distinct], np.int32)[places]
        left_out["pick-list entries that tell of the outcome"] += int((phrase == _TELLING).sum())
        yield rows[["stay", "time"]].astype({"stay": np.int32}).assign(phrase=phrase)[phrase >= 0]


def _phrase(path: str, separator: str) -> str:
    """The entry, after the step that led to it: "6" alone would mean nothing."""
    steps = [" ".join(own.split()) for own in re.split(separator, path)]
    distinct = {own.lower(): own for own in steps if own}
    return ", ".join(list(distinct.values())[-2:])


def _note(phrases: list[tuple[str, str]]) -> str:
    return " ".join(
        f"{heading}: {'; '.join(sorted(phrase for _, phrase in own))}."
        for heading, own in itertools.groupby(phrases, lambda pair: pair[0])
    )
