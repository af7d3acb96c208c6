"""Each model beside the federated one, on the cases that both can answer."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.assessment import MIN_PATIENTS
from fedmedi.data.labels import labelled
from fedmedi.data.tables import Header, read_table
from fedmedi.evaluation import Scored
from fedmedi.importers.collection import CREDITS_FILE, Collection
from fedmedi_study.protocol.figures import Figures
from fedmedi_study.protocol.jobs import Job
from fedmedi_study.protocol.material import Material, Outputs, Source, read_material
from fedmedi_study.protocol.networks import SiteAlone
from fedmedi_study.protocol.plan import FEDERATED, NO_INPUT, WITHOUT_FUSION, Plan


@dataclass(frozen=True)
class Scope:
    task: str
    part: str
    dataset: str = ""
    """Of a folder with several, whose ids start with their names."""

    def includes(self, ids: "pd.Series[str]") -> Array:
        return ids.str.startswith(self.dataset and f"{self.dataset}-").to_numpy()

    def __str__(self) -> str:
        return f"{self.task}, {self.part} patients" + (self.dataset and f" of {self.dataset}")


@dataclass(frozen=True)
class Model:
    title: str
    seeds: Sequence[Sequence[Job]]
    """For each seed, the jobs whose outputs are averaged. With none, it has the prior."""
    site: str = ""


@dataclass(frozen=True)
class Entry:
    model: Model
    figures: Figures
    federated: Figures | None
    """The federated model's on the same cases, if those are not all of its own."""
    at_home: tuple[Figures, Figures] | None
    """A site's and the federated model's, on the patients that would have been at that site."""


def analyse(
    pool: Executor, material: Material, plan: Plan, jobs: Sequence[Job], folder: Path
) -> dict[Scope, list[Entry]]:
    """In each scope the federated model comes first."""
    running = {}
    for scope in _scopes(material, folder):
        models = list(_models(plan, jobs, scope.task))
        running[scope] = [
            pool.submit(_entry, material.source, scope, own, models[0]) for own in models
        ]
    found = {scope: [own.result() for own in futures] for scope, futures in running.items()}
    return {scope: list(filter(None, own)) for scope, own in found.items() if own[0]}


def _scopes(material: Material, folder: Path) -> Iterator[Scope]:
    datasets = Collection.open(folder, "").credits if (folder / CREDITS_FILE).exists() else {}
    for task in material.study.tasks:
        yield Scope(task, "test")
        ids = material.case_ids("test", task)
        each = [Scope(task, "test", own) for own in datasets]
        if len(held := [own for own in each if own.includes(ids).any()]) > 1:
            yield from held
        if (external := material.held_out.get("external")) and task in external.labels:
            yield Scope(task, "external")


def _models(plan: Plan, jobs: Sequence[Job], task: str) -> Iterator[Model]:
    of_arm = {arm.name: [own for own in jobs if own.arm.name == arm.name] for arm in plan.arms}
    encoders = [of_arm[arm.name] for arm in plan.encoders if task in arm.tasks]
    for arm in plan.arms:
        if task in arm.tasks:
            site = arm.site if isinstance(arm, SiteAlone) else ""
            yield Model(arm.title, [[own] for own in of_arm[arm.name]], site)
        if len(encoders) > 1 and arm is plan.encoders[-1]:
            yield Model(WITHOUT_FUSION, list(zip(*encoders, strict=True)))
    yield Model(NO_INPUT, [[] for _ in of_arm[plan.arms[0].name]])


def _entry(source: Source, scope: Scope, model: Model, federated: Model) -> Entry | None:
    material = read_material(source)
    theirs = _scored(material, scope, federated)
    ours = theirs if model.title == FEDERATED else _scored(material, scope, model)
    ids = material.case_ids(scope.part, scope.task)
    all_theirs = scope.includes(ids) & _answered(theirs)
    if not (shared := all_theirs & _answered(ours)).any():
        return None

    def figures(seeds: list[Scored], cases: Array) -> Figures:
        return Figures.of([own.take(cases) for own in seeds])

    home = shared & (ids.map(_homes(source)) == model.site).to_numpy()
    is_home = scope == Scope(scope.task, "test") and ids[home].nunique() >= MIN_PATIENTS
    return Entry(
        model,
        figures(ours, shared),
        None if (shared == all_theirs).all() else figures(theirs, shared),
        (figures(ours, home), figures(theirs, home)) if is_home else None,
    )


def _scored(material: Material, scope: Scope, model: Model) -> list[Scored]:
    found, width = [], len(material.priors[scope.task].intercept)
    for jobs in model.seeds:
        parts, outputs = [own.outcome().outputs for own in jobs], Outputs()
        for key in (("validation", scope.task), (scope.part, scope.task)):
            zeros = np.zeros((len(material.case_ids(*key)), width))
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                each = [own.get(key, zeros * np.nan) for own in parts]
                outputs[key] = np.nanmean(each or [zeros], axis=0)
        found.append(material.scored(outputs, scope.part, scope.task))
    return found


def _answered(seeds: list[Scored]) -> Array:
    return np.asarray(np.all([labelled(own.scores) for own in seeds], axis=0))


@lru_cache(maxsize=1)
def _homes(source: Source) -> Mapping[str, str]:
    table = read_table(source.split / "assignment.csv", Header.naming("patient_id", "Restore it."))
    return dict(zip(table.cells["patient_id"], table.cells["site"], strict=True))
