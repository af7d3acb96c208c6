"""The gate lets other real patients through, and stops each kind of poor batch."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fedmedi.augmentation.copies import copies
from fedmedi.augmentation.gate import judge
from fedmedi.augmentation.rows import Rows
from fedmedi.config.feature import Feature

YES_OR_NO = Feature(kind="category", values=("no", "yes"))


def objections(real, values, seed=0):
    batch = real.strangers(values, np.ones(len(values), dtype=int))
    return set(judge(real, batch, np.random.default_rng(seed)).objections)


def table(features, values):
    values = np.array(values, dtype=float)
    return Rows(features, values, np.ones(len(values), dtype=int), np.arange(len(values)))


def test_other_patients_pass_whatever_the_number_of_features():
    """Uncorrected, 40 tests at 5% would stop seven batches in eight."""
    features, random = {f"x{n}": Feature() for n in range(40)}, np.random.default_rng(0)
    found = [
        objections(table(features, random.normal(size=(150, 40))), random.normal(size=(150, 40)))
        for _ in range(12)
    ]
    assert sum(map(bool, found)) <= 2


def test_a_few_dozen_other_patients_pass():
    features, random = {f"x{n}": Feature() for n in range(20)}, np.random.default_rng(0)
    found = [
        objections(table(features, random.normal(size=(190, 20))), random.normal(size=(40, 20)))
        for _ in range(20)
    ]
    assert sum(map(bool, found)) <= 3


def test_a_patient_with_many_records_counts_once():
    features, random = {f"x{n}": Feature() for n in range(12)}, np.random.default_rng(0)
    real = table(features, random.normal(size=(100, 12))).take(np.arange(100).repeat(5))
    assert not objections(real, random.normal(size=(500, 12)))


def test_a_harmless_difference_passes_however_many_rows_there_are():
    random = np.random.default_rng(0)
    real, drawn = random.normal(size=(20_000, 2)), random.normal(0.05, size=(20_000, 2))
    assert stats.ks_2samp(real[:, 0], drawn[:, 0]).pvalue < 0.01
    assert not objections(table({"a": Feature(), "b": Feature()}, real), drawn)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("none", set()),
        ("shuffled columns", {"dependence"}),
        ("shifted", {"distribution"}),
        ("another class", {"distribution"}),
        ("missing too often", {"distribution"}),
        ("copied", {"copies"}),
        ("copied with noise", {"copies"}),
        ("one out of range", {"impossible"}),
        ("one unknown category", {"impossible"}),
    ],
)
def test_each_fault_is_named(population, fault, expected):
    real, others, random = population(2000, 3), population(2000, 4), np.random.default_rng(0)
    values = others.of_class(int(fault != "another class")).values[:500].copy()
    if fault == "shuffled columns":
        values = random.permuted(values, axis=0)
    elif fault == "shifted":
        values[:, 0] += 2
    elif fault == "missing too often":
        values[:120, 5] = np.nan
    elif fault.startswith("copied"):
        values = real.of_class(1).values[:500].copy()
        values[:, :2] += ("noise" in fault) * random.normal(0, 0.05, (500, 2))
    elif fault.startswith("one"):
        values[0, 0 if "range" in fault else 3] = 101
    assert objections(real, values) == expected


def test_the_figures_are_those_worked_by_hand():
    real = table({"flag": YES_OR_NO, "x": Feature()}, [[n % 2, 2 * (n % 2)] for n in range(100)])
    batch = real.strangers(np.array([[0.0, 3.0]] * 100), real.classes)
    flag, number = judge(real, batch, np.random.default_rng(0)).classes[0].features
    # Halves against all in one: H(3/4, 1/4) - 1/2 bits.
    assert (flag.distance, flag.divergence) == pytest.approx((0.5, 0.811278 - 0.5), abs=1e-6)
    assert (number.distance, number.divergence, number.wasserstein) == pytest.approx((1, 1, 2))


def test_answers_that_two_patients_share_are_no_copy_but_two_records_of_one_are():
    real = table(
        dict.fromkeys("abc", YES_OR_NO), [[0, 0, 0], [0, 0, 0], [1, 1, 1], [1, 1, 1], [0, 1, 0]]
    )
    real = replace(real, patients=np.array([0, 1, 2, 2, 3]))
    asked = real.strangers(np.array([[0, 0, 0], [1, 1, 1], [0, 1, 0], [1, 0, 0.0]]), np.ones(4))
    assert copies(asked, real).tolist() == [False, True, True, False]


def test_values_that_cannot_go_together_are_impossible():
    pressure, sex = Feature(unit="mmHg"), Feature(kind="category", values=("Female", "Male"))
    features = {"diastolic": pressure, "pregnant": YES_OR_NO, "sex": sex, "systolic": pressure}
    rows = [[80, 1, 0, 120], [130, 0, 0, 120], [80, 1, 1, 120], [0, 0, 1, 120], [np.nan, 0, 1, 90]]
    assert table(features, rows).impossible().tolist() == [False, True, True, True, False]
