"""Metrics from sums over rows, so that one site and a whole federation are scored alike."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, JsonValue

from fedmedi.arrays import Array
from fedmedi.data.labels import labelled
from fedmedi.models.network import Network
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, TaskKind
from fedmedi.training.examples import Examples, head_outputs

RESAMPLES = 400


class Estimate(BaseModel):
    """With a 95% interval. None stands for what the data leave undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None


Metrics = dict[str, dict[str, Estimate]]
"""By task, then by metric."""


@dataclass(frozen=True)
class Scored:
    """One task's labelled rows, and a model's scores for them."""

    kind: TaskKind
    readout: Readout
    scores: Array
    labels: Array
    patients: Array

    def loss(self) -> float:
        scores, labels = torch.from_numpy(self.scores), torch.from_numpy(self.labels)
        return float(self.kind.loss(scores, labels, self.readout).mean())

    def sums(self, exact: bool = False) -> Array:
        return np.asarray(self.kind.evidence(self.scores, self.labels, self.readout, exact).sum(0))

    def resampled_sums(self, seed: int) -> Array:
        """[RESAMPLES, cells]: a Poisson bootstrap of patients, which sites can draw apart."""
        by_cell = self.kind.evidence(self.scores, self.labels, self.readout, exact=False).T.tocsr()
        patient_of_row, patients = pd.factorize(self.patients)
        random = np.random.default_rng(seed)
        return np.array(
            [by_cell @ random.poisson(size=len(patients))[patient_of_row] for _ in range(RESAMPLES)]
        )

    def estimates(self, seed: int) -> dict[str, Estimate]:
        return estimates(self.kind, self.readout, self.sums(exact=True), self.resampled_sums(seed))


def score(
    network: Network, examples: Examples, readouts: Mapping[str, Readout]
) -> dict[str, Scored]:
    """For each task that has labelled cases."""
    cohort, outputs = examples.cohort, head_outputs(network, examples)
    kinds, patients = task_kinds(cohort.study), pd.factorize(cohort.ids["patient_id"])[0]
    return {
        task: Scored(
            kinds[task],
            readouts[task],
            readouts[task].scores(outputs[task][rows]),
            labels[rows],
            patients[cohort.owners(task)[rows]],
        )
        for task, labels in sorted(examples.labels.items())
        if (rows := labelled(labels)).any()
    }


def estimates(
    kind: TaskKind, readout: Readout, sums: Array, resampled: Array
) -> dict[str, Estimate]:
    draws = pd.DataFrame([kind.metrics(draw, readout) for draw in resampled])
    point = pd.DataFrame([kind.metrics(sums, readout)])
    figures = pd.concat([point, draws.quantile([0.025, 0.975])]).set_axis(["value", "low", "high"])
    defined = figures.astype(object).where(figures.notna(), None)
    return {str(name): Estimate.model_validate(own.to_dict()) for name, own in defined.items()}


def as_json(metrics: Metrics) -> dict[str, JsonValue]:
    return {
        task: {name: estimate.model_dump() for name, estimate in own.items()}
        for task, own in metrics.items()
    }
