"""Who trained at this site and who was held out, so that a later audit need not guess."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.data.holdout import stable_fractions
from fedmedi_client.memory import Memory


@dataclass(frozen=True)
class Register:
    """It holds hashes of ids, and never leaves the site."""

    memory: Memory

    @property
    def folder(self) -> Path | None:
        noted = self.memory.recall("folder")
        return Path(noted.decode()) if noted else None

    def note_folder(self, folder: Path) -> None:
        self.memory.keep("folder", str(folder.resolve()).encode())

    def note(self, patient_ids: "pd.Series[str]", trains: Array) -> None:
        hashes = _hashes(patient_ids)
        for name, own in {"trained": hashes[trains], "held out": hashes[~trains]}.items():
            self.memory.keep(name, np.union1d(self._recall(name), own).tobytes())

    def look_up(self, patient_ids: "pd.Series[str]") -> tuple[Array, Array]:
        """Whether each patient ever trained, and whether they were always held out."""
        hashes = _hashes(patient_ids)
        trained, held_out = (np.isin(hashes, self._recall(own)) for own in ("trained", "held out"))
        return trained, held_out & ~trained

    def _recall(self, name: str) -> Array:
        return np.frombuffer(self.memory.recall(name) or b"", dtype="<f8")


def _hashes(patient_ids: "pd.Series[str]") -> Array:
    return stable_fractions(patient_ids, 0, "register").astype("<f8")
