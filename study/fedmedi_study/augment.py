"""`fedmedi augment`: the generator and its gate on one folder, and what the rows are worth."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi import statistics
from fedmedi.augmentation.balancing import Batch, Quality, balance
from fedmedi.augmentation.report import Effect, write_report
from fedmedi.augmentation.rows import Rows, class_tasks
from fedmedi.config.augmentation import Augmentation
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.data.holdout import assign_parts
from fedmedi.data.labels import category_text, label_cells, labelled
from fedmedi.data.output import write_table
from fedmedi.errors import InputError, listing
from fedmedi.evaluation import score
from fedmedi.files import new_folder, require_unused
from fedmedi.models.network import Network
from fedmedi.training.examples import Examples
from fedmedi_server.pages.figures import metric_name
from fedmedi_study.protocol.figures import Figures
from fedmedi_study.protocol.networks import train

logger = logging.getLogger(__name__)


def augment(study_path: Path, folder: Path, out: Path, task: str | None) -> list[Quality]:
    study = Study.read(study_path)
    require_unused(out)
    tasks = [own for own in class_tasks(study) if task in (None, own)]
    if not tasks:
        raise InputError(
            f"{study_path}: {f'{task!r} is no' if task else 'has no'} binary, multiclass or "
            "ordinal task that reads the table. Those that are: "
            f"{listing(class_tasks(study)) or 'none'}."
        )
    if study.privacy:
        logger.warning("The study's differential privacy does not cover synthetic rows.")
    cohort = read_cohort(_tables_only(study, tasks), folder)
    cohort.report.log()
    parts = assign_parts(study, cohort.patient_ids, "central")
    batches, effects = list[Batch](), dict[str, Effect]()
    for name in tasks:
        own = replace(cohort, study=_tables_only(study, [name]), labels={name: cohort.labels[name]})
        training, validation = (own.take_patients(parts == p) for p in ("train", "validation"))
        logger.info("Task %r: fitting the generator", name)
        batches.append(
            batch := balance(training, name, study.augmentation or Augmentation(), study.seed)
        )
        if len(batch.accepted) and labelled(validation.labels[name]).any():
            logger.info("Task %r: training with and without the rows", name)
            effects |= effect(training, validation, validation, name, {name: batch.accepted})
    with new_folder(out) as draft:
        write_report(study, batches, draft, effects)
        for batch in (own for own in batches if len(own.accepted)):
            write_table(_table(study, batch), draft / rows_file(study, batch.quality.task))
    return [own.quality for own in batches]


def effect(
    training: Cohort, validation: Cohort, held_out: Cohort, task: str, batches: Mapping[str, Rows]
) -> dict[str, Effect]:
    """The study's network with each batch of rows, less the same without."""
    study = training.study
    fitted = statistics.fit(study, statistics.count(study, training))
    examples = Examples.prepare(held_out, fitted, study.architecture)

    def figures(synthetic: Mapping[str, Rows]) -> Figures:
        network = Network.at_start(study, study.architecture)
        train(network, training, validation, fitted, synthetic)
        return Figures.of([score(network, examples, fitted.readouts)[task]])

    before = figures({})
    return {name: _change(before, figures({task: rows})) for name, rows in batches.items()}


def _change(before: Figures, after: Figures) -> Effect:
    return [
        {
            "metric": metric_name(str(metric)),
            "without": before.estimate(str(metric)).value,
            "with": after.estimate(str(metric)).value,
            "difference": change.value,
            "low": change.low,
            "high": change.high,
        }
        for metric in before.values
        for change in [after.against(before, str(metric))[1].difference]
    ]


def rows_file(study: Study, task: str) -> str:
    """A task's name need not be a legal name for a file."""
    plain = re.fullmatch(r"[a-z0-9_]{1,100}", task)
    return f"synthetic-{task if plain else f'task-{sorted(study.tasks).index(task) + 1}'}.csv"


def _tables_only(study: Study, tasks: list[str]) -> Study:
    kept = {
        name: study.tasks[name].model_dump(exclude_none=True) | {"inputs": ["clinical"]}
        for name in tasks
    }
    return study.changed(tasks=kept, drugs=None, privacy=None)


def _table(study: Study, batch: Batch) -> pd.DataFrame:
    """With the columns of `patients.csv`."""
    rows = batch.accepted
    cells = {
        study.column(name): category_text(own, feature.values) if feature.values else own
        for (name, feature), own in zip(rows.features.items(), rows.values.T, strict=True)
    }
    labels = label_cells(study, {batch.quality.task: rows.classes[:, None].astype(float)})
    ids = np.char.add("synthetic-", np.arange(1, len(rows) + 1).astype(str))
    return pd.DataFrame({"patient_id": ids, **cells, **labels}).convert_dtypes()
