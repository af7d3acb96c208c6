"""A site's patients, as those who train and those who are held out."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fedmedi import statistics as study_statistics
from fedmedi.arrays import Array
from fedmedi.assessment import scored_records
from fedmedi.augmentation.balancing import offset_readouts, with_rows
from fedmedi.augmentation.rows import Rows
from fedmedi.data.cohort import Cohort
from fedmedi.data.holdout import site_parts
from fedmedi.data.labels import labelled
from fedmedi.dialogue import HeldOut, Question
from fedmedi.modalities import MODALITIES
from fedmedi.models.network import Network
from fedmedi.secure_sum.fixed_point import (
    MAX_ROWS,
    coarsen,
)
from fedmedi.statistics import Statistics
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout
from fedmedi.training.examples import Examples
from fedmedi_client.register import Register
from fedmedi_client.synthetic import SyntheticRows


@dataclass(frozen=True)
class Part:
    """The labelled patients of one part, under the federation's preprocessing."""

    cohort: Cohort
    statistics: Statistics
    training: bool
    min_patients: int
    source: SyntheticRows | None = None

    @cached_property
    def examples(self) -> Examples:
        return self._prepared(self.cohort)

    @cached_property
    def training_examples(self) -> Examples:
        """Synthetic rows are in these alone, so they count in no weight, statistic or score."""
        rows = self._synthetic
        return self._prepared(with_rows(self.cohort, rows)) if rows else self.examples

    @cached_property
    def training_readouts(self) -> dict[str, Readout]:
        study, readouts = self.cohort.study, dict(self.statistics.readouts)
        for task in self.examples.labelled_tasks if study.federation.label_skew_correction else []:
            kind, labels = task_kinds(study)[task], self.examples.labels[task]
            readouts[task] = kind.shifted(readouts[task], kind.count(labels[labelled(labels)]))
        return offset_readouts(readouts, self.cohort, self._synthetic)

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

    @cached_property
    def _synthetic(self) -> dict[str, Rows]:
        return self.source.of(self.cohort) if self.source and self.cohort.study.augments else {}

    def _prepared(self, cohort: Cohort) -> Examples:
        architecture = cohort.study.architecture
        return Examples.prepare(cohort, self.statistics, architecture, training=self.training)

    def _is_enough(self, records: Array) -> bool:
        return self.min_patients == 1 or self.cohort.patients_in(records) >= self.min_patients


class Parts:
    def __init__(
        self,
        cohort: Cohort,
        min_patients: int,
        register: Register,
        source: SyntheticRows | None = None,
    ) -> None:
        self.cohort = cohort.take(np.flatnonzero(cohort.has_label()))
        self.cohort.warm()
        self._min_patients, self._register, self._source = min_patients, register, source
        self.names = lru_cache(maxsize=1)(self._assign)
        self.prepared = lru_cache(maxsize=2)(self._prepare)

    def members(self, name: str, held_out: HeldOut) -> Cohort:
        return self.cohort.take_patients(self.names(held_out) == name)

    def evaluated(self, question: Question, statistics: bytes) -> Part:
        name = "test" if question.purpose == "test" else "validation"
        return self.prepared(name, question.held_out, statistics)

    def _assign(self, held_out: HeldOut) -> Array:
        """Each patient's part."""
        names = site_parts(self.cohort.study, self.cohort.patient_ids, held_out)
        self._register.note(self.cohort.patient_ids, names == "train")
        return names

    def _prepare(self, name: str, held_out: HeldOut, statistics: bytes) -> Part:
        fitted = Statistics.model_validate_json(statistics)
        members, trains = self.members(name, held_out), name == "train"
        return Part(members, fitted, trains, self._min_patients, self._source)
