"""How well a membership attack did, from its table of members and non-members."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtr

from fedmedi.arrays import Array, Blocks
from fedmedi.attacks.membership import Attack
from fedmedi.evaluation import RESAMPLES, Estimate, bootstrap_estimate
from fedmedi.tasks.score_table import ScoreTable

FALSE_POSITIVE_RATES = (0.01, 0.001)
MIN_FALSE_POSITIVES = 5
"""A rate is measured only where it stands for this many non-members."""
MIN_PATIENTS = 10
CURVE_POINTS = 60

Redraw = Callable[[np.random.Generator], ScoreTable]


class Figure(Estimate):
    p_value: float
    """One-sided, against guessing."""


class Success(BaseModel):
    task: str
    attack: Attack
    members: int
    non_members: int
    auc: Figure
    true_positives: dict[float, Figure | None]
    """By false-positive rate. None stands for too few patients to measure."""
    roc: list[tuple[float, float]]


def successes(tables: Blocks) -> list[Success]:
    found = []
    for block, cells in tables.items():
        [table] = ScoreTable.several(cells, 1)
        found.append(success(block, table, partial(_resampled, table)))
    return list(filter(None, found))


def success(block: str, table: ScoreTable, redraw: Redraw, noise: float = 1) -> Success | None:
    """`noise` is how many patients a count can be off by."""
    members, non_members = table.positives.sum(), table.negatives.sum()
    if min(members, non_members) < MIN_PATIENTS * noise:
        return None
    random = np.random.default_rng(0)
    draws = [redraw(random) for _ in range(RESAMPLES)]

    def figure(measure: Callable[[ScoreTable], float], chance: float) -> Figure:
        value = measure(table)
        values = np.array([measure(own) if own.has_both_classes else np.nan for own in draws])
        estimate = bootstrap_estimate(value, values, round(members))
        excess = (value - chance) / max(np.nanstd(values), 1e-9)
        return Figure(**dict(estimate), p_value=ndtr(-excess))

    least = MIN_FALSE_POSITIVES * noise / non_members
    rates = np.geomspace(min(noise / non_members, 1), 1, CURVE_POINTS)
    attack, _, task = block.partition("/")
    return Success(
        task=task,
        attack=attack,
        members=round(members),
        non_members=round(non_members),
        auc=figure(ScoreTable.auc, 0.5),
        true_positives={
            rate: figure(partial(_true_positive_rate, rate), rate) if rate >= least else None
            for rate in FALSE_POSITIVE_RATES
        },
        roc=list(zip(rates.round(7), np.interp(rates, *_curve(table)).round(7), strict=True)),
    )


def _true_positive_rate(false_positive_rate: float, table: ScoreTable) -> float:
    return float(np.interp(false_positive_rate, *_curve(table)))


def _curve(table: ScoreTable) -> tuple[Array, Array]:
    false, true = (np.append(0, np.cumsum(n[::-1])) for n in (table.negatives, table.positives))
    return false / false[-1], true / true[-1]


def _resampled(table: ScoreTable, random: np.random.Generator) -> ScoreTable:
    return ScoreTable(random.poisson(table.negatives), random.poisson(table.positives), table.risk)
