"""Paired tests and agreement, for studies of raters or of models."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy import stats
from statsmodels.stats import inter_rater
from statsmodels.stats.multitest import multipletests

from fedmedi.arrays import Array
from fedmedi.evaluation import RESAMPLES, Estimate, bootstrap_estimate

ALPHA = 0.05
_TIE_BREAKS = 200


class Paired(BaseModel):
    pairs: int
    difference: Estimate
    normality_p: float | None = None
    """Shapiro and Wilk's, of the differences."""
    test: Literal["t", "wilcoxon", "bootstrap"] | None = None
    p: float | None = None
    least_p: float = 0.0
    """What the test gives at best. Five pairs cannot take Wilcoxon's below 0.0625."""
    adjusted_p: float | None = None


def t_estimate(values: Array, bounds: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
    """The mean of independent values, with Student's interval if they vary."""
    if len(values) < 2 or not np.ptp(values):
        return Estimate(value=values[0] if len(values) else None)
    reach = stats.t.ppf(1 - ALPHA / 2, len(values) - 1) * stats.sem(values)
    low, high = np.clip([values.mean() - reach, values.mean() + reach], *bounds)
    return Estimate(value=values.mean(), low=low, high=high)


def paired_test(first: Array, second: Array) -> Paired:
    """Of `second - first`, two-sided: t, or Wilcoxon where Shapiro-Wilk rejects normality."""
    # Rounded, or means of whole scores that are equal would not tie.
    differences = (second - first).round(10)
    found = Paired(pairs=len(differences), difference=t_estimate(differences))
    if len(differences) < 3:
        return found
    found.normality_p = float(stats.shapiro(differences).pvalue) if np.ptp(differences) else None
    if (found.normality_p or 0) >= ALPHA:
        found.test, found.p = "t", float(stats.ttest_1samp(differences, 0).pvalue)
    else:
        moved = differences[differences != 0]
        found.test, found.least_p = "wilcoxon", min(1.0, 2.0 ** (1 - len(moved)))
        found.p = float(stats.wilcoxon(moved).pvalue) if len(moved) else 1.0
    return found


def bootstrap_test(difference: float, draws: Array, patients: int) -> Paired:
    """Two-sided, from resampled differences: how often they fall on either side of zero."""
    found = Paired(pairs=patients, difference=bootstrap_estimate(difference, draws, patients))
    if found.difference.low is not None:
        fewer, count = min((draws <= 0).sum(), (draws >= 0).sum()), (~np.isnan(draws)).sum()
        found.test, found.least_p = "bootstrap", 2 / (1 + count)
        found.p = min(1.0, (1 + fewer) * found.least_p)
    return found


def adjust(family: Sequence[Paired]) -> None:
    """Holm's correction, in place."""
    if tested := [own for own in family if own.p is not None]:
        adjusted = multipletests([own.p for own in tested], method="holm")[1]
        for own, p in zip(tested, adjusted, strict=True):
            own.adjusted_p = float(p)


def fleiss_kappa(ratings: Array, seed: int) -> Estimate:
    """`ratings` is [cases, raters]. The interval resamples cases."""
    if min(ratings.shape) < 2:
        return Estimate(value=None)
    counts = inter_rater.aggregate_raters(ratings)[0]
    drawn = np.random.default_rng(seed).integers(len(counts), size=(RESAMPLES, len(counts)))
    # Where all give one answer throughout, kappa is 0 / 0.
    with np.errstate(invalid="ignore"):
        value, *draws = map(inter_rater.fleiss_kappa, [counts, *counts[drawn]])
    return bootstrap_estimate(value, np.array(draws), len(counts))


def top_jaccard(first: Array, second: Array, k: int, seed: int) -> float:
    """Of the k largest by absolute value in each, averaged over the ways to break ties."""
    random = np.random.default_rng(seed)

    def top(values: Array) -> Array:
        lots = random.random((_TIE_BREAKS, len(values)))
        order = np.lexsort([lots, np.broadcast_to(-np.abs(values), lots.shape)])
        return np.asarray(order.argsort(axis=1) < k)

    ours, theirs = top(first), top(second)
    return float(((ours & theirs).sum(axis=1) / (ours | theirs).sum(axis=1)).mean())


def chance_jaccard(variables: int, k: int) -> float:
    shared = np.arange(k + 1)
    return float(stats.hypergeom.pmf(shared, variables, k, k) @ (shared / (2 * k - shared)))
