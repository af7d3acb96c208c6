"""Stays as the encoder takes them: [stays, hours + times, 1 + variables].

First comes a row for each hour of the window, imputed. Then comes one for each time at which
something was measured, with NaN for the other variables. Column 0 holds the time.
"""

import logging
from collections.abc import Mapping

import numpy as np

from fedmedi.arrays import Array, grouped, in_runs, starts
from fedmedi.modalities.clinical.scaling import Scale
from fedmedi.modalities.labs.series import Series

logger = logging.getLogger(__name__)

MAX_TIMES = 512
"""A stay with more is read on a grid of this many, with the last value in each cell."""


class Batches:
    def __init__(
        self, stays: Array, window: int, names: list[str], scales: Mapping[str, Scale]
    ) -> None:
        series, owners = Series.joined(stays, window)
        scaled = np.full(len(owners), np.nan, dtype=np.float32)
        for name, own in zip(names, grouped(series.variables, len(names)), strict=True):
            if name in scales:
                scaled[own] = scales[name].apply(values := series.values[own])
                if len(values) and scales[name].is_beyond(values):
                    logger.warning(
                        "Most values of %s are beyond the training range. Check the unit.", name
                    )
        known = ~np.isnan(scaled)
        owners, hours = owners[known], series.hours[known].clip(min=0)
        self._series = Series(hours, series.variables[known], scaled[known])
        self._counts = np.bincount(owners, minlength=len(stays))
        self._firsts, self._window, self._width = starts(self._counts), window, len(names)
        is_dense = np.bincount(owners, _is_new(owners, hours), len(stays))[owners] > MAX_TIMES
        cell = window / (MAX_TIMES - 1)
        self._times = np.where(is_dense, np.ceil(hours / cell) * cell, hours)
        rank = np.cumsum(_is_new(owners, self._times))
        self._places = rank - rank[self._firsts[owners]]

    def __call__(self, keys: Array, random: np.random.Generator | None) -> Array:
        chosen = in_runs(self._firsts[keys], self._counts[keys])
        rows, places = np.arange(len(keys)).repeat(self._counts[keys]), self._places[chosen]
        own = Series(*(getattr(self._series, name)[chosen] for name in Series.__slots__))
        size = (len(keys), self._window + places.max(initial=0) + 1, 1 + self._width)
        batch = np.full(size, np.nan, dtype=np.float32)
        batch[..., 0] = 0
        batch[:, : self._window, 1:] = imputed(own, rows, (len(keys), self._window, self._width))
        batch[rows, self._window + places, 0] = self._times[chosen]
        batch[rows, self._window + places, 1 + own.variables] = own.values
        return batch


def imputed(series: Series, rows: Array, shape: tuple[int, int, int]) -> Array:
    """[rows, hours, variables]: an hour's last value, else the one before, else zero: the mean."""
    last = np.zeros(shape, dtype=np.int32)
    hours = np.minimum(series.hours.astype(int), shape[1] - 1)
    np.maximum.at(
        last, (rows, hours, series.variables), np.arange(1, len(rows) + 1, dtype=np.int32)
    )
    return np.asarray(np.append(np.float32(0), series.values)[np.maximum.accumulate(last, axis=1)])


def summaries(batch: Array, window: int) -> Array:
    """[rows, 6 * variables]: the first, last, lowest, highest and mean value, and their number."""
    values = batch[:, window:, 1:]
    known = ~np.isnan(values)
    counts = known.sum(axis=1)
    ends = known.argmax(axis=1), values.shape[1] - 1 - known[:, ::-1].argmax(axis=1)
    return np.hstack(
        [
            *(np.take_along_axis(values, own[:, None], axis=1)[:, 0] for own in ends),
            np.fmin.reduce(values, axis=1),
            np.fmax.reduce(values, axis=1),
            np.nansum(values, axis=1) / np.where(counts, counts, np.nan),
            np.log1p(counts),
        ]
    )


def _is_new(owners: Array, hours: Array) -> Array:
    return np.asarray((np.diff(owners, prepend=-1) != 0) | (np.diff(hours, prepend=-1) != 0))
