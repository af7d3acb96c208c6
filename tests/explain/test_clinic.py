"""The clinician's page and the pages of `explain`, in headless Chromium."""

import json
import re
import shutil
import signal

import pandas as pd
import pytest

import fedmedi
from browsing import HOSTILE, fetch, texts, wait_for
from fedmedi.data.output import write_table
from fedmedi.link.tls import Address
from fedmedi.web.serving import serving
from fedmedi_client.pages.clinic import clinic_routes
from fedmedi_client.pages.wording import percent
from support import Command, fedmedi_here


def clinic(model, folder, task=None):
    return serving(clinic_routes(model.explainers(folder), task), Address("127.0.0.1", 0))


def open_patient(browser, link, patient):
    browser.get(link)
    browser.find_element("id", "search").send_keys(patient.upper())
    wait_for(browser, "#listing:not(:has(tr:nth-child(3)))", patient)
    browser.find_element("css selector", "#listing a").click()
    wait_for(browser, "h1", patient)


def test_patients_come_by_risk_and_a_what_if_is_a_prediction(browser, planted):
    model, folder, table = planted
    risks = model.predict(folder, "ill").sort_values("probability", ascending=False, kind="stable")
    with clinic(model, folder) as link:
        browser.get(link)
        assert texts(browser, "#listing td:first-child") == risks["patient_id"][:50].tolist()
        browser.find_element("css selector", "[data-page='2']").click()
        wait_for(browser, "#listing", risks["patient_id"].iloc[50])
        row = risks[risks["probability"] < 0.8].iloc[0]
        open_patient(browser, link, row["patient_id"])
        assert row["patient_id"] not in browser.current_url + browser.title
        assert texts(browser, "#figure") == [f"{row['probability']:.0%}"]
        assert len(texts(browser, "#reasons > table tr")) == 5
        assert texts(browser, "body")[0].count("no medical device") == 1

        browser.find_element("css selector", "#counterfactuals button").click()
        wait_for(browser, "#answer", "Not flagged")
        browser.find_element("css selector", "#what-if button").click()
        field = browser.find_element("name", "hba1c")
        field.clear()
        field.send_keys("6,25")
        changed = model.predict(table.loc[[row.name]].assign(hba1c=6.25), "ill")
        wait_for(browser, "#answer strong", percent(changed["probability"].item()))
        field.clear()
        field.send_keys("15")
        wait_for(browser, "#answer", "HbA1c of 15 % is outside the training range")
        field.send_keys("0")
        wait_for(browser, "#answer", "give a value from 2 to 20 %")

        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
        shown = [browser.find_element("id", own).is_displayed() for own in ("what-if", "record")]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
        assert shown == [False, True]


def test_every_task_has_its_pages_and_bad_addresses_get_a_message(planted):
    model, folder, _ = planted
    with clinic(model, folder) as link:
        for task in model.tasks:
            assert fetch(f"{link}?task={task}&page=-3&search=(")[0] == 200
            assert fetch(f"{link}patient?task={task}&row=1")[0] == 200
        assert fetch(link.rsplit("/", 2)[0] + "/patient?row=1")[0] == 403
        for wrong in ("row=-1", "row=3000", "row=1&item=1", "row=1&item=-1"):
            assert fetch(f"{link}patient?{wrong}")[0] == 400
        assert b"Did you mean 'ill'" in fetch(f"{link}?task=il")[1]
        what_if = f"{link}what-if?task=ill&row=1&item=0&outcome=ill"
        everything = dict.fromkeys(model.study.visible_features("ill"), "")
        for wrong in (
            {"hidden": "1"},
            {"noise": "inf"},
            {"noise": "x"},
            {"noise": "1,200"},
            {"diet": "x"},
            everything,
        ):
            assert fetch(what_if, wrong)[0] == 400


