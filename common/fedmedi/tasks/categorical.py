"""Multiclass and ordinal tasks: a softmax over the task's values."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack
from scipy.special import log_softmax, logit, softmax
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedmedi.arrays import Array
from fedmedi.tasks.base import Readout, TaskKind, UnusableLabels, ratio
from fedmedi.tasks.bernoulli import SMOOTHING_PATIENTS
from fedmedi.tasks.score_table import ScoreTable, tabulate


class Categorical(TaskKind):
    @property
    def outputs(self) -> int:
        return len(self.task.values)

    def count(self, labels: Array) -> Array:
        return np.bincount(labels[:, 0].astype(int), minlength=self.outputs)

    def prior(self, counts: Array) -> Readout:
        if np.count_nonzero(counts) < 2:
            raise UnusableLabels("are all of one class")
        return Readout(intercept=log_softmax(np.log(counts + 0.5)).tolist())

    def skew(self, own_counts: Array, prior: Readout) -> Array:
        smoothed = own_counts + SMOOTHING_PATIENTS * softmax(prior.intercept)
        return np.asarray(log_softmax(np.log(smoothed)) - prior.intercept)

    def loss(self, scores: Tensor, labels: Tensor, readout: Readout) -> Tensor:
        return cross_entropy(scores, labels[:, 0].long(), reduction="none")

    def predictions(self, scores: Array, cases: pd.DataFrame) -> dict[str, Array]:
        names = [f"p_{value}" for value in self.task.values]
        return dict(zip(names, softmax(scores, axis=1).T, strict=True))

    def evidence(self, scores: Array, labels: Array, readout: Readout, exact: bool) -> csr_array:
        rows, truth = np.arange(len(labels)), labels[:, 0].astype(int)
        logs = log_softmax(scores, axis=1)
        risk = np.exp(logs)
        if self.task.kind == "ordinal":
            chosen = np.rint(risk @ np.arange(self.outputs)).astype(int)
        else:
            chosen = risk.argmax(axis=1)
        confusion = csr_array(
            (np.ones(len(rows)), (rows, truth * self.outputs + chosen)),
            shape=(len(rows), self.outputs**2),
        )
        tables = [tabulate(logit(risk[:, k]), truth == k, exact) for k in range(self.outputs)]
        return hstack([csr_array(-logs[rows, truth, None]), confusion, *tables], format="csr")

    def metrics(self, sums: Array, readout: Readout) -> dict[str, float]:
        confusion = sums[1 : 1 + self.outputs**2].reshape(self.outputs, -1)
        rows, true, chosen = confusion.sum(), confusion.sum(axis=1), confusion.sum(axis=0)
        tables = [table for table in self._tables(sums) if table.has_both_classes]
        occurs = true + chosen > 0
        f1 = 2 * confusion.diagonal()[occurs] / (true + chosen)[occurs]
        hits, is_true = confusion.diagonal(), true > 0
        margins = np.sqrt(max(0, (rows**2 - true @ true) * (rows**2 - chosen @ chosen)))
        precisions = np.divide(hits, chosen, out=np.zeros(len(hits)), where=chosen > 0)
        metrics = {
            "auc": ratio(sum(table.auc() for table in tables), len(tables)),
            "calibration_error": ratio(sum(t.calibration_error() for t in tables), len(tables)),
            "loss": ratio(sums[0], rows),
            "accuracy": ratio(confusion.trace(), rows),
            "sensitivity": ratio((hits[is_true] / true[is_true]).sum(), is_true.sum()),
            "precision": ratio(precisions.sum(), len(f1)),
            "f1": ratio(f1.sum(), len(f1)),
            "mcc": ratio(rows * hits.sum() - true @ chosen, margins),
        }
        if self.task.kind == "ordinal":
            distance = np.subtract.outer(np.arange(self.outputs), np.arange(self.outputs)) ** 2
            by_chance = true @ distance @ chosen
            metrics["quadratic_kappa"] = 1 - ratio(rows * (confusion * distance).sum(), by_chance)
        return metrics

    def refit(self, sums: Array, readout: Readout, slope: bool) -> Readout:
        """One step towards the observed share of each class; the sums hold no more than that."""
        tables = self._tables(sums)
        if not any(table.has_both_classes for table in tables):
            raise UnusableLabels("are all of one class")
        shifts = np.array([table.recalibration(slope=False)[0] for table in tables])
        shares = np.array([table.risk.sum() for table in tables])
        # Each shift was fitted with the other classes held still, but they move too.
        damped = shifts * (1 - shares / shares.sum())
        return Readout(intercept=(readout.intercept + damped).tolist(), scale=readout.scale)

    def score_tables(self, sums: Array) -> dict[str, ScoreTable]:
        return dict(zip(self.task.values, self._tables(sums), strict=True))

    def _tables(self, sums: Array) -> list[ScoreTable]:
        return ScoreTable.several(sums[1 + self.outputs**2 :], self.outputs)
