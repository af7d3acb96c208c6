"""A site folder, read and checked against a study."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, in_runs, starts
from fedmedi.config.site import SiteSettings
from fedmedi.config.study import INDEX_TIME, Study
from fedmedi.data.folder import SiteFolder, Source
from fedmedi.data.labels import describe_labels, label_cells, labelled, read_labels
from fedmedi.data.output import write_table
from fedmedi.data.report import ReadReport
from fedmedi.data.spelling import value_key
from fedmedi.data.tables import find_table
from fedmedi.data.times import as_text
from fedmedi.errors import FedMediError, InputError, listing
from fedmedi.modalities import ITEMISED, LABELLING, MODALITIES


@dataclass(frozen=True)
class Cohort:
    """A task's *cases* are the records, or the items of one modality, record after record."""

    study: Study
    ids: pd.DataFrame
    moments: Array
    inputs: dict[str, Array]
    """By modality, in the study's units, with one entry for each row of `ids`."""
    labels: dict[str, Array]
    """By task, for each case. A case with nothing that the task may see counts as unlabelled."""
    report: ReadReport
    """Describes the source as it was read, also after `take`."""
    site: SiteSettings
    homes: Array
    """Each record's value in the column that the study splits by, or ""."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Array) -> "Cohort":
        def cases(task: str) -> Array:
            counts = self.case_counts(task)
            return in_runs(starts(counts)[rows], counts[rows])

        return replace(
            self,
            ids=self.ids.iloc[rows].reset_index(drop=True),
            moments=self.moments[rows],
            homes=self.homes[rows],
            inputs={name: values[rows] for name, values in self.inputs.items()},
            labels={task: values[cases(task)] for task, values in self.labels.items()},
        )

    @classmethod
    def joined(cls, parts: Sequence["Cohort"]) -> "Cohort":
        """End to end. The parts are of one study, and share no patient."""
        first = parts[0]
        return replace(
            first,
            ids=pd.concat([own.ids for own in parts], ignore_index=True),
            moments=np.concatenate([own.moments for own in parts]),
            homes=np.concatenate([own.homes for own in parts]),
            inputs={n: np.concatenate([own.inputs[n] for own in parts]) for n in first.inputs},
            labels={n: np.concatenate([own.labels[n] for own in parts]) for n in first.labels},
        )

    def case_counts(self, task: str) -> Array:
        return self._case_counts[self.study.tasks[task].asked_of]

    def owners(self, task: str) -> Array:
        """The record of each case."""
        return np.repeat(np.arange(len(self)), self.case_counts(task))

    @cached_property
    def patient_of_record(self) -> Array:
        """Patients are numbered in order of appearance."""
        return np.asarray(pd.factorize(self.ids["patient_id"])[0])

    @cached_property
    def patient_ids(self) -> "pd.Series[str]":
        """By a patient's number."""
        return self.ids["patient_id"].drop_duplicates(ignore_index=True)

    def patient_of_case(self, task: str) -> Array:
        return np.asarray(self.patient_of_record[self.owners(task)])

    def take_patients(self, chosen: Array) -> "Cohort":
        """`chosen` is a mask of patients."""
        return self.take(np.flatnonzero(chosen[self.patient_of_record]))

    def patients_in(self, records: Array) -> int:
        """How many people these rows, or this mask of rows, are about."""
        return int(self.ids["patient_id"].iloc[records].nunique())

    def has_label(self) -> Array:
        """For each record, in any task."""
        found = np.zeros(len(self), dtype=bool)
        for task, values in self.labels.items():
            found[self.owners(task)[labelled(values)]] = True
        return found

    def has_label_in(self, task: str) -> Array:
        """For each patient."""
        found = np.zeros(len(self.patient_ids), dtype=bool)
        found[self.patient_of_case(task)[labelled(self.labels[task])]] = True
        return found

    def has_input(self, task: str, modality: str) -> Array:
        """For each case."""
        values = self.inputs[modality]
        if modality == self.study.tasks[task].asked_of:
            return ITEMISED[modality].usable_items(values)
        return MODALITIES[modality].present(self.study, task, values).repeat(self.case_counts(task))

    def can_answer(self, task: str, modalities: Iterable[str]) -> Array:
        """For each case. An item needs itself, and a record any of these modalities."""
        own = self.study.tasks[task].asked_of
        present = [self.has_input(task, name) for name in ([own] if own else modalities)]
        return np.asarray(np.any(present, axis=0))

    def warm(self) -> None:
        """Do the slow work that can be cached, before any deadline runs."""
        for name, values in self.inputs.items():
            MODALITIES[name].warm(self.study, values)

    def write(self, out: Path) -> None:
        """A site folder with the checked values. It needs no site.toml, and has no other data."""
        study, cells = self.study, dict[str, Array]()
        if not np.isnan(self.moments).all():
            cells[INDEX_TIME] = as_text(self.moments)
        by_owner: dict[str | None, dict[str, Array]] = {}
        for name, values in self.labels.items():
            by_owner.setdefault(study.tasks[name].labelled_by, {})[name] = values
        cells |= label_cells(study, by_owner.pop(None, {}))
        for name, values in self.inputs.items():
            cells = MODALITIES[name].write(study, self.ids, values, out) | cells
            if name in ITEMISED:
                ITEMISED[name].write_labels(study, self.ids, values, by_owner.get(name, {}), out)
        write_table(pd.concat([self.ids, pd.DataFrame(cells)], axis=1), out / "patients.csv")

    @cached_property
    def _case_counts(self) -> dict[str | None, Array]:
        items: dict[str | None, Array] = {
            n: ITEMISED[n].item_counts(v) for n, v in self.inputs.items() if n in ITEMISED
        }
        return {None: np.ones(len(self), dtype=int), **items}


