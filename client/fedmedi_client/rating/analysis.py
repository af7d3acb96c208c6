"""The statistics of a rating study. The rater is the unit of the tests."""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fedmedi.comparisons import (
    Paired,
    adjust,
    chance_jaccard,
    fleiss_kappa,
    paired_test,
    t_estimate,
    top_jaccard,
)
from fedmedi.evaluation import Estimate, mean_estimate
from fedmedi_client.rating.protocol import CONDITIONS, GENERAL, SCALES, general_variables, methods
from fedmedi_client.rating.store import Store

TOP = (1, 3, 5, 10)
CHANCE = "chance"
_COLUMNS = ["rater", "condition", "case", "kind", "name", "score"]

Agreement = dict[int, dict[str, Estimate]]
"""By k, then by method."""


class Scale(BaseModel):
    means: dict[str, Estimate]
    kappa: dict[str, Estimate]
    """Both by condition."""
    paired: Paired


class Analysis(BaseModel):
    format: Literal[1] = 1
    task: str
    ethics: str
    cases: int
    consented: int
    finished: int
    scales: dict[str, Scale]
    jaccard_by_case: Agreement
    jaccard_in_general: Agreement


def ratings_table(store: Store) -> pd.DataFrame:
    """A row for each score. Raters are numbered, since a code lets its holder withdraw."""
    rows = [
        (number, answer.step.condition, answer.step.case, kind, name, score)
        for number, answers in enumerate(store.answers().values(), start=1)
        for answer in answers
        for kind, scores in (("scale", answer.scales), ("variable", answer.variables))
        for name, score in scores.items()
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def analyse(store: Store) -> Analysis:
    plan, table, answers = store.plan, ratings_table(store), store.answers().values()
    rated, scored = table[table["kind"] == "scale"], table[table["kind"] == "variable"]
    scales = {name: _scale(rated[rated["name"] == name], plan.cases, plan.seed) for name in SCALES}
    adjust([own.paired for own in scales.values()])
    return Analysis(
        task=plan.task,
        ethics=plan.ethics,
        cases=plan.cases,
        consented=len(answers),
        finished=sum(len(own) > 2 * plan.cases for own in answers),
        scales=scales,
        jaccard_by_case=_agreement(store, scored[scored["case"] != GENERAL]),
        jaccard_in_general=_agreement(store, scored[scored["case"] == GENERAL]),
    )


def _scale(rows: pd.DataFrame, cases: int, seed: int) -> Scale:
    table = rows.pivot(index=["rater", "case"], columns="condition", values="score")
    table = table.reindex(columns=list(CONDITIONS)).astype(float)
    # Only cases that a rater saw both ways, so that the two means are about the same patients.
    means = table.dropna().groupby("rater").mean()
    kappa = {}
    for condition in CONDITIONS:
        by_case = table[condition].unstack("rater").reindex(range(1, cases + 1))
        kappa[condition] = fleiss_kappa(by_case.dropna(axis="columns").to_numpy(), seed)
    return Scale(
        means={own: t_estimate(means[own].to_numpy(), (1, 5)) for own in CONDITIONS},
        kappa=kappa,
        paired=paired_test(*(means[own].to_numpy() for own in CONDITIONS)),
    )


def _agreement(store: Store, scores: pd.DataFrame) -> Agreement:
    """A variable that a rater left blank counts as zero in the raters' mean."""
    seed, found = store.plan.seed, dict[int, dict[str, list[float]]]()
    used = methods(store.cases)
    numbered = [general_variables(store.cases), *(case.variables for case in store.cases)]
    for number, variables in enumerate(numbered):
        totals = scores[scores["case"] == number].groupby("name")["score"].sum()
        theirs = totals.reindex(list(variables), fill_value=0).to_numpy(float)
        for k in [k for k in TOP if k < len(variables) and len(totals)]:
            own = found.setdefault(k, {name: [] for name in (*used, CHANCE)})
            own[CHANCE].append(chance_jaccard(len(variables), k))
            for method in used:
                ours = np.array([variable.by(method) for variable in variables.values()])
                own[method].append(top_jaccard(theirs, ours, k, seed))
    return {
        k: {name: mean_estimate(np.array(v), np.arange(len(v)), seed) for name, v in own.items()}
        for k, own in sorted(found.items())
    }
