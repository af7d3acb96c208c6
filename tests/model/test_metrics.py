"""Metrics from sums, against scikit-learn on the rows themselves."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference

from fedmedi.config.task import Task
from fedmedi.evaluation import Scored
from fedmedi.tasks.base import Readout
from fedmedi.tasks.bernoulli import Bernoulli
from fedmedi.tasks.categorical import Categorical
from fedmedi.tasks.regression import Regression

BINARY = Bernoulli(Task(label="y"))
READOUT = Readout(intercept=[0.0], thresholds=[0.3])


def binary(rows, seed=0, shift=0.0, stretch=1.0):
    """Outcomes whose true log-odds are `shift + stretch * score`."""
    random = np.random.default_rng(seed)
    scores = random.normal(-1, 1.5, (rows, 1)).round(2)
    labels = (random.random((rows, 1)) < expit(shift + stretch * scores)).astype(float)
    return Scored(BINARY, READOUT, scores, labels, np.arange(rows))


def test_binary_metrics_with_tied_scores():
    scored = binary(3000)
    risk, truth = expit(scored.scores[:, 0]), scored.labels[:, 0]
    flagged = risk >= 0.3
    expected = {
        "auc": reference.roc_auc_score(truth, risk),
        "average_precision": reference.average_precision_score(truth, risk),
        "brier": reference.brier_score_loss(truth, risk),
        "loss": reference.log_loss(truth, risk),
        "accuracy": reference.accuracy_score(truth, flagged),
        "sensitivity": reference.recall_score(truth, flagged),
        "specificity": reference.recall_score(truth, flagged, pos_label=0),
        "precision": reference.precision_score(truth, flagged),
        "f1": reference.f1_score(truth, flagged),
        "mcc": reference.matthews_corrcoef(truth, flagged),
    }
    for exact, tolerance in ((True, 1e-12), (False, 4e-3)):
        found = BINARY.metrics(scored.sums(exact), READOUT)
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def test_calibration_error_is_the_mean_gap_over_tenths():
    risk = np.linspace(0.01, 0.99, 200)[:, None]
    truth = (np.arange(200) % 4 == 0).astype(float)[:, None]
    scored = Scored(BINARY, READOUT, np.log(risk / (1 - risk)), truth, np.arange(200))
    expected = np.abs((risk - truth).reshape(10, 20).mean(axis=1)).mean()
    found = BINARY.metrics(scored.sums(exact=True), READOUT)["calibration_error"]
    assert found == pytest.approx(expected)


def test_a_refit_recovers_a_known_miscalibration():
    scored = binary(200_000, shift=0.7, stretch=0.8)
    fitted = BINARY.refit(scored.sums(), READOUT, slope=True)
    assert (fitted.intercept[0], fitted.scale) == pytest.approx((0.7, 0.8), abs=0.02)
    # For a calibrated score, Youden's index peaks at the prevalence.
    assert fitted.thresholds[0] == pytest.approx(scored.labels.mean(), abs=0.03)


def test_intervals_cover_the_truth_about_as_often_as_they_say():
    truth = binary(400_000).loss()
    estimates = [binary(300, seed).estimates(seed)["loss"] for seed in range(1, 61)]
    assert 52 <= sum(own.low <= truth <= own.high for own in estimates) < 60


def test_repeating_each_patients_row_does_not_narrow_an_interval():
    once = binary(300)
    rows = np.repeat(np.arange(300), 9)
    repeated = Scored(BINARY, READOUT, once.scores[rows], once.labels[rows], rows)
    first, second = (scored.estimates(0)["auc"].model_dump() for scored in (once, repeated))
    assert second == pytest.approx(first)


def test_the_interval_of_a_nearly_constant_score_holds_its_auc():
    wide = binary(600)
    narrow = Scored(BINARY, READOUT, 0.02 + wide.scores / 1000, wide.labels, wide.patients)
    assert narrow.estimates(0)["auc"] == wide.estimates(0)["auc"]


def test_one_class_leaves_the_auc_undefined():
    scored = Scored(BINARY, READOUT, np.arange(5.0)[:, None], np.zeros((5, 1)), np.arange(5))
    estimates = scored.estimates(0)
    assert (estimates["auc"].value, estimates["prevalence"].value) == (None, 0)


def test_ordinal_metrics():
    random = np.random.default_rng(0)
    truth = random.integers(4, size=2000)
    scores = random.normal(size=(2000, 4)) - np.abs(truth[:, None] - np.arange(4))
    kind = Categorical(Task(kind="ordinal", label="y", values=tuple("0123")))
    readout, risk = Readout(intercept=[0.0] * 4), softmax(scores, axis=1)
    found = kind.metrics(Scored(kind, readout, scores, truth[:, None], truth).sums(True), readout)
    grade = np.rint(risk @ np.arange(4))
    expected = {
        "auc": reference.roc_auc_score(truth, risk, multi_class="ovr"),
        "loss": reference.log_loss(truth, risk),
        "f1": reference.f1_score(truth, grade, average="macro"),
        "sensitivity": reference.recall_score(truth, grade, average="macro"),
        "precision": reference.precision_score(truth, grade, average="macro"),
        "mcc": reference.matthews_corrcoef(truth, grade),
        "quadratic_kappa": reference.cohen_kappa_score(truth, grade, weights="quadratic"),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_regression_metrics():
    random = np.random.default_rng(0)
    truth = random.normal(120, 30, (500, 1))
    scores = truth + random.normal(3, 10, (500, 1))
    kind, readout = Regression(Task(kind="regression", label="y")), Readout(intercept=[99], scale=7)
    found = kind.metrics(Scored(kind, readout, scores, truth, np.arange(500)).sums(), readout)
    expected = {
        "rmse": reference.root_mean_squared_error(truth, scores),
        "mae": reference.mean_absolute_error(truth, scores),
        "r2": reference.r2_score(truth, scores),
        "bias": (scores - truth).mean(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
