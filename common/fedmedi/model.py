"""A trained model, as `fedmedi.load` returns it."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi import saved_model
from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, Source, read_cohort
from fedmedi.errors import InputError
from fedmedi.evaluation import Metrics, Scored, score
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import UnusableLabels
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples, head_outputs

logger = logging.getLogger(__name__)

Patients = str | os.PathLike[str] | pd.DataFrame
"""A site folder, or a DataFrame with the columns of `patients.csv`."""


@dataclass(frozen=True, repr=False)
class Model:
    description: Description
    network: Network

    @classmethod
    def load(cls, folder: Path) -> "Model":
        description, network = saved_model.from_files(saved_model.read_files(folder), str(folder))
        if description.study.simulated:
            logger.warning("This model learnt from simulated patients. Use it on no real one.")
        return cls(description, network.to(Device.best().kind))

    def save(self, folder: str | os.PathLike[str]) -> None:
        saved_model.write_files(saved_model.to_files(self.description, self.network), Path(folder))

    def __repr__(self) -> str:
        return f"Model(study={self.study.name!r}, tasks={self.tasks})"

    @property
    def study(self) -> Study:
        return self.description.study

    @property
    def tasks(self) -> list[str]:
        return list(self.study.tasks)

    def threshold(self, task: str | None = None) -> float:
        """The probability from which a binary task flags a patient."""
        task = self.study.choose_task(task)
        if self.study.tasks[task].kind != "binary":
            raise InputError(f"Task {task!r} is not binary, so it has no single threshold.")
        return self.description.readouts[task].thresholds[0]

    def predict(self, patients: Patients, task: str | None = None) -> pd.DataFrame:
        """A row for each example. One with no input for the task gets no prediction."""
        task = self.study.choose_task(task)
        cohort = read_cohort(self.study, _source(patients), labels="ignored", only_task=task)
        cohort.report.log()
        scores = self.description.readouts[task].scores(self._outputs(cohort, [task])[task])
        scores[~cohort.has_inputs(self.study, task)] = np.nan
        return cohort.ids.assign(**task_kinds(self.study)[task].predictions(scores))

    def evaluate(self, patients: Patients, task: str | None = None) -> Metrics:
        """Metrics with 95% intervals, for each task whose labels are there."""
        scored = self._score(self._labelled(patients, task))
        return {name: own.estimates(self.study.seed) for name, own in scored.items()}

    def calibrate(self, patients: Patients, task: str | None = None) -> "Model":
        """A copy whose intercepts and thresholds fit these patients. Their order is kept."""
        cohort = self._labelled(patients, task)
        fitted = {}
        for name, own in self._score(cohort).items():
            try:
                fitted[name] = own.kind.refit(own.sums(), own.readout, slope=False)
            except UnusableLabels as problem:
                raise InputError(
                    f"{cohort.report.file}, column {own.kind.task.label!r}: the labels {problem}. "
                    "Calibrate on patients with and without the outcome, or choose another task."
                ) from None
        changes = {
            "readouts": self.description.readouts | fitted,
            "calibrated_locally": sorted({*self.description.calibrated_locally, *fitted}),
        }
        return Model(self.description.model_copy(update=changes), self.network)

    def _score(self, cohort: Cohort) -> dict[str, Scored]:
        outputs = self._outputs(cohort, list(cohort.labels))
        return score(self.study, self.description.readouts, outputs, cohort)

    def _labelled(self, patients: Patients, task: str | None) -> Cohort:
        only_task = self.study.choose_task(task) if task else None
        cohort = read_cohort(self.study, _source(patients), labels="any", only_task=only_task)
        cohort.report.log()
        return cohort

    def _outputs(self, cohort: Cohort, tasks: list[str]) -> dict[str, Array]:
        examples = Examples.prepare(self.study, self.description.preprocessing, cohort)
        return head_outputs(self.network, examples, tasks)


def _source(patients: Patients) -> Source:
    return patients if isinstance(patients, pd.DataFrame) else Path(patients)
