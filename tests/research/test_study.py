"""`fedmedi study`, as real processes on simulated patients."""

import hashlib
import json
import signal
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import roc_auc_score

import fedmedi
from browsing import HOSTILE, texts
from fedmedi.data.output import write_table
from fedmedi_study import demo
from fedmedi_study.simulated import simulated_patients
from support import Command, demo_folder, fedmedi_here

BRIEF = "[augmentation]\nenabled = false\nepochs = 2\nsteps = 10\n"
SMALL = ("--sites", 3, "--alpha", 5, "--trials", 2)
TABLE_MODELS = [
    *(
        "Federated",
        "Centralised",
        "With diffusion",
        "Logistic regression",
        "Random forest",
        "XGBoost",
    ),
    *("CNN-LSTM", "One site alone", "No input"),
]


def start(data, out, *options):
    line = ("study", data / "study.toml", data, "--out", out, *SMALL, *options)
    return Command(out.with_suffix(".log"), *line)


def finish(command):
    assert command.status(600) == 0, command.log
    return command


def table(out, name, **wanted):
    found = pd.read_csv(out / "tables" / f"{name}.csv")
    return found[(found[list(wanted)] == pd.Series(wanted)).all(axis=1)] if wanted else found


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = demo_folder(tmp_path_factory.mktemp("study") / "data", 2000, 4, BRIEF)
    # The same ids, but other people.
    write_table(simulated_patients(500, seed=2), data.with_name("external") / "patients.csv")
    return data


@pytest.fixture(scope="module")
def done(data):
    finish(
        start(
            data,
            out := data.with_name("out"),
            "--seeds",
            3,
            "--external",
            data.with_name("external"),
        )
    )
    return out


def test_every_model_is_scored_on_the_same_patients_and_learns(done):
    for part, cases in (
        ("test", len(pd.read_csv(done / "split/test/patients.csv"))),
        ("external", 500),
    ):
        auc = table(done, "metrics", metric="auc", part=part).set_index("model")
        assert list(auc.index) == TABLE_MODELS
        assert set(auc["cases"]) == {cases}
        assert auc["mean"].drop("No input").min() > 0.7
        assert auc["mean"]["No input"] == 0.5
    tests = table(done, "comparisons", part="test").set_index("model")
    assert tests["federated_is"]["No input"] == "better"
    assert (tests["adjusted_p"] >= tests["p"]).all()


def test_the_federated_figures_are_those_of_the_models_that_it_keeps(done):
    test, seeds = done / "split" / "test", table(done, "seeds", model="Federated", part="test")
    truth, found = pd.read_csv(test / "patients.csv")["diagnosed"], []
    for seed in (1, 2, 3):
        own, run = (
            seeds[seeds["seed"] == seed].set_index("metric")["value"],
            done / f"runs/federated-{seed}",
        )
        risks = fedmedi.load(run).predict(test)["probability"]
        found.append(roc_auc_score(truth, risks))
        assert own["accuracy_at_half"] == pytest.approx(((risks >= 0.5) == truth).mean())
        published = json.loads((run / "metrics.json").read_text())["test"]["diabetes"]
        assert own[list(published)].tolist() == pytest.approx(
            [v["value"] for v in published.values()]
        )
    [row] = table(done, "metrics", model="Federated", part="test", metric="auc").itertuples()
    assert (row.mean, row.sd) == pytest.approx((np.mean(found), np.std(found, ddof=1)))
    assert row.sd > 0
    assert row.seeds_high - row.mean == pytest.approx(4.303 * row.sd / 3**0.5, rel=1e-3)


def test_the_manifest_and_the_costs_are_of_this_study(done, data):
    manifest = json.loads((done / "manifest.json").read_text())
    assert manifest["seeds"] == [1, 2, 3]
    assert manifest["data"]["folder"] == {
        "patients.csv": hashlib.sha256((data / "patients.csv").read_bytes()).hexdigest()
    }
    cost, tuning = table(done, "cost").set_index("model"), table(done, "tuning")
    parameters = json.loads((done / "runs/federated-1/metrics.json").read_text())["parameters"]
    assert 1 < cost["bytes_from_sites"]["Federated"] / (4 * parameters * 3 * 4) < 1.3
    assert cost["bytes_of_records"]["XGBoost"] == sum(
        own.stat().st_size for own in done.glob("split/sites/*/*")
    )
    assert (
        tuning["chosen"].tolist()
        == (
            tuning["validation_loss"] == tuning.groupby("model")["validation_loss"].transform("min")
        ).tolist()
    )


