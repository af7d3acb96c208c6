"""The CGM and retina importers, several datasets in one folder, and `data fetch`."""

import functools
import gzip
import http.server
import shutil
import sqlite3
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fedmedi.config.study import Study
from fedmedi.errors import InputError
from fedmedi.importers import import_dataset
from fedmedi_study.simulated import simulated_retina
from support import PUBLIC_DATA, fedmedi_here, needs_public_data, read_folder

CLOCK = pd.date_range("2020-01-20 22:00", periods=48, freq="5min")


def colas_files(folder):
    folder.mkdir(parents=True)
    (folder / "clinical_data.txt").write_text(
        '"gender" "age" "BMI" "glycaemia" "HbA1c" "follow.up" "T2DM"\n'
        '"1" 0 50 25.4 100 NA 400 FALSE\n"3" 1 60 31 110 6.1 500 TRUE\n'
    )
    for number in (1, 2):
        rows = pd.DataFrame({"hora": CLOCK.strftime("%H:%M:%S"), "glucemia": 100 * number})
        rows.to_csv(folder / f"case  {number}.csv")
    return folder


def eyepacs_files(folder):
    (folder / "train").mkdir(parents=True)
    for seed, name in enumerate(["7_left", "7_right", "8_left"]):
        image = Image.fromarray(simulated_retina(1, np.random.default_rng(seed)))
        image.save(folder / "train" / f"{name}.jpeg")
    (folder / "trainLabels.csv").write_text(
        "image,level\n7_left,0\n7_right,2\n8_left,4\n8_right,1\n"
    )
    return folder


def ohio_files(folder):
    folder.mkdir(parents=True)
    for part, times in (("training", CLOCK[:30]), ("testing", CLOCK[30:])):
        events = "".join(f'<event ts="{time:%d-%m-%Y %H:%M:%S}" value="120"/>' for time in times)
        xml = f'<patient id="1"><glucose_level>{events}</glucose_level></patient>'
        (folder / f"1-ws-{part}.xml").write_text(xml)
    return folder


def test_colas_joins_by_position_and_runs_through_midnight(tmp_path):
    import_dataset("colas", colas_files(tmp_path / "source"), tmp_path / "out")
    cohort = read_folder(tmp_path / "out")
    assert cohort.labels["later_diabetes"].ravel().tolist() == [0, 1]
    assert [own.trace.glucose[0] for own in cohort.inputs["cgm"]] == [100, 200]
    assert cohort.report.cgm["colas-2"].last == "2000-01-02T01:55:00"


def test_hupa_keeps_only_the_readings_that_were_measured(tmp_path):
    measured = 100 + 30 * (np.arange(16) % 2)
    rows = pd.DataFrame(
        {"time": CLOCK[:46], "glucose": np.interp(range(46), range(0, 48, 3), measured)}
    )
    rows = rows.assign(steps=0, basal_rate=0, bolus_volume_delivered=0, carb_input=[4] + [0] * 45)
    rows.to_csv(tmp_path / "HUPA0001P.csv", sep=";", index=False)
    import_dataset("hupa", tmp_path, tmp_path / "out")
    [recording] = read_folder(tmp_path / "out").inputs["cgm"]
    assert recording.trace.glucose.tolist() == measured.tolist()
    assert recording.trace.events["carbs"][1].tolist() == [40]