def read_cohort(
    study: Study,
    source: Source,
    labels: Literal["required", "any", "optional", "ignored"] = "required",
    only_task: str | None = None,
    under_policy: bool = False,
) -> Cohort:
    """Read what the study's tasks need.

    A task that has no labels is skipped with "any", and read without them with "optional".
    """
    folder = SiteFolder(source, study, under_policy)
    tasks = [only_task] if only_task else list(study.tasks)
    if labels == "any":
        tasks = [name for name in tasks if _has_labels(study, name, folder)] or tasks
    modalities: list[str] = sorted({name for task in tasks for name in study.tasks[task].inputs})
    if not any(map(folder.allows, modalities)):
        raise InputError(
            f"{source}: policy.modalities in site.toml allows none of the study's inputs "
            f"({listing(modalities)}). Allow one, or stay out of this study."
        )
    for name in modalities:
        folder.include(name, MODALITIES[name].records(folder))
    if not len(folder.ids):
        wanted = " or ".join(MODALITIES[name].file for name in modalities)
        raise InputError(f"{folder.report.file}: has no {wanted}. Add it, or give another folder.")
    inputs = {name: MODALITIES[name].read(study, tasks, folder) for name in modalities}
    report, homes = folder.report, _homes(study, folder)
    cohort = Cohort(study, folder.ids, folder.moments, inputs, {}, report, folder.site, homes)
    for name in tasks:
        task = study.tasks[name]
        # Each reader skips what the policy bars. One that forgot must stop the site, not leak.
        if any(cohort.has_input(name, own).any() for own in task.inputs if not folder.allows(own)):
            raise FedMediError(f"Task {name!r} was given an input that the policy does not allow.")
        owner = LABELLING.get(task.labelled_by or "")
        is_labelled = labels in ("required", "any") or (
            labels == "optional"
            and not (owner and owner.hides_labels)
            and _has_labels(study, name, folder)
        )
        if is_labelled and owner and task.labelled_by:
            inputs[task.labelled_by] = owner.with_labels_hidden(inputs[task.labelled_by])
        no_inputs = ~cohort.can_answer(name, task.inputs)
        if is_labelled:
            values = _read_labels(name, folder, cohort)
            no_inputs &= labelled(values)
            report.tasks[name] = describe_labels(task, values[~no_inputs])
            cohort.labels[name] = np.where(no_inputs[:, None], np.nan, values)
        report.drop(f"rows with no input for task '{name}'", int(no_inputs.sum()))
    for name in ("labs", "notes", "visits"):
        if name not in study.modalities and folder.path and (file := find_table(folder.path, name)):
            report.skipped[file.name] = f'no task has "{name}" among its inputs'
    report.patients = folder.ids["patient_id"].nunique()
    report.unused_columns = [] if folder.patients is None else folder.patients.unused()
    if labels in ("required", "any") and not cohort.has_label().any():
        report.log()
        wanted = listing(repr(own) for name in tasks if (own := study.tasks[name].label))
        fix = "Add two hours or more of readings under cgm/"
        if "medications" in modalities:
            fix = "List patients who take a candidate drug in medications.csv"
        if study.visits and "visits" in modalities:
            fix = f"List patients with {study.visits.min_visits} months or more in visits.csv"
        fix = f"Fill in {wanted}" if wanted else fix
        if wanted and not any(cohort.can_answer(n, study.tasks[n].inputs).any() for n in tasks):
            fix = f"No row has an input, so check {listing(MODALITIES[n].file for n in modalities)}"
        raise InputError(f"{report.file}: no row has both an input and a label. {fix}.")
    return cohort


def _homes(study: Study, folder: SiteFolder) -> Array:
    homes = np.full(len(folder.ids), "", dtype=object)
    if study.split.by and (table := folder.patients) and (header := table.find(study.split.by)):
        keys = table.table.cells[header].map(value_key)
        homes[: len(table)] = keys.mask(keys.isin(table.missing), "")
    return homes


def _has_labels(study: Study, name: str, folder: SiteFolder) -> bool:
    task = study.tasks[name]
    if task.labelled_by:
        return LABELLING[task.labelled_by].has_labels(study, name, folder)
    return folder.patients is not None and folder.patients.find(task.label) is not None


def _read_labels(name: str, folder: SiteFolder, cohort: Cohort) -> Array:
    task = cohort.study.tasks[name]
    if own := task.labelled_by:
        return LABELLING[own].case_labels(cohort.study, name, folder, cohort.inputs[own])
    return folder.padded(read_labels(task, folder.patients))
