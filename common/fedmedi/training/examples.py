"""A cohort as the batches that the network takes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from fedmedi.arrays import Array, places_within, starts
from fedmedi.config.presets import Architecture
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.base import ABSENT, Feed, Preparation
from fedmedi.models.network import Input, Network
from fedmedi.saved_model import Description
from fedmedi.statistics import Statistics

INFERENCE_VIEWS = 8
"""A record's prediction is the mean over up to this many days or photographs."""

Keys = dict[str, Array]
"""By modality, the key of each row's input, or `ABSENT`."""


@dataclass(frozen=True)
class Group:
    """Tasks that ask about the same cases and see the same inputs, and so share a forward pass."""

    tasks: list[str]
    asked_of: str | None
    owners: Array
    feeds: dict[str, Feed]
    present: dict[str, Array]
    """By modality, for each case."""
    answerable: Array

    def keys(self, cases: Array, positions: Mapping[str, Array]) -> Keys:
        """A position, from 0 to below 1, chooses among a record's views."""
        keys, owners = {}, self.owners[cases]
        for name, feed in self.feeds.items():
            if name == self.asked_of:
                keys[name] = feed.items[cases]
                continue
            have, keys[name] = self.present[name][cases], np.full(len(cases), ABSENT)
            chosen = (positions[name] * feed.view_counts[owners]).astype(int)
            keys[name][have] = feed.views[(self._first_view[name][owners] + chosen)[have]]
        return keys

    def inputs(
        self, keys: Keys, device: str | torch.device, random: np.random.Generator | None = None
    ) -> dict[str, Input]:
        return {
            name: Input(
                torch.from_numpy(self.feeds[name].fetch(own[have], random)).to(device),
                torch.from_numpy(have).to(device),
            )
            for name, own in keys.items()
            if (have := own != ABSENT).any()
        }

    def evenly_spaced(self, cases: Array) -> tuple[Array, Keys]:
        """How many rows each case gets at inference, and their keys."""
        counts = {
            name: (feed.view_counts[self.owners[cases]] * self.present[name][cases]).clip(
                1, INFERENCE_VIEWS
            )
            for name, feed in self.feeds.items()
            if name != self.asked_of
        }
        rows = np.max([np.ones(len(cases), dtype=int), *counts.values()], axis=0)
        place = places_within(rows)
        positions = {
            n: (place % own.repeat(rows) + 0.5) / own.repeat(rows) for n, own in counts.items()
        }
        return rows, self.keys(cases.repeat(rows), positions)

    @cached_property
    def _first_view(self) -> dict[str, Array]:
        return {name: starts(feed.view_counts) for name, feed in self.feeds.items()}


