"""The groups by sex and age for which a model's test figures are given apart."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort

FEATURES = ("sex", "gender", "age", "age_band")
AGE_EDGES = (45.0, 65.0)
MAX_GROUPS = 13


@dataclass(frozen=True)
class Breakdown:
    feature: str
    groups: tuple[str, ...]
    edges: tuple[float, ...] = ()

    def of(self, cohort: Cohort) -> Array:
        """Each record's group, or -1."""
        values = cohort.inputs["clinical"][:, sorted(cohort.study.features).index(self.feature)]
        groups = np.digitize(values, self.edges) if self.edges else values
        return np.where(np.isnan(values), -1, groups).astype(int)


def breakdowns(study: Study) -> list[Breakdown]:
    """A column that no task sees is never read, so it cannot serve."""
    found = []
    for name in sorted({own for task in study.tasks for own in study.visible_features(task)}):
        feature = study.features[name]
        if name.lower() not in FEATURES or len(feature.values) > MAX_GROUPS:
            continue
        if feature.kind == "category":
            found.append(Breakdown(name, feature.values))
        elif name.lower() == "age" and (feature.unit or "years").lower().startswith("y"):
            found.append(_bands(name, AGE_EDGES))
        elif feature.range:
            low, high = np.linspace(*feature.range, 4)[1:3].round(1)
            found.append(_bands(name, (float(low), float(high))))
    return found


def _bands(feature: str, edges: tuple[float, ...]) -> Breakdown:
    between = (f"{low:g} to under {high:g}" for low, high in pairwise(edges))
    return Breakdown(feature, (f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"), edges)
