"""The columns of `patients.csv`. Values are [rows, features], with features sorted by name."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.labels import category_text
from fedmedi.modalities.base import Feed, Modality, Preparation
from fedmedi.modalities.clinical import scaling
from fedmedi.modalities.clinical.reader import read_feature

if TYPE_CHECKING:
    from fedmedi.modalities.census import Census
    from fedmedi.modalities.dissection import Dissection, Subject
    from fedmedi.modalities.reconstruction import Reconstruction
    from fedmedi.models.encoder import Encoder


class Clinical(Modality):
    title = "Clinical record"
    file = "patients.csv"

    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        needed = _seen(study, tasks)
        columns = folder.patients if folder.allows("clinical") else None
        values = self.absent(study, len(folder.ids))
        for position, name in enumerate(sorted(study.features)):
            if name in needed and columns is not None:
                values[: len(columns), position] = own = read_feature(
                    name, study.features[name], columns
                )
                folder.report.missing[name] = int(np.isnan(own).sum())
        return values

    def present(self, study: Study, task: str, values: Array) -> Array:
        visible = np.isin(sorted(study.features), study.visible_features(task))
        return np.asarray((~np.isnan(values) & visible).any(axis=1))

    def absent(self, study: Study, count: int) -> Array:
        return np.full((count, len(study.features)), np.nan, order="F")

    def parts(self, study: Study, task: str, values: Array) -> set[str]:
        known = np.array(sorted(study.features))[~np.isnan(values).all(axis=0)]
        return set(study.visible_features(task)).intersection(known.tolist())

    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        read = _seen(study, study.tasks)
        return {
            study.column(name): category_text(column, feature.values) if feature.values else column
            for (name, feature), column in zip(
                sorted(study.features.items()), values.T, strict=True
            )
            if name in read
        }

    def count_sizes(self, study: Study) -> dict[str, int]:
        return {
            name: scaling.count_size(study.features[name]) for name in _seen(study, study.tasks)
        }

    def count(self, study: Study, values: Array) -> Blocks:
        return {
            name: scaling.count(feature, column)
            for (name, feature), column in zip(
                sorted(study.features.items()), values.T, strict=True
            )
            if not np.isnan(column).all()
        }

    def holders(self, study: Study, values: Array) -> Blocks:
        return dict(zip(sorted(study.features), ~np.isnan(values.T), strict=True))

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        method = study.architecture.clinical.scaling
        return {
            name: scaling.fit(study.features[name], counts, method).model_dump(mode="json")
            for name, counts in totals.items()
        }

    def census(self, study: Study) -> "Census":
        from fedmedi.modalities.clinical.census import ClinicalCensus

        return ClinicalCensus(study.features, sorted(_seen(study, study.tasks)))

    def feed(self, preparation: Preparation, values: Array) -> Feed:
        scales = scaling.SCALES.validate_python(preparation.fitted)
        prepared = scaling.scale_all(preparation.study, scales, values)
        known = np.asarray(~np.isnan(values).all(axis=1))
        return Feed.by_record(lambda keys, _: prepared[keys], known)

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        from fedmedi.modalities.clinical.encoder import ClinicalEncoder

        return ClinicalEncoder(study, architecture.clinical)

    def summary(self, study: Study, task: str, inputs: Array) -> Array:
        columns, visible = [], study.visible_features(task)
        for name, own in zip(sorted(study.features), inputs.T, strict=True):
            if name in visible:
                count = len(study.features[name].values)
                columns.append(own[:, None] == np.arange(count) if count > 2 else own[:, None])
        return np.hstack(columns)

    def reconstruction(
        self, preparation: Preparation, encoder: "Encoder", task: str
    ) -> "Reconstruction":
        from fedmedi.modalities.clinical.reconstruction import ClinicalReconstruction

        return ClinicalReconstruction(preparation, encoder, task)

    def dissect(self, subject: "Subject") -> "Dissection":
        from fedmedi.modalities.clinical.dissection import ClinicalDissection

        return ClinicalDissection(subject)


def _seen(study: Study, tasks: Iterable[str]) -> set[str]:
    return {name for task in tasks for name in study.visible_features(task)}
