"""Networks that train in one place: on all sites' patients, or on one site's."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedmedi.augmentation.balancing import balance_all, offset_readouts, with_rows
from fedmedi.augmentation.rows import Rows
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled
from fedmedi.models.network import Network
from fedmedi.statistics import Statistics
from fedmedi.tasks import task_kinds
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.loop import Trainer
from fedmedi.training.pooled import Course, Schedule, train_pooled
from fedmedi_study.protocol.arm import Arm, Facts, Outcome, Setting, grid
from fedmedi_study.protocol.cnn_lstm import replace_encoders
from fedmedi_study.protocol.material import CHOOSING_CASES, Material, thinned

PATIENCE = 5
"""An epoch of all patients is many more steps than a round."""
LSTM_PATIENCE = 25


@dataclass(frozen=True)
class Centralised(Arm):
    @property
    def settings(self) -> list[Setting]:
        own = self.study.training
        rates = [min(1, own.learning_rate * factor) for factor in (1, 0.3, 0.1, 3)]
        return grid(learning_rate=rates, weight_decay=[own.weight_decay, 0.1 + own.weight_decay])

    def fit(self, material: Material, seed: int, setting: Setting) -> Outcome:
        training = self.study.training.model_dump()
        training |= {name: value for name, value in setting.items() if name in training}
        material = material.under(self.study.changed(seed=seed, training=training))
        fitted, study = material.statistics(), material.study
        network = self._network(material, fitted, setting)
        cohort, validation = self._patients(material)
        batches = balance_all(cohort, seed) if study.augments else {}
        rows = {task: own.accepted for task, own in batches.items() if len(own.accepted)}
        course = train(network, cohort, validation, fitted, rows, self._patience(cohort))
        tasks = [task for task in self.tasks if labelled(cohort.labels[task]).any()]
        qualities = {self.name: [own.quality for own in batches.values()]}
        facts = Facts(course=course, augmentation=qualities)
        return Outcome(material.outputs(network, fitted, tasks), facts)

    def _patience(self, cohort: Cohort) -> int:
        return min(PATIENCE, self.study.federation.patience)

    def _network(self, material: Material, fitted: Statistics, setting: Setting) -> Network:
        return Network.at_start(material.study, material.study.architecture)

    def _patients(self, material: Material) -> tuple[Cohort, Cohort]:
        return material.training, material.held_out["validation"]


@dataclass(frozen=True)
class CnnLstm(Centralised):
    @property
    def settings(self) -> list[Setting]:
        return grid(learning_rate=[0.01, 0.003, 0.03], hidden=[32, 16, 64], dropout=[0.1, 0.3])

    def _patience(self, cohort: Cohort) -> int:
        """An LSTM gains nothing in its first hundred steps, which a small table takes long over."""
        cases = max(labelled(own).sum() for own in cohort.labels.values())
        return max(PATIENCE, int(min(LSTM_PATIENCE, 75_000 / cases)))

    def _network(self, material: Material, fitted: Statistics, setting: Setting) -> Network:
        network = super()._network(material, fitted, setting)
        replace_encoders(network, material.study, int(setting["hidden"]), setting["dropout"])
        return network


@dataclass(frozen=True)
class SiteAlone(Centralised):
    """It is given the federation's preprocessing and validation patients, which flatters it."""

    site: str

    @property
    def settings(self) -> list[Setting]:
        return []

    def _patience(self, cohort: Cohort) -> int:
        return self.study.federation.patience

    def _patients(self, material: Material) -> tuple[Cohort, Cohort]:
        own = material.training.take(np.flatnonzero(material.homes == self.site))
        return own, thinned(material.held_out["validation"], CHOOSING_CASES)


def train(
    network: Network,
    cohort: Cohort,
    validation: Cohort,
    fitted: Statistics,
    synthetic: Mapping[str, Rows],
    patience: int = PATIENCE,
) -> Course:
    """In place. It trains at these patients' prevalence, and is validated at that of `fitted`."""
    study, readouts, device = cohort.study, dict(fitted.readouts), Device.best()
    for task, kind in task_kinds(study).items():
        if (known := labelled(cohort.labels[task])).any():
            readouts[task] = kind.shifted(readouts[task], kind.count(cohort.labels[task][known]))
    trainer = Trainer(study, offset_readouts(readouts, cohort, synthetic), device)
    examples = Examples.prepare(
        with_rows(cohort, synthetic), fitted, study.architecture, training=True
    )
    choosing = Examples.prepare(validation, fitted, study.architecture)
    schedule = Schedule(study.federation.rounds, patience, study.federation.pretraining_rounds)
    return train_pooled(trainer, network, examples, choosing, schedule, study.seed, fitted.readouts)
