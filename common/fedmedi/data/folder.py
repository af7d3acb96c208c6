"""A site folder while it is read: its tables, its own settings, and who is in it."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.config.site import SiteSettings
from fedmedi.config.study import INDEX_TIME, Study
from fedmedi.data.columns import Columns
from fedmedi.data.report import ReadReport
from fedmedi.data.tables import Header, NoRows, find_table, from_frame, read_table
from fedmedi.errors import InputError

Source = Path | pd.DataFrame | dict[str, pd.DataFrame]
"""A folder, its table of patients, or several of its tables by name."""

_ADVICE = 'Add it, or give your name for it in site.toml: patient_id = "..." under [columns].'


class SiteFolder:
    """`ids` has a row for each record: those of `patients.csv`, then any that `include` adds."""

    def __init__(self, source: Source, study: Study | None, under_policy: bool = False) -> None:
        self.path = source if isinstance(source, Path) else None
        if self.path and not self.path.is_dir():
            raise InputError(f"{source}: is not a folder. Give the folder that holds patients.csv.")
        self.site = SiteSettings.read(self.path, study) if self.path else SiteSettings()
        self.report = ReadReport(file=str(self.path or "DataFrame"))
        self._under_policy = under_policy
        self._tables: dict[str, Columns | None] = {}
        frames = {"patients": source} if isinstance(source, pd.DataFrame) else source
        self._frames = frames if isinstance(frames, dict) else {}
        self.patients = self.table("patients")
        self.ids, self.moments = pd.DataFrame({"patient_id": []}, dtype="str"), np.empty(0)
        if self.patients is not None:
            self.ids, self.moments = self.patients.ids(), self.patients.times(INDEX_TIME)
            self.report.file, self.report.rows = self.patients.table.source, len(self.ids)

    def allows(self, modality: str) -> bool:
        """A modality that is not allowed is read as absent."""
        return not self._under_policy or modality in self.site.policy.modalities

    def table(self, stem: str) -> Columns | None:
        if stem not in self._tables and stem in self._frames:
            name = "DataFrame" if stem == "patients" else f"DataFrame of {stem}"
            self._tables[stem] = Columns(
                from_frame(self._frames[stem], name), self.site, self.report
            )
        if stem not in self._tables:
            path = self.path and find_table(self.path, stem)
            header = Header.naming(self.site.columns.get("patient_id", "patient_id"), _ADVICE)
            self._tables[stem] = (
                Columns(read_table(path, header), self.site, self.report) if path else None
            )
        return self._tables[stem]

    def entries(self, stem: str, modality: str) -> tuple[Columns | None, bool]:
        """A table with any number of rows for a patient, and whether the folder has it.

        A header alone says that nobody has any.
        """
        try:
            table = self.table(stem) if self.allows(modality) else None
        except NoRows:
            return None, True
        return table, table is not None

    def include(self, modality: str, records: pd.DataFrame) -> None:
        """Add the patients who have other data but no row yet. Only equal ids are joined."""
        new = records[~records["patient_id"].isin(self.ids["patient_id"])].drop_duplicates()
        if len(new):
            if self.patients is not None:
                listed = self.ids["patient_id"].head(len(self.patients))
                unlisted = records["patient_id"][~records["patient_id"].isin(listed)]
                self.report.unlisted[modality] = unlisted.unique().tolist()
            self.ids = pd.concat([self.ids, new], ignore_index=True).fillna("")
            self.moments = np.append(self.moments, np.full(len(new), np.nan))

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Values for the rows of `patients.csv`, then NaN for the other records."""
        lacking = len(self.ids) - len(values)
        return np.pad(values, [(0, lacking), (0, 0)], constant_values=np.nan) if lacking else values
