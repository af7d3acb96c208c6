"""Whole studies through the real server and client apps, with no sockets."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fedmedi
from fedmedi.certificates import folders
from fedmedi.data.holdout import assign_parts
from fedmedi.data.output import write_table
from fedmedi.dialogue import Step
from fedmedi.training.loop import Trainer
from fedmedi_server import delivery, strategy
from fedmedi_server.checkpoints import Checkpoints
from fedmedi_server.events import Events
from fedmedi_study.simulated import simulated_patients
from support import demo_folder, train_in_process

EVERY_KIND = """
[features]
age = { range = [0, 120] }
bmi = { range = [10, 100] }
sex = { kind = "category", values = ["female", "male"] }
[tasks.build]
kind = "multiclass"
label = "build"
values = ["slim", "medium", "heavy"]
[tasks.stage]
kind = "ordinal"
label = "stage"
values = [0, 1, 2]
[tasks.flags]
kind = "multilabel"
label = "flags"
values = ["old", "male"]
[tasks.pressure]
kind = "regression"
label = "systolic"
[federation]
rounds = 12
"""


def site_tables(trained):
    return [pd.read_csv(path) for path in sorted(trained.split.glob("sites/*/patients.csv"))]


def edit_sites(trained, change):
    for number, path in enumerate(sorted(trained.split.glob("sites/*/patients.csv"))):
        write_table(change(number, pd.read_csv(path)), path)


def weights(folder):
    return (folder / "model" / "weights.safetensors").read_bytes()


def test_every_site_ends_with_the_best_validated_round(trained):
    best = max(trained.metrics["rounds"], key=lambda record: record["gain"])
    assert trained.metrics["best_round"] == best["round"]
    assert [weights(site) for site in trained.sites.iterdir()] == [weights(trained.run)] * 4


def test_preprocessing_comes_from_the_training_patients(trained, certs):
    model, training = fedmedi.load(trained.run), pd.concat(site_tables(trained))
    scale = model.description.preprocessing["clinical"]["bmi"]
    median = np.interp(0, scale["scaled"], scale["knots"])
    assert median == pytest.approx(training["bmi"].median(), abs=0.1)
    checkpoints = Checkpoints.open(trained.run, certs / "server" / "checkpoint.key")
    frozen = checkpoints.newest(Events(trained.run)).facts.statistics
    prevalence = (training["diagnosed"].sum() + 0.5) / (len(training) + 1)
    assert frozen.readouts["diabetes"].thresholds == [pytest.approx(prevalence, abs=1e-12)]


def test_the_test_patients_have_no_part_in_the_model(trained, tmp_path, certs):
    def scramble(grid, again):
        path = again.split / "test" / "patients.csv"
        write_table(pd.read_csv(path).eval("diagnosed = 1 - diagnosed").assign(age=99), path)

    again = train_in_process(trained.data, tmp_path, certs, prepare=scramble)
    assert again.metrics["test"] != trained.metrics["test"]
    first, second = ((run / "model" / "model.json").read_text() for run in (trained.run, again.run))
    assert first == second


def test_federated_figures_equal_those_of_the_pooled_test_patients(tmp_path, certs):
    data = demo_folder(tmp_path / "data", 3000, rounds=3)
    trained = train_in_process(data, tmp_path, certs, central=False)
    model, patients = fedmedi.load(trained.run), pd.concat(site_tables(trained))
    pooled = model.evaluate(
        patients[assign_parts(model.study, patients["patient_id"], "site") == "test"]
    )
    assert trained.metrics["evaluation"] == {"validation": "federated", "test": "federated"}
    for name, tolerance in (("loss", 1e-6), ("sensitivity", 1e-6), ("auc", 2e-3)):
        summed, direct = trained.metrics["test"]["diabetes"][name], pooled["diabetes"][name]
        assert summed["value"] == pytest.approx(direct.value, abs=tolerance)
        assert summed["high"] - summed["low"] == pytest.approx(direct.high - direct.low, rel=0.25)


@pytest.mark.parametrize("central", [True, False])
def test_every_kind_of_task_is_learnt(tmp_path, certs, central):
    patients = simulated_patients(3000, seed=2).dropna(subset="bmi")
    patients["build"] = pd.cut(patients["bmi"], [0, 25, 30, 99], labels=["slim", "medium", "heavy"])
    patients["stage"] = np.digitize(patients["age"], [40, 65])
    old, male = patients["age"] > 60, patients["sex"] == "male"
    patients["flags"] = np.select([old & male, old, male], ["old;male", "old", "male"], "none")
    write_table(patients, tmp_path / "data" / "patients.csv")
    (tmp_path / "data" / "study.toml").write_text(EVERY_KIND)

    trained = train_in_process(tmp_path / "data", tmp_path, certs, central=central)
    test, model = trained.metrics["test"], fedmedi.load(trained.run)
    assert min(test[task]["auc"]["value"] for task in ("build", "stage", "flags")) > 0.97
    assert test["pressure"]["rmse"]["value"] < 13.5  # The noise alone is 12.
    columns = {task: list(model.predict(patients, task))[1:] for task in model.tasks}
    assert columns == {
        "build": ["p_slim", "p_medium", "p_heavy"],
        "stage": ["p_0", "p_1", "p_2"],
        "flags": ["p_old", "p_male"],
        "pressure": ["value"],
    }


def test_a_feature_that_two_sites_hold_is_withheld_and_has_no_effect(tmp_path, certs):
    def thin(grid, trained):
        edit_sites(trained, lambda number, table: table.assign(hdl=np.nan) if number > 1 else table)

    trained = train_in_process(demo_folder(tmp_path / "d", 1500, 2), tmp_path, certs, prepare=thin)
    assert trained.events("withheld")[0]["blocks"] == ["clinical/hdl"]
    model, patients = fedmedi.load(trained.run), simulated_patients(20, seed=5)
    assert model.predict(patients).equals(model.predict(patients.assign(hdl=20)))


def test_one_class_in_the_whole_federation_stops_before_training(tmp_path, certs):
    def healthy(grid, trained):
        edit_sites(trained, lambda _, table: table.assign(diagnosed=0))

    with pytest.raises(fedmedi.InputError, match=r"'diagnosed'.*whole federation.*one class"):
        train_in_process(demo_folder(tmp_path / "data", 600, 2), tmp_path, certs, prepare=healthy)
    assert '"event": "round"' not in (tmp_path / "run" / "events.jsonl").read_text()


def test_it_stops_when_validation_stops_improving(tmp_path, certs):
    data = demo_folder(tmp_path / "data", 600, rounds=200, extra="patience = 2")
    metrics = train_in_process(data, tmp_path, certs).metrics
    assert len(metrics["rounds"]) <= metrics["best_round"] + 2 < 200


def test_a_round_that_is_not_finite_is_never_published(tmp_path, certs, monkeypatch):
    honest = strategy.SecureFedAvg.aggregate_train

    def diverge(self, number, replies):
        arrays, metrics = honest(self, number, replies)
        spoilt = strategy.as_record(strategy.from_record(arrays) * np.nan)
        return (spoilt if number == 3 else arrays), metrics

    monkeypatch.setattr(strategy.SecureFedAvg, "aggregate_train", diverge)
    with pytest.raises(fedmedi.FedMediError, match=r"round 3 .* not finite"):
        train_in_process(demo_folder(tmp_path / "data", 1000, 5), tmp_path, certs)
    model = fedmedi.load(tmp_path / "run")
    assert model.description.round <= 2
    assert model.predict(tmp_path / "data")["probability"].between(0, 1).all()


def test_the_text_of_an_exception_stays_at_the_site(tmp_path, certs, monkeypatch, caplog):
    def fail(*_, **__):
        raise ValueError("patient marker-5521")

    monkeypatch.setattr(Trainer, "train", fail)
    monkeypatch.setattr("fedmedi_server.consortium.RETRY_PAUSE_SECONDS", 0)
    with pytest.raises(fedmedi.FedMediError, match="There is no model") as failure:
        train_in_process(demo_folder(tmp_path / "data", 600, 1), tmp_path, certs)
    assert "marker-5521" in caplog.text
    assert "marker" not in str(failure.value) + (tmp_path / "run" / "events.jsonl").read_text()


def test_a_site_that_never_uploads_does_not_stop_the_study(tmp_path, certs, monkeypatch):
    def lose(grid, _):
        grid.is_lost = lambda m: (
            (m.metadata.dst_node_id, m.metadata.message_type) == (2, Step.UPLOAD_UPDATE)
        )

    monkeypatch.setattr(delivery, "DELIVERY_SECONDS", 0)
    data = demo_folder(tmp_path / "data", 1000, 3)
    trained = train_in_process(data, tmp_path, certs, sites=5, prepare=lose)
    assert all("hospital-02" not in record["sites"] for record in trained.metrics["rounds"])
    assert {event["site"] for event in trained.events("dropout")} == {"hospital-02"}
    assert weights(trained.sites / "hospital-02") == weights(trained.run)


def test_a_finished_run_is_never_overwritten(trained, certs):
    with pytest.raises(fedmedi.InputError, match="holds a finished run"):
        train_in_process(trained.data, trained.run.parent, certs)


def test_a_revoked_site_is_out_and_gets_no_model(tmp_path, certs):
    own_certs = shutil.copytree(certs, tmp_path / "certs")

    def revoke_in_round_one(grid, _):
        def is_lost(message):
            if message.metadata.message_type == Step.UPLOAD_UPDATE:
                folders.revoke(own_certs, "hospital-02")

        grid.is_lost = is_lost

    data = demo_folder(tmp_path / "data", 600, 2)
    trained = train_in_process(data, tmp_path, own_certs, prepare=revoke_in_round_one)
    assert "hospital-02 is revoked" in trained.events("dismissed")[0]["text"]
    assert [len(record["sites"]) for record in trained.metrics["rounds"]] == [4, 3]
    assert [path.parent.name[-1] for path in sorted(trained.sites.glob("*/model"))] == list("134")
