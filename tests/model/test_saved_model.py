"""`predict`, `evaluate`, `calibrate` and the model's files."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedmedi
from fedmedi.data.output import write_table
from fedmedi_study.simulated import simulated_patients
from support import fedmedi_here


@pytest.fixture(scope="module")
def model(trained):
    return fedmedi.load(trained.run / "model")


@pytest.fixture
def patients():
    return simulated_patients(2000, seed=9)


def test_the_command_and_python_agree_and_need_no_label(trained, model, patients, tmp_path, capsys):
    write_table(patients.drop(columns=["diagnosed", "hba1c"]), tmp_path / "patients.csv")
    out = tmp_path / "risks.csv"
    assert fedmedi_here(capsys, "predict", trained.run, tmp_path, "--out", out).status == 0
    written = pd.read_csv(out)
    assert list(written) == ["patient_id", "probability"]
    pd.testing.assert_frame_equal(written, model.predict(patients))


def test_a_risk_does_not_depend_on_the_other_rows_or_on_column_order(model, patients):
    alone = model.predict(patients.iloc[[17], ::-1])["probability"].item()
    assert alone == pytest.approx(model.predict(patients)["probability"][17], abs=1e-6)


def test_a_row_with_no_input_gets_no_risk(model, patients):
    patients = patients.head(3).astype(object)
    patients.iloc[1, 1:] = None
    assert model.predict(patients)["probability"].isna().tolist() == [False, True, False]


def test_an_id_stays_text_in_a_spreadsheet(trained, patients, tmp_path, capsys):
    patients.head(1).assign(patient_id="=1+1").to_csv(tmp_path / "patients.csv", index=False)
    fedmedi_here(capsys, "predict", trained.run, tmp_path, "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=1+1,")


def test_predictions_never_replace_the_patients(trained, patients, tmp_path, capsys):
    write_table(patients, table := tmp_path / "patients.csv")
    assert fedmedi_here(capsys, "predict", trained.run, tmp_path, "--out", table).status == 2
    assert "bmi" in table.read_text()


def test_evaluate_gives_the_figures_of_the_run(trained, model, capsys):
    test = trained.split / "test"
    figures = json.loads(fedmedi_here(capsys, "evaluate", trained.run, test, "--json").out)
    assert figures == trained.metrics["test"]
    truth = pd.read_csv(test / "patients.csv")["diagnosed"]
    auc = figures["diabetes"]["auc"]
    assert auc["value"] == pytest.approx(roc_auc_score(truth, model.predict(test)["probability"]))
    assert 0.7 < auc["low"] < auc["value"] < auc["high"]


def test_calibrate_fits_a_sicker_hospital_and_keeps_the_order(trained, patients, tmp_path, capsys):
    sicker = patients[(patients["diagnosed"] == "yes") | (patients.index % 4 == 0)]
    write_table(sicker, tmp_path / "patients.csv")
    fedmedi_here(capsys, "calibrate", trained.run, tmp_path, "--out", tmp_path / "local")
    before, after = fedmedi.load(trained.run), fedmedi.load(tmp_path / "local")
    old, new = (model.predict(sicker)["probability"] for model in (before, after))
    prevalence = (sicker["diagnosed"] == "yes").mean()
    assert old.mean() < prevalence - 0.1
    assert new.mean() == pytest.approx(prevalence, abs=0.01)
    assert np.array_equal(old.rank(), new.rank())
    assert after.threshold() > before.threshold()


def test_calibrating_on_one_class_is_refused(model, patients):
    with pytest.raises(fedmedi.InputError, match="all of one class"):
        model.calibrate(patients.assign(diagnosed="no"))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda old: old[:-1] + bytes([old[-1] ^ 1]), "damaged"),
        ("model.json", lambda old: old[:200], "damaged"),
        ("model.json", lambda old: old.replace(b'"format": 1', b'"format": 99'), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(trained, tmp_path, name, change, message):
    copy = shutil.copytree(trained.run / "model", tmp_path / "model")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(fedmedi.InputError, match=message):
        fedmedi.load(copy)


def test_an_unknown_task_lists_the_known_ones(model, patients):
    with pytest.raises(fedmedi.InputError, match="Did you mean 'diabetes'"):
        model.predict(patients, "diabetis")


def test_predictions_keep_a_dataframes_index_and_ids(model, patients):
    patients = patients.assign(patient_id=range(len(patients)))
    older = patients[patients["age"] > 60]
    risks = model.predict(older)
    assert risks["patient_id"].equals(older["patient_id"])
    np.testing.assert_allclose(risks, model.predict(patients).loc[older.index], atol=1e-6)
    with pytest.raises(fedmedi.InputError, match="not a dict"):
        model.predict({"age": 60})
