"""The array types that pass between modules."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Blocks = dict[str, Array]
"""Flat vectors by name. A block is the unit that a site holds or lacks in a secure sum."""


def objects(values: Sequence[object]) -> Array:
    """One entry for each value, also where the values are sequences."""
    return np.fromiter(values, dtype=object, count=len(values))


def starts(counts: Array) -> Array:
    """Where each of several runs begins, when they lie end to end."""
    return np.asarray(np.cumsum(counts) - counts)


def places_within(counts: Array) -> Array:
    """0, 1, 0, 1, 2 for runs of 2 and 3."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(starts(counts), counts))


def in_runs(firsts: Array, counts: Array) -> Array:
    """7, 8, 2, 3, 4 for runs of 2 and 3 that begin at 7 and 2."""
    return np.asarray(firsts.repeat(counts) + places_within(counts))


def split_by(owners: Array, count: int) -> list[slice]:
    """The run of each of `count` owners, in an array that is sorted by owner."""
    return [*itertools.starmap(slice, itertools.pairwise(owners.searchsorted(range(count + 1))))]


def grouped(owners: Array, count: int) -> list[Array]:
    """The positions of each of `count` owners' entries, in their order. Others are left out."""
    order = np.argsort(owners, kind="stable")
    return [order[run] for run in split_by(owners[order], count)]