@dataclass(frozen=True)
class Examples:
    cohort: Cohort
    groups: list[Group]
    labels: dict[str, Array]
    """By task. Unlike the cohort's, they leave out cases whose only input was withheld."""

    @classmethod
    def prepare(
        cls,
        cohort: Cohort,
        statistics: Statistics,
        architecture: Architecture,
        tasks: Iterable[str] = (),
        training: bool = False,
    ) -> "Examples":
        """For these tasks, or else for those that the cohort has labels for."""
        study, alike = cohort.study, dict[str, list[str]]()
        for name in sorted(tasks or cohort.labels):
            task, inputs = study.tasks[name], statistics.inputs[name]
            views = [MODALITIES[own].view(study, name) for own in inputs]
            sight = (
                task.asked_of,
                sorted(task.inputs),
                inputs,
                study.visible_features(name),
                views,
            )
            alike.setdefault(str(sight), []).append(name)
        feeds: dict[tuple[str, object], Feed] = {}

        def feed(name: str, task: str) -> Feed:
            if (key := (name, MODALITIES[name].view(study, task))) not in feeds:
                fitted = statistics.preprocessing[name]
                preparation = Preparation(study, architecture, fitted, training, task)
                feeds[key] = MODALITIES[name].feed(preparation, cohort.inputs[name])
            return feeds[key]

        groups, labels = [], {}
        for first, *others in alike.values():
            inputs = statistics.inputs[first]
            group = Group(
                [first, *others],
                study.tasks[first].asked_of,
                cohort.owners(first),
                {name: feed(name, first) for name in inputs},
                {name: cohort.has_input(first, name) for name in inputs},
                cohort.can_answer(first, inputs),
            )
            groups.append(group)
            for name in cohort.labels.keys() & group.tasks:
                labels[name] = np.where(group.answerable[:, None], cohort.labels[name], np.nan)
        return cls(cohort, groups, labels)

    def of_patients(self, chosen: Array) -> "Examples":
        """Only the patients of this mask keep their labels."""
        labels = {
            task: np.where(chosen[self.cohort.patient_of_case(task), None], own, np.nan)
            for task, own in self.labels.items()
        }
        return replace(self, labels=labels)

    def thinned(self, most: int, random: np.random.Generator) -> "Examples":
        """In each group, at most this many of a patient's cases keep their labels."""
        labels = {task: np.full_like(own, np.nan) for task, own in self.labels.items()}
        for group in self.groups:
            cases = random.permutation(self.labelled_cases(group))
            patients = pd.Series(self.cohort.patient_of_record[group.owners[cases]])
            kept = cases[patients.groupby(patients).cumcount() < most]
            for task in group.tasks:
                labels[task][kept] = self.labels[task][kept]
        return replace(self, labels=labels)

    def labelled_cases(self, group: Group) -> Array:
        return np.flatnonzero(np.any([labelled(self.labels[task]) for task in group.tasks], axis=0))

    def known_labels(self, group: Group, cases: Array, device: str) -> dict[str, Input]:
        """For those of the group's tasks that any of these cases has a label for."""
        found = {}
        for task in group.tasks:
            if (known := labelled(labels := self.labels[task][cases])).any():
                values = torch.tensor(labels[known], dtype=torch.float32, device=device)
                found[task] = Input(values, torch.from_numpy(known).to(device))
        return found

    @property
    def labelled_tasks(self) -> list[str]:
        return [task for task, values in sorted(self.labels.items()) if labelled(values).any()]


def group_of(description: Description, cohort: Cohort, task: str) -> Group:
    """A saved model's inputs for one task."""
    return Examples.prepare(cohort, description, description.architecture, [task]).groups[0]


def head_outputs(network: Network, examples: Examples) -> dict[str, Array]:
    """Each task's [cases, outputs] before its readout. With labels, only labelled cases run."""
    outputs = {}
    for group in examples.groups:
        cases = (
            examples.labelled_cases(group) if examples.labels else np.flatnonzero(group.answerable)
        )
        for task, own in group_outputs(network, group, cases).items():
            outputs[task] = np.full((len(group.owners), own.shape[1]), np.nan, dtype=np.float32)
            outputs[task][cases] = own
    return outputs


@torch.inference_mode()
def group_outputs(network: Network, group: Group, cases: Array) -> dict[str, Array]:
    """For these cases, which all have an input."""
    network.eval()
    device = next(network.parameters()).device
    outputs = {
        task: np.empty((len(cases), network.head_of[task].out_features), dtype=np.float32)
        for task in group.tasks
    }
    size = min(network.encoder_of[name].inference_rows for name in group.feeds)
    for batch in _runs(np.arange(len(cases)), size):
        rows, keys = group.evenly_spaced(cases[batch])
        found: dict[str, list[torch.Tensor]] = {task: [] for task in group.tasks}
        for run in _runs(np.arange(rows.sum()), size):
            inputs = group.inputs({name: own[run] for name, own in keys.items()}, device)
            representation = network(inputs, group.tasks[0]).representation
            for task, parts in found.items():
                parts.append(network.outputs(task, representation, inputs))
        for task, parts in found.items():
            each = torch.cat(parts).cpu().numpy()
            outputs[task][batch] = np.add.reduceat(each, starts(rows)) / rows[:, None]
    return outputs


def _runs(values: Array, size: int) -> Iterator[Array]:
    return (values[start : start + size] for start in range(0, len(values), size))
