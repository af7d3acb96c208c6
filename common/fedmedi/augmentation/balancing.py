"""A site's rarer classes, filled up with synthetic rows that passed the gate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fedmedi.arrays import Array
from fedmedi.augmentation.copies import copies
from fedmedi.augmentation.gate import TEST_ROWS, Verdict, judge
from fedmedi.augmentation.generator import Generator
from fedmedi.augmentation.rows import Rows, class_tasks, visible_columns
from fedmedi.config.augmentation import Augmentation
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import classes, labelled
from fedmedi.errors import listing
from fedmedi.modalities import MODALITIES
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout

MIN_CLASS_PATIENTS = 100
_TOP_UPS = 3


class Quality(BaseModel):
    task: str
    real: dict[str, int]
    """Rows by class."""
    added: dict[str, int] = {}
    obstacle: str = ""
    """Why no rows were added."""
    verdict: Verdict | None = None
    losses: list[float] = []
    copies_removed: int = 0

    def __str__(self) -> str:
        added = listing(f"{count:,} synthetic rows of class {n}" for n, count in self.added.items())
        return f"Task {self.task!r} " + (
            f"trains without synthetic rows: {self.obstacle}" if self.obstacle else f"gets {added}"
        )


@dataclass(frozen=True)
class Batch:
    quality: Quality
    real: Rows
    drawn: Rows
    """As the gate saw them."""
    accepted: Rows


def balance(cohort: Cohort, task: str, settings: Augmentation, seed: int) -> Batch:
    """`cohort` holds training patients only."""
    real, names = Rows.of(cohort, task), classes(cohort.study.tasks[task])
    counts, none = np.bincount(real.classes, minlength=len(names)), real.take(slice(0))
    quality = Quality(task=task, real=dict(zip(names, counts.tolist(), strict=True)))
    wanted = {
        position: int(counts.max() - count)
        for position, count in enumerate(counts)
        if count < counts.max()
        and len(np.unique(real.of_class(position).patients)) >= MIN_CLASS_PATIENTS
    }
    if not wanted:
        quality.obstacle = f"no rarer class has {MIN_CLASS_PATIENTS} patients to learn from"
        if counts.min() == counts.max() > 0:
            quality.obstacle = "its classes are balanced already"
        return Batch(quality, real, none, none)
    generator, random = Generator.fit(real, settings, seed), np.random.default_rng([seed, 1])
    drawn = _joined(none, [generator.draw(own, 2 * TEST_ROWS, random) for own in wanted])
    quality.losses, quality.verdict = generator.losses, judge(generator.rows, drawn, random)
    objections = list(quality.verdict.objections.values())
    if len(quality.verdict.classes) < len(wanted):
        objections.append("every row of a class is impossible")
    if objections:
        quality.obstacle = f"the gate rejected them, since {' and '.join(objections)}"
        return Batch(quality, real, drawn, none)
    parts = []
    for position, count in wanted.items():
        own, removed = _fresh_rows(generator, position, count, random)
        quality.added[names[position]] = len(own)
        quality.copies_removed += removed
        parts.append(own)
    return Batch(quality, real, drawn, _joined(none, parts))


def balance_all(cohort: Cohort, seed: int) -> dict[str, Batch]:
    """For each task that has labelled tables here."""
    study, found = cohort.study, {}
    for place, task in enumerate(class_tasks(study)):
        known = labelled(cohort.labels[task])
        held = {own for own in study.tasks[task].inputs if cohort.has_input(task, own)[known].any()}
        if held == {"clinical"}:
            found[task] = balance(cohort, task, study.augmentation or Augmentation(), seed + place)
        elif "clinical" in held:
            # The model would learn that having a table alone means a rare class.
            why = f"its patients also have {listing(sorted(held - {'clinical'}))}"
            real = Rows.of(cohort, task)
            none = real.take(slice(0))
            found[task] = Batch(Quality(task=task, real={}, obstacle=why), real, none, none)
    return found


def with_rows(cohort: Cohort, synthetic: Mapping[str, Rows]) -> Cohort:
    """Each synthetic row is a record with a table alone, and a label in its own task alone."""
    study, parts = cohort.study, [cohort]
    for task, rows in synthetic.items():
        inputs = {name: MODALITIES[name].absent(study, len(rows)) for name in cohort.inputs}
        inputs["clinical"][:, visible_columns(study, task)] = rows.values
        labels = {
            name: np.full((0 if study.tasks[name].asked_of else len(rows), own.shape[1]), np.nan)
            for name, own in cohort.labels.items()
        }
        labels[task] = rows.classes[:, None].astype(float)
        ids = pd.DataFrame({"patient_id": [f"\n{task} {row}" for row in range(len(rows))]})
        moments = np.full(len(rows), np.nan)
        parts.append(replace(cohort, ids=ids, moments=moments, inputs=inputs, labels=labels))
    return Cohort.joined(parts)


def offset_readouts(
    readouts: Mapping[str, Readout], cohort: Cohort, synthetic: Mapping[str, Rows]
) -> dict[str, Readout]:
    """The intercept takes up the change in prevalence, so the weights learn the real risks."""
    found, kinds = dict(readouts), task_kinds(cohort.study)
    for task, rows in synthetic.items():
        kind, own, labels = kinds[task], readouts[task], cohort.labels[task]
        real = kind.count(labels[labelled(labels)])
        change = kind.skew(real + kind.count(rows.classes[:, None]), own) - kind.skew(real, own)
        found[task] = own.model_copy(update={"intercept": (own.intercept + change).tolist()})
    return found


def _fresh_rows(
    generator: Generator, position: int, count: int, random: np.random.Generator
) -> tuple[Rows, int]:
    """With the number of copies that were removed."""
    found, removed = generator.rows.take(slice(0)), 0
    for _ in range(_TOP_UPS):
        if (lacking := count - len(found)) > 0:
            drawn = generator.draw(position, lacking + TEST_ROWS, random)
            copied: Array = copies(drawn, generator.rows)
            found, removed = _joined(found, [drawn.take(~copied)]), removed + int(copied.sum())
    return found.take(slice(count)), removed


def _joined(first: Rows, others: list[Rows]) -> Rows:
    parts = [first, *others]
    values, positions = ([getattr(own, name) for own in parts] for name in ("values", "classes"))
    return first.strangers(np.concatenate(values), np.concatenate(positions))
