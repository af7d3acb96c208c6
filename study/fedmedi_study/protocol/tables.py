"""The study's findings as tables of numbers. They are its CSV files."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from fedmedi.comparisons import ALPHA, Paired, adjust, t_estimate
from fedmedi.data.labels import describe_labels, labelled
from fedmedi.files import visible_files
from fedmedi_server.pages.figures import is_headline
from fedmedi_study.protocol.analysis import Entry, Model, Scope
from fedmedi_study.protocol.figures import Figures
from fedmedi_study.protocol.jobs import Job
from fedmedi_study.protocol.material import Material
from fedmedi_study.protocol.plan import NO_INPUT, SITE_ALONE

Row = dict[str, Any]
Tables = dict[str, pd.DataFrame]


def tabulate(
    material: Material,
    found: Mapping[Scope, list[Entry]],
    jobs: Sequence[Job],
    trials: Sequence[Job],
) -> Tables:
    def by_scope(rows: Any) -> Iterator[Row]:
        for scope, entries in found.items():
            yield from (vars(scope) | own for own in rows(entries))

    rows = {
        "metrics": by_scope(_metrics),
        "seeds": by_scope(_seeds),
        "comparisons": by_scope(_comparisons),
        "sites": by_scope(lambda entries: _sites(material, entries)),
        "classes": _classes(material, found),
        "convergence": _convergence(jobs),
        "cost": _cost(material, jobs),
        "augmentation": _augmentation(jobs),
        "tuning": _tuning(jobs, trials),
    }
    return {name: pd.DataFrame(own) for name, own in rows.items()}


def _with_sites_as_one(entries: list[Entry]) -> list[Entry]:
    found = [own for own in entries if not own.model.site]
    if sites := [own for own in entries if own.model.site]:
        mean = Figures.mean([own.figures for own in sites])
        found.append(Entry(Model(SITE_ALONE, []), mean, sites[0].federated, None))
    return sorted(found, key=lambda own: own.model.title == NO_INPUT)


def _metrics(entries: list[Entry]) -> Iterator[Row]:
    for entry in _with_sites_as_one(entries):
        own = entry.figures
        for metric, values in own.values.items():
            overall = own.estimate(str(metric))
            if metric == "calibration_error":
                # A sum of absolute gaps, which resampling can only raise.
                overall.low = overall.high = None
            by_seeds = t_estimate(values.dropna().to_numpy().round(12), _bounds(str(metric)))
            yield {
                "model": entry.model.title,
                "cases": own.cases,
                "patients": own.patients,
                "metric": metric,
                "mean": overall.value,
                "sd": round(values.std(), 12),
                "seeds_low": by_seeds.low,
                "seeds_high": by_seeds.high,
                "low": overall.low,
                "high": overall.high,
            }


def _bounds(metric: str) -> tuple[float, float]:
    if metric.startswith(("bias", "r2")):
        return -math.inf, math.inf
    if "rmse" in metric or metric.startswith(("mae", "loss")):
        return 0, math.inf
    return -1 if metric in ("mcc", "quadratic_kappa") else 0, 1


def _classes(material: Material, scopes: Iterable[Scope]) -> Iterator[Row]:
    for scope in scopes:
        task, labels = (
            material.study.tasks[scope.task],
            material.held_out[scope.part].labels[scope.task],
        )
        if task.kind != "drugs":
            own = labels[labelled(labels)][
                scope.includes(material.case_ids(scope.part, scope.task))
            ]
            for name, count in describe_labels(task, own).classes.items():
                yield vars(scope) | {"class": name, "cases": count}


def _seeds(entries: list[Entry]) -> Iterator[Row]:
    seeds = [jobs[0].seed for jobs in entries[0].model.seeds]
    for entry in entries:
        for metric, values in entry.figures.values.items():
            for seed, value in zip(seeds, values, strict=True):
                model = entry.model.site or entry.model.title
                yield {"model": model, "seed": seed, "metric": metric, "value": value}


def _comparisons(entries: list[Entry]) -> Iterator[Row]:
    """A family is one metric of one task, with the federated model against all others."""
    federated, *others = _with_sites_as_one(entries)
    for metric in filter(is_headline, federated.figures.values.columns):
        tests = [
            (own.federated or federated.figures).against(own.figures, metric) for own in others
        ]
        for family in zip(*tests, strict=True):
            adjust(family)
        for other, (by_seeds, by_patients) in zip(others, tests, strict=True):
            yield {
                "model": other.model.title,
                "cases": other.figures.cases,
                "metric": metric,
                "difference": by_patients.difference.value,
                "low": by_patients.difference.low,
                "high": by_patients.difference.high,
                "p": by_patients.p,
                "adjusted_p": by_patients.adjusted_p,
                "federated_is": _conclusion(metric, by_patients),
                "seeds_low": by_seeds.difference.low,
                "seeds_high": by_seeds.difference.high,
                "normality_p": by_seeds.normality_p,
                "seeds_test": by_seeds.test,
                "seeds_p": by_seeds.p,
                "seeds_adjusted_p": by_seeds.adjusted_p,
                "seeds_least_p": by_seeds.least_p,
            }


def _conclusion(metric: str, test: Paired) -> str:
    if test.adjusted_p is None or test.difference.value is None:
        return "not tested"
    if test.adjusted_p >= ALPHA:
        return "not distinguishable"
    return "better" if (test.difference.value > 0) != metric.startswith("rmse") else "worse"


def _sites(material: Material, entries: list[Entry]) -> Iterator[Row]:
    for entry in (own for own in entries if own.model.site):
        for metric in filter(is_headline, entry.figures.values.columns):
            federated = entry.federated or entries[0].figures
            gain = federated.against(entry.figures, metric)[1].difference
            row = {
                "site": entry.model.site,
                "training_patients": material.training.patients_in(
                    material.homes == entry.model.site
                ),
                "metric": metric,
                "alone": entry.figures.estimate(metric).value,
                "sd": round(entry.figures.values[metric].std(), 12),
                "difference": gain.value,
                "low": gain.low,
                "high": gain.high,
            }
            if entry.at_home:
                alone, together = entry.at_home
                gain = together.against(alone, metric)[1].difference
                row |= {
                    "own_patients": alone.patients,
                    "own_alone": alone.estimate(metric).value,
                    "own_difference": gain.value,
                    "own_low": gain.low,
                    "own_high": gain.high,
                }
            yield row


def _convergence(jobs: Sequence[Job]) -> Iterator[Row]:
    for job in (own for own in jobs if own.arm.title != SITE_ALONE):
        for number, tasks in enumerate(job.outcome().facts.course, 1):
            for task, metrics in tasks.items():
                for metric in (own for own in metrics if own == "loss" or is_headline(own)):
                    place = {
                        "task": task,
                        "model": job.arm.title,
                        "seed": job.seed,
                        "round": number,
                    }
                    yield place | {"metric": metric, "value": metrics[metric]}


def _cost(material: Material, jobs: Sequence[Job]) -> Iterator[Row]:
    """Of one seed, on average."""
    data = sum(own.stat().st_size for own in visible_files(material.source.split / "sites"))
    seeds = len({own.seed for own in jobs})
    for title in dict.fromkeys(own.arm.title for own in jobs):
        facts = [own.outcome().facts for own in jobs if own.arm.title == title]
        is_federated = bool(facts[0].traffic)
        yield {
            "model": title,
            "cpu_seconds": sum(own.seconds for own in facts) / seeds,
            "rounds": sum(len(own.course) for own in facts) / len(facts) or None,
            "bytes_to_sites": sum(own.traffic.get("sent", 0) for own in facts) / seeds,
            "bytes_from_sites": sum(own.traffic.get("received", 0) for own in facts) / seeds,
            "bytes_of_records": 0 if is_federated or title == SITE_ALONE else data,
        }


def _augmentation(jobs: Sequence[Job]) -> Iterator[Row]:
    for job in jobs:
        for site, qualities in job.outcome().facts.augmentation.items():
            for own in qualities:
                yield {
                    "task": own.task,
                    "model": job.arm.title,
                    "seed": job.seed,
                    "site": site,
                    "real_rows": sum(own.real.values()),
                    "synthetic_rows": sum(own.added.values()),
                    "outcome": "accepted"
                    if own.added
                    else "rejected"
                    if own.verdict
                    else "not tried",
                    "reason": own.obstacle,
                }


def _tuning(jobs: Sequence[Job], trials: Sequence[Job]) -> Iterator[Row]:
    chosen = {own.arm.name: own.setting for own in jobs}
    for own in trials:
        yield {
            "model": own.arm.title,
            "tasks": ", ".join(own.arm.tasks),
            "trial": own.trial,
            "setting": ", ".join(f"{name} {value:.3g}" for name, value in own.setting.items()),
            "validation_loss": own.outcome().facts.loss,
            "chosen": own.setting == chosen[own.arm.name],
        }
