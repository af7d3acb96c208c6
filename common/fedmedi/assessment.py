"""A model's test: metrics, curves and subgroups, all from sums that sites can add."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from fedmedi.arrays import Array, Blocks
from fedmedi.config.study import Study
from fedmedi.data.labels import labelled
from fedmedi.evaluation import RESAMPLES, Estimate, Scored, estimates
from fedmedi.secure_sum.messages import BREAKDOWN
from fedmedi.subgroups import Breakdown, breakdowns
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, TaskKind
from fedmedi.training.examples import Examples

SUBGROUP_RESAMPLES = 79
"""The second lowest and second highest of 79 draws bound 95%."""
MIN_PATIENTS = 20
"""Fewer get no curve and no figures of their own."""
MIN_HIDDEN = 5

Points = list[tuple[float, float]]


class Curves(BaseModel):
    auc: float
    roc: Points
    calibration: Points
    """The mean predicted risk and the observed share, for groups of equal size."""


class Subgroup(BaseModel):
    feature: str
    group: str
    patients: int | None = None
    metrics: dict[str, Estimate] = {}


class Assessment(BaseModel):
    patients: int
    metrics: dict[str, Estimate]
    curves: dict[str, Curves]
    subgroups: list[Subgroup]


def tally_sizes(study: Study) -> dict[str, int]:
    """For everyone, or for each group in turn: the patients, the evidence, then its resamples."""
    sizes = {}
    for task, kind in task_kinds(study).items():
        sizes[task] = 1 + kind.evidence_size * (1 + RESAMPLES)
        for own in breakdowns(study):
            each = 1 + kind.evidence_size * (1 + SUBGROUP_RESAMPLES)
            sizes[task + BREAKDOWN + own.feature] = each * len(own.groups)
    return sizes


def scored_records(examples: Examples) -> dict[str, Array]:
    """For each block of `tally` that is not empty, the record of each case in it."""
    records, cohort = {}, examples.cohort
    groups = {own.feature: own.of(cohort) for own in breakdowns(cohort.study)}
    for task in examples.labelled_tasks:
        records[task] = owners = cohort.owners(task)[labelled(examples.labels[task])]
        for feature, group_of in groups.items():
            if len(known := owners[group_of[owners] >= 0]):
                records[task + BREAKDOWN + feature] = known
    return records


def tally(examples: Examples, scored: Mapping[str, Scored], seed: int) -> Blocks:
    blocks, records = {}, scored_records(examples)
    # Shared draws would tie one patient's cells in different blocks together.
    seeds = itertools.count(seed)
    for task, own in scored.items():
        blocks[task] = _tally(own, next(seeds), RESAMPLES)
        for breakdown in breakdowns(examples.cohort.study):
            if (block := task + BREAKDOWN + breakdown.feature) in records:
                group_of = breakdown.of(examples.cohort)[records[task]]
                parts = (own.take(group_of == group) for group in range(len(breakdown.groups)))
                blocks[block] = np.concatenate(
                    [_tally(p, next(seeds), SUBGROUP_RESAMPLES) for p in parts]
                )
    return blocks


def assess(
    study: Study, readouts: Mapping[str, Readout], totals: Blocks, scored: Mapping[str, Scored] = {}
) -> dict[str, Assessment]:
    """Where one party holds all the patients, `scored` gives a task's figures without bins."""
    found = {}
    for task, kind in task_kinds(study).items():
        if task not in totals:
            continue
        patients, sums, resampled = _untally(totals[task], kind)
        subgroups = []
        for own in breakdowns(study):
            if (block := totals.get(task + BREAKDOWN + own.feature)) is not None:
                subgroups += _subgroups(own, block, kind, readouts[task])
        if scored:
            sums, metrics = scored[task].sums(exact=True), scored[task].estimates(study.seed)
        else:
            metrics = estimates(kind, readouts[task], sums, resampled, patients)
        found[task] = Assessment(
            patients=patients,
            metrics=metrics,
            curves={
                name: Curves(auc=table.auc(), roc=table.roc(), calibration=table.calibration())
                for name, table in kind.score_tables(sums).items()
                if table.has_both_classes and patients >= MIN_PATIENTS
            },
            subgroups=subgroups,
        )
    return found


def shown_groups(sizes: Sequence[int]) -> list[bool]:
    """The total less the shown groups is known, so it must not stand for a handful of patients."""
    shown = [size >= MIN_PATIENTS for size in sizes]
    hidden = sum(size for size in sizes if size < MIN_PATIENTS)
    if 0 < hidden < MIN_HIDDEN and any(shown):
        shown[sizes.index(min(size for size in sizes if size >= MIN_PATIENTS))] = False
    return shown


def _subgroups(own: Breakdown, block: Array, kind: TaskKind, readout: Readout) -> list[Subgroup]:
    parts = [_untally(part, kind) for part in np.split(block, len(own.groups))]
    groups = [Subgroup(feature=own.feature, group=name) for name in own.groups]
    shown = shown_groups([patients for patients, *_ in parts])
    for group, (patients, sums, resampled) in itertools.compress(
        zip(groups, parts, strict=True), shown
    ):
        group.patients = patients
        group.metrics = estimates(kind, readout, sums, resampled, patients)
    return groups


def _tally(own: Scored, seed: int, resamples: int) -> Array:
    patients = len(np.unique(own.patients))
    return np.concatenate([[patients], own.sums(), *own.resampled_sums(seed, resamples)])


def _untally(flat: Array, kind: TaskKind) -> tuple[int, Array, Array]:
    sums = flat[1:].reshape(-1, kind.evidence_size)
    return round(flat[0]), sums[0], sums[1:]
