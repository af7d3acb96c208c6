"""Synthetic rows at the sites of a federation, and `fedmedi augment`."""

import json
import logging
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest

import fedmedi
from browsing import HOSTILE, texts
from fedmedi.augmentation import balancing
from fedmedi.augmentation.copies import copies
from fedmedi.augmentation.generator import Generator
from fedmedi.augmentation.report import read_qualities
from fedmedi.augmentation.rows import Rows
from fedmedi.config.augmentation import Augmentation
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.holdout import assign_parts
from fedmedi.data.output import write_table
from fedmedi_client.synthetic import SyntheticRows
from support import (
    SMALL_STUDY,
    demo_folder,
    fedmedi_here,
    read_folder,
    split_folder,
    train_in_process,
)

BRIEF = "[augmentation]\nepochs = 12\nsteps = 25\n"
PAPER = '[model]\npreset = "paper"\n'
PRIVATE = "[privacy]\nepsilon = 3\n"


def study(text):
    return Study.model_validate(tomllib.loads(SMALL_STUDY + text))


@pytest.fixture(scope="module")
def augmented(tmp_path_factory, certs):
    """With plain FedAvg, as in the paper preset. The fourth site is tiny."""
    folder = tmp_path_factory.mktemp("augmented")
    data = demo_folder(folder / "data", 6000, 4, "label_skew_correction = false\n" + BRIEF)
    small = split_folder(data, folder / "split", 4, alpha=1000) / "sites" / "hospital-04"
    write_table(pd.read_csv(small / "patients.csv").head(150), small / "patients.csv")
    return train_in_process(data, folder, certs)


def test_it_is_on_in_the_paper_preset_alone_and_never_under_differential_privacy():
    paper = study(PAPER).augmentation
    assert (paper.epochs, paper.learning_rate, paper.batch_size, paper.patience) == (
        500,
        1e-4,
        256,
        20,
    )
    off = study(PAPER + "[augmentation]\nenabled = false")
    found = [study(own).augments for own in ("", PAPER, "[augmentation]", PAPER + PRIVATE)]
    assert found == [False, True, True, False]
    assert not Study.model_validate_json(off.canonical()).augments
    with pytest.raises(ValueError, match="does not cover the generator"):
        study(PRIVATE + "[augmentation]")


def test_large_sites_balance_their_classes_and_a_small_one_says_why_not(augmented):
    *large, small = (
        read_qualities(own)[0] for own in sorted(augmented.sites.glob("*/augmentation"))
    )
    assert [own.real["1"] + own.added["1"] for own in large] == [own.real["0"] for own in large]
    assert len(large) == 3
    assert "without synthetic rows: no rarer class has 100 patients" in str(small)


def test_balancing_leaves_the_risks_right_before_any_recalibration(augmented):
    last = augmented.metrics["rounds"][-1]["validation"]["diabetes"]
    assert last["prevalence"] < 0.25
    assert last["mean_risk"] == pytest.approx(last["prevalence"], abs=0.03)
    assert last["auc"] > 0.75


def test_the_server_has_nothing_of_the_synthetic_rows(augmented):
    model = fedmedi.load(augmented.run)
    real = pd.concat(map(pd.read_csv, augmented.split.glob("sites/*/patients.csv")))
    assert (
        abs(
            1 / (1 + np.exp(-model.description.readouts["diabetes"].intercept[0]))
            - real["diagnosed"].mean()
        )
        < 0.05
    )
    assert not [own for own in augmented.run.rglob("*") if "augment" in own.name]
    assert "synthetic" not in (augmented.run / "events.jsonl").read_text()


def test_a_restarted_site_keeps_its_rows_until_its_patients_change(augmented, tmp_path, caplog):
    shutil.copytree(augmented.sites / "hospital-01", run := tmp_path / "run")
    cohort = read_cohort(
        Study.read(augmented.data / "study.toml"), augmented.split / "sites/hospital-01"
    )
    [stored] = run.glob("augmentation/rows-*")
    before = stored.read_bytes()
    rows = SyntheticRows(run, b"another secret").of(cohort)["diabetes"]
    assert (len(rows), stored.read_bytes()) == (read_qualities(stored.parent)[0].added["1"], before)
    assert not copies(rows, Rows.of(cohort, "diabetes")).any()
    with caplog.at_level(logging.WARNING):
        assert SyntheticRows(run, b"").of(cohort.take(np.arange(200))) == {}
    assert "trains without synthetic rows" in caplog.text
    assert not stored.exists()


