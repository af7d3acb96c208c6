"""A site's inputs to each kind of sum, worked out from its patients."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fedmedi import statistics as study_statistics
from fedmedi.arrays import Array, Blocks
from fedmedi.assessment import scored_records, tally
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.data.holdout import assign_parts
from fedmedi.data.labels import labelled
from fedmedi.dialogue import HeldOut, Payload, Question
from fedmedi.evaluation import Scored, score
from fedmedi.layouts import layouts
from fedmedi.modalities import MODALITIES
from fedmedi.models.network import Network
from fedmedi.secure_sum.fixed_point import (
    MAX_ROWS,
    Terms,
    coarsen,
    encode_mean,
    encode_totals,
    encode_weights,
)
from fedmedi.statistics import Statistics
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.loop import Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """The labelled patients of one part, under the federation's preprocessing."""

    cohort: Cohort
    statistics: Statistics
    training: bool
    min_patients: int

    @cached_property
    def examples(self) -> Examples:
        architecture = self.cohort.study.architecture
        return Examples.prepare(self.cohort, self.statistics, architecture, training=self.training)

    @cached_property
    def training_readouts(self) -> dict[str, Readout]:
        """Shifted to this site's prevalence, which the shared weights then need not learn."""
        study, readouts = self.cohort.study, dict(self.statistics.readouts)
        for task in self.examples.labelled_tasks if study.federation.label_skew_correction else []:
            kind, prior, labels = (
                task_kinds(study)[task],
                readouts[task],
                self.examples.labels[task],
            )
            intercept = prior.intercept + kind.skew(kind.count(labels[labelled(labels)]), prior)
            readouts[task] = prior.model_copy(update={"intercept": intercept.tolist()})
        return readouts

    @cached_property
    def rare_blocks(self) -> set[str]:
        return study_statistics.rare_blocks(self.cohort, self.min_patients)

    def weights(self, network: Network) -> dict[str, int]:
        """For each block that this site trains, how many cases train it, coarsened."""
        counts, cohort = Counter[str](), self.cohort
        records: dict[str, Array] = defaultdict(lambda: np.zeros(len(cohort), dtype=bool))
        for group in self.examples.groups:
            trained: dict[str, Array] = defaultdict(lambda: np.zeros(1, dtype=bool))
            for task, name in itertools.product(group.tasks, group.feeds):
                cases = labelled(self.examples.labels[task]) & group.present[name]
                if cases.any():
                    values = cohort.inputs[name][np.unique(group.owners[cases])]
                    parts = [
                        part
                        for part in MODALITIES[name].parts(cohort.study, task, values)
                        if f"{name}/{part}" not in self.rare_blocks
                    ]
                    for block in network.trained_blocks(task, name, parts):
                        trained[block] = trained[block] | cases
            for block, cases in trained.items():
                counts[block] += int(cases.sum())
                records[block][group.owners[cases]] = True
        return {
            block: coarsen(min(count, MAX_ROWS))
            for block, count in counts.items()
            if self._is_enough(records[block])
        }

    @cached_property
    def scored_blocks(self) -> list[str]:
        """The tasks, and their breakdowns, in which enough patients have a label."""
        records = scored_records(self.examples)
        return [block for block, own in records.items() if self._is_enough(own)]

    def _is_enough(self, records: Array) -> bool:
        return self.min_patients == 1 or self.cohort.patients_in(records) >= self.min_patients


class Patients:
    def __init__(self, study: Study, cohort: Cohort, min_patients: int) -> None:
        self._study, self._device, self._min_patients = study, Device.best(), min_patients
        self._cohort = cohort.take(np.flatnonzero(cohort.has_label()))
        self._cohort.warm()
        self._parts = assign_parts(study, self._cohort.ids["patient_id"], "site")
        self._network = Network(study, study.architecture).to(self._device.kind)
        self._layouts = layouts(study, self._network)
        self._part = lru_cache(maxsize=2)(self._prepare)
        self._counts = lru_cache(maxsize=1)(self._count)
        self._weights = lru_cache(maxsize=1)(self._weigh)

    def layout(self, question: Question) -> dict[str, int]:
        return self._layouts[question.purpose]

    def holds(self, question: Question, statistics: bytes) -> Collection[str]:
        match question.purpose:
            case "statistics":
                return self._counts(question.held_out).keys()
            case "weights" | "update":
                return self._weights(question.held_out, statistics).keys()
        return self._evaluated_part(question, statistics).scored_blocks

    def terms(self, question: Question, statistics: bytes, payload: Payload, seed: int) -> Terms:
        match question.purpose:
            case "statistics":
                return encode_totals(self._counts(question.held_out))
            case "weights":
                return encode_weights(self._weights(question.held_out, statistics))
            case "update":
                return self._update(question, statistics, payload["model"], seed)
        part = self._evaluated_part(question, statistics)
        scored = self._score(part, payload["model"])
        if question.purpose == "comparison":
            rival = self._score(part, payload["rival"])
            return encode_totals({task: _gain(own, rival[task]) for task, own in scored.items()})
        if question.purpose == "test":
            return encode_totals(tally(part.examples, scored, seed))
        return encode_totals({task: own.sums() for task, own in scored.items()})

    def _update(self, question: Question, statistics: bytes, model: bytes, seed: int) -> Terms:
        part, network = self._part("train", question.held_out, statistics), self._network
        start = np.frombuffer(model, dtype="<f4")
        network.load_flat(start)
        pretraining = question.round <= self._study.federation.pretraining_rounds
        trainer = Trainer(self._study, part.training_readouts, self._device, pretraining)
        trainer.train(network, part.examples, seed)
        progress = {"progress": (question.round, self._study.federation.rounds)}
        logger.info(
            "Round %d: trained on %d rows", question.round, len(part.cohort), extra=progress
        )
        delta, weights = network.flat() - start, self._weights(question.held_out, statistics)
        deltas = {name: delta[network.layout[name]] for name in weights}
        return encode_mean(deltas, weights, question.total_weights)

    def _score(self, part: Part, model: bytes) -> dict[str, Scored]:
        self._network.load_flat(np.frombuffer(model, dtype="<f4"))
        return score(self._network, part.examples, part.statistics.readouts)

    def _weigh(self, held_out: HeldOut, statistics: bytes) -> dict[str, int]:
        return self._part("train", held_out, statistics).weights(self._network)

    def _count(self, held_out: HeldOut) -> Blocks:
        cohort = self._members("train", held_out)
        rare = study_statistics.rare_blocks(cohort, self._min_patients)
        counts = study_statistics.count(self._study, cohort)
        return {block: values for block, values in counts.items() if block not in rare}

    def _evaluated_part(self, question: Question, statistics: bytes) -> Part:
        name = "test" if question.purpose == "test" else "validation"
        return self._part(name, question.held_out, statistics)

    def _prepare(self, name: str, held_out: HeldOut, statistics: bytes) -> Part:
        members = self._members(name, held_out)
        fitted = Statistics.model_validate_json(statistics)
        return Part(members, fitted, name == "train", self._min_patients)

    def _members(self, name: str, held_out: HeldOut) -> Cohort:
        parts = np.where(np.isin(self._parts, held_out), self._parts, "train")
        return self._cohort.take(np.flatnonzero(parts == name))


def _gain(model: Scored, rival: Scored) -> Array:
    """Only the difference leaves, so a model is never evaluated over two sets of sites."""
    weight = coarsen(len(model.labels))
    return np.array([weight, weight * (rival.loss() - model.loss())])
