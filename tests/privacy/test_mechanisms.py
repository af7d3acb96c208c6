import json
import math

import dp_accounting
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.sparse import csr_array
from scipy.special import expit, logit

from fedmedi import statistics
from fedmedi.assessment import assess
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.evaluation import Scored
from fedmedi.models.network import Network
from fedmedi.privacy import census, noise, scores, training
from fedmedi.privacy.accounting import ORDERS, Plan, epsilon
from fedmedi.privacy.noise import bounded_total, with_noise
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.local import site_trainer
from fedmedi_study import demo
from fedmedi_study.simulated import simulated_patients
from privacy import googles_epsilon

FEATURES = {
    "age": {"range": [0, 120]},
    "bmi": {"range": [10, 100]},
    "hdl": {},
    "sex": {"kind": "category", "values": ["female", "male"]},
}


def private_study(task=None, **privacy):
    tasks = {"t": task or {"label": "diagnosed"}}
    return Study.model_validate(
        {"features": FEATURES, "tasks": tasks, "privacy": {"epsilon": 3} | privacy}
    )


@pytest.mark.parametrize(("target", "rate"), [(0.3, 0.125), (1, 0.02), (3, 0.125), (8, 1.0)])
def test_each_schedule_uses_its_budget_by_googles_accountant_too(target, rate):
    plan = Plan.of(private_study(epsilon=target, sample_rate=rate))
    assert plan.steps_a_round == round(1 / rate)
    for schedule in plan.schedules.values():
        ours = epsilon(schedule, 1e-6)
        assert 0.99 * target < ours <= target
        renyi = dp_accounting.rdp.RdpAccountant(ORDERS)
        assert ours == pytest.approx(googles_epsilon(renyi, schedule, 1e-6), rel=1e-6)
        assert googles_epsilon(dp_accounting.pld.PLDAccountant(), schedule, 1e-6) <= ours


@given(
    arrays(float, (12, 3), elements=st.floats(width=32)),
    arrays(int, 12, elements=st.integers(0, 4)),
    st.booleans(),
)
def test_no_patient_moves_a_total_by_more_than_one(rows, patients, sparse):
    form, others = csr_array if sparse else np.asarray, patients != 0
    with np.errstate(invalid="ignore"):
        gap = bounded_total(form(rows), patients) - bounded_total(
            form(rows[others]), patients[others]
        )
    assert np.linalg.norm(gap) <= 1 + 1e-9


def test_noise_is_normal_grows_with_the_blocks_and_follows_no_seed():
    def release():
        np.random.seed(0)
        torch.manual_seed(0)
        return with_noise(dict.fromkeys("abcd", np.zeros(20_000)), 1.5)["a"]

    first, second = release(), release()
    assert first[-1] == 9
    assert stats.kstest(first[:-1], stats.norm(scale=3).cdf).pvalue > 1e-9
    assert abs(np.corrcoef(first[:-1], second[:-1])[0, 1]) < 0.05


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    """Patients with a table row, some with hundreds of CGM windows and a photograph."""
    folder = tmp_path_factory.mktemp("linked")
    demo.write_cohort(folder, 40, wearers=10, photographed=14, seed=1)
    text = demo.STUDY.format(seed=1, rounds=1).replace("[drugs]", "[privacy]\nepsilon = 3")
    (folder / "study.toml").write_text(text.replace("views = 2", "views = 1"))
    cohort = read_cohort(study := Study.read(folder / "study.toml"), folder)
    return cohort, statistics.fit(study, statistics.count(study, cohort))


def stirred(study):
    """An untrained head is zero, and would pass no gradient on."""
    network = Network(study, study.architecture)
    weights = network.flat()
    network.load_flat(weights + np.random.default_rng(0).normal(0, 0.1, len(weights)))
    return network


def first_gradient(cohort, fitted, network, monkeypatch, **privacy):
    """The sum over all patients in one step, with no noise, and each one's first case and view."""

    class Unlucky:
        def random(self, size):
            return np.full(size, 0.5)

        def integers(self, high, size=None):
            return np.zeros(size or np.shape(high), dtype=int)

        def standard_normal(self, size):
            return np.zeros(size)

    monkeypatch.setattr(training, "secure_generator", Unlucky)
    settings = cohort.study.privacy.model_copy(update={"sample_rate": 1.0} | privacy)
    study = cohort.study.model_copy(update={"privacy": settings})
    trainer = training.PrivateTrainer(study, fitted.readouts, Device(), patients=1)
    examples = Examples.prepare(cohort, fitted, study.architecture, training=True)
    optimiser = torch.optim.SGD(network.parameters())
    next(trainer._steps(network, examples, optimiser, Device().gradient_scaler(), 0))
    return network.flat_gradient(), trainer, examples


