"""The Gaussian mechanism, from randomness that no seed of a study or a site determines."""

import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from fedmedi.arrays import Array, Blocks

Rows: TypeAlias = Array | csr_array
"""[cases, cells]. A row whose norm is above one is scaled down to that."""

CLEAR = 5.0
"""A count of this many standard deviations is not noise alone."""


def secure_generator() -> np.random.Generator:
    from randomgen import ChaCha

    return np.random.Generator(ChaCha(key=secrets.randbits(256), rounds=20))


def gaussian(size: int, sd: float, random: np.random.Generator) -> Array:
    """A sum of four draws, whose low bits give no draw away (Holohan and Braghin, 2021)."""
    return np.asarray(sum(random.standard_normal(size) for _ in range(4)) * (sd / 2))


def bounded_total(rows: Rows, patients: Array) -> Array:
    """The sum of each patient's mean row. One patient more or fewer moves it by one at most."""
    _, patient, counts = np.unique(patients, return_inverse=True, return_counts=True)
    places = (patient, np.arange(len(patient)))
    means = csr_array((1 / counts[patient], places), (len(counts), len(patient))) @ rows
    norms = np.sqrt((means * means).sum(axis=1))
    finite = np.flatnonzero(np.isfinite(norms))
    return np.asarray((1 / np.maximum(norms[finite], 1)) @ means[finite])


def with_noise(totals: Mapping[str, Array], multiplier: float) -> Blocks:
    """One release of several bounded totals. Each block ends with the variance of its noise."""
    sd, random = multiplier * math.sqrt(len(totals)), secure_generator()
    return {
        name: np.append(total + gaussian(len(total), sd, random), sd**2)
        for name, total in totals.items()
    }


@dataclass(frozen=True)
class Noisy:
    values: Array
    sd: float

    @classmethod
    def of(cls, block: Array) -> "Noisy":
        """From a block of `with_noise`, or the sum of several sites' blocks."""
        return cls(block[:-1], math.sqrt(block[-1]))

    @property
    def clear(self) -> Array:
        """The values, or zero where they could be noise."""
        return np.where(self.values > CLEAR * self.sd, self.values, 0.0)

    @property
    def is_plainly_empty(self) -> bool:
        """The last cell counts those who lack a thing: there are many, and no holder shows."""
        enough = 2 * CLEAR * self.sd * math.sqrt(len(self.values))
        return bool(self.values[-1] > enough and not self.clear[:-1].any())

    def redrawn(self, unit: float, random: np.random.Generator) -> "Noisy":
        """As other patients, each adding at most `unit` to a cell, and other noise might give."""
        variance = self.sd**2 + unit * np.maximum(self.values, 0)
        return Noisy(random.normal(self.values, np.sqrt(variance)), self.sd)


def one_hot(cells: Array, size: int) -> csr_array:
    places = (np.arange(len(cells)), cells.astype(int))
    return csr_array((np.ones(len(cells)), places), (len(cells), size))
