"""Whether a batch of rows is like the real ones, and yet no copy of them."""

import itertools

import numpy as np
import scipy
from pydantic import BaseModel
from scipy.special import rel_entr

from fedmedi.arrays import Array
from fedmedi.augmentation.copies import NEAR, copies
from fedmedi.augmentation.rows import Rows
from fedmedi.config.feature import Feature
from fedmedi.errors import listing

TEST_ROWS = 500
"""Of each side. With more, any generator fails in the end; with far fewer, any passes."""
ALPHA = 0.05
MAX_DIVERGENCE = 0.10
FURTHER_ALPHA = 0.01
"""Of the tests for dependence and for copies."""
BINS, BIN_ROWS = 10, 20
"""Few rows get fewer bins, or chance alone would pass the divergence's limit."""
_PERMUTATIONS = 199


class FeatureCheck(BaseModel):
    feature: str
    distance: float
    """Kolmogorov and Smirnov's."""
    p: float
    adjusted_p: float = 1.0
    divergence: float
    """Jensen and Shannon's, in bits."""
    wasserstein: float | None
    """In standard deviations of the real values. None for a category."""

    @property
    def passes(self) -> bool:
        return self.adjusted_p > ALPHA and self.divergence < MAX_DIVERGENCE


class ClassCheck(BaseModel):
    position: int
    real_rows: int
    tested_rows: int
    features: list[FeatureCheck]
    widest_pair: list[str]
    correlation_gap: float
    correlation_p: float
    copies: float
    usual_copies: float
    """The share of real patients who would pass for a copy of another."""
    copies_p: float


class Verdict(BaseModel):
    classes: list[ClassCheck]
    impossible: int

    @property
    def objections(self) -> dict[str, str]:
        """By the check that fails. With none, the batch is accepted."""
        found, level = {}, FURTHER_ALPHA / max(1, len(self.classes))
        if off := {f.feature for own in self.classes for f in own.features if not f.passes}:
            found["distribution"] = f"the distribution differs in {listing(sorted(off), 5)}"
        for own in self.classes:
            if own.correlation_p <= level:
                found["dependence"] = f"the correlation of {' and '.join(own.widest_pair)} differs"
            if own.copies_p <= level:
                found["copies"] = f"{own.copies:.0%} of the rows are copies of patients"
        if self.impossible:
            found["impossible"] = f"{self.impossible} rows are impossible"
        return found


def judge(real: Rows, batch: Rows, random: np.random.Generator) -> Verdict:
    """For each class that the batch has."""
    from statsmodels.stats.multitest import multipletests

    positions = np.unique(batch.classes).tolist()
    checks = [_check(real, batch, position, len(positions), random) for position in positions]
    if family := [own for check in checks for own in check.features]:
        adjusted = multipletests([own.p for own in family], method="holm")[1]
        for own, p in zip(family, adjusted, strict=True):
            own.adjusted_p = float(p)
    return Verdict(classes=checks, impossible=int(batch.impossible().sum()))


def correlations(values: Array) -> Array:
    """Spearman's, with a missing value at the middle rank."""
    return _correlations(_ranks(values))


def _check(
    real: Rows, batch: Rows, position: int, classes: int, random: np.random.Generator
) -> ClassCheck:
    theirs, ours = (own.of_class(position).sample(TEST_ROWS, random) for own in (real, batch))
    # The tests take rows as independent, which one patient's records are not.
    theirs = theirs.take(np.sort(np.unique(theirs.patients, return_index=True)[1]))
    pair, gap, p = _widest_gap(theirs, ours, (_PERMUTATIONS + 1) * classes - 1, random)
    copied, usual = copies(ours, real, NEAR), copies(theirs, real, NEAR)
    # Real patients are near each other in pairs, so they count as half as many.
    counts = [[copied.sum(), (~copied).sum()], [(usual.sum() + 1) // 2, (~usual).sum() // 2]]
    return ClassCheck(
        position=position,
        real_rows=len(theirs),
        tested_rows=len(ours),
        features=list(
            map(_compare, real.features, real.features.values(), theirs.values.T, ours.values.T)
        ),
        widest_pair=pair,
        correlation_gap=gap,
        correlation_p=p,
        copies=copied.mean(),
        usual_copies=usual.mean(),
        copies_p=scipy.stats.fisher_exact(counts, alternative="greater").pvalue,
    )


def _compare(name: str, feature: Feature, real: Array, drawn: Array) -> FeatureCheck:
    # Missing counts as the lowest value, so that its share is tested too.
    test = scipy.stats.ks_2samp(
        *(np.nan_to_num(own, nan=-np.inf) for own in (real, drawn)), method="asymp"
    )
    known, made = (own[~np.isnan(own)] for own in (real, drawn))
    wasserstein = None
    if not feature.values and len(known) and len(made):
        wasserstein = scipy.stats.wasserstein_distance(known, made) / (known.std() or 1)
    count = int(np.clip(min(len(real), len(drawn)) // BIN_ROWS, 2, BINS))
    first, second = (_shares(feature, known, own, count) for own in (real, drawn))
    middle = (first + second) / 2
    return FeatureCheck(
        feature=name,
        distance=test.statistic,
        p=test.pvalue,
        divergence=(rel_entr(first, middle) + rel_entr(second, middle)).sum() / (2 * np.log(2)),
        wasserstein=wasserstein,
    )


def _shares(feature: Feature, real: Array, values: Array, count: int) -> Array:
    """By the real numbers' quantiles, or the commonest categories and the rest; then missing."""
    if feature.values:
        common = np.argsort(-np.bincount(real.astype(int), minlength=1), kind="stable")[: count - 1]
        bins = (values[:, None] == common) @ np.arange(1, len(common) + 1)
    else:
        edges = np.quantile(real, np.arange(1, count) / count) if len(real) else np.zeros(0)
        bins = edges.searchsorted(values)
    return np.bincount(np.where(np.isnan(values), count, bins), minlength=count + 1) / len(values)


def _widest_gap(
    real: Rows, drawn: Rows, permutations: int, random: np.random.Generator
) -> tuple[list[str], float, float]:
    """The pair whose correlation differs most, by how much, and a permutation test of that."""
    ranks, names = _ranks(np.vstack([real.values, drawn.values])), list(real.features)

    def gaps(order: Array) -> Array:
        first, second = map(_correlations, np.split(ranks[order], [len(real)]))
        return np.asarray(np.abs(np.triu(first - second, 1)))

    found = gaps(np.arange(len(ranks)))
    orders = map(random.permutation, itertools.repeat(len(ranks), permutations))
    as_wide = sum(gaps(order).max() >= found.max() for order in orders)
    pair = [names[own] for own in np.unravel_index(found.argmax(), found.shape)]
    return pair, found.max(), (1 + as_wide) / (1 + permutations)


def _ranks(values: Array) -> Array:
    ranks = scipy.stats.rankdata(values, axis=0, nan_policy="omit")
    return np.asarray(np.nan_to_num(ranks - ((~np.isnan(values)).sum(axis=0) + 1) / 2))


def _correlations(ranks: Array) -> Array:
    centred = ranks - ranks.mean(axis=0)
    scaled = centred / np.linalg.norm(centred, axis=0).clip(min=1e-9)
    return np.asarray(scaled.T @ scaled)
