"""What a modality counts in a private study, in place of its exact statistics."""

from abc import ABC, abstractmethod

from fedmedi.arrays import Array, Blocks
from fedmedi.privacy.noise import Rows


class Census(ABC):
    sizes: dict[str, int]
    constant_sizes: dict[str, int] = {}

    @abstractmethod
    def rows(self, values: Array) -> dict[str, Rows]:
        """Every block of `sizes`, with a row for each record that depends on that record alone."""

    def constants(self) -> Blocks:
        """Blocks that depend on no patient, and so get no noise."""
        return {}

    @abstractmethod
    def restore(self, sums: Blocks) -> Blocks:
        """From the sites' summed blocks, the totals that the modality's `fit` takes."""
