"""Yes-or-no outcomes counted by log-odds: enough for AUC, calibration and a threshold."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from fedmedi.arrays import Array
from fedmedi.tasks.base import ratio

EDGES = np.linspace(-12, 12, 601)
CENTRES = (EDGES[:-1] + EDGES[1:]) / 2
CALIBRATION_GROUPS = 10
ROC_POINTS = 101

# Prior standard deviations in a refit. They keep a few patients from moving a model far.
_INTERCEPT_SD = 1.0
_SLOPE_SD = 0.2


def tabulate(scores: Array, outcomes: Array, exact: bool) -> csr_array:
    """[rows, 3 * bins]: one row's part in a `ScoreTable`."""
    if exact:
        bins, size = np.unique(scores, return_inverse=True)[1], len(scores)
    else:
        bins, size = np.searchsorted(EDGES[1:-1], scores, side="right"), len(CENTRES)
    rows = np.tile(np.arange(len(scores)), 2)
    cells = np.concatenate([bins + size * outcomes.astype(int), bins + 2 * size])
    values = np.concatenate([np.ones(len(scores)), expit(scores)])
    return csr_array((values, (rows, cells)), shape=(len(scores), 3 * size))


@dataclass(frozen=True)
class ScoreTable:
    negatives: Array
    positives: Array
    risk: Array
    """The sum of predicted probabilities in each bin."""

    @classmethod
    def several(cls, sums: Array, count: int) -> list["ScoreTable"]:
        return [cls(*table) for table in sums.reshape(count, 3, -1)]

    def flat(self) -> Array:
        return np.concatenate([self.negatives, self.positives, self.risk])

    @property
    def has_both_classes(self) -> bool:
        return bool(self.positives.any() and self.negatives.any())

    def auc(self) -> float:
        below = np.cumsum(self.negatives) - self.negatives / 2
        return ratio(self.positives @ below, self.positives.sum() * self.negatives.sum())

    def average_precision(self) -> float:
        found = np.cumsum(self.positives[::-1])
        flagged = np.maximum(found + np.cumsum(self.negatives[::-1]), 1)
        return ratio(self.positives[::-1] @ (found / flagged), found[-1])

    def calibration_error(self) -> float:
        """The mean gap between predicted and observed risk, over tenths of the patients."""
        rows, risk, positives = self._grouped(CALIBRATION_GROUPS)
        return ratio(np.abs(risk - positives).sum(), rows.sum())

    def calibration(self) -> list[tuple[float, float]]:
        """Predicted and observed risk by tenths, or by fewer groups of about ten rows."""
        count = int((self.negatives + self.positives).sum()) // CALIBRATION_GROUPS
        groups = zip(*self._grouped(min(CALIBRATION_GROUPS, count)), strict=True)
        return [(round(risk / n, 4), round(ill / n, 4)) for n, risk, ill in groups if n > 0]

    def roc(self) -> list[tuple[float, float]]:
        """False and true positive rates, at even steps along the curve."""
        false, true = (
            np.append(0, np.cumsum(own[::-1])) / own.sum()
            for own in (self.negatives, self.positives)
        )
        along = np.linspace(0, 2, ROC_POINTS)
        rates = [np.interp(along, false + true, own).round(4).tolist() for own in (false, true)]
        return list(zip(*rates, strict=True))

    def _grouped(self, count: int) -> list[Array]:
        rows = self.negatives + self.positives
        groups = ((np.cumsum(rows) - rows / 2) * count // max(rows.sum(), 1)).astype(int)
        return [np.bincount(groups, weights=own) for own in (rows, self.risk, self.positives)]

    def threshold(self) -> float:
        """The log-odds with the greatest sensitivity plus specificity (Youden's index)."""
        gain = np.cumsum(
            self.negatives / self.negatives.sum() - self.positives / self.positives.sum()
        )
        best = np.flatnonzero(gain >= gain.max() - 1e-12)
        return float(EDGES[1:][best[len(best) // 2]])

    def recalibration(self, slope: bool) -> tuple[float, float]:
        """(a, b) such that `a + b * score` fits the outcomes: a penalised logistic regression."""
        from scipy.optimize import minimize

        rows = self.negatives + self.positives
        centre = rows @ CENTRES / rows.sum()

        def cost(change: Array) -> float:
            scores = CENTRES + change[0] + slope * change[1] * (CENTRES - centre)
            penalty = ((change / [_INTERCEPT_SD, _SLOPE_SD]) ** 2).sum() / 2
            return float(rows @ np.logaddexp(0, scores) - self.positives @ scores + penalty)

        # The lower bound keeps the order of patients.
        shift, stretch = minimize(cost, [0, 0], bounds=[(None, None), (-0.9, None)], tol=1e-12).x
        return float(shift - slope * stretch * centre), float(1 + slope * stretch)
