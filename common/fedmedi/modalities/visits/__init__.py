"""Coded visits, month by month. A record's value is a `History`, or None."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks, objects
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.codes import KEYWORD, matches
from fedmedi.data.folder import SiteFolder
from fedmedi.data.matching import named_records
from fedmedi.data.output import write_table
from fedmedi.modalities.base import Feed, LabellingModality, Preparation
from fedmedi.modalities.visits import inputs, vocabulary
from fedmedi.modalities.visits.history import joined, settings, shortened
from fedmedi.modalities.visits.reader import VISITS, read_histories

if TYPE_CHECKING:
    from fedmedi.modalities.census import Census
    from fedmedi.modalities.dissection import Dissection, Subject
    from fedmedi.models.encoder import Encoder


class Visits(LabellingModality):
    title = "Visits"
    file = "visits.csv"
    hides_labels = True
    background_cases = 1000

    def records(self, folder: SiteFolder) -> pd.DataFrame:
        """A history runs through all of a patient's encounters."""
        ids = named_records(folder, folder.entries(VISITS, VISITS)[0])
        return ids if folder.patients is not None else ids[["patient_id"]]

    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        values = read_histories(settings(study), folder)
        if settings(study).codes and any(values):
            here = set(shortened(study, set(joined(values)[2])))
            folder.report.absent_codes = sorted({*shortened(study, settings(study).codes)} - here)
        return values

    def present(self, study: Study, task: str, values: Array) -> Array:
        seen = [own is not None and len(own.months) > own.hidden(study, task) for own in values]
        return np.array(seen, dtype=bool)

    def view(self, study: Study, task: str) -> object:
        return bool(study.tasks[task].events)

    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        owners, _, codes = joined(values)
        months = [own.months[own.visits] for own in values if own]
        dates = np.concatenate([np.empty(0, "datetime64[D]"), *months]).astype(str)
        write_table(ids.iloc[owners].assign(date=dates, code=codes), out / self.file)
        return {}

    def content(self, values: Array) -> Iterator[bytes]:
        owners, visits, codes = joined(values)
        return iter([owners.tobytes(), visits.tobytes(), " ".join(codes).encode()])

    def marked(self, values: Array, mark: str) -> Array:
        """One patient gets it as a code, which is then too rare for the vocabulary."""
        found = values.copy()
        for place in np.flatnonzero(values.astype(bool))[:1]:
            own = values[place]
            visits, codes = np.append(own.visits, own.visits[-1]), np.append(own.codes, f"X:{mark}")
            found[place] = replace(own, visits=visits, codes=codes)
        return found

    def count_sizes(self, study: Study) -> dict[str, int]:
        own = settings(study)
        return {} if own.codes else {"codes": vocabulary.table_size(own.size)}

    def count(self, study: Study, values: Array) -> Blocks:
        """A code that few of this site's patients have is in no sum."""
        own, (owners, visits, codes) = settings(study), joined(values)
        if own.codes or not len(codes):
            return {}
        patients = objects([history and history.patient for history in values])[owners]
        found = pd.DataFrame({"patient": patients, "code": shortened(study, codes)})
        if all(task.events for task in study.tasks.values() if VISITS in task.inputs):
            found = found[visits > 0]
        counts = found.drop_duplicates()["code"].value_counts().sort_index()
        counts = counts[(counts >= own.min_patients) & ~counts.index.str.startswith(f"{KEYWORD}:")]
        commonest = {str(code): count for code, count in counts.nlargest(own.size).items()}
        return {"codes": vocabulary.tabulate(commonest, own.size)}

    def holders(self, study: Study, values: Array) -> Blocks:
        return dict.fromkeys(self.count_sizes(study), values.astype(bool))

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        size = settings(study).size
        patients = vocabulary.listed(totals["codes"], size) if totals else {}
        commonest = sorted(patients, key=lambda code: (-patients[code], code))[:size]
        return inputs.Agreed(codes=sorted(commonest)).model_dump()

    def census(self, study: Study) -> "Census":
        from fedmedi.modalities.census import EmptyCensus

        return EmptyCensus()

    def feed(self, preparation: Preparation, values: Array) -> Feed:
        study, task = preparation.study, preparation.task
        fetch = inputs.fetcher(study, task, inputs.vocabulary(study, preparation.fitted), values)
        return Feed.by_record(fetch, self.present(study, task, values))

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        from fedmedi.modalities.visits.encoder import Recurrent, Retain

        kind = Retain if settings(study).encoder == "retain" else Recurrent
        return kind(inputs.capacity(study), architecture.visits)

    def summary(self, study: Study, task: str, inputs: Array) -> Array:
        """In how many visits each code is, and whether it is in the latest."""
        return np.hstack([np.log1p(inputs.sum(axis=1)), inputs[:, 0, 1:]])

    def dissect(self, subject: "Subject") -> "Dissection":
        from fedmedi.modalities.visits.dissection import VisitsDissection

        return VisitsDissection(subject)

    def has_labels(self, study: Study, task: str, folder: SiteFolder) -> bool:
        return folder.entries(VISITS, VISITS)[0] is not None

    def with_labels_hidden(self, values: Array) -> Array:
        return objects([own and replace(own, is_labelled=True) for own in values])

    def case_labels(self, study: Study, task: str, folder: SiteFolder, values: Array) -> Array:
        owners, visits, codes = joined(values)
        places, distinct = pd.factorize(codes[visits == 0])
        is_event = np.array(
            [matches(own, study.tasks[task].events) for own in distinct], dtype=bool
        )
        happened = np.bincount(owners[visits == 0], is_event[places], len(values)) > 0
        lengths = np.array([len(own.months) if own else 0 for own in values])
        return np.where(lengths >= settings(study).min_visits, happened, np.nan)[:, None]
