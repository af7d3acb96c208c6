"""One task's table, real or synthetic."""

from dataclasses import dataclass, replace

import numpy as np

from fedmedi.arrays import Array
from fedmedi.config.feature import Feature
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled
from fedmedi.data.spelling import YES, value_key
from fedmedi.modalities.clinical.units import MEASUREMENTS

_NEVER_ABOVE = {"diastolic": "systolic", "diabetes_years": "age", "hdl": "cholesterol"}


@dataclass(frozen=True)
class Rows:
    features: dict[str, Feature]
    values: Array
    """[rows, features] in the study's units. A category is its position, and NaN is missing."""
    classes: Array
    patients: Array

    @classmethod
    def of(cls, cohort: Cohort, task: str) -> "Rows":
        """The labelled records that have a table, with only what the task may see."""
        study, labels = cohort.study, cohort.labels[task]
        known = labelled(labels) & cohort.has_input(task, "clinical")
        return cls(
            {name: study.features[name] for name in study.visible_features(task)},
            cohort.inputs["clinical"][np.ix_(known, visible_columns(study, task))],
            labels[known, 0].astype(int),
            cohort.patient_of_record[known],
        )

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: Array | slice) -> "Rows":
        return Rows(self.features, self.values[rows], self.classes[rows], self.patients[rows])

    def of_class(self, position: int) -> "Rows":
        return self.take(self.classes == position)

    def sample(self, most: int, random: np.random.Generator) -> "Rows":
        return self.take(random.permutation(len(self))[:most])

    def sample_of_each_class(self, most: int, random: np.random.Generator) -> "Rows":
        order = random.permutation(len(self))
        kept = [order[self.classes[order] == own][:most] for own in np.unique(self.classes)]
        return self.take(np.concatenate(kept))

    def strangers(self, values: Array, classes: Array) -> "Rows":
        """Rows of the same features that belong to none of the patients."""
        return replace(self, values=values, classes=classes, patients=np.full(len(classes), -1))

    def impossible(self) -> Array:
        """For each row: a value that the study rules out, or two that cannot go together."""
        columns = dict(zip(self.features, self.values.T, strict=True))
        found = np.isinf(self.values).any(axis=1) | np.isnan(self.values).all(axis=1)
        for name, feature in self.features.items():
            own, upper = columns[name], _NEVER_ABOVE.get(name, "")
            if feature.values:
                found |= ~np.isnan(own) & ~np.isin(own, np.arange(len(feature.values)))
            elif feature.range:
                found |= (own < feature.range[0]) | (own > feature.range[1])
            elif name in MEASUREMENTS:
                found |= own <= 0
            if upper in columns and feature.unit and feature.unit == self.features[upper].unit:
                found |= own > columns[upper]
        return np.asarray(found | (self._is("sex", {"male", "m"}) & self._is("pregnant", {*YES})))

    def _is(self, name: str, spellings: set[str]) -> Array:
        if name not in self.features:
            return np.zeros(len(self), dtype=bool)
        wanted = [value_key(value) in spellings for value in self.features[name].values]
        return np.isin(self.values[:, list(self.features).index(name)], np.flatnonzero(wanted))


def visible_columns(study: Study, task: str) -> Array:
    return np.isin(sorted(study.features), study.visible_features(task))


def class_tasks(study: Study) -> list[str]:
    """Those in which a record has one class and may have a table."""
    return [
        name
        for name, task in sorted(study.tasks.items())
        if task.kind in ("binary", "multiclass", "ordinal")
        and "clinical" in task.inputs
        and not task.asked_of
    ]
