"""Known answers: planted rules, exact Shapley values, and sums."""

import copy
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import logit

import fedmedi
from fedmedi.config.presets import TransformerShape
from fedmedi.data.output import write_table
from fedmedi.explanations.background import stratified_cases
from fedmedi.explanations.engines import shapley_values
from fedmedi.explanations.quality import HIGHER_IS_BETTER, gini
from fedmedi.model import Model
from fedmedi.models.attention import AttentionBlock
from fedmedi_study.simulated import simulated_retina
from support import pooled_model

METHODS = ("shap", "integrated_gradients")


def strongest(contributions):
    return max(contributions, key=lambda name: abs(contributions[name]))


def assert_adds_up(found):
    assert found.base + sum(found.shap.values()) == pytest.approx(found.prediction, abs=1e-3)
    whole = found.prediction - found.integrated_gradients_base
    assert sum(found.integrated_gradients.values()) == pytest.approx(whole, rel=0.02)


def typical(table, **changes):
    row = {"age": 55, "hba1c": 9.0, "noise": 70, "unused": 75, "diet": "poor", "smoking": "never"}
    return table.head(1).assign(**row | changes)


def test_shapley_values_of_a_known_game():
    def game(kept):
        return (3 * kept[:, 0] + 4 * kept[:, 1] * kept[:, 2] - kept[:, 2])[:, None].astype(float)

    np.random.seed(5)
    assert shapley_values(game, 4, seed=1)[:, 0].tolist() == [3, 2, 1, 0]
    assert np.random.random() == np.random.RandomState(5).random()


@pytest.mark.parametrize("method", METHODS)
def test_the_planted_features_are_found(planted, method):
    model, folder, table = planted
    found = getattr(model.explain(typical(table), "ill", background=folder), method)
    assert strongest(found) == "hba1c"
    assert found["hba1c"] > 3
    assert found["diet"] > 0.5
    assert abs(found["noise"]) < 0.1 * found["hba1c"]
    assert found["unused"] == pytest.approx(0, abs=1e-6)
    assert "hidden" not in found


def test_shap_matches_an_enumeration_through_predict(planted):
    model, _, table = planted
    patient, others = typical(table), table.head(20)
    found = model.explain(patient, "ill", background=others)
    names, worth = list(found.shap), {}
    for size in range(len(names) + 1):
        for kept in itertools.combinations(names, size):
            mixed = others.assign(**patient.iloc[0][list(kept)])
            worth[frozenset(kept)] = logit(model.predict(mixed, "ill")["probability"]).mean()
    for name in names:
        exact = sum(
            (worth[kept | {name}] - own) / (len(names) * math.comb(len(names) - 1, len(kept)))
            for kept, own in worth.items()
            if name not in kept
        )
        assert found.shap[name] == pytest.approx(exact, abs=0.05)
    assert found.base == pytest.approx(worth[frozenset()], abs=1e-4)


def test_every_kind_of_task_explains_what_predict_says(planted):
    model, folder, table = planted
    patient = typical(table, hba1c=7.4, noise=np.nan)
    said = {task: model.predict(patient, task).iloc[0] for task in model.tasks}
    expected = {
        ("ill", None): logit(said["ill"]["probability"]),
        ("stage", 1): logit(said["stage"]["p_1"] + said["stage"]["p_2"]),
        ("kind", "0"): logit(said["kind"]["p_0"]),
        ("organs", "Kidney"): logit(said["organs"]["p_kidney"]),
        ("cost", None): said["cost"]["value"],
    }
    for (task, outcome), value in expected.items():
        found = model.explainer(patient, task, folder).patient("p0000", outcome=outcome)
        assert found.prediction == pytest.approx(value, rel=1e-4)
        assert found.missing == ["noise"]
        assert_adds_up(found)


def test_a_patient_alone_is_compared_with_the_training_centre(planted):
    model, _, table = planted
    found = model.explain(typical(table), "ill")
    assert found.background == {"clinical": 0}
    assert found.shap["hba1c"] > 3
    assert_adds_up(found)


def test_random_weights_give_other_attributions(planted):
    model, _, table = planted
    network = copy.deepcopy(model.network)
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data.normal_(std=0.3)
    before, after = (
        own.explainer(table.head(30), "ill") for own in (model, Model(model.description, network))
    )
    for method in (*METHODS, "attention"):
        first, second = (
            np.ravel([[*getattr(own.patient(f"p000{n}"), method).values()] for n in range(6)])
            for own in (before, after)
        )
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.6


def test_the_order_of_rows_changes_nothing(planted):
    model, _, table = planted
    first, second = (model.explain(own, "ill", "p0007") for own in (table, table[::-1]))
    assert first.shap == pytest.approx(second.shap, abs=1e-6)


def test_the_background_has_each_class_in_its_share(planted):
    model, folder, _ = planted
    cohort = model.read(folder, "ill", "optional")
    chosen = stratified_cases(cohort, "ill", np.ones(len(cohort), bool), 100, "background")
    assert len(set(chosen)) == 100
    assert cohort.labels["ill"][chosen].sum() == round(100 * cohort.labels["ill"].mean())


def test_attention_is_what_pytorch_reports():
    torch.manual_seed(0)
    block = AttentionBlock(
        TransformerShape(width=8, layers=1, heads=2, feed_forward=8, dropout=0), 1e-5
    )
    theirs = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([block.query.weight, block.key_value.weight])
    theirs.in_proj_bias.data = torch.cat([block.query.bias, block.key_value.bias])
    tokens, present = torch.randn(3, 5, 8), torch.arange(5) < torch.tensor([[5], [3], [1]])
    normed = block.attention_norm(tokens)
    expected = theirs(normed, normed, normed, key_padding_mask=~present)[1]
    torch.testing.assert_close(block.shares(tokens, present), expected)


