"""Metrics from sums over rows, so that one site and a whole federation are scored alike."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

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
MIN_INTERVAL_PATIENTS = 5
"""A bootstrap of fewer would claim a certainty that is not there."""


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

    def take(self, rows: Array) -> "Scored":
        return replace(
            self, scores=self.scores[rows], labels=self.labels[rows], patients=self.patients[rows]
        )

    def losses(self) -> Array:
        scores, labels = torch.from_numpy(self.scores), torch.from_numpy(self.labels)
        return self.kind.loss(scores, labels, self.readout).numpy()

    def loss(self) -> float:
        return float(self.losses().mean())

    def sums(self, exact: bool = False) -> Array:
        return np.asarray(self.kind.evidence(self.scores, self.labels, self.readout, exact).sum(0))

    def metrics(self) -> dict[str, float]:
        return self.kind.metrics(self.sums(exact=True), self.readout)

    def resampled_sums(self, seed: int, resamples: int, exact: bool = False) -> Iterator[Array]:
        """A Poisson bootstrap of patients, which sites can draw apart."""
        return self.weighted_sums(bootstrap_weights(self.patients, seed, resamples), exact)

    def weighted_sums(self, weights: Iterable[Array], exact: bool) -> Iterator[Array]:
        by_cell = self.kind.evidence(self.scores, self.labels, self.readout, exact).T.tocsr()
        return (by_cell @ own for own in weights)

    def estimates(self, seed: int) -> dict[str, Estimate]:
        sums, patients = self.sums(exact=True), len(np.unique(self.patients))
        resampled = self.resampled_sums(seed, RESAMPLES, exact=True)
        return estimates(self.kind, self.readout, sums, resampled, patients)


def bootstrap_weights(patients: Array, seed: int, resamples: int) -> Iterator[Array]:
    """For each row. The rows of one patient are drawn together."""
    patient_of_row, distinct = pd.factorize(patients)
    random = np.random.default_rng(seed)
    return (random.poisson(size=len(distinct))[patient_of_row] for _ in range(resamples))


def score(
    network: Network, examples: Examples, readouts: Mapping[str, Readout]
) -> dict[str, Scored]:
    """For each task that has labelled cases."""
    cohort, outputs = examples.cohort, head_outputs(network, examples)
    kinds = task_kinds(cohort.study)
    return {
        task: Scored(
            kinds[task],
            readouts[task],
            readouts[task].scores(outputs[task][rows]),
            labels[rows],
            cohort.patient_of_case(task)[rows],
        )
        for task, labels in sorted(examples.labels.items())
        if (rows := labelled(labels)).any()
    }


def estimates(
    kind: TaskKind, readout: Readout, sums: Array, resampled: Iterable[Array], patients: int
) -> dict[str, Estimate]:
    draws = pd.DataFrame([kind.metrics(draw, readout) for draw in resampled])
    return {
        name: bootstrap_estimate(value, draws[name].to_numpy(), patients)
        for name, value in kind.metrics(sums, readout).items()
    }


def bootstrap_estimate(value: float, draws: Array, units: int) -> Estimate:
    """`units` is how many patients, or other independent units, were resampled."""
    found, defined = Estimate(value=None if np.isnan(value) else value), draws[~np.isnan(draws)]
    # With a handful of events, the draws that lose them all could fill a whole tail.
    if len(defined) > 0.975 * len(draws) and units >= MIN_INTERVAL_PATIENTS:
        # The usual interpolation gives too narrow an interval from few draws.
        found.low, found.high = np.quantile(defined, [0.025, 0.975], method="weibull").tolist()
    return found


def mean_estimate(values: Array, patients: Array, seed: int) -> Estimate:
    """The mean of the defined values, with a bootstrap of their patients."""
    known = ~np.isnan(values)
    patient_of, distinct = pd.factorize(patients[known])
    if not len(distinct):
        return Estimate(value=None)
    drawn = np.random.default_rng(seed).integers(len(distinct), size=(RESAMPLES, len(distinct)))
    sums, counts = np.bincount(patient_of, values[known]), np.bincount(patient_of)
    draws = sums[drawn].sum(axis=1) / counts[drawn].sum(axis=1)
    return bootstrap_estimate(float(values[known].mean()), draws, len(distinct))


def as_json(metrics: Metrics) -> dict[str, JsonValue]:
    return {
        task: {name: estimate.model_dump() for name, estimate in own.items()}
        for task, own in metrics.items()
    }
