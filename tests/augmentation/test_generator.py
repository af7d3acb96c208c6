"""The diffusion model, on tables whose truth is known."""

import numpy as np
import pytest

from fedmedi.augmentation.gate import correlations, judge
from fedmedi.augmentation.generator import Generator
from fedmedi.augmentation.rows import Rows
from fedmedi.config.augmentation import Augmentation
from fedmedi.config.feature import Feature

BRIEF = Augmentation(epochs=2, steps=10)
YES_OR_NO = Feature(kind="category", values=("no", "yes"))


@pytest.fixture(scope="module")
def generator(population):
    return Generator.fit(population(3000, 1), Augmentation(epochs=25), seed=0)


def test_it_learns_the_class_the_ties_and_what_is_missing(generator, population):
    truth, drawn = (
        population(60_000, 2).of_class(1),
        generator.draw(1, 6000, np.random.default_rng(0)),
    )
    assert np.nanmean(drawn.values, axis=0) == pytest.approx(
        np.nanmean(truth.values, axis=0), rel=0.12
    )
    assert np.isnan(drawn.values).mean(axis=0) == pytest.approx([0, 0.2, 0, 0, 0, 0.1], abs=0.03)
    assert correlations(drawn.values) == pytest.approx(correlations(truth.values), abs=0.1)
    assert not judge(generator.rows, drawn, np.random.default_rng(0)).objections


def test_counts_stay_whole_and_no_unseen_category_appears(generator):
    values = generator.draw(1, 3000, np.random.default_rng(0)).values
    assert set(values[:, 2]) <= set(range(10))
    assert 3 not in values[:, 5]


def test_a_generator_that_has_learnt_nothing_is_rejected(population):
    idle = Generator.fit(population(3000, 1), Augmentation(epochs=1, learning_rate=1e-9), seed=0)
    random = np.random.default_rng(0)
    assert set(judge(idle.rows, idle.draw(1, 500, random), random).objections) == {"dependence"}


def test_the_same_seed_gives_the_same_rows(population):
    first, second, other = (
        Generator.fit(population(500, 1), BRIEF, seed).draw(1, 50, np.random.default_rng(0)).values
        for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other, equal_nan=True)


def test_training_stops_when_validation_no_longer_gains(population):
    settings = Augmentation(patience=3, learning_rate=1e-9)
    assert len(Generator.fit(population(500, 1), settings, seed=0).losses) == 4


@pytest.mark.parametrize("kind", ["many rare flags", "numbers only", "constant and empty"])
def test_awkward_tables_give_finite_losses_and_possible_rows(kind):
    random = np.random.default_rng(0)
    kinds, values = {
        "many rare flags": ([YES_OR_NO] * 60, random.random((400, 60)) < np.logspace(-3, 0, 60)),
        "numbers only": ([Feature()] * 2, random.standard_cauchy((400, 2)) * 1e9),
        "constant and empty": (
            [Feature(), Feature(), YES_OR_NO],
            np.tile([7, np.nan, np.nan], (400, 1)),
        ),
    }[kind]
    features = {f"x{n}": own for n, own in enumerate(kinds)}
    real = Rows(features, values.astype(float), np.arange(400) % 2, np.arange(400))
    generator = Generator.fit(real, BRIEF.model_copy(update={"learning_rate": 0.1}), seed=0)
    drawn = generator.draw(1, 200, random)
    assert np.isfinite(generator.losses).all()
    assert len(drawn) == 200
    assert (np.isnan(drawn.values) == np.isnan(real.values[0])).all()
    assert judge(real, drawn, random).model_dump_json().count("null") <= len(features)
