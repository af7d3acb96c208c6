"""A site folder, read and checked against a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.config.study import Study
from fedmedi.data.columns import Columns
from fedmedi.data.labels import describe_labels, labelled, read_labels
from fedmedi.data.report import ReadReport
from fedmedi.data.tables import find_table, from_frame, read_table
from fedmedi.errors import InputError, listing
from fedmedi.modalities import MODALITIES

Source = Path | pd.DataFrame


@dataclass(frozen=True)
class Cohort:
    ids: pd.DataFrame
    inputs: dict[str, Array]
    """By modality, in the study's units, with one entry for each row of `ids`."""
    labels: dict[str, Array]
    """By task. A row with nothing that the task may see counts as unlabelled."""
    report: ReadReport
    """Describes the source as it was read, also after `take`."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Array) -> "Cohort":
        return Cohort(
            self.ids.iloc[rows].reset_index(drop=True),
            {name: values[rows] for name, values in self.inputs.items()},
            {name: values[rows] for name, values in self.labels.items()},
            self.report,
        )

    def has_label(self) -> Array:
        return np.asarray(np.any([labelled(values) for values in self.labels.values()], axis=0))

    def has_inputs(self, study: Study, task: str) -> Array:
        present = [
            MODALITIES[name].present(study, task, self.inputs[name])
            for name in study.tasks[task].inputs
        ]
        return np.asarray(np.any(present, axis=0))


def open_columns(source: Source, study: Study | None) -> Columns:
    if isinstance(source, pd.DataFrame):
        return Columns(from_frame(source, "DataFrame"), SiteSettings())
    path = find_table(source, "patients")
    site = SiteSettings.read(source, study)
    advice = 'Add it, or give your name for it in site.toml: patient_id = "..." under [columns].'
    return Columns(read_table(path, site.columns.get("patient_id", "patient_id"), advice), site)


def read_cohort(
    study: Study,
    source: Source,
    labels: Literal["required", "any", "ignored"] = "required",
    only_task: str | None = None,
) -> Cohort:
    """Read what the study's tasks need. With "any", tasks that have no label column are skipped."""
    columns = open_columns(source, study)
    tasks = [only_task] if only_task else list(study.tasks)
    if labels == "any":
        tasks = [name for name in tasks if columns.find(study.tasks[name].label)] or tasks
    ids = columns.ids()
    inputs = {name: MODALITIES[name].read(study, tasks, columns) for name in study.modalities}
    cohort = Cohort(ids, inputs, {}, columns.report)
    for name in tasks:
        task = study.tasks[name]
        no_inputs = ~cohort.has_inputs(study, name)
        if labels != "ignored":
            values = read_labels(task, columns, columns.require(task.label))
            cohort.report.tasks[name] = describe_labels(task, values)
            no_inputs &= labelled(values)
            cohort.labels[name] = np.where(no_inputs[:, None], np.nan, values)
        cohort.report.drop(f"rows with no input for task '{name}'", int(no_inputs.sum()))
    if labels != "ignored" and not cohort.has_label().any():
        wanted = listing(repr(study.tasks[name].label) for name in tasks)
        raise InputError(
            f"{cohort.report.file}: no row has both an input and a label. Fill in {wanted}."
        )
    cohort.report.patients = ids["patient_id"].nunique()
    cohort.report.unused_columns = columns.unused()
    return cohort
