"""Binary and multilabel tasks: one log-odds for each yes-or-no label."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack
from scipy.special import expit, logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fedmedi.arrays import Array
from fedmedi.tasks.base import Readout, TaskKind, UnusableLabels, ratio
from fedmedi.tasks.score_table import ScoreTable, tabulate

SMOOTHING_PATIENTS = 10
THRESHOLD_PATIENTS = 10
"""With fewer of either outcome, a refit keeps flagging the same patients."""
_TALLIES = 4


class Bernoulli(TaskKind):
    @property
    def outputs(self) -> int:
        return len(self.task.values) if self.task.kind == "multilabel" else 1

    def count(self, labels: Array) -> Array:
        return np.append(labels.sum(axis=0), len(labels))

    def prior(self, counts: Array) -> Readout:
        positives, rows = counts[:-1], counts[-1]
        if ((positives == 0) | (positives == rows)).all():
            raise UnusableLabels("are all of one class")
        prevalence = (positives + 0.5) / (rows + 1)
        return Readout(intercept=logit(prevalence).tolist(), thresholds=prevalence.tolist())

    def skew(self, own_counts: Array, prior: Readout) -> Array:
        positives = own_counts[:-1] + SMOOTHING_PATIENTS * expit(prior.intercept)
        own = logit(positives / (own_counts[-1] + SMOOTHING_PATIENTS))
        return np.asarray(own - prior.intercept)

    def loss(self, scores: Tensor, labels: Tensor, readout: Readout) -> Tensor:
        return binary_cross_entropy_with_logits(scores, labels, reduction="none").mean(dim=1)

    def predictions(self, scores: Array, cases: pd.DataFrame) -> dict[str, Array]:
        names = [f"p_{v}" for v in self.task.values] if self.outputs > 1 else ["probability"]
        return dict(zip(names, expit(scores).T, strict=True))

    def evidence(self, scores: Array, labels: Array, readout: Readout, exact: bool) -> csr_array:
        risk = expit(scores)
        flagged = risk >= np.array(readout.thresholds)
        log_loss = np.logaddexp(0, scores) - labels * scores
        tallies = [flagged * labels, flagged * (1 - labels), log_loss, (risk - labels) ** 2]
        tables = [tabulate(*column, exact) for column in zip(scores.T, labels.T, strict=True)]
        return hstack([csr_array(np.hstack(tallies)), *tables], format="csr")

    def metrics(self, sums: Array, readout: Readout) -> dict[str, float]:
        tallies = sums[: _TALLIES * self.outputs].reshape(_TALLIES, -1).T
        each = [_metrics(*label) for label in zip(self._tables(sums), tallies, strict=True)]
        # A multilabel task gets the mean over those labels for which a metric is defined.
        defined = {name: [m[name] for m in each if not np.isnan(m[name])] for name in each[0]}
        return {name: ratio(sum(values), len(values)) for name, values in defined.items()}

    def refit(self, sums: Array, readout: Readout, slope: bool) -> Readout:
        tables = self._tables(sums)
        if not any(table.has_both_classes for table in tables):
            raise UnusableLabels("are all of one class")
        intercept, thresholds, stretch = list(readout.intercept), list(readout.thresholds), 1.0
        for position, table in enumerate(tables):
            if table.has_both_classes:
                # The outputs share one scale, so only a lone output has a slope of its own.
                shift, stretch = table.recalibration(slope and self.outputs == 1)
                intercept[position] = shift + stretch * intercept[position]
                enough = min(table.positives.sum(), table.negatives.sum()) >= THRESHOLD_PATIENTS
                threshold = table.threshold() if enough else logit(thresholds[position])
                thresholds[position] = float(expit(shift + stretch * threshold))
        return Readout(intercept=intercept, scale=readout.scale * stretch, thresholds=thresholds)

    def score_tables(self, sums: Array) -> dict[str, ScoreTable]:
        names = self.task.values if self.task.kind == "multilabel" else [self.task.label]
        return dict(zip(names, self._tables(sums), strict=True))

    def _tables(self, sums: Array) -> list[ScoreTable]:
        return ScoreTable.several(sums[_TALLIES * self.outputs :], self.outputs)


def _metrics(table: ScoreTable, tallies: Array) -> dict[str, float]:
    hits, false_alarms, log_loss, brier = tallies
    positives, negatives = table.positives.sum(), table.negatives.sum()
    rows, flagged = positives + negatives, hits + false_alarms
    misses, cleared = positives - hits, negatives - false_alarms
    margins = np.sqrt(flagged * (rows - flagged) * positives * negatives)
    return {
        "auc": table.auc(),
        "average_precision": table.average_precision(),
        "calibration_error": table.calibration_error(),
        "brier": ratio(brier, rows),
        "loss": ratio(log_loss, rows),
        "prevalence": ratio(positives, rows),
        "mean_risk": ratio(table.risk.sum(), rows),
        "accuracy": ratio(hits + cleared, rows),
        "sensitivity": ratio(hits, positives),
        "specificity": ratio(cleared, negatives),
        "precision": ratio(hits, flagged),
        "f1": ratio(2 * hits, flagged + positives),
        "mcc": ratio(hits * cleared - false_alarms * misses, margins),
    }
