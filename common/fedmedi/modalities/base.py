"""What the rest of the product needs from a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks, objects
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder

if TYPE_CHECKING:
    from fedmedi.modalities.census import Census
    from fedmedi.modalities.dissection import Dissection, Subject
    from fedmedi.modalities.reconstruction import Reconstruction
    from fedmedi.models.encoder import Encoder

ABSENT = -1

Fetch = Callable[[Array, np.random.Generator | None], Array]
"""The encoder's input for some keys. In training it gets the randomness to augment them."""


@dataclass(frozen=True)
class Feed:
    """A cohort's inputs of one kind, made batch by batch. Each is known by a key."""

    fetch: Fetch
    views: Array
    """The keys that can stand for a record, such as its photographs, record after record."""
    view_counts: Array
    items: Array
    """The key of each item."""

    @classmethod
    def of(cls, fetch: Fetch, views: Sequence[Array], items: Sequence[Array]) -> "Feed":
        counts, none = np.array([len(own) for own in views], dtype=int), np.empty(0, dtype=int)
        return cls(fetch, np.concatenate([none, *views]), counts, np.concatenate([none, *items]))

    @classmethod
    def by_record(cls, fetch: Fetch, present: Array) -> "Feed":
        """A record that has the input is its own key."""
        rows = np.flatnonzero(present)
        return cls(fetch, rows, present.astype(int), rows[:0])


@dataclass(frozen=True)
class Preparation:
    study: Study
    architecture: Architecture
    fitted: JsonValue
    training: bool
    task: str
    """One of the tasks that share the feed."""


class Modality(ABC):
    """`values` is what `read` returned, with an entry for each record, or some of those entries.

    Reading imports no PyTorch.
    """

    title: str
    file: str
    """Where a site folder has it."""
    background_cases = 100
    """How many other patients an explanation compares a case with."""
    is_embedding = False
    """Its summary is thousands of learnt features, of which trees get the main components."""

    def records(self, folder: SiteFolder) -> pd.DataFrame:
        """The ids that this modality's own files name."""
        return folder.ids.head(0)

    @abstractmethod
    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        """Checked values in the study's units, for what these tasks may see."""

    @abstractmethod
    def present(self, study: Study, task: str, values: Array) -> Array:
        """For each record, whether it has anything that the task may see."""

    def absent(self, study: Study, count: int) -> Array:
        """The values of records that lack this input."""
        return objects([None] * count)

    def view(self, study: Study, task: str) -> object:
        """Tasks share a feed if this is equal for them."""
        return None

    def parts(self, study: Study, task: str, values: Array) -> set[str]:
        """The encoder's blocks, besides the shared one, that these records train."""
        return set()

    @abstractmethod
    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        """Write the files that `read` turns into these values. Returns columns of patients.csv."""

    def warm(self, study: Study, values: Array) -> None:  # noqa: B027
        """Do the slow work that can be cached, before any deadline runs."""

    def content(self, values: Array) -> Iterator[bytes]:
        """What tells these values from others, where the report of their reading does not."""
        return iter(())

    def marked(self, values: Array, mark: str) -> Array:
        """With this text where it must never reach a server, for the audit to look for."""
        return values

    def shared_content(self, first: Array, second: Array) -> str | None:
        """The name of a file in `second` that is a copy of one in `first`."""
        return None

    @abstractmethod
    def count_sizes(self, study: Study) -> dict[str, int]:
        """The blocks that `count` can return."""

    @abstractmethod
    def count(self, study: Study, values: Array) -> Blocks:
        """Summable statistics. A block that these records say nothing about is left out."""

    @abstractmethod
    def holders(self, study: Study, values: Array) -> Blocks:
        """For each block of `count`, whether each record has a part in it."""

    @abstractmethod
    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        """Preprocessing, from the counts summed over sites. Withheld blocks are absent."""

    def census(self, study: Study) -> "Census":
        raise NotImplementedError(f"differential privacy does not cover {self.title}")

    @abstractmethod
    def feed(self, preparation: Preparation, values: Array) -> Feed: ...

    @abstractmethod
    def encoder(self, study: Study, architecture: Architecture) -> "Encoder": ...

    def summary(self, study: Study, task: str, inputs: Array) -> Array:
        """What a feed fetched, as [rows, columns] for a classical model."""
        return inputs.reshape(len(inputs), -1)

    def reconstruction(
        self, preparation: Preparation, encoder: "Encoder", task: str
    ) -> "Reconstruction | None":
        """For an inversion attack, if there is one."""
        return None

    def dissect(self, subject: "Subject") -> "Dissection":
        """One case's input, cut into the parts that an explanation names."""
        raise NotImplementedError(f"no task that `explain` takes reads {self.title}")


class LabellingModality(Modality):
    """Its own files hold the labels of some tasks."""

    hides_labels = False
    """A label is a part of the input, so a case has either its label or all of its input."""

    def with_labels_hidden(self, values: Array) -> Array:
        return values

    @abstractmethod
    def has_labels(self, study: Study, task: str, folder: SiteFolder) -> bool: ...

    @abstractmethod
    def case_labels(self, study: Study, task: str, folder: SiteFolder, values: Array) -> Array: ...


class ItemisedModality(LabellingModality):
    """A record holds several items, about each of which a task can ask. They lie end to end."""

    @abstractmethod
    def item_counts(self, values: Array) -> Array: ...

    @abstractmethod
    def usable_items(self, values: Array) -> Array: ...

    def current_items(self, values: Array) -> Array:
        """For each item, whether it tells how the patient is now."""
        return self.usable_items(values)

    @abstractmethod
    def item_columns(self, values: Array) -> dict[str, Array]:
        """What tells the items apart in a table of predictions."""

    def item_notes(self, values: Array) -> dict[str, Array]:
        """Columns that follow the predictions."""
        return {}

    def write_labels(
        self, study: Study, ids: pd.DataFrame, values: Array, labels: Blocks, out: Path
    ) -> None:
        """Write the items' labels, by task, where they do not follow from the items."""
