"""A private study's statistics: released once with noise, and restored for `statistics.fit`."""

from collections.abc import Collection

import numpy as np

from fedmedi.arrays import Blocks
from fedmedi.config.site import SiteSettings
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled
from fedmedi.errors import InputError
from fedmedi.modalities import MODALITIES
from fedmedi.privacy.noise import Noisy, bounded_total, one_hot
from fedmedi.privacy.sketches import sketches
from fedmedi.statistics import Statistics, below, input_block
from fedmedi.tasks import task_kinds
from fedmedi.tasks.bernoulli import Bernoulli

PATIENTS = "patients"
"""This block stays at the site, where it sets the weight and the expected size of a batch."""


def sizes(study: Study) -> dict[str, int]:
    found = {}
    for task, own in sketches(study).items():
        found[f"task/{task}"] = own.label_rows(own.kind.no_labels).shape[1] + 1
        found |= {input_block(task, name): 3 for name in sorted(own.kind.task.inputs)}
    for name in study.modalities:
        census = MODALITIES[name].census(study)
        blocks = {part: size + 1 for part, size in census.sizes.items()} | census.constant_sizes
        found |= {f"{name}/{part}": blocks[part] for part in sorted(blocks)}
    return found


def totals(cohort: Cohort, modalities: Collection[str]) -> Blocks:
    """Bounded, and still without noise. Which blocks there are depends on no patient."""
    study, patients = cohort.study, cohort.patient_of_record
    found = {PATIENTS: bounded_total(np.ones((len(cohort), 1)), patients)}
    for task, sketch in sketches(study).items():
        known = labelled(cohort.labels[task])
        owners = cohort.patient_of_case(task)[known]
        allowed = set(modalities).intersection(sketch.kind.task.inputs)
        for name in allowed:
            lacking = one_hot(~cohort.has_input(task, name)[known], 2)
            found[input_block(task, name)] = bounded_total(lacking, owners)
        if allowed:
            rows = sketch.label_rows(cohort.labels[task][known])
            found[f"task/{task}"] = bounded_total(rows, owners)
    for name in modalities:
        for part, rows in MODALITIES[name].census(study).rows(cohort.inputs[name]).items():
            found[f"{name}/{part}"] = bounded_total(rows, patients)
    return {block: own for block, own in found.items() if block not in absent_blocks(cohort.site)}


def absent_blocks(site: SiteSettings) -> set[str]:
    return {f"{table}/{name}" for name in site.absent for table in ("clinical", "labs")}


def constants(study: Study, modalities: Collection[str]) -> Blocks:
    each = {name: MODALITIES[name].census(study).constants() for name in modalities}
    return {f"{name}/{part}": own for name, parts in each.items() for part, own in parts.items()}


def is_sound(study: Study, statistics: bytes, modalities: Collection[str]) -> bool:
    """Whether no patient can make a site fail on these statistics. It looks at no patient."""
    try:
        fitted = Statistics.model_validate_json(statistics)
        for task, kind in task_kinds(study).items():
            readout, inputs = fitted.readouts[task], set(fitted.inputs[task])
            flags = kind.outputs if isinstance(kind, Bernoulli) else 0
            if (len(readout.intercept), len(readout.thresholds)) != (kind.outputs, flags):
                return False
            if not {kind.task.asked_of} - {None} <= inputs <= set(kind.task.inputs) or not inputs:
                return False
        used = {name for own in fitted.inputs.values() for name in own}.intersection(modalities)
        return fitted.inputs.keys() == study.tasks.keys() and all(
            MODALITIES[name].census(study).accepts(fitted.preprocessing[name]) for name in used
        )
    except (KeyError, ValueError):
        return False


def restore(study: Study, sums: Blocks) -> Blocks:
    found = {}
    for task, sketch in sketches(study).items():
        if (block := f"task/{task}") in sums:
            found[block] = sketch.label_counts(Noisy.of(sums[block]))
            if not found[block].any():
                raise InputError(
                    f"Task {task!r} has too few patients to show through the noise of "
                    f"{study.privacy}. Add patients, or raise privacy.epsilon."
                )
        for block in (input_block(task, name) for name in sketch.kind.task.inputs):
            if block in sums and not Noisy.of(sums[block]).is_plainly_empty:
                found[block] = np.ones(1)
    for name in study.modalities:
        own = MODALITIES[name].census(study).restore(below(name, sums))
        found |= {f"{name}/{part}": values for part, values in own.items()}
    return found
