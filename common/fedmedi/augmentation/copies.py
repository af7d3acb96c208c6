"""Rows that stand for one real patient."""

import numpy as np
import torch

from fedmedi.arrays import Array
from fedmedi.augmentation.rows import Rows

NEAR, COPY = 0.5, 0.2
"""How far a row is from one patient, as a share of how far it is from any other."""
_ROUNDING = 1e-4
_DISTANCES_AT_ONCE = 2**21


def copies(rows: Rows, real: Rows, nearness: float = COPY) -> Array:
    """For each row. It is not compared with its own patient, if it has one.

    Answers that several patients share are nobody's, so a survey's common rows are no copies.
    """
    known, patients = _placed(real, real), torch.from_numpy(real.patients)
    lengths, found = known.square().sum(dim=1), [torch.zeros(0, dtype=torch.bool)]
    size = max(1, _DISTANCES_AT_ONCE // len(real))
    for points, own in zip(
        _placed(rows, real).split(size), torch.from_numpy(rows.patients).split(size), strict=True
    ):
        squares = torch.addmm(lengths, points, known.T, alpha=-2).numpy()
        if (own >= 0).any():
            squares[(own[:, None] == patients).numpy()] = np.inf
        nearest, offset = squares.argmin(axis=1), points.square().sum(dim=1).numpy()
        first = squares[np.arange(len(points)), nearest] + offset
        squares[real.patients[nearest, None] == real.patients] = np.inf
        second = squares.min(axis=1) + offset
        found.append(torch.from_numpy(first + _ROUNDING < nearness**2 * second))
    return torch.cat(found).numpy()


def _placed(rows: Rows, real: Rows) -> torch.Tensor:
    """A number by its rank among the real ones, and a category by a column for each value."""
    columns = []
    for feature, own, known in zip(
        rows.features.values(), rows.values.T, real.values.T, strict=True
    ):
        if feature.values:
            columns += [(own == value) * 0.5**0.5 for value in np.unique(known[~np.isnan(known)])]
            continue
        ordered = np.sort(known[~np.isnan(known)])
        rank = ordered.searchsorted(own, "left") + ordered.searchsorted(own, "right")
        columns.append(np.where(np.isnan(own), 0, rank / max(1, len(ordered)) - 1))
        columns += [np.isnan(own)] if np.isnan(known).any() else []
    return torch.from_numpy(np.column_stack([np.zeros(len(rows)), *columns]).astype(np.float32))
