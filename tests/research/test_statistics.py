"""The study's statistics, against textbook values."""

import numpy as np
import pytest
from scipy import stats

from fedmedi.comparisons import Paired, adjust, bootstrap_test, paired_test, t_estimate
from fedmedi.config.task import Task
from fedmedi.evaluation import Estimate, Scored
from fedmedi.tasks.base import Readout
from fedmedi.tasks.bernoulli import Bernoulli
from fedmedi_study.protocol.figures import Figures

# Cushny and Peebles' hours of sleep, as in Student's paper of 1908.
FIRST_DRUG = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0])
SECOND_DRUG = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4])


def scored(scores, labels, patients=None):
    patients = np.arange(len(labels)) if patients is None else patients
    readout = Readout(intercept=[0.0], thresholds=[0.5])
    return Scored(Bernoulli(Task(label="y")), readout, scores[:, None], labels[:, None], patients)


def test_students_sleep_data():
    found = paired_test(FIRST_DRUG, SECOND_DRUG)
    assert found.difference.model_dump() == pytest.approx(
        {"value": 1.58, "low": 0.7001, "high": 2.4599}, abs=1e-4
    )
    # The one large difference fails Shapiro and Wilk's test, and all nine that differ are positive.
    assert (found.normality_p, found.test) == (pytest.approx(0.0333, abs=1e-4), "wilcoxon")
    assert found.p == 2 / 2**9


def test_five_seeds_have_four_degrees_of_freedom():
    values = np.array([1.0, 2, 3, 4, 5])
    assert t_estimate(values).high == pytest.approx(3 + 2.776 * 0.5**0.5, abs=1e-3)
    found = paired_test(np.zeros(5), values)
    assert (found.test, found.p) == ("t", pytest.approx(0.01324, abs=1e-5))


def test_five_pairs_cannot_reach_five_percent_in_wilcoxons_test():
    found = paired_test(np.zeros(5), np.array([1, 1.01, 1.02, 1.03, 9]))
    assert (found.test, found.p, found.least_p) == ("wilcoxon", 0.0625, 0.0625)


def test_holms_correction():
    family = [
        Paired(pairs=5, difference=Estimate(value=0), p=p) for p in (0.01, 0.04, 0.03, 0.005, None)
    ]
    adjust(family)
    assert [own.adjusted_p for own in family] == pytest.approx([0.03, 0.06, 0.06, 0.02, None])


def test_the_bootstrap_p_is_that_of_the_normal_curve_and_never_zero():
    draws = stats.norm.ppf(np.arange(1, 10_000) / 10_000)
    assert bootstrap_test(1.96, draws + 1.96, 100).p == pytest.approx(0.05, abs=3e-4)
    assert bootstrap_test(9, draws + 9, 100).p == 2 / 10_000
    assert bootstrap_test(0, 0 * draws, 100).p == 1
    assert bootstrap_test(9, draws + 9, 4).p is None


def test_the_paired_interval_of_two_aucs_is_delongs():
    random = np.random.default_rng(0)
    labels = (random.random(800) < 0.3).astype(float)
    first = labels + random.normal(size=800)
    second = first + random.normal(0, 0.6, 800)
    wins = [own[labels == 1, None] > own[labels == 0] for own in (first, second)]
    gap = wins[0].astype(float) - wins[1]
    error = np.sqrt(sum(gap.mean(axis=axis).var(ddof=1) / gap.shape[1 - axis] for axis in (0, 1)))
    found = Figures.of([scored(first, labels)]).against(
        Figures.of([scored(second, labels)]), "auc"
    )[1]
    assert found.difference.value == pytest.approx(gap.mean())
    assert found.difference.high - found.difference.low == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_one_event_gives_no_interval_and_no_test():
    labels = np.eye(30)[0]
    best, blind = (Figures.of([scored(own, labels)]) for own in (labels, 0 * labels))
    found = best.against(blind, "auc")[1]
    assert (found.difference.value, found.difference.low, found.p) == (0.5, None, None)
    assert scored(labels, labels).estimates(0)["auc"].low is None


def test_an_interval_widens_with_the_spread_of_the_seeds():
    random = np.random.default_rng(0)
    labels, noise = (random.random(2000) < 0.5).astype(float), random.normal(size=2000)
    steady, varied = (
        Figures.of([scored(signal * labels + noise, labels) for signal in signals]).estimate("auc")
        for signals in ([1, 1, 1], [0.4, 1, 1.6])
    )
    assert varied.high - varied.low > 3 * (steady.high - steady.low)