def test_a_patient_with_every_modality(browser, multimodal):
    model = fedmedi.load(multimodal.run)
    photographed = pd.read_csv(multimodal.data / "fundus.csv")["patient_id"]
    worst_first = pd.read_csv(multimodal.data / "fundus.csv").sort_values("dr_grade")["patient_id"][
        ::-1
    ]
    explainer = model.explainer(multimodal.data, "diabetes")
    # The page marks a photograph only if it speaks for the outcome.
    patient = next(
        own
        for own in worst_first
        if (multimodal.data / "cgm" / own).exists()
        and sum(v for n, v in explainer.patient(own).shap.items() if n.startswith("fundus")) > 0
    )
    said = model.predict(multimodal.data, "glucose").query("patient_id == @patient").iloc[-1]
    summary = fedmedi.glucose_summary(multimodal.data).set_index("patient_id").loc[patient]
    with clinic(model, multimodal.data) as link:
        browser.get_log("browser")
        open_patient(browser, link, patient)
        assert f"In 60 min: {said['glucose_60']:.0f} mg/dL" in texts(browser, "#forecast")[0]
        assert texts(browser, "#glucose dd")[0] == f"{summary['time_in_range']:.0f}%"
        widths = "return [...document.querySelectorAll('#retina img')].map(i => i.naturalWidth)"
        assert browser.execute_script(widths) == [512, 512]
        browser.find_element("css selector", "#methods summary").click()
        assert len(texts(browser, "#modalities td")) == 12
        assert "not a cause" in texts(browser, "#methods")[0]
        for task, subject in [("Retinopathy", "Photograph, "), ("Glucose", "Glucose, ")]:
            browser.find_element("link text", task).click()
            wait_for(browser, "#reasons", subject)
        assert browser.get_log("browser") == []
        without = next(own for own in photographed if not (multimodal.data / "cgm" / own).exists())
        open_patient(browser, link, without)
        assert "Glucose profile" in texts(browser, "#data-notes")[0]


def test_a_hospitals_text_stays_text(browser, planted, tmp_path):
    model, _, table = planted
    own = table.head(20).rename(columns={"hba1c": HOSTILE}).assign(record_id="<img src=x>")
    own.loc[0, ["patient_id", HOSTILE]] = HOSTILE, 8.0
    write_table(own, tmp_path / "patients.csv")
    (tmp_path / "site.toml").write_text(f"[columns]\nhba1c = {json.dumps(HOSTILE)}")
    with clinic(model, tmp_path) as link:
        open_patient(browser, link, HOSTILE)
        browser.find_element("name", "hba1c").send_keys("11")
        wait_for(browser, "#answer", HOSTILE)
        assert HOSTILE in texts(browser, "#reasons")[0]
        assert texts(browser, "img, main script") == []


@pytest.mark.parametrize("options", [("--patient", "p0003"), ("--cases", "6")])
def test_explain_writes_a_page_that_stands_alone(browser, planted, tmp_path, capsys, options):
    model, folder, _ = planted
    model.save(tmp_path / "model")
    line = ("explain", tmp_path / "model", folder, "--task", "ill", "--out", tmp_path / "out")
    assert fedmedi_here(capsys, *line, *options).status == 0
    page = tmp_path / "out" / "explanation.html"
    assert not re.search(r"https?:|<script", page.read_text())
    assert page.stat().st_mode & 0o077 == 0
    browser.get_log("browser")
    browser.get(page.as_uri())
    assert browser.get_log("browser") == []
    assert "HbA1c" in texts(browser, "#reasons, #importance")[0]
    written = json.loads(page.with_suffix(".json").read_text())
    if "--patient" in options:
        assert written["shap"] == model.explain(folder, "ill", "p0003").shap
    else:
        assert (
            len(texts(browser, "#quality td:first-child")) == len(written["quality"]["shap"]) == 7
        )
    assert fedmedi_here(capsys, *line, *options).status == 2


def test_serve_listens_on_loopback_until_ctrl_c(trained, tmp_path):
    command = Command(tmp_path / "log", "serve", trained.run, trained.split / "test")
    try:
        link = command.wait_for(r"http://127\.0\.0\.1:\S+")[0]
        assert b"simulated-0" in fetch(link)[1]
        command.process.send_signal(signal.SIGINT)
        assert command.status() == 130
    finally:
        command.stop()


def test_a_risk_never_looks_equal_to_a_threshold_that_it_is_not():
    assert [percent(0.1462, 0.1481), percent(0.1481, 0.1462)] == ["14.6%", "14.8%"]
    assert [percent(own) for own in (0.0004, 0.034, 0.5, 0.995)] == [
        "under 0.1%",
        "3.4%",
        "50%",
        "over 99%",
    ]


def test_glucose_is_shown_in_the_hospitals_unit(multimodal, tmp_path):
    patient = next((multimodal.split / "test" / "cgm").iterdir())
    shutil.copytree(patient, tmp_path / "cgm" / patient.name)
    (tmp_path / "site.toml").write_text('[units]\nglucose = "mmol/L"')
    model = fedmedi.load(multimodal.run)
    ahead = model.predict(tmp_path, "glucose")["glucose_30"].iloc[-1]
    with clinic(model, tmp_path, "glucose") as link:
        page = fetch(link + "patient?row=0")[1].decode()
    assert f"{ahead / 18.016:.1f} mmol/L" in page
    assert "mg/dL" not in page.partition('id="methods"')[0]