def test_several_datasets_make_one_study_and_no_strangers_are_paired(tmp_path):
    out = tmp_path / "out"
    import_dataset("colas", colas_files(tmp_path / "colas"), out)
    (out / "study.toml").write_text("seed = 7  # mine\n" + (out / "study.toml").read_text())
    eyepacs = import_dataset("eyepacs", eyepacs_files(tmp_path / "eyepacs"), out)
    import_dataset("ohio", ohio_files(tmp_path / "ohio"), out)
    (tmp_path / "diabetes.csv").write_text(
        "Pregnancies,Glucose,BloodPressure,SkinThickness,Insulin,BMI,DiabetesPedigreeFunction,Age,"
        "Outcome\n1,99,70,20,80,30,0.5,33,1\n"
    )
    import_dataset("pima", tmp_path / "diabetes.csv", out)

    study, cohort = Study.read(out / "study.toml"), read_folder(out)
    assert "seed = 7  # mine" in (out / "study.toml").read_text()
    assert list(eyepacs.left_out.values()) == [1]
    assert list(study.tasks) == ["glucose", "trend", "later_diabetes", "retinopathy", "diabetes"]
    assert set(study.visible_features("diabetes")) & set(
        study.visible_features("later_diabetes")
    ) == {"age", "bmi"}
    held = pd.DataFrame(
        {
            "cgm": cohort.has_input("later_diabetes", "cgm"),
            "images": cohort.case_counts("retinopathy"),
        }
    )
    assert dict(zip(cohort.ids["patient_id"], held.to_numpy().tolist(), strict=True)) == {
        "colas-1": [True, 0],
        "colas-2": [True, 0],
        "eyepacs-7": [False, 2],
        "eyepacs-8": [False, 1],
        "ohio-1": [True, 0],
        "pima-1": [False, 0],
    }
    assert cohort.report.cgm["ohio-1"].readings == 48
    with pytest.raises(InputError, match="already holds ohio"):
        import_dataset("ohio", tmp_path / "ohio", out)


@pytest.fixture
def mirror(tmp_path):
    (served := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield served, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetch_shows_the_terms_then_downloads_and_imports(tmp_path, mirror, capsys):
    served, address = mirror
    command = ("data", "fetch", "colas", tmp_path / "out", "--mirror", address)
    failed = fedmedi_here(capsys, *command)
    assert (failed.status, "404" in failed.err, (tmp_path / "out").exists()) == (1, True, False)
    shutil.make_archive(served / "colas", "zip", colas_files(tmp_path / "zip" / "S1").parent)
    assert "CC BY 4.0" in fedmedi_here(capsys, *command).out
    assert len(read_folder(tmp_path / "out").report.cgm) == 2


def test_fetch_reads_the_two_supplements_of_hall(tmp_path, mirror, capsys):
    served, address = mirror
    rows = pd.DataFrame({"DisplayTime": CLOCK, "GlucoseValue": "Low", "subjectId": "a-1"})
    (served / "s010.tsv.gz").write_bytes(gzip.compress(rows.to_csv(sep="\t", index=False).encode()))
    people = pd.DataFrame({"userID": ["a-1"], "Age": 40, "diagnosis": "pre-diabetic"})
    people.to_sql("clinical", sqlite3.connect(served / "s014.db"))
    fedmedi_here(capsys, "data", "fetch", "hall", tmp_path / "out", "--mirror", address)
    cohort = read_folder(tmp_path / "out")
    assert (cohort.labels["dysglycaemia"].item(), cohort.report.cgm["hall-a-1"].mean) == (1, 40)


def test_a_dataset_behind_an_agreement_is_not_fetched(tmp_path, capsys):
    outcome = fedmedi_here(capsys, "data", "fetch", "ohio", tmp_path / "out")
    assert (outcome.status, "fedmedi data import" in outcome.err) == (2, True)


@needs_public_data
@pytest.mark.parametrize(
    ("name", "source", "patients", "readings", "task", "positives"),
    [
        ("shanghai", "shanghai", 112, 15_695 + 112_287, "complications", 27 + 9),
        ("hall", "hall2018", 57, 105_426, "dysglycaemia", 14 + 5),
    ],
)
def test_published_counts(tmp_path, name, source, patients, readings, task, positives):
    import_dataset(name, PUBLIC_DATA / source, tmp_path)
    report = read_folder(tmp_path).report
    assert (report.patients, report.tasks[task].classes["1"]) == (patients, positives)
    assert sum(own.readings for own in report.cgm.values()) == readings


@needs_public_data
def test_idrid_has_five_identical_pairs_and_one_eye_taken_twice(tmp_path):
    import_dataset("idrid", PUBLIC_DATA / "idrid", tmp_path)
    photos = pd.DataFrame(photo for [photo] in read_folder(tmp_path).inputs["fundus"])
    pairs = photos["name"].str[-7:-4].groupby(photos["group"]).agg("/".join)
    expected = ["013/397", "021/391", "028/327", "045/333", "073/375", "079/279"]
    assert (len(photos), sorted(pairs[pairs.str.contains("/")])) == (413, expected)
