"""The columns of `patients.csv`. Values are [rows, features], with features sorted by name."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.columns import Columns
from fedmedi.data.labels import category_text
from fedmedi.modalities.clinical import scaling
from fedmedi.modalities.clinical.reader import read_feature

if TYPE_CHECKING:
    from fedmedi.models.encoder import Encoder


class Clinical:
    def read(self, study: Study, tasks: Sequence[str], columns: Columns) -> Array:
        needed = _seen(study, tasks)
        values = np.full((len(columns), len(study.features)), np.nan, order="F")
        for position, name in enumerate(sorted(study.features)):
            if name in needed:
                values[:, position] = read_feature(name, study.features[name], columns)
                columns.report.missing[name] = int(np.isnan(values[:, position]).sum())
        return values

    def present(self, study: Study, task: str, values: Array) -> Array:
        visible = np.isin(sorted(study.features), study.visible_features(task))
        return np.asarray((~np.isnan(values) & visible).any(axis=1))

    def cells(self, study: Study, values: Array) -> dict[str, Array]:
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

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        method = study.architecture.clinical.scaling
        return {
            name: scaling.fit(study.features[name], counts, method).model_dump(mode="json")
            for name, counts in totals.items()
        }

    def prepare(self, study: Study, fitted: JsonValue, values: Array) -> Array:
        scales = scaling.SCALES.validate_python(fitted)
        prepared = np.full(values.shape, np.nan, dtype=np.float32)
        for position, name in enumerate(sorted(study.features)):
            if name in scales:
                prepared[:, position] = scales[name].apply(values[:, position])
        return prepared

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        from fedmedi.modalities.clinical.encoder import ClinicalEncoder

        return ClinicalEncoder(study, architecture.clinical)


def _seen(study: Study, tasks: Iterable[str]) -> set[str]:
    return {name for task in tasks for name in study.visible_features(task)}
