"""What the rest of the product needs from a kind of input."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.columns import Columns

if TYPE_CHECKING:
    from fedmedi.models.encoder import Encoder


class Modality(Protocol):
    """`values` is what `read` returned, or some of its rows. Only `encoder` imports PyTorch."""

    def read(self, study: Study, tasks: Sequence[str], columns: Columns) -> Array:
        """Checked values in the study's units, for what these tasks may see."""

    def present(self, study: Study, task: str, values: Array) -> Array:
        """For each row, whether it has anything that the task may see."""

    def cells(self, study: Study, values: Array) -> dict[str, Array]:
        """The columns of `patients.csv` that `read` turns into these values."""

    def count_sizes(self, study: Study) -> dict[str, int]:
        """The blocks that `count` can return."""

    def count(self, study: Study, values: Array) -> Blocks:
        """Summable statistics. A block that these rows say nothing about is left out."""

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        """Preprocessing, from the counts summed over sites. Withheld blocks are absent."""

    def prepare(self, study: Study, fitted: JsonValue, values: Array) -> Array:
        """The encoder's input."""

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder": ...
