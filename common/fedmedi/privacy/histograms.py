"""Histograms with few enough cells to stand out from noise, and the way back to the fine ones."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array, kron, vstack
from scipy.special import expit

from fedmedi.arrays import Array
from fedmedi.data.histogram import Grid
from fedmedi.privacy.noise import CLEAR, Noisy, one_hot
from fedmedi.tasks.score_table import CENTRES, ScoreTable

SCORE_CELLS = 26
_MERGED_BINS = 12
_FIRST_BIN = (len(CENTRES) - SCORE_CELLS * _MERGED_BINS) // 2


@dataclass(frozen=True)
class CoarseGrid:
    grid: Grid

    @property
    def size(self) -> int:
        return 64 if self.grid.bounds else 192

    def cells(self, values: Array) -> Array:
        return np.asarray(self.grid.bins(values) * self.size // self.grid.size)

    def restore(self, counts: Noisy) -> Array:
        """A cell's count goes to its middle. What noise could hide is spread over the range."""
        fine = np.zeros(self.grid.size)
        if self.grid.bounds:
            widths = np.gradient(self.grid.centres)
            fine += CLEAR * max(counts.sd, 1) * widths / widths.sum()
        middles = (np.arange(self.size) + 0.5) * self.grid.size / self.size
        fine[middles.astype(int)] += counts.clear[: self.size]
        return fine


def merged_tables(count: int) -> csr_array:
    """Takes the cells of several `ScoreTable`s to coarse ones of negatives and positives."""
    cells = ((np.arange(len(CENTRES)) - _FIRST_BIN) // _MERGED_BINS).clip(0, SCORE_CELLS - 1)
    outcomes = kron(eye_array(2), one_hot(cells, SCORE_CELLS))
    table = vstack([outcomes, csr_array((len(CENTRES), 2 * SCORE_CELLS))])
    return csr_array(kron(eye_array(count), table))


def restored_table(counts: Noisy) -> ScoreTable:
    from scipy.optimize import isotonic_regression

    coarse = counts.values.reshape(2, SCORE_CELLS)
    # Noise in the empty tails would pass for the most extreme scores.
    seen = coarse.sum(axis=0) > CLEAR * counts.sd
    inside = np.maximum.accumulate(seen) & np.maximum.accumulate(seen[::-1])[::-1]
    inside = np.convolve(inside, np.ones(3), "same") > 0
    fine = np.zeros((2, len(CENTRES)))
    for own, cells in zip(fine, coarse * inside, strict=True):
        # Setting negative counts to zero would add patients; a monotone running total does not.
        running = isotonic_regression(np.cumsum(cells)).x.clip(0)
        spread = np.diff(running, prepend=0).repeat(_MERGED_BINS) / _MERGED_BINS
        own[_FIRST_BIN : _FIRST_BIN + len(spread)] = spread
    return ScoreTable(fine[0], fine[1], fine.sum(axis=0) * expit(CENTRES))
