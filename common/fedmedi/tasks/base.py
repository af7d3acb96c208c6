"""What the rest of the product needs from a kind of task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict
from scipy.sparse import csr_array
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.config.task import Task

if TYPE_CHECKING:
    from fedmedi.tasks.score_table import ScoreTable


class Readout(BaseModel):
    """Turns a head's output into scores: log-odds, or a value in the label's unit."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: list[float]
    scale: float = 1.0
    thresholds: list[float] = []
    """For each yes-or-no output, the probability from which a patient is flagged."""

    def scores(self, outputs: Array) -> Array:
        return np.asarray(outputs.astype(np.float64) * self.scale + self.intercept)


class UnusableLabels(Exception):
    """The labels leave nothing to learn or to fit. The text continues from "the labels"."""


@dataclass(frozen=True)
class TaskKind(ABC):
    """`labels` and `scores` are [rows, columns], and hold labelled rows only."""

    task: Task

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def count(self, labels: Array) -> Array:
        """Summable statistics, of one length for any number of rows."""

    @abstractmethod
    def prior(self, counts: Array) -> Readout:
        """The readout under which a zero output is the best guess. Raises `UnusableLabels`."""

    @abstractmethod
    def skew(self, own_counts: Array, prior: Readout) -> Array:
        """How far a site's labels lie from the federation's, in scores."""

    def shifted(self, prior: Readout, own_counts: Array) -> Readout:
        """To a site's prevalence, which the shared weights then need not learn."""
        intercept = prior.intercept + self.skew(own_counts, prior)
        return prior.model_copy(update={"intercept": intercept.tolist()})

    @abstractmethod
    def loss(self, scores: Tensor, labels: Tensor, readout: Readout) -> Tensor:
        """[rows]."""

    @abstractmethod
    def predictions(self, scores: Array, cases: pd.DataFrame) -> dict[str, Array]: ...

    @abstractmethod
    def evidence(self, scores: Array, labels: Array, readout: Readout, exact: bool) -> csr_array:
        """[rows, cells], whose column sums are all that `metrics` and `refit` need.

        Unless `exact`, the cells are the same for any rows, so that sites' sums can be added.
        """

    @abstractmethod
    def metrics(self, sums: Array, readout: Readout) -> dict[str, float]:
        """NaN stands for a metric that these rows leave undefined."""

    @abstractmethod
    def refit(self, sums: Array, readout: Readout, slope: bool) -> Readout:
        """Fit the intercept, the threshold and, if asked, the slope to inexact `evidence`."""

    def score_tables(self, sums: Array) -> dict[str, "ScoreTable"]:
        """By name, the yes-or-no outcomes that have an ROC and a calibration curve."""
        return {}

    @property
    def evidence_size(self) -> int:
        return int(self.no_evidence.shape[1])

    @property
    def no_evidence(self) -> csr_array:
        return self.evidence(np.empty((0, self.outputs)), self.no_labels, self.any_readout, False)

    @property
    def any_readout(self) -> Readout:
        return Readout(intercept=[0.0] * self.outputs, thresholds=[0.5] * self.outputs)

    @property
    def no_labels(self) -> Array:
        return np.empty((0, self.outputs if self.task.kind == "multilabel" else 1))


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else float("nan")
