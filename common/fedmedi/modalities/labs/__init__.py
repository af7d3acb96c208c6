"""Labs and vitals at irregular times. A record's value is a `Series`, or None."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks, grouped
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.labels import category_text
from fedmedi.data.output import write_table
from fedmedi.modalities.base import Feed, Preparation
from fedmedi.modalities.clinical import scaling
from fedmedi.modalities.labs.inputs import Batches, summaries
from fedmedi.modalities.labs.reader import LABS, read_series
from fedmedi.modalities.labs.series import Series, as_numbers, latest, settings
from fedmedi.modalities.windowed import WindowedModality

if TYPE_CHECKING:
    from fedmedi.modalities.census import Census
    from fedmedi.modalities.dissection import Dissection, Subject
    from fedmedi.models.encoder import Encoder


class Labs(WindowedModality):
    title = "Labs and vitals"
    file = "labs.csv"

    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        return read_series(settings(study), study.longest_window(tasks, LABS), folder)

    def parts(self, study: Study, task: str, values: Array) -> set[str]:
        names, series = list(as_numbers(study)), Series.joined(values, study.window(task))[0]
        return {names[own] for own in np.flatnonzero(np.bincount(series.variables))}

    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        (series, owners), variables = Series.joined(values), settings(study).variables
        cells = pd.Series(series.values, dtype="float64[pyarrow]").astype("str")
        for place, (_, feature) in enumerate(sorted(variables.items())):
            if feature.values:
                own = series.variables == place
                cells[own] = category_text(series.values[own], feature.values)
        table = ids.iloc[owners].assign(
            time=series.hours,
            variable=pd.array(sorted(variables), dtype="str").take(series.variables),
            value=cells.array,
        )
        write_table(table, out / self.file)
        return {}

    def content(self, values: Array) -> Iterator[bytes]:
        series, owners = Series.joined(values)
        return (own.tobytes() for own in (owners, series.hours, series.variables, series.values))

    def count_sizes(self, study: Study) -> dict[str, int]:
        return {name: scaling.count_size(own) for name, own in as_numbers(study).items()}

    def count(self, study: Study, values: Array) -> Blocks:
        series, features = Series.joined(values)[0], as_numbers(study)
        groups = grouped(series.variables, len(features))
        return {
            name: scaling.count(feature, series.values[own])
            for (name, feature), own in zip(features.items(), groups, strict=True)
            if len(own)
        }

    def holders(self, study: Study, values: Array) -> Blocks:
        return dict(zip(as_numbers(study), ~np.isnan(latest(study, values).T), strict=True))

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        features, method = as_numbers(study), study.architecture.streams.scaling
        return {
            name: scaling.fit(features[name], counts, method).model_dump(mode="json")
            for name, counts in totals.items()
        }

    def census(self, study: Study) -> "Census":
        from fedmedi.modalities.labs.census import LabsCensus

        return LabsCensus(study)

    def feed(self, preparation: Preparation, values: Array) -> Feed:
        study, task = preparation.study, preparation.task
        scales = scaling.SCALES.validate_python(preparation.fitted)
        batches = Batches(values, study.window(task), list(as_numbers(study)), scales)
        return Feed.by_record(batches, self.present(study, task, values))

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        from fedmedi.modalities.labs.encoder import LabsEncoder

        return LabsEncoder(study, architecture.streams)

    def summary(self, study: Study, task: str, inputs: Array) -> Array:
        return summaries(inputs, study.window(task))

    def dissect(self, subject: "Subject") -> "Dissection":
        from fedmedi.modalities.labs.dissection import LabsDissection

        return LabsDissection(subject)
