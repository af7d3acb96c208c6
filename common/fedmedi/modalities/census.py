"""What a modality counts in a private study, in place of its exact statistics."""

from abc import ABC, abstractmethod

from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.privacy.noise import Rows


class Census(ABC):
    sizes: dict[str, int]
    constant_sizes: dict[str, int] = {}

    @abstractmethod
    def rows(self, values: Array) -> dict[str, Rows]:
        """Every block of `sizes`, with a row for each record that depends on that record alone."""

    @abstractmethod
    def accepts(self, fitted: JsonValue) -> bool:
        """Whether a feed with this preprocessing works for every patient. It may raise ValueError.

        Else a server could craft one that fails on just the patient whom it is looking for.
        """

    def constants(self) -> Blocks:
        """Blocks that depend on no patient, and so get no noise."""
        return {}

    @abstractmethod
    def restore(self, sums: Blocks) -> Blocks:
        """From the sites' summed blocks, the totals that the modality's `fit` takes."""


class EmptyCensus(Census):
    """For an input that needs no statistics."""

    sizes = {}

    def rows(self, values: Array) -> dict[str, Rows]:
        return {}

    def accepts(self, fitted: JsonValue) -> bool:
        return True

    def restore(self, sums: Blocks) -> Blocks:
        return {}
