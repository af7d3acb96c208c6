"""A study from start to end. The same call resumes it."""

import logging
import os
from pathlib import Path

import torch

from fedmedi import statistics
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.labels import labelled
from fedmedi.data.split import Split, plan_split, write_split
from fedmedi.errors import InputError
from fedmedi.files import locked, require_unused, write_atomically
from fedmedi_server.run import check_site_count
from fedmedi_study.protocol.analysis import analyse
from fedmedi_study.protocol.external import check_external
from fedmedi_study.protocol.jobs import Job, best_setting
from fedmedi_study.protocol.manifest import Manifest, Options, content_hash, input_hashes
from fedmedi_study.protocol.material import Material, Source, read_material
from fedmedi_study.protocol.plan import Plan
from fedmedi_study.protocol.report import write_report
from fedmedi_study.protocol.tables import Tables, tabulate
from fedmedi_study.protocol.workers import Progress, workers

logger = logging.getLogger(__name__)

MARK_FILE = "study.json"
MAX_DEFAULT_JOBS = 8


def run_study(
    study_path: Path,
    folder: Path,
    out: Path,
    options: Options,
    external: Path | None = None,
    cores: int | None = None,
) -> tuple[Manifest, Tables]:
    study = Study.read(study_path)
    if not (out / MARK_FILE).exists():
        require_unused(out)
    check_site_count(study, options.sites)
    split = plan_split(study, read_cohort(study, folder), options.sites, options.alpha)
    split.cohort.report.log()
    _check_parts(split)
    data = {"folder": input_hashes(folder)}
    if external:
        check_external(split.cohort, read_cohort(study, external, labels="any"))
        data["external"] = input_hashes(external)
    _mark(out, split.mark(options.trials, data))
    with locked(out):
        write_atomically(out / "study.toml", study_path.read_bytes(), mode=0o644)
        if not (out / "split").exists():
            write_split(split, out / "split")
        read_material.cache_clear()
        material = read_material(Source(out.resolve(), external and external.resolve()))
        data["split"] = {own.name: content_hash(own) for own in sorted((out / "split").iterdir())}
        usual = 1 if torch.cuda.is_available() else min(os.cpu_count() or 1, MAX_DEFAULT_JOBS)
        return _compare(material, folder, options, data, cores or usual)


def _compare(
    material: Material, folder: Path, options: Options, data: dict[str, dict[str, str]], cores: int
) -> tuple[Manifest, Tables]:
    plan, study, source = Plan.of(material), material.study, material.source
    for title, reason in plan.left_out.items():
        logger.info("%s is left out: %s", title, reason)
    # Here, so that no two workers run a backbone over the same photographs.
    material.under(study.changed(model=None)).training.warm()
    seeds = [(study.seed + step) % 2**63 for step in range(options.seeds)]
    trials = {
        arm.name: [
            Job(source, arm, study.seed, setting, number)
            for number, setting in enumerate(arm.settings[: options.trials], 1)
        ]
        for arm in plan.arms
    }
    all_trials = [own for each in trials.values() for own in each]
    planned = [Job(source, arm, seed) for seed in seeds for arm in plan.arms]
    progress = Progress([*all_trials, *planned], cores)
    with workers(cores) as pool:
        first = [own for own in planned if own.seed == seeds[0] and not own.arm.settings]
        progress.run(pool, [*first, *all_trials])
        chosen = {name: best_setting(own) for name, own in trials.items()}
        jobs = [Job(source, own.arm, own.seed, chosen[own.arm.name]) for own in planned]
        progress.run(pool, jobs)
        logger.info("Resampling the patients, which takes a few minutes for large cohorts")
        found = analyse(pool, material, plan, jobs, folder)
    tables = tabulate(material, found, jobs, all_trials)
    parts = {"training": material.training} | material.held_out
    manifest = Manifest(
        study=study,
        options=options,
        seeds=seeds,
        data=data,
        patients={part: len(own.patient_ids) for part, own in parts.items()},
        left_out=plan.left_out,
        caveats=[f"{job}: {text}" for job in jobs for text in job.outcome().facts.caveats],
        trained_with=sorted({own.outcome().facts.versions for own in (*all_trials, *jobs)}),
    )
    write_report(source.out, manifest, tables)
    return manifest, tables


def _check_parts(split: Split) -> None:
    """What would else stop the study after some of its work."""
    cohort = split.cohort
    training = cohort.take(split.rows("train"))
    training.warm()
    statistics.fit(cohort.study, statistics.count(cohort.study, training), cohort.report.file)
    for part in ("validation", "test"):
        for task, labels in cohort.take(split.rows(part)).labels.items():
            if not labelled(labels).any():
                raise InputError(
                    f"{cohort.report.file}: no {part} patient has a label for task {task!r}. Add "
                    "patients who have one, or remove the task."
                )


def _mark(out: Path, mark: bytes) -> None:
    if not (out / MARK_FILE).exists():
        write_atomically(out / MARK_FILE, mark, mode=0o644)
    elif (out / MARK_FILE).read_bytes() != mark:
        raise InputError(
            f"{out}: holds a study of another study file, other patients or other options "
            "(--external, --trials, --sites, --alpha). Use those to resume it, or a new folder."
        )