def test_an_interrupted_study_resumes_to_the_same_numbers_on_another_number_of_cores(done, data):
    out, options = (
        data.with_name("interrupted"),
        ("--external", data.with_name("external"), "--seeds"),
    )
    for number, stop in ((5, signal.SIGKILL), (17, signal.SIGINT)):
        command = start(data, out, *options, 2, "--jobs", 2)
        command.wait_for(rf"Job {number} of \d+: .*; about .* left")
        children = psutil.Process(command.process.pid).children(recursive=True)
        command.process.send_signal(stop)
        assert command.status() in (-signal.SIGKILL, 130)
        deadline = time.monotonic() + 60
        while any(own.is_running() and own.status() != "zombie" for own in children):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    kept = {own: own.stat().st_mtime_ns for own in out.glob("results/*.safetensors")}
    assert "Resuming: " in finish(start(data, out, *options, 3, "--jobs", 1)).log
    assert kept == {own: own.stat().st_mtime_ns for own in kept}
    for name in ("metrics", "seeds", "comparisons", "sites", "convergence", "tuning"):
        pd.testing.assert_frame_equal(table(out, name), table(done, name), check_exact=True)


def test_other_inputs_are_not_mixed_into_a_study(done, data, capsys, tmp_path):
    line = ("study", data / "study.toml", data, *SMALL, "--out")
    refused = fedmedi_here(capsys, *line, done)
    assert (refused.status, "other patients or other options" in refused.err) == (2, True)
    refused = fedmedi_here(capsys, *line, tmp_path / "new", "--external", done / "split" / "test")
    assert (refused.status, "no external cohort" in refused.err) == (2, True)
    renamed = pd.read_csv(data / "patients.csv").tail(50).assign(patient_id=range(50))
    write_table(renamed, tmp_path / "renamed" / "patients.csv")
    refused = fedmedi_here(capsys, *line, tmp_path / "new", "--external", tmp_path / "renamed")
    assert (refused.status, "50 rows equal rows of the study's own" in refused.err) == (2, True)
    assert not (tmp_path / "new").exists()


def test_with_shuffled_labels_every_model_scores_chance(tmp_path):
    data = demo_folder(tmp_path / "data", 5000, 4, BRIEF)
    patients = pd.read_csv(data / "patients.csv")
    patients["diagnosed"] = np.random.default_rng(0).permutation(patients["diagnosed"])
    write_table(patients, data / "patients.csv")
    finish(start(data, tmp_path / "out", "--seeds", 1))
    auc = table(tmp_path / "out", "metrics", metric="auc")
    assert auc["model"].tolist() == TABLE_MODELS
    # Three standard errors.
    assert (auc["mean"] - 0.5).abs().max() < 0.08
    assert set(table(tmp_path / "out", "comparisons")["federated_is"]) == {"not distinguishable"}


@pytest.fixture(scope="module")
def every_input(tmp_path_factory):
    data = tmp_path_factory.mktemp("every-input") / "data"
    demo.write_cohort(data, 400, wearers=30, photographed=80, seed=1)
    text = demo.STUDY.format(seed=1, rounds=2).replace('[tasks.trend]\nkind = "trend"', "")
    (data / "study.toml").write_text(text.replace("tasks.diabetes", f"tasks.{json.dumps(HOSTILE)}"))
    finish(start(data, out := data.with_name("out"), "--seeds", 1, "--trials", 1))
    return out


def test_a_multimodal_study_has_every_ablation(every_input):
    fused = table(every_input, "metrics", task=HOSTILE, metric="auc").set_index("model")
    encoders = [f"{own} encoder alone" for own in ("Table", "CGM", "Retina")]
    assert set(fused.index) == {*TABLE_MODELS, *encoders, "Without fusion", "Without recommender"}
    cases = fused["cases"]
    assert (
        cases["CGM encoder alone"]
        < cases["Retina encoder alone"]
        < cases["Federated"]
        == cases["Without fusion"]
    )
    forecast = table(every_input, "metrics", task="glucose").set_index(["metric", "model"])["mean"]
    assert forecast["rmse_30", "XGBoost"] < forecast["last_value_rmse_30", "XGBoost"]
    assert forecast["rmse_30", "No input"] == pytest.approx(
        forecast["last_value_rmse_30", "No input"], rel=0.02
    )
    assert "Logistic regression" in set(
        table(every_input, "metrics", task="drugs", metric="ndcg@5")["model"]
    )


def test_the_page_and_the_latex_keep_names_as_text(every_input, done, browser):
    browser.get((every_input / "report.html").as_uri())
    assert f"{HOSTILE}, test patients" in texts(browser, "h2")
    assert not browser.get_log("browser")
    assert "learning\\_rate" in (done / "tables" / "tuning.tex").read_text()
    browser.get((done / "report.html").as_uri())
    [row] = table(done, "metrics", model="XGBoost", part="test", metric="auc").itertuples()
    shown = f"{row.mean:.3f} ± {row.sd:.3f}"
    assert any(own.startswith("XGBoost") and shown in own for own in texts(browser, ".metrics tr"))
    assert (
        shown.replace("±", r"$\pm$")
        in (done / "tables" / "1-diabetes-test-metrics.tex").read_text()
    )