def test_a_patients_gradient_is_that_of_their_mean_loss_in_every_task(linked, monkeypatch):
    cohort, fitted = linked
    network = stirred(cohort.study)
    found, trainer, examples = first_gradient(cohort, fitted, network, monkeypatch, clip=1e9)
    network.zero_grad()
    for group in examples.groups:
        for patient in range(len(cohort)):
            own = examples.labelled_cases(group)
            own = own[group.owners[own] == patient]
            if count := min(len(own), training.CASES_A_STEP):
                cases = own[np.arange(count) * len(own) // count]
                keys = group.keys(cases, dict.fromkeys(group.feeds, np.full(count, 0.5)))
                inputs, labels = (
                    group.inputs(keys, "cpu"),
                    examples.known_labels(group, cases, "cpu"),
                )
                loss = trainer.loss(network, network(inputs, group.tasks[0]), inputs, labels)
                (loss / count).backward()
    np.testing.assert_allclose(found, network.flat_gradient(), atol=2e-3, rtol=1e-3)
    assert np.linalg.norm(found) > 10


def test_a_patient_with_many_windows_and_a_photograph_is_clipped_once(linked, monkeypatch):
    cohort, fitted = linked
    [richest, *_] = np.flatnonzero(
        cohort.has_label_in("glucose") & cohort.has_label_in("retinopathy")
    )
    without = cohort.take_patients(np.arange(len(cohort)) != richest)
    network = stirred(cohort.study)
    both = [
        first_gradient(own, fitted, network, monkeypatch, clip=0.1)[0] for own in (cohort, without)
    ]
    assert np.linalg.norm(both[0] - both[1]) == pytest.approx(0.1, rel=1e-3)


def test_a_crafted_model_cannot_make_a_gradient_unbounded(linked, monkeypatch):
    cohort, fitted = linked
    network = stirred(cohort.study)
    network.load_flat(network.flat() * 1e18)
    found = first_gradient(cohort, fitted, network, monkeypatch, clip=0.1)[0]
    assert np.linalg.norm(found) <= 0.1 * len(cohort)


@pytest.mark.parametrize("count", [0, 1])
def test_a_site_with_hardly_any_patient_still_takes_its_noisy_steps(linked, count):
    cohort, fitted = linked
    study, network = cohort.study, stirred(cohort.study)
    examples = Examples.prepare(cohort.take(np.arange(count)), fitted, study.architecture)
    before = network.flat()
    site_trainer(study, fitted.readouts, patients=5).train(network, examples, seed=0)
    assert np.isfinite(network.flat()).all()
    assert (network.flat() != before).mean() > 0.99


def test_steps_sample_patients_by_poisson_and_carry_the_planned_noise(monkeypatch):
    study = private_study()
    cohort = read_cohort(study, simulated_patients(800, seed=1))
    fitted, plan, sizes = statistics.fit(study, statistics.count(study, cohort)), Plan.of(study), []

    def no_gradients(self, network, examples, groups, patients, random):
        sizes[-1] += len(patients)
        return {name: torch.zeros(1, *own.shape) for name, own in network.named_parameters()}

    monkeypatch.setattr(training.PrivateTrainer, "_gradients", no_gradients)
    trainer = training.PrivateTrainer(study, fitted.readouts, Device(), patients=800)
    network = Network(study, study.architecture)
    examples, optimiser = (
        Examples.prepare(cohort, fitted, study.architecture),
        torch.optim.SGD(network.parameters()),
    )
    for _ in range(12):
        sizes.append(0)
        for _ in trainer._steps(network, examples, optimiser, Device().gradient_scaler(), seed=0):
            sizes.append(0)
        sizes.pop()
    assert len(sizes) == 12 * 8
    assert np.mean(sizes) == pytest.approx(100, abs=6)
    assert np.std(sizes) == pytest.approx(math.sqrt(100 * 0.875), rel=0.45)
    assert sizes[:8] != sizes[8:16]
    expected = plan.training * study.privacy.clip / 100
    assert network.flat_gradient().std() == pytest.approx(expected, rel=0.04)


def test_each_block_of_the_census_moves_by_one_at_most_and_none_appears_or_goes(linked):
    cohort, _ = linked
    modalities, sizes = cohort.study.modalities, census.sizes(cohort.study)
    whole = census.totals(cohort, modalities)
    assert all(len(whole[name]) + 1 == sizes[name] for name in whole.keys() - {census.PATIENTS})
    for patient in range(0, len(cohort), 3):
        rest = census.totals(cohort.take_patients(np.arange(len(cohort)) != patient), modalities)
        assert max(np.linalg.norm(whole[name] - rest[name]) for name in whole) <= 1 + 1e-6
    nobody = census.totals(cohort.take(np.arange(0)), modalities)
    assert {n: len(v) for n, v in nobody.items()} == {n: len(v) for n, v in whole.items()}


def test_noisy_statistics_come_close_and_drop_a_feature_that_nobody_has():
    study = private_study()
    cohort = read_cohort(study, simulated_patients(30_000, seed=1).assign(bmi=np.nan))
    exact = statistics.fit(study, statistics.count(study, cohort))
    noisy = with_noise(census.totals(cohort, ["clinical"]), Plan.of(study).statistics)
    found = statistics.fit(study, census.restore(study, noisy))
    assert found.readouts["t"].intercept == pytest.approx(exact.readouts["t"].intercept, abs=0.03)
    scales = found.preprocessing["clinical"]
    assert sorted(scales) == ["age", "hdl", "sex"]
    for name, within in (("age", 0.05), ("hdl", 0.3)):
        median = exact.preprocessing["clinical"][name]["usual"][1]
        assert scales[name]["usual"][1] == pytest.approx(median, rel=within)


@pytest.mark.parametrize(
    "craft",
    [
        lambda own: own["preprocessing"]["clinical"]["sex"].update(knots=[0, 1], scaled=[0, 1e6]),
        lambda own: own["preprocessing"]["clinical"]["age"]["knots"].pop(),
        lambda own: own["preprocessing"]["cgm"]["events"].append("unheard of"),
        lambda own: own["preprocessing"]["fundus"].update(backbone="00"),
        lambda own: own["preprocessing"]["fundus"].update(sd=[1] * 20),
        lambda own: own["readouts"]["trend"]["intercept"].pop(),
        lambda own: own["readouts"]["diabetes"]["thresholds"].clear(),
        lambda own: own["readouts"].pop("glucose"),
        lambda own: own["inputs"]["glucose"].append("fundus"),
    ],
)
def test_statistics_that_would_fail_on_some_patients_are_refused(linked, craft):
    cohort, fitted = linked
    study, content = cohort.study, fitted.model_dump()
    assert census.is_sound(study, json.dumps(content).encode(), study.modalities)
    craft(content)
    assert not census.is_sound(study, json.dumps(content).encode(), study.modalities)


@pytest.mark.parametrize("risk", [0.14, 0.17, 0.2])
def test_the_noisy_figures_of_a_weak_model_flag_the_patients_that_it_flags(risk):
    study, random = private_study(), np.random.default_rng(0)
    labels = 1.0 * (random.random((20_000, 1)) < 0.15)
    values = logit(risk) + 0.07 * (labels + random.normal(size=labels.shape))
    readout = Readout(intercept=[0], thresholds=[expit(-1.52)])
    own = Scored(task_kinds(study)["t"], readout, values, labels, np.arange(20_000))
    noisy = with_noise(scores.totals(study, {"t": own}, ["t"]), 2.0)
    found = own.kind.metrics(scores.evidence(study, {"t": readout}, noisy)["t"], readout)
    exact = own.kind.metrics(own.sums(exact=True), readout)
    for name in ("sensitivity", "specificity"):
        assert found[name] == pytest.approx(exact[name], abs=0.01)
    assert 0.6 < found["auc"] < exact["auc"]


def scored_at_random(study, count, random):
    kind = task_kinds(study)["t"]
    values = random.normal(0, 1.3, (count, kind.outputs))
    readout = Readout(intercept=[0.0] * kind.outputs, thresholds=[0.5] * kind.outputs)
    match kind.task.kind:
        case "binary" | "multilabel":
            labels = 1.0 * (random.random(values.shape) < expit(values))
        case "ordinal":
            labels = 1.0 * (values + random.gumbel(size=values.shape)).argmax(1, keepdims=True)
        case "regression":
            values /= 2
            labels = values + random.normal(0.1, 0.5, values.shape)
        case _:
            labels = np.column_stack([random.normal(values, 15), np.full(count, 150.0)])
            readout = Readout(intercept=[0.0] * kind.outputs, scale=20)
    return Scored(kind, readout, values, labels, np.arange(count))


@pytest.mark.parametrize(
    "task",
    [
        {"label": "y"},
        {"label": "y", "kind": "multilabel", "values": ["a", "b"]},
        {"label": "y", "kind": "ordinal", "values": [0, 1, 2]},
        {"label": "y", "kind": "regression"},
        {"kind": "forecast"},
    ],
    ids=lambda task: task.get("kind", "binary"),
)
def test_noisy_metrics_come_close_to_the_exact_ones_or_are_withheld(task, monkeypatch):
    monkeypatch.setattr(noise, "secure_generator", lambda: np.random.default_rng(0))
    study = private_study(task)
    own = scored_at_random(study, 20_000, np.random.default_rng(1))
    readouts = {"t": own.readout}

    def figures(scored):
        totals = scores.totals(study, {"t": scored}, ["t"])
        assert len(totals["t"]) + 1 == scores.sizes(study)["t"]
        return assess(study, readouts, scores.tally(study, readouts, with_noise(totals, 2.0)))

    [found] = figures(own).values()
    assert found.patients == pytest.approx(20_000, rel=0.01)
    for name, exact in own.kind.metrics(own.sums(), own.readout).items():
        estimate = found.metrics[name]
        in_mg_dl = name.endswith(("_30", "_60")) and "clarke" not in name
        assert estimate.value == pytest.approx(exact, abs=0.6 if in_mg_dl else 0.015), name
        assert estimate.low <= estimate.high
    assert figures(own.take(np.arange(20))) == {}
