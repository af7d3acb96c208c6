"""For each kind of task, its labels and its scores as a few cells that one patient barely moves.

What is restored from the noisy cells has the form of the task's own `count` and `evidence`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array, vstack
from scipy.special import expit, logit, softmax

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.histogram import Grid
from fedmedi.privacy.histograms import SCORE_CELLS, CoarseGrid, merged_tables, restored_table
from fedmedi.privacy.noise import Noisy, Rows, one_hot
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, TaskKind
from fedmedi.tasks.bernoulli import Bernoulli
from fedmedi.tasks.categorical import Categorical
from fedmedi.tasks.forecast import SUM_UNIT, Forecast
from fedmedi.tasks.regression import Regression
from fedmedi.tasks.score_table import CENTRES, ScoreTable

ENOUGH = 15.0
"""Figures need this many standard deviations of the noise, in patients of either outcome."""
USUAL_GLUCOSE_CHANGE = 25.0
MAX_GLUCOSE_ERROR = 120.0
MAX_STANDARD_ERROR = 4.0


@dataclass(frozen=True)
class Sketch(ABC):
    kind: TaskKind

    @abstractmethod
    def label_rows(self, labels: Array) -> Rows: ...

    @abstractmethod
    def label_counts(self, noisy: Noisy) -> Array: ...

    @property
    @abstractmethod
    def unit(self) -> float:
        """The most that a row of `score_rows` has in one cell."""

    @abstractmethod
    def score_rows(self, evidence: csr_array, readout: Readout) -> Rows: ...

    @abstractmethod
    def evidence(self, noisy: Noisy, readout: Readout) -> Array: ...

    @abstractmethod
    def patients(self, noisy: Noisy, readout: Readout) -> int:
        """About how many were scored, or zero if the noise drowns them."""


class _Tables(Sketch):
    """Its cells end with a coarse table for each output."""

    def patients(self, noisy: Noisy, readout: Readout) -> int:
        sizes = np.array(
            [[t.negatives.sum(), t.positives.sum()] for t in self._tables(noisy, readout)]
        )
        is_clear = sizes.min(axis=1).max() >= ENOUGH * noisy.sd / self.unit
        return round(sizes.sum(axis=1).mean()) if is_clear else 0

    def _tables(self, noisy: Noisy, readout: Readout) -> list[ScoreTable]:
        cells = noisy.values[-2 * SCORE_CELLS * self.kind.outputs :] / self.unit
        each = zip(np.split(cells, self.kind.outputs), self._centres(readout), strict=True)
        return [restored_table(Noisy(own, noisy.sd / self.unit), centre) for own, centre in each]

    def _centres(self, readout: Readout) -> Array:
        """A threshold is then an edge of the cells, and who is flagged is counted exactly."""
        return np.asarray(logit(readout.thresholds or softmax(readout.intercept)))


class _BernoulliSketch(_Tables):
    @property
    def unit(self) -> float:
        return 1 / math.sqrt(self.kind.outputs)

    def label_rows(self, labels: Array) -> Rows:
        return np.hstack([labels, 1 - labels]) * self.unit

    def label_counts(self, noisy: Noisy) -> Array:
        positives, negatives = np.split(np.maximum(noisy.values, noisy.sd) / self.unit, 2)
        rows = (positives + negatives).mean()
        return np.append(rows * positives / (positives + negatives), rows)

    def score_rows(self, evidence: csr_array, readout: Readout) -> Rows:
        merge = merged_tables(self._centres(readout))
        return evidence[:, -merge.shape[0] :] @ merge * self.unit

    def evidence(self, noisy: Noisy, readout: Readout) -> Array:
        tables, risk, tallies = self._tables(noisy, readout), expit(CENTRES), []
        for own, threshold in zip(tables, readout.thresholds, strict=True):
            flagged = risk >= threshold
            log_loss = -own.positives @ np.log(risk) - own.negatives @ np.log1p(-risk)
            brier = own.positives @ (1 - risk) ** 2 + own.negatives @ risk**2
            tallies.append([own.positives @ flagged, own.negatives @ flagged, log_loss, brier])
        return np.concatenate([np.transpose(tallies).ravel(), *(own.flat() for own in tables)])


class _CategoricalSketch(_Tables):
    @property
    def unit(self) -> float:
        return 1 / math.sqrt(self.kind.outputs + 1)

    def label_rows(self, labels: Array) -> Rows:
        return one_hot(labels[:, 0], self.kind.outputs)

    def label_counts(self, noisy: Noisy) -> Array:
        return np.asarray(np.maximum(noisy.values, noisy.sd))

    def score_rows(self, evidence: csr_array, readout: Readout) -> Rows:
        classes = self.kind.outputs
        kept = block_diag([eye_array(classes**2), merged_tables(self._centres(readout))])
        return evidence @ vstack([csr_array((1, kept.shape[1])), kept], "csr") * self.unit

    def evidence(self, noisy: Noisy, readout: Readout) -> Array:
        tables = self._tables(noisy, readout)
        cells = noisy.values[: self.kind.outputs**2]
        confusion = np.where(cells > 2 * noisy.sd, cells, 0) / self.unit
        positives = np.sum([own.positives for own in tables], axis=0)
        mean_loss = positives @ np.logaddexp(0, -CENTRES) / max(positives.sum(), 1)
        flat = (own.flat() for own in tables)
        return np.concatenate([[mean_loss * confusion.sum()], confusion, *flat])


class _Moments(Sketch):
    """The task's own cells, of which the first counts rows. Each is cut off at its bounds."""

    @property
    @abstractmethod
    def _bounds(self) -> Array:
        """[2, cells]: the lowest, and the highest."""

    @property
    def unit(self) -> float:
        return 1 / math.sqrt(self._bounds.shape[1])

    def score_rows(self, evidence: csr_array, readout: Readout) -> Rows:
        scaled = evidence.toarray().clip(*self._bounds) / self._bounds[1] * self.unit
        # Apart by sign, so that a cell's size bounds its sampling variance.
        return np.hstack([scaled.clip(min=0), (-scaled[:, self._signed]).clip(min=0)])

    def evidence(self, noisy: Noisy, readout: Readout) -> Array:
        cells, below_zero = np.split(noisy.values.copy(), [len(self._signed)])
        cells[self._signed] -= below_zero
        sums = cells * self._bounds[1] / self.unit
        return np.asarray(sums.clip(*self._bounds * max(sums[0], 0)))

    def patients(self, noisy: Noisy, readout: Readout) -> int:
        return round(noisy.values[0] / self.unit) if noisy.values[0] >= 2 * ENOUGH * noisy.sd else 0

    @property
    def _signed(self) -> Array:
        return np.asarray(self._bounds[0] < 0)


