"""What is learnt before training: preprocessing and label priors, from summed counts."""

import numpy as np
from pydantic import BaseModel, JsonValue

from fedmedi.arrays import Blocks
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled
from fedmedi.errors import InputError
from fedmedi.modalities import MODALITIES
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, UnusableLabels


class Statistics(BaseModel):
    preprocessing: dict[str, JsonValue]
    inputs: dict[str, list[str]]
    """For each task, those of its inputs that enough sites have for labelled cases."""
    readouts: dict[str, Readout]


def count_sizes(study: Study) -> dict[str, int]:
    sizes = {}
    for name, kind in task_kinds(study).items():
        sizes[f"task/{name}"] = len(kind.count(kind.no_labels))
        sizes |= {input_block(name, own): 1 for own in sorted(kind.task.inputs)}
    for name in study.modalities:
        own = MODALITIES[name].count_sizes(study)
        sizes |= {f"{name}/{part}": own[part] for part in sorted(own)}
    return sizes


def count(study: Study, cohort: Cohort) -> Blocks:
    """One site's counts. Blocks that it knows nothing about are left out."""
    counts = {}
    for name, kind in task_kinds(study).items():
        if (known := labelled(cohort.labels[name])).any():
            counts[f"task/{name}"] = kind.count(cohort.labels[name][known])
        for modality in kind.task.inputs:
            if cohort.has_input(name, modality)[known].any():
                counts[input_block(name, modality)] = np.ones(1)
    for name in study.modalities:
        own = MODALITIES[name].count(study, cohort.inputs[name])
        counts |= {f"{name}/{part}": values for part, values in own.items()}
    return counts


def rare_blocks(cohort: Cohort, least: int) -> set[str]:
    """The blocks of `count` that rest on fewer than `least` patients."""
    if least == 1:
        return set()
    study, records = cohort.study, {}
    for name, task in study.tasks.items():
        known, owners = labelled(cohort.labels[name]), cohort.owners(name)
        records[f"task/{name}"] = owners[known]
        for own in task.inputs:
            records[input_block(name, own)] = owners[known & cohort.has_input(name, own)]
    for name in study.modalities:
        holders = MODALITIES[name].holders(study, cohort.inputs[name])
        records |= {f"{name}/{part}": mask for part, mask in holders.items()}
    return {block for block, rows in records.items() if cohort.patients_in(rows) < least}


def fit(study: Study, totals: Blocks, source: str = "The sites' data") -> Statistics:
    priors, inputs = {}, {}
    for name, kind in task_kinds(study).items():
        task = kind.task
        place = source + (f", column {task.label!r}" if task.label else "") + f" (task {name!r})"
        inputs[name] = [own for own in sorted(set(task.inputs)) if input_block(name, own) in totals]
        if f"task/{name}" not in totals or not inputs[name]:
            raise InputError(
                f"{place}: fewer than three sites have labelled {' or '.join(task.inputs)} data, "
                "and a sum needs three. Add sites that have it, or remove the task from the study."
            )
        try:
            priors[name] = kind.prior(totals[f"task/{name}"])
        except UnusableLabels as problem:
            where = "its events" if task.events else "that column"
            raise InputError(
                f"{place}: the training labels of the whole federation {problem}. "
                f"Check {where}, or add patients with other outcomes."
            ) from None
    preprocessing = {
        name: MODALITIES[name].fit(study, below(name, totals)) for name in study.modalities
    }
    return Statistics(preprocessing=preprocessing, inputs=inputs, readouts=priors)


def input_block(task: str, modality: str) -> str:
    return f"{modality} for {task}"


def below(owner: str, blocks: Blocks) -> Blocks:
    prefix = owner + "/"
    return {name.removeprefix(prefix): v for name, v in blocks.items() if name.startswith(prefix)}
