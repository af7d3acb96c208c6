"""A task's cases as one flat table, for classical models."""

import numpy as np
from sklearn.decomposition import PCA

from fedmedi.arrays import Array, starts
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.base import ABSENT
from fedmedi.training.examples import Examples, Group
from fedmedi_study.protocol.material import Material

COMPONENTS = 128
_CASES_AT_ONCE = 1024


def flat_tables(material: Material, task: str, reduced: bool) -> dict[str, Array]:
    """By part, [labelled cases, columns]. With `reduced`, embeddings become their components."""
    fitted, study = material.statistics(), material.study
    cohorts = {"train": material.training} | material.held_out
    groups = {
        part: Examples.prepare(own, fitted, study.architecture, [task]).groups[0]
        for part, own in cohorts.items()
        if task in own.labels
    }
    columns: dict[str, list[Array]] = {part: [] for part in groups}
    for name in fitted.inputs[task]:
        blocks = {part: _summaries(cohorts[part], own, name) for part, own in groups.items()}
        change = (
            _components(blocks["train"][1]) if reduced and MODALITIES[name].is_embedding else None
        )
        width = change.n_components if change else blocks["train"][1].shape[1]
        for part, (present, values) in blocks.items():
            columns[part].append(block := np.full((len(present), width), np.nan, np.float32))
            if present.any():
                block[present] = change.transform(values) if change else values
    return {part: np.hstack(own) for part, own in columns.items()}


def _summaries(cohort: Cohort, group: Group, name: str) -> tuple[Array, Array]:
    """Which labelled cases have this input, and for those the mean over a record's views."""
    [task] = group.tasks
    cases = np.flatnonzero(labelled(cohort.labels[task]))
    present, means = group.present[name][cases], []
    for start in range(0, present.sum(), _CASES_AT_ONCE):
        rows, keys = group.evenly_spaced(cases[present][start : start + _CASES_AT_ONCE])
        assert (keys[name] != ABSENT).all()
        each = MODALITIES[name].summary(
            cohort.study, task, group.feeds[name].fetch(keys[name], None)
        )
        means.append(
            np.add.reduceat(each.astype(np.float32), starts(rows)) / rows[:, None].astype("f4")
        )
    return present, np.concatenate(means) if means else np.empty((0, 0))


def _components(values: Array) -> PCA:
    return PCA(min(COMPONENTS, *values.shape), random_state=0).fit(values)
