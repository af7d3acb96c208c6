"""The patients that every model of a study learns from and is scored on."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi import statistics
from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.data.labels import labelled
from fedmedi.evaluation import Scored
from fedmedi.models.network import Network
from fedmedi.statistics import Statistics
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, UnusableLabels
from fedmedi.training.examples import Examples, head_outputs

SEARCH_CASES = 25_000
CHOOSING_CASES = 10_000

Outputs = dict[tuple[str, str], Array]
"""By part and task, [labelled cases, outputs] before the readout. NaN where a model has none."""


@dataclass(frozen=True)
class Source:
    """What a worker needs to find the patients."""

    out: Path
    external: Path | None

    @property
    def split(self) -> Path:
        return self.out / "split"


@dataclass(frozen=True)
class Material:
    training: Cohort
    homes: Array
    """The site of each training record."""
    held_out: dict[str, Cohort]
    """By part: validation, test and perhaps external."""
    priors: dict[str, Readout]
    source: Source

    @property
    def study(self) -> Study:
        return self.training.study

    def under(self, variant: Study) -> "Material":
        """The same patients for a study with other settings, or fewer tasks or inputs."""

        def seen(cohort: Cohort) -> Cohort:
            labels = {task: own for task, own in cohort.labels.items() if task in variant.tasks}
            return replace(cohort, study=variant, labels=labels)

        held_out = {part: seen(own) for part, own in self.held_out.items()}
        return replace(self, training=seen(self.training), held_out=held_out)

    def for_search(self) -> "Material":
        """With no test patients, and with few enough cases for many trials."""
        held_out = {"validation": thinned(self.held_out["validation"], CHOOSING_CASES)}
        return replace(self, training=thinned(self.training, SEARCH_CASES), held_out=held_out)

    def statistics(self) -> Statistics:
        fitted = statistics.fit(self.study, statistics.count(self.study, self.training))
        return fitted.model_copy(update={"readouts": self.priors})

    def sites_with(self, tasks: Iterable[str]) -> list[str]:
        """Those that have a case of these tasks, with its label and an input."""
        cohort, found = self.training, set()
        for task in tasks:
            usable = labelled(cohort.labels[task])
            usable &= cohort.can_answer(task, self.study.tasks[task].inputs)
            found |= set(self.homes[cohort.owners(task)[usable]].tolist())
        return sorted(found)

    def outputs(self, network: Network, fitted: Statistics, tasks: Collection[str]) -> Outputs:
        """The labelled cases are those of the whole study, so every model's rows line up."""
        found = {}
        for part, cohort in self.held_out.items():
            if known := [task for task in tasks if task in cohort.labels]:
                examples = Examples.prepare(cohort, fitted, self.study.architecture, known)
                for task, own in head_outputs(network, examples).items():
                    found[part, task] = own[labelled(cohort.labels[task])]
        return found

    def scored(self, outputs: Outputs, part: str, task: str) -> Scored:
        """Calibrated on validation patients, as a federation's model is. Scores can be NaN."""
        validation = self._uncalibrated(outputs, "validation", task, self.priors[task])
        validation, readout = validation.take(labelled(validation.scores)), validation.readout
        try:
            if len(validation.labels):
                readout = validation.kind.refit(validation.sums(), readout, slope=True)
        except UnusableLabels:
            pass
        return self._uncalibrated(outputs, part, task, readout)

    def case_ids(self, part: str, task: str) -> "pd.Series[str]":
        """The patient of each labelled case."""
        cohort = self.held_out[part]
        return cohort.ids["patient_id"].iloc[cohort.owners(task)[labelled(cohort.labels[task])]]

    def _uncalibrated(self, outputs: Outputs, part: str, task: str, readout: Readout) -> Scored:
        cohort = self.held_out[part]
        known = labelled(cohort.labels[task])
        return Scored(
            task_kinds(self.study)[task],
            readout,
            readout.scores(outputs[part, task]),
            cohort.labels[task][known],
            cohort.patient_of_case(task)[known],
        )


@lru_cache(maxsize=1)
def read_material(source: Source) -> Material:
    """From the folders that the sites read, so that every model gets the very same values."""
    study, folders = Study.read(source.out / "study.toml"), sorted(source.split.glob("sites/*"))
    sites = [read_cohort(study, own) for own in folders]
    held_out = {part: read_cohort(study, source.split / part) for part in ("validation", "test")}
    if source.external:
        held_out["external"] = read_cohort(study, source.external, labels="any")
    training = Cohort.joined(sites)
    homes = np.repeat([own.name for own in folders], [len(own) for own in sites])
    priors = statistics.fit(study, statistics.count(study, training)).readouts
    return Material(training, homes, held_out, priors, source)


def thinned(cohort: Cohort, most: int) -> Cohort:
    """About this many cases of each task keep their labels. Tasks keep the same ones."""
    labels = {}
    for task, own in cohort.labels.items():
        lots = np.random.default_rng(0).random(len(own)) * labelled(own).sum()
        labels[task] = np.where(lots[:, None] < most, own, np.nan)
    return replace(cohort, labels=labels)
