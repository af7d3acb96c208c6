"""Curves and subgroups, against scikit-learn on the same patients."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedmedi
from fedmedi.assessment import shown_groups
from fedmedi.data.holdout import assign_parts
from fedmedi.data.output import write_table
from support import demo_folder, train_in_process

GROUPS = {
    "female": "sex == 'female'",
    "male": "sex == 'male'",
    "under 45": "age < 45",
    "45 to under 65": "45 <= age < 65",
    "65 and over": "age >= 65",
}


def check(trained, patients):
    details = trained.metrics["details"]["diabetes"]
    patients = patients.assign(risk=fedmedi.load(trained.run).predict(patients)["probability"])
    assert details["patients"] == len(patients)
    assert {group["group"] for group in details["subgroups"]} == set(GROUPS)
    for group in details["subgroups"]:
        own, auc = patients.query(GROUPS[group["group"]]), group["metrics"]["auc"]
        assert group["patients"] == len(own)
        assert auc["value"] == pytest.approx(roc_auc_score(own["diagnosed"], own["risk"]), abs=6e-3)
        assert auc["low"] < auc["value"] < auc["high"]
    curves = details["curves"]["diagnosed"]
    false, true = np.transpose(curves["roc"])
    expected = roc_auc_score(patients["diagnosed"], patients["risk"])
    assert np.trapezoid(true, false) == pytest.approx(expected, abs=3e-3)
    means = np.mean(curves["calibration"], axis=0)
    assert means == pytest.approx(patients[["risk", "diagnosed"]].mean().to_numpy(), abs=0.01)


def test_on_the_servers_patients(trained):
    check(trained, pd.read_csv(trained.split / "test" / "patients.csv"))


def test_through_the_secure_sum(tmp_path, certs):
    trained = train_in_process(demo_folder(tmp_path / "d", 4000, 2), tmp_path, certs, central=False)
    patients = pd.concat(
        map(pd.read_csv, trained.split.glob("sites/*/patients.csv")), ignore_index=True
    )
    parts = assign_parts(fedmedi.load(trained.run).study, patients["patient_id"], "site")
    check(trained, patients[parts == "test"])


def test_a_breakdown_that_would_expose_the_site_without_it_is_withheld(tmp_path, certs):
    def no_sex(_, trained):
        path = trained.split / "sites" / "hospital-01" / "patients.csv"
        write_table(pd.read_csv(path).assign(sex=""), path)

    data = demo_folder(tmp_path / "d", 500, 1)
    trained = train_in_process(data, tmp_path, certs, central=False, prepare=no_sex)
    subgroups = trained.metrics["details"]["diabetes"]["subgroups"]
    assert {group["feature"] for group in subgroups} == {"age"}
    small = [group for group in subgroups if not group["patients"]]
    assert small
    assert not any(group["metrics"] for group in small)


@pytest.mark.parametrize(
    ("sizes", "shown"),
    [([0, 20, 90], [0, 1, 1]), ([1, 90, 20], [0, 1, 0]), ([2, 3, 90], [0, 0, 1]), ([1, 2], [0, 0])],
)
def test_no_handful_of_patients_can_be_found_by_subtraction(sizes, shown):
    assert shown_groups(sizes) == shown
