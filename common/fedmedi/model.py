"""A trained model, as `fedmedi.load` returns it."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd

from fedmedi import saved_model
from fedmedi.config.drugs import TASK as DRUGS
from fedmedi.config.study import ID_COLUMNS, Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.data.folder import Source
from fedmedi.data.tables import from_frame
from fedmedi.errors import InputError, listing, printable
from fedmedi.evaluation import Metrics, Scored, score
from fedmedi.modalities import ITEMISED
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import UnusableLabels
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples, head_outputs

if TYPE_CHECKING:
    from fedmedi.drugs.recommender import Recommender
    from fedmedi.explanations.explainer import Explainer
    from fedmedi.explanations.results import Explanation, Overview

logger = logging.getLogger(__name__)

Patients = str | os.PathLike[str] | pd.DataFrame | dict[str, pd.DataFrame]
"""A site folder, a DataFrame with the columns of `patients.csv`, or several tables by name."""

TABLES = ("patients", "labs", "notes", "visits", "medications", "allergies")


@dataclass(frozen=True, repr=False)
class Model:
    description: Description
    network: Network

    @classmethod
    def load(cls, folder: Path) -> "Model":
        description, network = saved_model.from_files(saved_model.read_files(folder), str(folder))
        if description.study.simulated:
            logger.warning("This model learnt from simulated patients. Use it on no real one.")
        if description.cut_short:
            logger.warning("This model's study was cut short: %s", printable(description.cut_short))
        if tasks := description.still_uncalibrated:
            logger.warning("Not calibrated: %s. Run `fedmedi calibrate` first.", listing(tasks))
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
        return self.study.predicted_tasks

    def threshold(self, task: str | None = None) -> float:
        """The probability from which a binary task flags a patient."""
        task = self.study.choose_task(task)
        if self.study.tasks[task].kind != "binary":
            raise InputError(f"Task {task!r} is not binary, so it has no single threshold.")
        return self.description.readouts[task].thresholds[0]

    def predict(self, patients: Patients, task: str | None = None) -> pd.DataFrame:
        """A row for each record, image or CGM step. One with no input gets no prediction."""
        task = self.study.choose_task(task)
        cohort = self.read(patients, task, "ignored")
        outputs = head_outputs(self.network, self._examples(cohort, [task]))[task]
        cases, notes = cohort.ids.iloc[cohort.owners(task)].reset_index(drop=True), {}
        if name := self.study.tasks[task].asked_of:
            cases = cases.assign(**ITEMISED[name].item_columns(cohort.inputs[name]))
            notes = ITEMISED[name].item_notes(cohort.inputs[name])
        scores = self.description.readouts[task].scores(outputs)
        result = cases.assign(**task_kinds(self.study)[task].predictions(scores, cases), **notes)
        return _aligned(result, patients) if isinstance(patients, pd.DataFrame) else result

    def explain(
        self,
        patients: Patients,
        task: str | None = None,
        patient: object = None,
        background: Patients | None = None,
    ) -> "Explanation | Overview":
        """One patient's prediction or, where there are several and none is named, the task."""
        explainer = self.explainer(patients, task, background)
        patient = explainer.only_patient if patient is None else patient
        return explainer.overview() if patient is None else explainer.patient(patient)

    def explainer(
        self, patients: Patients, task: str | None = None, background: Patients | None = None
    ) -> "Explainer":
        """Reads the patients once, for many explanations."""
        task = self.study.choose_task(task)
        return self.explainers(patients, background, task)[task]

    def explainers(
        self, patients: Patients, background: Patients | None = None, task: str | None = None
    ) -> dict[str, "Explainer"]:
        """For one task or all."""
        from fedmedi.explanations.cases import Cases
        from fedmedi.explanations.explainer import Explainer

        cohort = self.read(patients, task, "optional")
        others = None if background is None else self.read(background, task, "optional")
        return {
            name: Explainer(Cases(self.description, self.network, name, cohort, others))
            for name in ([task] if task else self.tasks)
        }

    def recommend(
        self,
        patients: Patients,
        interactions: str | os.PathLike[str] | None = None,
        formulary: str | os.PathLike[str] | None = None,
        medications: pd.DataFrame | None = None,
        allergies: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Up to five screened options for each record. The last two go with a DataFrame."""
        from fedmedi.drugs.tables import tables

        source, further = _source(patients), {"medications": medications, "allergies": allergies}
        if given := {name: own for name, own in further.items() if own is not None}:
            if isinstance(source, Path):
                raise InputError(f"{source}: is a folder, so put {listing(given)} in it as a file.")
            source = (source if isinstance(source, dict) else {"patients": source}) | given
        return tables(self.recommender(source, interactions, formulary))[0]

    def recommender(
        self,
        source: Source,
        interactions: str | os.PathLike[str] | None = None,
        formulary: str | os.PathLike[str] | None = None,
        cohort: Cohort | None = None,
    ) -> "Recommender":
        """`cohort` is the source, if it has been read already."""
        from fedmedi.drugs.recommender import Recommender, candidates
        from fedmedi.drugs.references import find_interactions, read_formulary
        from fedmedi.drugs.screen import Screen

        if not self.study.drugs:
            raise InputError("This model has no recommender. Train it with [drugs] in its study.")
        if cohort is None:
            cohort = read_cohort(self.study, source, "ignored", only_task=DRUGS)
            cohort.report.log()
        folder = source if isinstance(source, Path) else None
        screen = Screen(
            read_formulary(folder, Path(formulary) if formulary else None),
            [ingredient for _, ingredient in candidates(self.description)],
            Path(interactions) if interactions else find_interactions(folder),
        )
        if not screen.has_interactions:
            logger.warning("There is no table of interactions, so none is checked.")
        return Recommender(self.description, self.network, cohort, screen)

    def read(
        self, patients: Patients, task: str | None, labels: Literal["optional", "ignored"]
    ) -> Cohort:
        if (
            task
            and isinstance(patients, pd.DataFrame | dict)
            and (own := self.study.tasks[task].asked_of)
        ):
            raise InputError(
                f"Task {task!r} needs {own} files. Give a site folder, not a DataFrame."
            )
        cohort = read_cohort(self.study, _source(patients), labels, only_task=task)
        cohort.report.log()
        return cohort

    def evaluate(self, patients: Patients, task: str | None = None) -> Metrics:
        """Metrics with 95% intervals, for each task whose labels are there."""
        scored = self._score(self._labelled(patients, task))
        for name, own in scored.items():
            counts = len(own.labels), len(set(own.patients.tolist()))
            logger.info("Task %s is scored on %d cases of %d patients", name, *counts)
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
        if self.study.privacy:
            logger.warning("The study's differential privacy does not cover this calibration.")
        changes = {
            "readouts": self.description.readouts | fitted,
            "calibrated_locally": sorted({*self.description.calibrated_locally, *fitted}),
        }
        return Model(self.description.model_copy(update=changes), self.network)

    def _score(self, cohort: Cohort) -> dict[str, Scored]:
        return score(self.network, self._examples(cohort, []), self.description.readouts)

    def _labelled(self, patients: Patients, task: str | None) -> Cohort:
        only_task = self.study.choose_task(task, or_drugs=True) if task else None
        cohort = read_cohort(self.study, _source(patients), labels="any", only_task=only_task)
        cohort.report.log()
        return cohort

    def _examples(self, cohort: Cohort, tasks: list[str]) -> Examples:
        return Examples.prepare(cohort, self.description, self.description.architecture, tasks)


def _source(patients: Patients) -> Source:
    if isinstance(patients, dict):
        if not all(isinstance(own, pd.DataFrame) for own in patients.values()):
            raise InputError("Give a site folder or DataFrames, not a dict of values.")
        if unknown := [name for name in patients if name not in TABLES]:
            raise InputError(f"{unknown[0]!r} is no table. Choose from: {listing(TABLES)}.")
        return patients
    if not isinstance(patients, str | os.PathLike | pd.DataFrame):
        raise InputError(f"Give a site folder or a DataFrame, not a {type(patients).__name__}.")
    return patients if isinstance(patients, pd.DataFrame) else Path(patients)


def _aligned(result: pd.DataFrame, patients: pd.DataFrame) -> pd.DataFrame:
    """With the caller's index and ids, so that assigning or merging pairs the right rows."""
    table = from_frame(patients, "DataFrame")
    ids = {name: table.cells[own].array for name in ID_COLUMNS if (own := table.find(name))}
    typed = {name: own for name, own in ids.items() if pd.api.types.is_numeric_dtype(own)}
    return result.assign(**typed).set_axis(patients.index[table.cells.index - 1])
