"""Each feature's preprocessing, fitted to histograms that were summed over the sites."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
from pydantic import BaseModel, TypeAdapter

from fedmedi.arrays import Array
from fedmedi.config.feature import Feature
from fedmedi.config.study import Study
from fedmedi.data.histogram import Grid, quantile_bins

# Evenly spaced in normal scores, from the 0.1st to the 99.9th percentile.
_LEVELS = np.array([NormalDist().cdf(score) for score in np.linspace(-3, 3, 49)])
_FAR = 10.0


class Scale(BaseModel):
    knots: list[float] = []
    """Values in the study's unit. Between knots the map is linear, and beyond them flat."""
    scaled: list[float] = []
    seen: list[int] = []
    """For a category, the positions of the values that occurred in training."""
    fill: float | None = None
    """Stands in for a missing value. Without it, the encoder sees that the value is missing."""
    usual: list[float] = []
    """The 2.5th, 50th and 97.5th percentile."""

    @property
    def percentiles(self) -> list[float]:
        """`usual`, or else the nearest that the knots tell."""
        if self.usual or self.fill is not None:
            return self.usual or [self.knots[0], self.fill or 0.0, self.knots[-1]]
        return list(np.interp([-1.96, 0, 1.96], self.scaled, self.knots))

    def is_beyond(self, values: Array) -> bool:
        """Whether most of these numbers lie where hardly any did in training."""
        slack = 0.01 * max(abs(self.knots[0]), abs(self.knots[-1]))
        return not self.knots[0] - slack <= np.median(values) <= self.knots[-1] + slack

    def apply(self, values: Array) -> Array:
        if not self.knots:
            # An unseen category's embedding was never trained.
            return np.where(np.isin(values, self.seen), values, np.nan)
        if self.fill is not None:
            values = np.nan_to_num(values, nan=self.fill)
        return np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.scaled))


SCALES = TypeAdapter(dict[str, Scale])


def scale_all(study: Study, scales: Mapping[str, Scale], values: Array) -> Array:
    """[rows, features] as the encoder takes them. A feature with no scale reads as missing."""
    prepared = np.full(values.shape, np.nan, dtype=np.float32)
    for position, name in enumerate(sorted(study.features)):
        if name in scales:
            prepared[:, position] = scales[name].apply(values[:, position])
    return prepared


def count_size(feature: Feature) -> int:
    return len(feature.values) or Grid(feature.range).size


def count(feature: Feature, values: Array) -> Array:
    if feature.kind == "number":
        return Grid(feature.range).count(values)
    return np.bincount(values[~np.isnan(values)].astype(int), minlength=len(feature.values))


def fit(feature: Feature, counts: Array, method: str) -> Scale:
    if feature.kind == "category":
        return Scale(seen=np.flatnonzero(counts).tolist())
    centres = Grid(feature.range).centres
    usual = centres[quantile_bins(counts, np.array([0.025, 0.5, 0.975]))].tolist()
    if method == "min-max":
        low, median, high = centres[quantile_bins(counts, np.array([0, 0.5, 1]))]
        knots = [low, high if high > low else low + 1]
        return Scale(knots=knots, scaled=[0, 1], fill=median, usual=usual)
    if method == "z-score":
        mean = np.average(centres, weights=counts)
        sd = np.sqrt(np.average((centres - mean) ** 2, weights=counts)) or 1.0
        return Scale(knots=[mean - _FAR * sd, mean + _FAR * sd], scaled=[-_FAR, _FAR], usual=usual)
    bins = np.unique(quantile_bins(counts, _LEVELS))
    mid_ranks = (np.cumsum(counts) - counts / 2)[bins] / counts.sum()
    scores = [NormalDist().inv_cdf(rank) for rank in np.clip(mid_ranks, _LEVELS[0], _LEVELS[-1])]
    return Scale(knots=centres[bins].tolist(), scaled=scores, usual=usual)
