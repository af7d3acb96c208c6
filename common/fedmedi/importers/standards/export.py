"""What a reader makes of its standard. Times are seconds on one clock, and NaN if unknown."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedmedi.arrays import Array

Pieces = Iterable[pd.DataFrame]


class LeftOut(Counter[str]):
    def drop(self, rows: pd.DataFrame, which: "Array | pd.Series[bool]", why: str) -> pd.DataFrame:
        """The other rows."""
        which = np.asarray(which, dtype=bool)
        self[why] += int(which.sum())
        return rows[~which]


@dataclass(frozen=True)
class Export:
    """Every table also has `patient_id`. Pieces are read once, so they may come from generators."""

    people: pd.DataFrame
    """`sex`, `birth`, `is_dead`, `death`"""
    stays: pd.DataFrame
    """`stay`, `start`, `end` (NaN while it goes on), `died`"""
    measurements: Pieces
    """`time`, `known` (when the result came), `variable`, `value`, `unit`, `is_below` (a limit)"""
    diagnoses: Pieces
    """`stay`, `time`, `code` (ICD if there is one), `snomed`, `name` (of the SNOMED concept)"""
    drugs: Pieces
    """`drug`, `code`, `start`, `stop`"""
    notes: Pieces
    """`time`, `kind` (its titles and codes), `text`"""
    allergies: Pieces
    """`drug`"""
    left_out: LeftOut
