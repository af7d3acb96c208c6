"""Regression tasks. Losses and sums are in standard deviations of the training labels."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.data.histogram import Grid
from fedmedi.tasks.base import Readout, TaskKind, UnusableLabels, ratio

_GRID = Grid()


class Regression(TaskKind):
    @property
    def outputs(self) -> int:
        return 1

    def count(self, labels: Array) -> Array:
        return _GRID.count(labels[:, 0])

    def prior(self, counts: Array) -> Readout:
        if np.count_nonzero(counts) < 2:
            raise UnusableLabels("are all the same")
        mean = np.average(_GRID.centres, weights=counts)
        variance = np.average((_GRID.centres - mean) ** 2, weights=counts)
        return Readout(intercept=[mean], scale=np.sqrt(variance))

    def skew(self, own_counts: Array, prior: Readout) -> Array:
        return np.zeros(1)

    def loss(self, scores: Tensor, labels: Tensor, readout: Readout) -> Tensor:
        return ((scores - labels)[:, 0] / readout.scale).square()

    def predictions(self, scores: Array, cases: pd.DataFrame) -> dict[str, Array]:
        return {"value": scores[:, 0]}

    def evidence(self, scores: Array, labels: Array, readout: Readout, exact: bool) -> csr_array:
        error = (scores - labels) / readout.scale
        label = (labels - readout.intercept) / readout.scale
        return csr_array(
            np.hstack([np.ones_like(error), error, np.abs(error), error**2, label, label**2])
        )

    def metrics(self, sums: Array, readout: Readout) -> dict[str, float]:
        error, absolute, squared, label, label_squared = (ratio(s, sums[0]) for s in sums[1:])
        return {
            "rmse": squared**0.5 * readout.scale,
            "mae": absolute * readout.scale,
            "bias": error * readout.scale,
            "r2": 1 - ratio(squared, label_squared - label**2),
            "loss": squared,
        }

    def refit(self, sums: Array, readout: Readout, slope: bool) -> Readout:
        bias = self.metrics(sums, readout)["bias"]
        return Readout(intercept=[readout.intercept[0] - bias], scale=readout.scale)
