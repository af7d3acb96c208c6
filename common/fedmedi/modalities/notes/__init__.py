"""Clinical notes with their times. A record's value is a `Chart`, or None."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks, objects
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.output import write_table
from fedmedi.errors import InputError
from fedmedi.modalities.base import Feed, Preparation
from fedmedi.modalities.notes.reader import NOTES, Chart, read_charts, settings
from fedmedi.modalities.windowed import WindowedModality
from fedmedi.pretrained import (
    MARK_BYTES,
    MARK_SIZE,
    agreed_mark,
    mark_moments,
    moments,
    standardisation,
)

if TYPE_CHECKING:
    from fedmedi.modalities.census import Census
    from fedmedi.modalities.dissection import Dissection, Subject
    from fedmedi.models.encoder import Encoder

_SAME_FILES = "Set FEDMEDI_TEXT_ENCODER to a folder with the same files"


class Notes(WindowedModality):
    title = "Notes"
    file = "notes.csv"
    is_embedding = True
    background_cases = 0

    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        return read_charts(study.longest_window(tasks, NOTES), folder)

    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        chart, owners = Chart.joined(values)
        write_table(ids.iloc[owners].assign(time=chart.hours, text=chart.texts), out / self.file)
        return {}

    def warm(self, study: Study, values: Array) -> None:
        from fedmedi.modalities.notes.inputs import Scaling, fetcher

        fetcher(settings(study), values, study.longest_window(), Scaling())

    def content(self, values: Array) -> Iterator[bytes]:
        chart, owners = Chart.joined(values)
        yield owners.tobytes() + chart.hours.tobytes()
        yield from (f"{text}\n".encode() for text in chart.texts)

    def marked(self, values: Array, mark: str) -> Array:
        return objects([own and Chart(own.hours, own.texts + f" {mark}") for own in values])

    def count_sizes(self, study: Study) -> dict[str, int]:
        own = settings(study)
        return {"encoder": MARK_SIZE} | (
            {} if own.tuning_rounds else {"vectors": 1 + 2 * own.width}
        )

    def count(self, study: Study, values: Array) -> Blocks:
        from fedmedi.modalities.notes.inputs import vectors

        texts = Chart.joined(values)[0].texts.tolist()
        found = {"encoder": mark_moments(_digest(study))} if texts else {}
        if texts and not settings(study).tuning_rounds:
            found["vectors"] = moments(vectors(settings(study), texts).astype(np.float32))
        return found

    def holders(self, study: Study, values: Array) -> Blocks:
        return dict.fromkeys(self.count_sizes(study), values.astype(bool))

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        if totals and not agreed_mark(totals["encoder"]):
            raise InputError(
                f"The sites have different copies of the text encoder {settings(study).encoder!r}. "
                f"{_SAME_FILES} at every site."
            )
        fitted: dict[str, JsonValue] = {"encoder": agreed_mark(totals["encoder"])} if totals else {}
        if "vectors" in totals:
            mean, sd = standardisation(totals["vectors"])
            fitted |= {"mean": [*mean], "sd": [*sd]}
        return fitted

    def census(self, study: Study) -> "Census":
        from fedmedi.modalities.notes.census import NotesCensus

        return NotesCensus(lambda: _digest(study))

    def feed(self, preparation: Preparation, values: Array) -> Feed:
        from fedmedi.modalities.notes.inputs import Scaling, fetcher

        study, task = preparation.study, preparation.task
        scaling = Scaling.model_validate(preparation.fitted)
        if any(values) and scaling.encoder != _digest(study)[:MARK_BYTES].hex():
            raise InputError(
                f"This machine's copy of {settings(study).encoder!r} is not the text encoder that "
                f"the model was trained with. {_SAME_FILES} as that one."
            )
        fetch = fetcher(settings(study), values, study.window(task), scaling)
        return Feed.by_record(fetch, self.present(study, task, values))

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        from fedmedi.modalities.notes.encoder import NotesEncoder, TunedNotesEncoder

        kind = TunedNotesEncoder if settings(study).tuning_rounds else NotesEncoder
        return kind(study, architecture.streams)

    def summary(self, study: Study, task: str, inputs: Array) -> Array:
        """The mean of the notes' vectors, and the time of the first and of the last."""
        hours, weights = inputs[..., 0], inputs[..., 1]
        mean = np.einsum("rn,rnw->rw", weights, inputs[..., 2:]) / weights.sum(1, keepdims=True)
        first = np.where(weights > 0, hours, np.inf).min(axis=1)
        return np.column_stack([mean, first, hours[:, -1]])

    def dissect(self, subject: "Subject") -> "Dissection":
        from fedmedi.modalities.notes.dissection import NotesDissection

        return NotesDissection(subject)


def _digest(study: Study) -> bytes:
    from fedmedi.modalities.notes.language import Language

    return Language.find(settings(study)).digest
