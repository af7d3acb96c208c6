"""The rows of `patients.csv`: one for each long stay, and each patient's latest state."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, in_runs
from fedmedi.config.records import WINDOW_HOURS
from fedmedi.data.times import DAY
from fedmedi.importers.standards.clock import first_moments
from fedmedi.importers.standards.export import Export, Pieces

LATEST = "latest"
HOUR = 3600
# Each row is paired with each record of its patient, so rows go in small pieces.
_ROWS_AT_ONCE = 50_000


def pairs(rows: pd.DataFrame, table: pd.DataFrame) -> tuple[Array, Array]:
    """The positions of every row and every entry of its patient. The table is sorted by patient."""
    owners, patients = table["patient"].to_numpy(), rows["patient"].to_numpy()
    firsts = np.searchsorted(owners, patients)
    counts = np.searchsorted(owners, patients, side="right") - firsts
    return np.arange(len(rows)).repeat(counts), in_runs(firsts, counts)


class Roster:
    """Numbers the patients, and knows their stays."""

    def __init__(self, export: Export) -> None:
        self.left_out = export.left_out
        is_repeated = export.people["patient_id"].duplicated(keep="last")
        self.people = self.left_out.drop(export.people, is_repeated, "repeated patients")
        self.people = self.people.sort_values("patient_id", ignore_index=True)
        self._ids = pd.Index(self.people["patient_id"], dtype=object)
        stays = self._numbered(export.stays, "stays")
        stays = stays.assign(start=first_moments(stays["start"]))
        is_wrong = stays["start"].isna() | (stays["end"] < stays["start"])
        stays = self.left_out.drop(stays, is_wrong, "stays with no start, or an end before it")
        stays = stays.sort_values(["patient", "start", "stay"], ignore_index=True)
        numbers = _joined(stays)
        self.stays = stays.groupby(numbers).agg(
            {"patient": "first", "stay": "first", "start": "min", "end": "max", "died": "any"}
        )
        # A stay has no end while a part of it goes on.
        is_open = stays["end"].isna().groupby(numbers).any()
        self.stays["end"] = self.stays["end"].mask(is_open)
        self._ends = dict(zip(stays["stay"], self.stays["end"].loc[numbers], strict=True))
        self._ends.pop("", None)

    def numbered(self, pieces: Pieces, what: str) -> Iterator[pd.DataFrame]:
        for piece in pieces:
            for first in range(0, len(piece), _ROWS_AT_ONCE):
                yield self._numbered(piece.iloc[first : first + _ROWS_AT_ONCE], what)

    def _numbered(self, rows: pd.DataFrame, what: str) -> pd.DataFrame:
        places, distinct = pd.factorize(rows["patient_id"])
        rows = rows.assign(patient=self._ids.get_indexer(distinct.astype(object))[places])
        rows = self.left_out.drop(rows, rows["patient"] < 0, f"{what} of no patient in the export")
        return rows.drop(columns="patient_id")

    def at_discharge(self, diagnoses: pd.DataFrame) -> pd.DataFrame:
        """A stay's diagnoses are coded after it, whatever date they bear."""
        written = diagnoses["time"].to_numpy()
        linked = np.array([self._ends.get(own, np.nan) for own in diagnoses["stay"].tolist()])
        times, (rows, stays) = np.fmax(written, linked), pairs(diagnoses, self.stays)
        start, end = self.stays[["start", "end"]].to_numpy()[stays].T
        is_within = (start // DAY * DAY <= written[rows]) & (written[rows] <= end)
        np.fmax.at(times, rows[is_within], end[is_within])
        return diagnoses.assign(time=times).drop(columns="stay")


def _joined(stays: pd.DataFrame) -> "pd.Series[int]":
    """Overlapping stays, such as those on two wards, get one number."""
    reach = stays["end"].fillna(stays["start"]).groupby(stays["patient"]).cummax()
    overlaps = stays["start"] <= reach.groupby(stays["patient"]).shift()
    return (~overlaps).astype(int).cumsum()


@dataclass(frozen=True)
class Records:
    table: pd.DataFrame
    """`patient`, `patient_id`, `record_id`, `admission`, `moment`, `died`; sorted by patient."""

    @classmethod
    def of(cls, roster: Roster, last_entries: Array) -> "Records":
        """`last_entries` has each patient's last moment outside the table of stays."""
        last, stays = last_entries.copy(), roster.stays
        np.fmax.at(last, stays["patient"], stays["end"].fillna(stays["start"]))
        last[np.isnan(last)] = np.fmax.reduce(last)
        latest = pd.DataFrame({"patient": range(len(last)), "record_id": LATEST, "moment": last})
        table = pd.concat([_long_stays(roster), latest.assign(died="")])
        table = table.sort_values("patient", kind="stable", ignore_index=True)
        return cls(table.assign(patient_id=roster.people["patient_id"].array[table["patient"]]))

    @property
    def is_latest(self) -> Array:
        return np.asarray(self.table["record_id"] == LATEST)

    def known_by(self, rows: pd.DataFrame, column: str) -> tuple[Array, Array]:
        """Pairs of a row and a record that may see it. Only the latest sees a row with no time."""
        places, records = pairs(rows, self.table)
        times, moments = rows[column].to_numpy()[places], self.table["moment"].to_numpy()[records]
        is_stay = ~np.isnan(self.table["admission"].to_numpy()[records])
        is_seen = (times <= moments) | (np.isnan(times) & ~is_stay)
        return places[is_seen], records[is_seen]

    def ids(self, records: Array) -> pd.DataFrame:
        return self.table[["patient_id", "record_id"]].iloc[records].reset_index(drop=True)


def _long_stays(roster: Roster) -> pd.DataFrame:
    stays, people = roster.stays, roster.people.iloc[roster.stays["patient"]]
    death, moment = people["death"].to_numpy(float), stays["start"] + WINDOW_HOURS * HOUR
    died = stays["died"] | (death // DAY <= stays["end"] // DAY)
    is_last = ~stays["patient"].duplicated(keep="last")
    may_have_died = is_last & people["is_dead"].to_numpy(bool) & np.isnan(death)
    # An export with no death at all has probably been given none.
    tells_deaths = roster.people["is_dead"].any() or stays["died"].any()
    is_unknown = stays["end"].isna() | (~died & (may_have_died | (not tells_deaths)))
    rows = pd.DataFrame(
        {
            "patient": stays["patient"],
            "record_id": "stay-" + stays["stay"].astype("str"),
            "admission": stays["start"],
            "moment": moment,
            "died": np.select([is_unknown, died], ["", "yes"], "no"),
        }
    )
    is_over = first_moments(np.fmin(stays["end"], death)) < moment
    rows = roster.left_out.drop(rows, is_over, f"stays that ended within {WINDOW_HOURS} hours")
    is_repeated = rows.duplicated(["patient", "record_id"])
    return roster.left_out.drop(rows, is_repeated, "stays with another stay's id")
