"""Glucose forecasts. Scores are changes in mg/dL; labels are the changes, then the glucose now."""

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.tasks.base import Readout, TaskKind, UnusableLabels, ratio

REPORTED = (40.0, 600.0)
SUM_UNIT = 100.0


class Forecast(TaskKind):
    @property
    def outputs(self) -> int:
        return len(self.task.minutes)

    @property
    def no_labels(self) -> Array:
        return np.empty((0, self.outputs + 1))

    def count(self, labels: Array) -> Array:
        return np.array([len(labels), ((labels[:, :-1] / SUM_UNIT) ** 2 @ self._weights).sum()])

    def prior(self, counts: Array) -> Readout:
        """A zero output forecasts no change."""
        if not counts[1]:
            raise UnusableLabels("never change")
        scale = SUM_UNIT * np.sqrt(counts[1] / counts[0])
        return Readout(intercept=[0.0] * self.outputs, scale=scale)

    def skew(self, own_counts: Array, prior: Readout) -> Array:
        return np.zeros(self.outputs)

    def loss(self, scores: Tensor, labels: Tensor, readout: Readout) -> Tensor:
        errors = (scores - labels[:, :-1]) / readout.scale
        return errors.square() @ torch.from_numpy(self._weights).to(errors)

    def predictions(self, scores: Array, cases: pd.DataFrame) -> dict[str, Array]:
        ahead = (cases[["glucose_now"]].to_numpy() + scores).clip(*REPORTED)
        return {f"glucose_{m}": own for m, own in zip(self.task.minutes, ahead.T, strict=True)}

    def evidence(self, scores: Array, labels: Array, readout: Readout, exact: bool) -> csr_array:
        change, now = labels[:, :-1], labels[:, -1:]
        truth, forecast = now + change, (now + scores).clip(*REPORTED)
        error, zone = (forecast - truth) / SUM_UNIT, clarke_zones(truth, forecast)
        figures = [error, np.abs(error), error**2, (change / SUM_UNIT) ** 2]
        return csr_array(np.hstack([np.ones_like(now), *figures, zone == "A", zone <= "B"]))

    def metrics(self, sums: Array, readout: Readout) -> dict[str, float]:
        means = np.array([ratio(own, sums[0]) for own in sums[1:]]).reshape(-1, self.outputs)
        error, absolute, squared, moved, zone_a, zones_ab = means
        each = {
            "rmse": SUM_UNIT * squared**0.5,
            "mae": SUM_UNIT * absolute,
            "bias": SUM_UNIT * error,
            "last_value_rmse": SUM_UNIT * moved**0.5,
            "clarke_a": zone_a,
            "clarke_ab": zones_ab,
        }
        return {
            f"{name}_{minutes}": float(value)
            for name, values in each.items()
            for minutes, value in zip(self.task.minutes, values, strict=True)
        } | {"loss": float(squared @ self._weights * (SUM_UNIT / readout.scale) ** 2)}

    def refit(self, sums: Array, readout: Readout, slope: bool) -> Readout:
        bias = SUM_UNIT * sums[1 : 1 + self.outputs] / sums[0]
        return Readout(intercept=(readout.intercept - bias).tolist(), scale=readout.scale)

    @property
    def _weights(self) -> Array:
        """Squared errors grow about like this with the horizon, and each should count alike."""
        weights = np.array(self.task.minutes) ** -1.5
        return np.asarray(weights / weights.sum())


def clarke_zones(truth: Array, forecast: Array) -> Array:
    """The zone, "A" to "E", of Clarke's error grid (Diabetes Care, 1987), in mg/dL."""
    in_range = (forecast >= 70) & (forecast <= 180)
    zones = {
        "A": (np.abs(forecast - truth) <= 0.2 * truth) | ((truth < 70) & (forecast < 70)),
        "E": ((truth <= 70) & (forecast >= 180)) | ((truth >= 180) & (forecast <= 70)),
        "C": ((truth >= 70) & (truth <= 290) & (forecast >= truth + 110))
        | ((truth >= 130) & (truth <= 180) & (forecast <= 1.4 * truth - 182)),
        "D": ((truth < 70) | (truth > 240)) & in_range,
    }
    return np.select(list(zones.values()), list(zones), "B")
