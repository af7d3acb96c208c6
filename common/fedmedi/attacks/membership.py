"""Membership inference: can a model tell the patients that it learnt from from others?"""

import copy
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import logit, logsumexp

from fedmedi.arrays import Array, Blocks
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.evaluation import Scored, score
from fedmedi.models.network import Network
from fedmedi.statistics import Statistics
from fedmedi.tasks.score_table import CENTRES, tabulate
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.loop import Trainer
from fedmedi.training.pooled import Schedule, train_pooled

Attack = Literal["loss", "reference"]
ATTACKS: tuple[Attack, ...] = ("loss", "reference")
TABLE_CELLS = 3 * len(CENTRES)
PATIENCE = 3


@dataclass(frozen=True)
class Effort:
    patients: int
    """The most members, and the most non-members, of a task."""
    cases: int
    """The most windows, photographs or records of one patient."""
    pairs: int
    """Of reference models. The two of a pair train on opposite halves."""
    rounds: int
    augmented: bool = False
    """Whether references train on augmented photographs, which a backbone must first see."""


QUICK = Effort(patients=5000, cases=8, pairs=1, rounds=10)
FULL = Effort(patients=40_000, cases=64, pairs=3, rounds=40, augmented=True)


def block_name(task: str, attack: Attack) -> str:
    return f"{attack}/{task}"


def table_sizes(study: Study) -> dict[str, int]:
    return {block_name(task, own): TABLE_CELLS for task in sorted(study.tasks) for own in ATTACKS}


@dataclass(frozen=True)
class Candidates:
    """Members and non-members alike. Only the scoring of an attack may look at `is_member`."""

    cohort: Cohort
    is_member: Array
    """For each patient."""
    statistics: Statistics
    architecture: Architecture
    start: Network
    """The network before training."""
    effort: Effort
    seed: int

    def sampled(self) -> "Candidates":
        """As many as the effort allows."""
        cohort, is_member = self.cohort, self.is_member
        order = np.random.default_rng(self.seed).permutation(len(is_member))
        chosen = np.zeros(len(is_member), dtype=bool)
        for task, side in itertools.product(cohort.labels, (is_member, ~is_member)):
            chosen[order[(side & cohort.has_label_in(task))[order]][: self.effort.patients]] = True
        return replace(self, cohort=cohort.take_patients(chosen), is_member=is_member[chosen])

    def tables(self, network: Network) -> Blocks:
        """For each task and attack, a `ScoreTable` whose positives are the members."""
        tables = {}
        for task, own in score(network, self._examples, self.statistics.readouts).items():
            # RMIA with gamma = 1 orders cases by this ratio of likelihoods.
            usual = logsumexp([-each[task].losses() for each in self._references], axis=0)
            ratios = pd.Series(-own.losses() - usual + np.log(len(self._references)))
            evidence = ratios.groupby(own.patients)
            scores: dict[Attack, pd.Series[float]] = {
                "loss": -patient_losses(own),
                "reference": evidence.sum() / np.sqrt(evidence.size()),
            }
            for attack, by_patient in scores.items():
                members = self.is_member[by_patient.index]
                tables[block_name(task, attack)] = _ranked_table(by_patient, members)
        return tables

    @cached_property
    def training_examples(self) -> Examples:
        return self._prepare(training=True) if self.effort.augmented else self._examples

    @cached_property
    def _examples(self) -> Examples:
        return self._prepare(training=False)

    @cached_property
    def _references(self) -> list[Mapping[str, Scored]]:
        readouts = self.statistics.readouts
        trainer = Trainer(self.cohort.study, readouts, Device.best())
        found: list[Mapping[str, Scored]] = []
        for number, half in enumerate(self._halves()):
            parts = self.training_examples.of_patients(half), self._examples.of_patients(~half)
            network, schedule = copy.deepcopy(self.start), Schedule(self.effort.rounds, PATIENCE)
            train_pooled(trainer, network, *parts, schedule, self.seed + number)
            found.append(score(network, self._examples, readouts))
        return found

    def _halves(self) -> Iterator[Array]:
        random = np.random.default_rng([self.seed, 1])
        for _ in range(self.effort.pairs):
            half = random.permutation(len(self.is_member)) % 2 == 0
            yield from (half, ~half)

    def _prepare(self, training: bool) -> Examples:
        examples = Examples.prepare(
            self.cohort, self.statistics, self.architecture, training=training
        )
        return examples.thinned(self.effort.cases, np.random.default_rng([self.seed, 2]))


def patient_losses(scored: Scored) -> "pd.Series[float]":
    """The mean over each patient's cases, by the patient's number."""
    return pd.Series(scored.losses()).groupby(scored.patients).mean()


def _ranked_table(scores: "pd.Series[float]", is_member: Array) -> Array:
    """By rank, since a table of the scores themselves would let its reader look a patient up."""
    ranks = (scores.rank().to_numpy() - 0.5) / len(scores)
    return np.asarray(tabulate(logit(ranks), is_member, exact=False).sum(axis=0))