class _RegressionSketch(_Moments):
    def label_rows(self, labels: Array) -> Rows:
        grid = CoarseGrid(Grid())
        return one_hot(grid.cells(labels[:, 0]), grid.size)

    def label_counts(self, noisy: Noisy) -> Array:
        counts = CoarseGrid(Grid()).restore(noisy)
        # Labels that all fall in one cell still have about that cell's spread.
        return np.convolve(counts, np.ones(Grid().size // CoarseGrid(Grid()).size), "same")

    @property
    def _bounds(self) -> Array:
        most = MAX_STANDARD_ERROR
        return np.array([[0, -most, 0, 0, -most, 0], [1, most, most, most**2, most, most**2]])


class _ForecastSketch(_Moments):
    def label_rows(self, labels: Array) -> Rows:
        return np.empty((len(labels), 0))

    def label_counts(self, noisy: Noisy) -> Array:
        return np.array([1, (USUAL_GLUCOSE_CHANGE / SUM_UNIT) ** 2])

    @property
    def _bounds(self) -> Array:
        most = MAX_GLUCOSE_ERROR / SUM_UNIT
        each = np.array([[-most, 0, 0, 0, 0, 0], [most, most, most**2, most**2, 1, 1]])
        return np.column_stack([[0, 1], each.repeat(self.kind.outputs, axis=1)])


_SKETCHES: dict[type[TaskKind], type[Sketch]] = {
    Bernoulli: _BernoulliSketch,
    Categorical: _CategoricalSketch,
    Regression: _RegressionSketch,
    Forecast: _ForecastSketch,
}


def sketches(study: Study) -> dict[str, Sketch]:
    return {name: _SKETCHES[type(kind)](kind) for name, kind in task_kinds(study).items()}
