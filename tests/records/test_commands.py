"""The product's other commands, on models of labs, notes and visits."""

import json

import pandas as pd
import pytest

import fedmedi
from fedmedi.config.study import Study
from fedmedi.data.split import plan_split
from fedmedi.errors import InputError
from fedmedi_client.rating import planning
from fedmedi_client.rating.analysis import analyse
from fedmedi_client.rating.protocol import Answer, Plan, Step
from fedmedi_study.simulated_records import DIAGNOSIS, DRUG, write_histories, write_stays
from support import fedmedi_here, read_folder, site_folder, train_in_process


@pytest.fixture
def everything(tmp_path, text_encoder):
    """A folder with all three inputs, and a study of one task that reads them."""
    write_histories(tmp_path / "data", 400, seed=4)
    write_stays(tmp_path / "data", 400, seed=4)
    study = (tmp_path / "data" / "study.toml").read_text()
    study = study[: study.index("[tasks.conditions]")] + study[study.index("[labs.variables]") :]
    (tmp_path / "data" / "study.toml").write_text(study.replace('"notes"]', '"notes", "visits"]'))
    return tmp_path / "data"


def extend(folder, text):
    with (folder / "study.toml").open("a") as study:
        study.write(text)


def test_a_stay_s_page_shows_its_labs_and_its_notes_as_text(stays, tmp_path, capsys):
    cohort = read_folder(stays.data)
    cohort.take(
        (cohort.inputs["labs"].astype(bool) & cohort.inputs["notes"].astype(bool)).nonzero()[0][:30]
    ).write(tmp_path / "data")
    notes = pd.read_csv(tmp_path / "data" / "notes.csv")
    notes.loc[0, "text"], patient = "<script>alert(1)</script>", notes["patient_id"][0]
    notes.to_csv(tmp_path / "data" / "notes.csv", index=False)
    options = ("--task", "deterioration", "--patient", patient, "--out", tmp_path / "out")
    assert fedmedi_here(capsys, "explain", stays.run, tmp_path / "data", *options).status == 0
    page = (tmp_path / "out" / "explanation.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    assert 'aria-label="Lactate over time"' in page
    found = json.loads((tmp_path / "out" / "explanation.json").read_text())
    assert "alert" not in json.dumps(found)
    assert found["reasons"][0]["name"] == "notes"
    for base, method in {
        "base": "shap",
        "integrated_gradients_base": "integrated_gradients",
    }.items():
        assert found[base] + sum(found[method].values()) == pytest.approx(
            found["prediction"], abs=0.01
        )


def test_a_history_s_page_names_few_codes_and_only_present_ones(histories, tmp_path, capsys):
    patients = pd.read_csv(histories.data / "patients.csv")
    patient = patients["patient_id"][patients["kind"] == "drug"].iloc[0]
    options = ("--patient", patient, "--out", tmp_path / "out")
    assert fedmedi_here(capsys, "explain", histories.run, histories.data, *options).status == 0
    page = (tmp_path / "out" / "explanation.html").read_text()
    named = page.split('id="main-codes"')[1].split("</ol>")[0]
    assert named.count("<li>") == 5
    assert "</b> with no codes" in page
    assert "ACE inhibitor" in named
    assert "Acute kidney failure" not in page


def test_the_overview_ranks_codes_by_both_methods(histories):
    found = fedmedi.load(histories.run).explainer(histories.data).overview(12).importance
    for method in ("retain", "expected_gradients"):
        ranked = sorted(found, key=lambda name: -found[name].by_visit[method].value)
        assert set(ranked[:2]) == {f"visits {DRUG}", f"visits {DIAGNOSIS}"}


def test_both_methods_feed_the_raters_jaccard(histories, tmp_path):
    plan = Plan(model="m", task="adverse_event", ethics="E-1", consent="Yes.", seed=1, cases=2)
    store = planning.open_study(
        plan, tmp_path / "study", lambda: fedmedi.load(histories.run).explainers(histories.data)
    )
    assert "2015-" not in store.cases[0].pages["explained"]
    assert "main-codes" not in store.cases[0].pages["alone"]
    rater = store.enrol()
    for number, case in enumerate(store.cases, 1):
        top = max(case.variables, key=lambda name: abs(case.variables[name].by("retain")))
        store.add(rater, Answer(step=Step(condition="alone", case=number), variables={top: 5}))
    found = analyse(store).jaccard_by_case[1]
    assert found["retain"].value == 1
    assert 0 <= found["expected_gradients"].value <= 1


def test_raters_are_not_shown_notes(stays, tmp_path):
    plan = Plan(model="m", task="deterioration", ethics="E-1", consent="Yes.", seed=1, cases=2)
    store = planning.open_study(
        plan, tmp_path / "study", lambda: fedmedi.load(stays.run).explainers(stays.split / "test")
    )
    frozen = " ".join(own.model_dump_json() for own in store.cases)
    assert "They are not shown" in frozen
    assert "Senior doctor" not in frozen


def test_init_drafts_a_study_that_reads_all_three(everything, capsys):
    drafted = fedmedi_here(capsys, "init", everything, "--label", "deteriorated").out
    (everything / "study.toml").write_text(drafted)
    study = Study.read(everything / "study.toml")
    assert set(study.tasks["deteriorated"].inputs) >= {"labs", "notes", "visits"}
    assert study.labs.variables["glucose"].unit == "mg/dL"
    checked = fedmedi_here(capsys, "data", "check", everything / "study.toml", everything).out
    assert all(word in checked for word in ("heart_rate", "Notes in the window", "Visits: "))
    (everything / "study.toml").write_text(fedmedi_here(capsys, "init", everything).out)
    assert read_folder(everything).report.tasks["adverse_event"].classes["1"] > 50


def test_a_private_study_trains_on_all_three(everything, tmp_path, certs):
    extend(everything, "[federation]\nrounds = 1\n[privacy]\nepsilon = 50\n")
    with pytest.raises(InputError, match="codes = "):
        Study.read(everything / "study.toml")
    extend(everything, '[visits]\ncodes = ["N17", "ATC:C09"]\n')
    run = train_in_process(everything, tmp_path, certs, sites=3).run
    assert fedmedi.load(run).predict(everything)["probability"].std() > 0


def test_the_paper_preset_trains_with_its_text_encoder_in_the_sum(everything, tmp_path, certs):
    cohort = read_folder(everything)
    cohort.take_patients(cohort.patient_of_record < 110).write(tmp_path / "few")
    (everything / "study.toml").rename(tmp_path / "few" / "study.toml")
    extend(tmp_path / "few", '[model]\npreset = "paper"\n[federation]\nrounds = 2\nmin_sites = 3\n')
    extend(tmp_path / "few", "[notes]\nwidth = 384\ntokens = 32\ntuning_rounds = 1\n")
    model = fedmedi.load(train_in_process(tmp_path / "few", tmp_path, certs, sites=3).run)
    assert model.predict(tmp_path / "few")["probability"].std() > 0
    assert "labs/lactate" in model.network.layout


def test_a_column_can_name_the_sites(tmp_path):
    regions = ["North East", "south", "", "South ", "north east", "West"] * 40
    rows = "".join(f"p{n},{n % 7},{own},{n % 2}\n" for n, own in enumerate(regions))
    study = '[features]\nage = {}\n[tasks.t]\nlabel = "y"\n[split]\nby = "region"\n'
    cohort = read_folder(site_folder(tmp_path / "all", "patient_id,age,Region,y\n" + rows, study))
    sites = plan_split(cohort.study, cohort, 10, 0.5).sites
    assert sites[:4].tolist() == ["site-north-east", "site-south", "site-unknown", "site-south"]
    cohort = read_folder(site_folder(tmp_path / "none", "patient_id,age,other,y\n" + rows, study))
    with pytest.raises(InputError, match="'region' has 1 different values"):
        plan_split(cohort.study, cohort, 10, 0.5)
