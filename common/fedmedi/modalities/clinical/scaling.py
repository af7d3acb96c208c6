"""Each feature's preprocessing, fitted to histograms that were summed over the sites."""

from statistics import NormalDist

import numpy as np
from pydantic import BaseModel, TypeAdapter

from fedmedi.arrays import Array
from fedmedi.config.study import Feature
from fedmedi.data.histogram import Grid, quantile_bins

# Evenly spaced in normal scores, from the 0.1st to the 99.9th percentile.
_LEVELS = np.array([NormalDist().cdf(score) for score in np.linspace(-3, 3, 49)])


class Scale(BaseModel):
    knots: list[float] = []
    """Values in the study's unit. Between knots the map is linear, and beyond them flat."""
    scaled: list[float] = []
    seen: list[int] = []
    """For a category, the positions of the values that occurred in training."""
    fill: float | None = None
    """Stands in for a missing value. Without it, the encoder sees that the value is missing."""

    def apply(self, values: Array) -> Array:
        if not self.knots:
            # An unseen category's embedding was never trained.
            return np.where(np.isin(values, self.seen), values, np.nan)
        if self.fill is not None:
            values = np.nan_to_num(values, nan=self.fill)
        return np.where(np.isnan(values), np.nan, np.interp(values, self.knots, self.scaled))


SCALES = TypeAdapter(dict[str, Scale])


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
    if method == "min-max":
        low, median, high = centres[quantile_bins(counts, np.array([0, 0.5, 1]))]
        return Scale(knots=[low, high if high > low else low + 1], scaled=[0, 1], fill=median)
    bins = np.unique(quantile_bins(counts, _LEVELS))
    mid_ranks = (np.cumsum(counts) - counts / 2)[bins] / counts.sum()
    scores = [NormalDist().inv_cdf(rank) for rank in np.clip(mid_ranks, _LEVELS[0], _LEVELS[-1])]
    return Scale(knots=centres[bins].tolist(), scaled=scores)
