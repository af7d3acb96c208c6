"""The cases of a folder: who they are, how they stand, and each one opened up."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from torch import Tensor

from fedmedi.arrays import Array, places_within
from fedmedi.data.cohort import Cohort
from fedmedi.errors import InputError, listing, nearest
from fedmedi.explanations.background import LEAST_PATIENTS, embedded_background
from fedmedi.explanations.case import Case
from fedmedi.explanations.outcomes import Outcome, Outcomes
from fedmedi.modalities import ITEMISED, MODALITIES
from fedmedi.modalities.base import ABSENT, Preparation
from fedmedi.modalities.clinical.variables import Variable, variables
from fedmedi.modalities.dissection import Subject
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.training.examples import Group, group_of, group_outputs

logger = logging.getLogger(__name__)

_MAX_COMPARED_NAMES = 20_000


@dataclass(frozen=True)
class Place:
    record: int
    item: int = 0
    """Among the record's own photographs or CGM steps."""


@dataclass(frozen=True)
class Standings:
    """For each record that a task can answer, its case of most concern; those of most first."""

    records: Array
    items: Array
    scores: Array
    flagged: Array | None
    """For a binary task."""


class Cases:
    def __init__(
        self,
        description: Description,
        network: Network,
        task: str,
        cohort: Cohort,
        background: Cohort | None,
    ) -> None:
        self.description, self.network, self.task = description, network.eval(), task
        self.cohort, self._given_background = cohort, background
        self.asked_of = cohort.study.tasks[task].asked_of
        self.outcomes = Outcomes(task, cohort.study.tasks[task], description.readouts[task])
        self.background = cache(self._background)
        self.variables: dict[str, Variable] = {}
        if "clinical" in description.inputs[task]:
            fitted = description.preprocessing["clinical"]
            self.variables = variables(cohort.study, fitted, cohort.site, task)

    def find(self, patient: object, record: object = None, item: object = None) -> Place:
        """By default the latest record that has an input, and its case of most concern."""
        ids, source = self.cohort.ids, self.cohort.report.file
        rows = np.flatnonzero(ids["patient_id"] == str(patient).strip())
        if not len(rows):
            hint = _nearest_ids(str(patient), ids["patient_id"])
            raise InputError(f"{source}: has no patient {str(patient)!r}.{hint}")
        if record is not None:
            own = ids["record_id"].iloc[rows] if "record_id" in ids else pd.Series(dtype="str")
            rows = own.index[own == str(record)].to_numpy()
            if not len(rows):
                raise InputError(
                    f"{source}: patient {patient!r} has no record {str(record)!r}. "
                    f"The records are: {listing(own) or 'not named'}."
                )
        latest_first = rows[np.argsort(np.nan_to_num(self.cohort.moments[rows]), kind="stable")][
            ::-1
        ]
        for row in latest_first.tolist():
            if place := self.current(row) if item is None else self._named(row, str(item)):
                return place
        if item is not None:
            names = [name for row in latest_first for name in self.item_names(row)[::-1]]
            raise InputError(
                f"{source}: patient {patient!r} has no usable item {str(item)!r} for task "
                f"{self.task!r}. There are: {listing(names, 5) or 'none'}."
            )
        wanted = self.asked_of or " or ".join(self.description.inputs[self.task])
        raise InputError(
            f"{source}: patient {patient!r} has no usable {wanted} data, so task {self.task!r} "
            "has no prediction to explain. Choose another patient or task."
        )

    def current(self, record: int) -> Place | None:
        own = self.standings(np.array([record]))
        return Place(record, int(own.items[0])) if len(own.items) else None

    def at(self, record: int, item: int | None) -> Place | None:
        """That case, if it has a prediction."""
        if item is None:
            return self.current(record)
        return Place(record, item) if item in np.flatnonzero(self._usable(record)) else None

    def answerable(self, cohort: Cohort) -> Array:
        """For each case."""
        return cohort.can_answer(self.task, self.description.inputs[self.task])

    def current_cases(self, cohort: Cohort) -> Array:
        """For each case, whether it has an input and tells how the patient is now."""
        answerable = self.answerable(cohort)
        if self.asked_of:
            return answerable & ITEMISED[self.asked_of].current_items(cohort.inputs[self.asked_of])
        return answerable

    def standings(self, records: Array) -> Standings:
        cohort = self.cohort.take(records)
        cases = np.flatnonzero(self.current_cases(cohort))
        scores = self._scores(group_of(self.description, cohort, self.task), cases)
        order = np.argsort(-self.outcomes.concern(scores), kind="stable")
        owners = cohort.owners(self.task)[cases]
        firsts = order[np.sort(np.unique(owners[order], return_index=True)[1])]
        items = places_within(cohort.case_counts(self.task))[cases[firsts]]
        is_binary = self.outcomes.task.kind == "binary"
        flagged = scores[firsts, 0] >= self.outcomes.all[0].boundary if is_binary else None
        return Standings(records[owners[firsts]], items, scores[firsts], flagged)

    def item_names(self, record: int) -> list[str]:
        if not self.asked_of:
            return []
        columns = ITEMISED[self.asked_of].item_columns(self.cohort.inputs[self.asked_of][[record]])
        return [str(name) for name in next(iter(columns.values()))]

    def label(self, place: Place) -> Array | None:
        if self.task not in self.cohort.labels:
            return None
        first = self.cohort.case_counts(self.task)[: place.record].sum()
        label: Array = self.cohort.labels[self.task][first + place.item]
        return None if np.isnan(label).any() else label

    def scores(self, place: Place, changes: Mapping[str, float] = {}) -> Array:
        """[1, outputs], by the way that `predict` takes, with some features changed."""
        cohort = self.cohort.take(np.array([place.record]))
        if changes:
            values = cohort.inputs["clinical"].copy()
            for name, value in changes.items():
                values[0, self.variables[name].position] = value
            cohort = replace(cohort, inputs=cohort.inputs | {"clinical": values})
        group = group_of(self.description, cohort, self.task)
        if not group.answerable[place.item]:
            raise InputError("The model needs at least one value. Fill one in.")
        return self._scores(group, np.array([place.item]))

    def open(
        self, place: Place, outcome: Outcome | None = None, noise: np.random.Generator | None = None
    ) -> Case:
        description, cohort = self.description, self.cohort.take(np.array([place.record]))
        group, case = group_of(description, cohort, self.task), np.array([place.item])
        scores, device = self._scores(group, case), next(self.network.parameters()).device
        dissections, view_of_row = {}, {}
        for name, keys in sorted(group.evenly_spaced(case)[1].items()):
            if keys[0] != ABSENT:
                views, view_of_row[name] = np.unique(keys, return_inverse=True)
                fitted = description.preprocessing[name]
                subject = Subject(
                    Preparation(cohort.study, description.architecture, fitted, False, self.task),
                    cohort.site,
                    self.network.encoder_of[name],
                    self.task,
                    cohort.inputs[name][0],
                    views,
                    group.inputs({name: views}, device)[name].values,
                    self.background(name),
                    noise,
                )
                dissections[name] = MODALITIES[name].dissect(subject)
        outcome = outcome or self.outcomes.main(scores)
        prediction = outcome.of_case(scores)
        readout = self.outcomes.readout
        return Case(self.network, self.task, readout, outcome, prediction, dissections, view_of_row)

    def background_size(self, modality: str) -> int:
        found = self.background(modality)
        return 0 if found is None else len(found)

    def _background(self, modality: str) -> Tensor | None:
        cohort, least = self._given_background, 1
        if cohort is None:
            cohort, least = self.cohort, LEAST_PATIENTS
        eligible = cohort.has_input(self.task, modality) & cohort.can_answer(self.task, [modality])
        patients = cohort.patients_in(np.unique(cohort.owners(self.task)[eligible]))
        if patients < least or not MODALITIES[modality].background_cases:
            return None
        if patients < LEAST_PATIENTS:
            logger.warning("The background has %s data of only %d patients.", modality, patients)
        return embedded_background(
            self.description, self.network, cohort, self.task, modality, eligible
        )

    def _scores(self, group: Group, cases: Array) -> Array:
        return self.outcomes.readout.scores(group_outputs(self.network, group, cases)[self.task])

    def _usable(self, record: int) -> Array:
        return self.answerable(self.cohort.take(np.array([record])))

    def _named(self, record: int, item: str) -> Place | None:
        usable = self._usable(record)
        for position, name in enumerate(self.item_names(record)):
            if usable[position] and name.replace("T", " ") == item.replace("T", " "):
                return Place(record, position)
        return None


def _nearest_ids(wanted: str, ids: "pd.Series[str]") -> str:
    """Among many ids, only those that sort near it or contain it are compared."""
    known = ids.drop_duplicates().sort_values(ignore_index=True)
    holding = known[known.str.contains(wanted.strip(), case=False, regex=False)]
    holding = holding.iloc[np.argsort(holding.str.len(), kind="stable")[:3]]
    if len(holding):
        return f" Did you mean {' or '.join(map(repr, holding))}?"
    start = max(0, int(known.searchsorted(wanted)) - _MAX_COMPARED_NAMES // 2)
    close = nearest(wanted, known.iloc[start : start + _MAX_COMPARED_NAMES])
    return close or f" Its patients include {listing(known.head(3))}."
