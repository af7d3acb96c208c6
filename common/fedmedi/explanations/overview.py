"""A whole task: which parts matter in a sample of cases, and how good the attributions are."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, places_within
from fedmedi.errors import InputError
from fedmedi.evaluation import Estimate, mean_estimate
from fedmedi.explanations import attributions, quality
from fedmedi.explanations.background import stratified_cases
from fedmedi.explanations.case import Case
from fedmedi.explanations.cases import Cases, Place
from fedmedi.explanations.outcomes import Outcome
from fedmedi.explanations.results import Importance, Overview
from fedmedi.explanations.timelines import by_part, timelines

logger = logging.getLogger(__name__)

CASES = 100
PHOTOGRAPHS = 24
"""Unless a number of cases is asked for, the sample ends here, since each takes seconds."""
QUALITY_EVERY = 3
LEAST_FOR_QUALITY = 8
_BY_VISIT = "by visit: "


@dataclass(frozen=True)
class Explained:
    patient: str
    parts: pd.DataFrame
    is_right: bool | None
    quality: dict[str, dict[str, float]] | None


def overview(cases: Cases, outcome: Outcome | None, count: int | None) -> Overview:
    places, seed = sample(cases, CASES if count is None else count), cases.cohort.study.seed
    outcome = outcome or cases.outcomes.main(np.concatenate([cases.scores(p) for p in places]))
    found = list(_explained(cases, places, outcome, np.inf if count else PHOTOGRAPHS))
    table = pd.concat([own.parts.assign(case=number) for number, own in enumerate(found)])
    importance = {
        str(name): _importance(own.set_index("case"), found, seed)
        for name, own in table.groupby("name")
    }
    measured = [(own.patient, own.quality) for own in found if own.quality]
    patients = np.array([patient for patient, _ in measured])
    return Overview(
        simulated=cases.cohort.study.simulated,
        task=cases.task,
        outcome=outcome.words,
        unit=outcome.unit,
        background={name: cases.background_size(name) for name in table["modality"].unique()},
        cases=len(found),
        right=sum(own.is_right is True for own in found),
        wrong=sum(own.is_right is False for own in found),
        importance=dict(sorted(importance.items(), key=lambda own: -(own[1].shap.value or 0))),
        quality_cases=len(measured),
        quality={
            method: {
                name: mean_estimate(
                    np.array([q[method][name] for _, q in measured]), patients, seed
                )
                for name in quality.HIGHER_IS_BETTER
            }
            for method in measured[0][1]
        },
    )


def sample(cases: Cases, count: int) -> list[Place]:
    """Stratified by class, in a seeded random order."""
    cohort, task = cases.cohort, cases.task
    if count < 1:
        raise InputError("The number of cases must be at least 1.")
    answerable = cases.answerable(cohort)
    if not answerable.any():
        raise InputError(
            f"{cohort.report.file}: no patient has an input for task {task!r}. "
            "Choose another task or folder."
        )
    chosen = stratified_cases(cohort, task, answerable, count, "sample")
    chosen = np.random.default_rng(cohort.study.seed).permutation(chosen)
    items = places_within(cohort.case_counts(task))[chosen]
    return [*map(Place, cohort.owners(task)[chosen].tolist(), items.tolist())]


def both_methods(case: Case, seed: int) -> dict[str, attributions.Attribution]:
    return {
        "shap": attributions.shap_values(case, seed),
        "integrated_gradients": attributions.integrated_gradients(case),
    }


def _explained(
    cases: Cases, places: list[Place], outcome: Outcome, photographs: float
) -> Iterator[Explained]:
    seed = cases.cohort.study.seed
    random = np.random.default_rng(seed)
    for number, place in enumerate(places):
        case, measured = cases.open(place, outcome), None
        found = both_methods(case, seed)
        if number < LEAST_FOR_QUALITY or number % QUALITY_EVERY == 0:
            # Another seed too, so that SHAP's own sampling noise counts against it.
            jittered = [
                both_methods(cases.open(place, outcome, random), seed + 1 + again)
                for again in range(quality.JITTERS)
            ]
            measured = quality.measure(case, found, jittered, random)
        parts = pd.DataFrame(case.parts).assign(
            modality=[name for name, own in case.dissections.items() for _ in own.parts],
            attention=attributions.attention(case).by_part,
            **{method: own.values for method, own in found.items()},
        )
        parts = _pooled(parts)
        for method, timeline in timelines(case, seed).items():
            parts[_BY_VISIT + method] = parts["name"].map(by_part(timeline))
        patient = cases.cohort.ids["patient_id"].iloc[place.record]
        yield Explained(patient, parts, _is_right(case, cases.label(place)), measured)
        if (number + 1) % 10 == 0:
            progress = (number + 1, len(places))
            logger.info("Explaining: %d of %d cases", *progress, extra={"progress": progress})
        photographs -= len(found["integrated_gradients"].credit.maps)
        if photographs <= 0:
            return


def _pooled(parts: pd.DataFrame) -> pd.DataFrame:
    """A region counts once, however many photographs a patient has."""
    numbered = parts["modality"] == "fundus"
    for column in ("name", "title"):
        parts.loc[numbered, column] = parts[column].str.replace(r" \d+", "", regex=True)
    sums = dict.fromkeys(("shap", "integrated_gradients", "attention"), "sum")
    firsts = dict.fromkeys(("title", "modality", "level"), "first")
    return parts.groupby("name", as_index=False).agg(sums | firsts)


def _is_right(case: Case, label: Array | None) -> bool | None:
    outcome = case.outcome
    if label is None or outcome.boundary is None:
        return None
    happened = label[0] in outcome.outputs if outcome.against else label[outcome.outputs[0]] == 1
    return bool(happened == (case.prediction >= outcome.boundary))


def _importance(own: pd.DataFrame, found: list[Explained], seed: int) -> Importance:
    by_visit = [name for name in own.dropna(axis=1, how="all") if str(name).startswith(_BY_VISIT)]
    sizes = own[["shap", "integrated_gradients", *by_visit]].abs()
    sizes = sizes.reindex(range(len(found)), fill_value=0)
    patients = np.array([case.patient for case in found])

    def mean(method: str) -> Estimate:
        return mean_estimate(sizes[method].to_numpy(), patients, seed)

    def when(is_right: bool) -> float | None:
        chosen = sizes["integrated_gradients"][[case.is_right is is_right for case in found]]
        return chosen.mean() if len(chosen) else None

    levels = own["level"].astype(float)
    ranks = (levels.rank() - 0.5) / levels.count()
    return Importance(
        title=own["title"].iloc[0],
        cases=len(own),
        shap=mean("shap"),
        integrated_gradients=mean("integrated_gradients"),
        attention=own["attention"].mean(),
        by_visit={name.removeprefix(_BY_VISIT): mean(name) for name in map(str, by_visit)},
        when_right=when(True),
        when_wrong=when(False),
        points=[
            (None if np.isnan(rank) else round(rank, 2), value)
            for rank, value in zip(ranks, own["shap"], strict=True)
        ],
    )