def test_a_generator_that_recites_its_patients_is_rejected(augmented, monkeypatch):
    def recite(self, position, count, random):
        own = self.rows.of_class(position).sample(count, random)
        return own.strangers(own.values, own.classes)

    monkeypatch.setattr(Generator, "draw", recite)
    batch = balancing.balance(read_folder(augmented.data), "diabetes", Augmentation(epochs=1), 0)
    assert not len(batch.accepted)
    assert "the gate rejected them, since 100% of the rows are copies" in str(batch.quality)


def test_synthetic_rows_join_a_multimodal_cohort_in_their_own_task_alone(multimodal):
    cohort = read_folder(multimodal.data)
    assert "its patients also have cgm, fundus" in str(
        balancing.balance_all(cohort, 0)["diabetes"].quality
    )
    rows = Rows.of(cohort, "diabetes").take(slice(7))
    joined = balancing.with_rows(cohort, {"diabetes": rows})
    grown = {
        t: np.isfinite(joined.labels[t][:, 0]).sum() - np.isfinite(own[:, 0]).sum()
        for t, own in cohort.labels.items()
    }
    assert grown == dict.fromkeys(cohort.labels, 0) | {"diabetes": 7}
    np.testing.assert_array_equal(Rows.of(joined, "diabetes").values[-7:], rows.values)
    assert [joined.has_input("diabetes", own)[-7:].any() for own in ("cgm", "fundus")] == [
        False
    ] * 2


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A task and a category with names that a page or a spreadsheet would run."""
    data = demo_folder(tmp_path_factory.mktemp("hostile"), 1500, 3, BRIEF)
    for name in ("study.toml", "patients.csv"):
        text = (data / name).read_text().replace("former", "=1+1")
        (data / name).write_text(text.replace("tasks.diabetes", f"tasks.{json.dumps(HOSTILE)}"))
    return data


def test_the_command_writes_rows_that_read_back_and_a_report(hostile, tmp_path, capsys, browser):
    done = fedmedi_here(
        capsys, "augment", hostile / "study.toml", hostile, "--out", out := tmp_path / "out"
    )
    assert done.status == 0, done.err
    [quality], cohort = read_qualities(out), read_folder(hostile)
    assert (
        sum(quality.real.values())
        == (assign_parts(cohort.study, cohort.patient_ids, "central") == "train").sum()
    )
    assert "hba1c" not in pd.read_csv(out / "synthetic-task-1.csv")
    assert ",=1+1" not in (out / "synthetic-task-1.csv").read_text()
    shutil.copy(out / "synthetic-task-1.csv", tmp_path / "patients.csv")
    assert read_cohort(cohort.study, tmp_path).labels[HOSTILE].sum() == quality.added["1"] > 500
    auc = json.loads((out / "quality.json").read_text())["effects"][HOSTILE][0]
    assert auc["low"] < auc["with"] - auc["without"] < auc["high"]
    browser.get((out / "report.html").as_uri())
    assert HOSTILE in texts(browser, "h2")[0].replace("\\'", "'")
    assert texts(browser, ".gate .badge") == ["pass"] * 4
    assert {"age", "bmi", "hdl", "systolic"} < set(texts(browser, "figcaption"))
    assert not browser.get_log("browser")


def test_the_command_refuses_a_task_without_classes(multimodal, tmp_path, capsys):
    given = (multimodal.data / "study.toml", multimodal.data, "--task", "glucose")
    done = fedmedi_here(capsys, "augment", *given, "--out", tmp_path / "out")
    assert (done.status, "Those that are: diabetes." in done.err) == (2, True)
    assert not (tmp_path / "out").exists()
