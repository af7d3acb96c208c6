"""The site folder's further tables, piece by piece. Every row but an allergy names its record."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.data.stays import HOURS_BEFORE
from fedmedi.data.times import DAY, as_text
from fedmedi.importers.standards.clock import first_moments
from fedmedi.importers.standards.export import LeftOut, Pieces
from fedmedi.importers.standards.measurements import SERIES
from fedmedi.importers.standards.records import HOUR, Records
from fedmedi.modalities.medications.reader import MAX_NAME_LETTERS, UNNAMED
from fedmedi.modalities.notes.reader import MAX_LETTERS, MAX_NOTES

# With LOINC's code for one.
_DISCHARGE_SUMMARY = r"(?i)discharge[ _]?(summ|note|letter)|18842-5"


def labs(records: Records, measurements: Pieces) -> Iterator[pd.DataFrame]:
    for piece in measurements:
        piece = piece[piece["variable"].isin(SERIES)]
        rows, owners, hours = _in_windows(records, piece, "known")
        yield records.ids(owners).assign(
            time=hours, variable=piece["variable"].array[rows], value=piece["value"].array[rows]
        )


def notes(records: Records, pieces: Pieces, left_out: LeftOut) -> Iterator[pd.DataFrame]:
    written = np.zeros(len(records.table), dtype=int)
    for piece in pieces:
        piece = left_out.drop(piece, piece["text"].str.strip() == "", "empty notes")
        # They tell the outcome, and some systems date them at admission.
        is_summary = piece["kind"].str.count(_DISCHARGE_SUMMARY) > 0
        piece = left_out.drop(piece, is_summary, "discharge summaries")
        rows, owners, hours = _in_windows(records, piece, "time")
        left_out["notes from no stay's window"] += len(piece) - len(np.unique(rows))
        text = piece["text"].iloc[rows].str.replace("\0", " ")
        left_out["ends of very long notes"] += int((text.str.len() > MAX_LETTERS).sum())
        found = records.ids(owners).assign(time=hours, text=text.str[:MAX_LETTERS].array)
        earlier = written[owners] + pd.Series(owners).groupby(owners).cumcount()
        np.add.at(written, owners, 1)
        yield left_out.drop(found, earlier >= MAX_NOTES, f"notes beyond {MAX_NOTES} in one stay")


def visits(
    records: Records, pieces: Pieces, time: str, left_out: LeftOut
) -> Iterator[pd.DataFrame]:
    """For the latest record alone, so that a patient with many stays is still one case."""
    latest = np.flatnonzero(records.is_latest)
    for piece in pieces:
        is_unfit = piece[time].isna() | (piece["code"] == "")
        piece = left_out.drop(piece, is_unfit, "visits' entries with no month or no standard code")
        dates = piece[time].to_numpy(np.int64).astype("datetime64[s]").astype("datetime64[D]")
        found = records.ids(latest[piece["patient"]]).assign(
            date=dates.astype(str), code=piece["code"].array
        )
        yield found[~found.assign(date=found["date"].str[: len("YYYY-MM")]).duplicated()]


def medications(records: Records, drugs: Pieces) -> Iterator[pd.DataFrame]:
    """What was being taken at each record's index time."""
    for piece in drugs:
        rows, owners = records.known_by(piece, "start")
        start, stop = (first_moments(piece[own])[rows] for own in ("start", "stop"))
        stop[stop + DAY <= start] = np.nan
        is_taken = ~(stop + DAY <= records.table["moment"].to_numpy()[owners])
        yield (
            records.ids(owners[is_taken])
            .assign(
                drug=_names(piece["drug"]).array[rows[is_taken]],
                start=as_text(start[is_taken]),
                stop=as_text(stop[is_taken]),
            )
            .drop_duplicates()
        )


def allergies(people: pd.DataFrame, pieces: Pieces) -> Iterator[pd.DataFrame]:
    for piece in pieces:
        ids = people["patient_id"].array[piece["patient"]]
        yield pd.DataFrame(
            {"patient_id": ids, "drug": _names(piece["drug"]).array}
        ).drop_duplicates()


def _names(drugs: "pd.Series[str]") -> "pd.Series[str]":
    names = drugs.str.strip().str[:MAX_NAME_LETTERS]
    return names.mask(names == "", UNNAMED)


def _in_windows(records: Records, piece: pd.DataFrame, known: str) -> tuple[Array, Array, Array]:
    """Pairs of a row and a stay, with the hours from admission."""
    rows, owners = records.known_by(piece, known)
    hours = (piece["time"].to_numpy()[rows] - records.table["admission"].to_numpy()[owners]) / HOUR
    is_within = hours >= -HOURS_BEFORE
    return rows[is_within], owners[is_within], hours[is_within].round(4)