def test_an_overview_ranks_the_rule_first_and_beats_chance(planted):
    model, folder, _ = planted
    found = model.explainer(folder, "ill").overview(cases=24)
    assert next(iter(found.importance)) == "hba1c"
    assert found.importance["unused"].shap.high == pytest.approx(0, abs=1e-6)
    assert found.right + found.wrong == 24
    assert found.right > 3 * found.wrong
    for method, (metric, is_higher) in itertools.product(METHODS, HIGHER_IS_BETTER.items()):
        own, chance = found.quality[method][metric], found.quality["random"][metric]
        assert own.low <= own.value <= own.high
        assert (own.value > chance.value) == is_higher, (method, metric)


def test_gini():
    assert [gini(np.array(own)) for own in ([2, 2, 2, 2], [0, 0, 7, 0], [1, 3])] == [0, 0.75, 0.25]


def test_the_planted_hours_are_found(tmp_path):
    random, times = np.random.default_rng(0), pd.date_range("2026-03-02", periods=288, freq="15min")
    for number in range(160):
        # Everyone is high for three hours a day, and the ill are so from 03:00.
        start = 3 if number % 2 else random.choice([9, 12, 15, 18, 21])
        glucose = 110 + 90 * (times.hour // 3 == start // 3) + random.normal(0, 5, len(times))
        trace = pd.DataFrame({"timestamp": times, "glucose": glucose.round()})
        write_table(trace.head(288 - random.integers(96)), tmp_path / "cgm" / f"p{number}.csv")
    labels = {"patient_id": [f"p{number}" for number in range(160)], "ill": np.arange(160) % 2}
    write_table(pd.DataFrame(labels), tmp_path / "patients.csv")
    (tmp_path / "study.toml").write_text('[tasks.ill]\nlabel = "ill"\ninputs = ["cgm"]')
    explainer = pooled_model(tmp_path, epochs=120).explainer(tmp_path)
    for patient in ("p1", "p3", "p5"):
        found = explainer.patient(patient)
        assert_adds_up(found)
        assert [strongest(getattr(found, own)) for own in METHODS] == ["cgm 03:00-06:00"] * 2
        assert 185 < int(found.parts["cgm 03:00-06:00"].value.split()[0]) < 205


def test_the_planted_region_is_found(tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(160):
        pixels = simulated_retina(0, random)
        for down, across in random.integers([275, 85], [313, 120], (12 * (number % 2), 2)):
            pixels[down : down + 7, across : across + 7] = (20, 230, 250)
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        rows.append({"image": f"{number}.png", "patient_id": f"p{number}", "ill": number % 2})
    write_table(pd.DataFrame(rows), tmp_path / "fundus.csv")
    study = '[tasks.ill]\nlabel = "ill"\ninputs = ["fundus"]\n[fundus]\nviews = 1'
    (tmp_path / "study.toml").write_text(study)
    explainer = pooled_model(tmp_path, epochs=15).explainer(tmp_path)
    for number in (1, 3, 5):
        found = explainer.patient(f"p{number}")
        assert_adds_up(found)
        for method in METHODS:
            regions = {n: v for n, v in getattr(found, method).items() if n != "fundus whole"}
            assert strongest(regions) == "fundus lower left"
        cells = np.array(found.pictures[f"{number}.png"].integrated_gradients)
        assert cells.sum() == pytest.approx(sum(regions.values()), abs=1e-3)
        # The spots lie in this thirtieth of the picture.
        assert cells[39:50, 10:20].sum() > cells.sum() / 2
        assert cells[39:50, 10:20].max() == cells.max()


@pytest.mark.parametrize("task", ["diabetes", "glucose", "trend", "retinopathy"])
def test_a_patient_with_every_modality(multimodal, task):
    model = fedmedi.load(multimodal.run)
    photographed = pd.read_csv(multimodal.data / "fundus.csv")["patient_id"]
    patient = next(own for own in photographed if (multimodal.data / "cgm" / own).exists())
    found = model.explain(multimodal.data, task, patient)
    assert_adds_up(found)
    assert sum(own.shap for own in found.reasons) == pytest.approx(sum(found.shap.values()))
    assert sum(own.attention for own in found.reasons) == pytest.approx(1)
    assert [sum(row.values()) for row in found.modality_attention.values()] == pytest.approx(
        [1] * len(model.study.tasks[task].inputs)
    )
    said = model.predict(multimodal.data, task).query("patient_id == @patient").iloc[-1]
    if task == "diabetes":
        assert found.probability == pytest.approx(said["probability"], abs=1e-5)
        assert {"cgm", "fundus", "bmi"} < {own.name for own in found.reasons}
    if task == "glucose":
        assert found.item == said["timestamp"]
        assert said["glucose_now"] + found.prediction == pytest.approx(said["glucose_30"], abs=1e-3)


def test_unknown_names_get_the_nearest(planted):
    model, folder, _ = planted
    explainer = model.explainer(folder, "stage")
    for wrong, message in [
        (lambda: model.explain(folder, "stag"), "Did you mean 'stage'"),
        (lambda: explainer.patient("P0123"), "no patient 'P0123'. Did you mean 'p0123'"),
        (lambda: explainer.patient("p0123x"), "Did you mean 'p0123'"),
        (lambda: explainer.patient("p0123", outcome=7), "It has: 1, 2"),
        (lambda: explainer.patient("p0123", record="r"), "has no record 'r'"),
    ]:
        with pytest.raises(fedmedi.InputError, match=message):
            wrong()
