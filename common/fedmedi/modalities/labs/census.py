"""Each variable's coarse histogram, of a record's last value."""

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.modalities.clinical.census import ClinicalCensus
from fedmedi.modalities.labs.series import as_numbers, latest
from fedmedi.privacy.noise import Rows


class LabsCensus(ClinicalCensus):
    def __init__(self, study: Study) -> None:
        super().__init__(as_numbers(study), as_numbers(study))
        self._study = study

    def rows(self, values: Array) -> dict[str, Rows]:
        return super().rows(latest(self._study, values))
