"""What is learnt before training: preprocessing and label priors, from summed counts."""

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
    readouts: dict[str, Readout]


def count_sizes(study: Study) -> dict[str, int]:
    sizes = {f"task/{n}": len(kind.count(kind.no_labels)) for n, kind in task_kinds(study).items()}
    for name in study.modalities:
        own = MODALITIES[name].count_sizes(study)
        sizes |= {f"{name}/{part}": own[part] for part in sorted(own)}
    return sizes


def count(study: Study, cohort: Cohort) -> Blocks:
    """One site's counts. Blocks that it knows nothing about are left out."""
    counts = {}
    for name, kind in task_kinds(study).items():
        if len(labels := cohort.labels[name][labelled(cohort.labels[name])]):
            counts[f"task/{name}"] = kind.count(labels)
    for name in study.modalities:
        own = MODALITIES[name].count(study, cohort.inputs[name])
        counts |= {f"{name}/{part}": values for part, values in own.items()}
    return counts


def fit(study: Study, totals: Blocks, source: str = "patients.csv") -> Statistics:
    priors = {}
    for name, kind in task_kinds(study).items():
        place = f"{source}, column {kind.task.label!r} (task {name!r})"
        if f"task/{name}" not in totals:
            raise InputError(
                f"{place}: fewer than three sites have labels, and a sum needs three. "
                "Add sites that have them, or remove the task from the study file."
            )
        try:
            priors[name] = kind.prior(totals[f"task/{name}"])
        except UnusableLabels as problem:
            raise InputError(
                f"{place}: the training labels of the whole federation {problem}. "
                "Check that column, or add patients with other outcomes."
            ) from None
    preprocessing = {
        name: MODALITIES[name].fit(study, _below(name, totals)) for name in study.modalities
    }
    return Statistics(preprocessing=preprocessing, readouts=priors)


def _below(owner: str, blocks: Blocks) -> Blocks:
    prefix = owner + "/"
    return {name.removeprefix(prefix): v for name, v in blocks.items() if name.startswith(prefix)}
