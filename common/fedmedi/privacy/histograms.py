"""Histograms with few enough cells to stand out from noise, and the way back to the fine ones."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import block_diag, csr_array
from scipy.special import expit

from fedmedi.arrays import Array
from fedmedi.data.histogram import Grid
from fedmedi.privacy.noise import CLEAR, Noisy, one_hot
from fedmedi.tasks.score_table import CENTRES, EDGES, ScoreTable

# In bins of a `ScoreTable`, outwards from a centre. A weak model's scores all lie close to it.
_WIDTHS = np.array([2, 3, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24])
_CELL_WIDTHS = np.concatenate([_WIDTHS[::-1], _WIDTHS])
SCORE_CELLS = len(_CELL_WIDTHS)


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


def merged_tables(centres: Iterable[float]) -> csr_array:
    """Takes the cells of several `ScoreTable`s to coarse ones of negatives and positives."""
    tables = []
    for centre in centres:
        ends = _first_bin(centre) + _CELL_WIDTHS.cumsum()[:-1]
        cells = one_hot(np.digitize(np.arange(len(CENTRES)), ends), SCORE_CELLS)
        tables.append(block_diag([cells, cells, csr_array((len(CENTRES), 0))]))
    return csr_array(block_diag(tables))


def _first_bin(centre: float) -> int:
    """The centre, in log-odds, falls on the edge between the two middle cells."""
    edge, reach = np.abs(EDGES - centre).argmin(), _WIDTHS.sum()
    return int(np.clip(edge, reach, len(CENTRES) - reach) - reach)


def restored_table(counts: Noisy, centre: float) -> ScoreTable:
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
        spread = (np.diff(running, prepend=0) / _CELL_WIDTHS).repeat(_CELL_WIDTHS)
        own[_first_bin(centre) :][: len(spread)] = spread
    return ScoreTable(fine[0], fine[1], fine.sum(axis=0) * expit(CENTRES))
