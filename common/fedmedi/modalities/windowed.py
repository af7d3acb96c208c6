"""What labs and notes share: each task sees them up to the end of its window."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.matching import named_records
from fedmedi.modalities.base import Modality


class WindowedModality(Modality):
    """It has its file's name. A record's value is None, or has `hours` in rising order."""

    def records(self, folder: SiteFolder) -> pd.DataFrame:
        name = Path(self.file).stem
        return named_records(folder, folder.entries(name, name)[0])

    def present(self, study: Study, task: str, values: Array) -> Array:
        window = study.window(task)
        return np.array([own is not None and own.hours[0] <= window for own in values], dtype=bool)

    def view(self, study: Study, task: str) -> object:
        return study.window(task)
