import shutil
import stat

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver.common.by import By

from browsing import HOSTILE
from fedmedi.link.tls import Address
from fedmedi_server.judges import FederatedJudge, Verdict
from fedmedi_server.pages.dashboard import dashboard
from fedmedi_study.audit import verdict
from fedmedi_study.audit.findings import Audit, Masking
from fedmedi_study.audit.report import write_audit
from fedmedi_study.audit.subject import Subject
from fedmedi_study.simulation import MARK_FILE
from support import Command, demo_folder, fedmedi_here, train_in_process


def audited(run, *options):
    command = Command(run.parent / f"audit-of-{run.name}.log", "audit", run, *options)
    status = command.status(400)
    assert (run / "audit.json").exists(), command.log
    return status, Audit.model_validate_json((run / "audit.json").read_bytes())


def as_simulation(trained, out):
    shutil.copytree(trained.run, out)
    shutil.copytree(trained.split, out / "split")
    (out / MARK_FILE).touch()
    return out


def outcomes(audit):
    return {own.name: own.outcome for own in audit.checks}


@pytest.fixture(scope="module")
def real(tmp_path_factory, certs):
    """The server has both folders, and no site's patients."""
    folder = tmp_path_factory.mktemp("real")
    data = demo_folder(folder / "data", 4000, rounds=3)
    return train_in_process(data, folder, certs, site_audit=True)


@pytest.fixture(scope="module")
def full(trained, tmp_path_factory):
    run = as_simulation(trained, tmp_path_factory.mktemp("full") / "run")
    return run, *audited(run)


def test_a_simulations_audit_has_each_attack_with_its_control(full):
    _, status, audit = full
    assert (status, audit.scope, audit.bound) == (0, "simulation", None)
    assert outcomes(audit) == {
        "Membership": "provisional pass",
        "Inversion": "pass",
        "Exposure": "pass",
    }
    assert list(audit.membership) == ["federated", "centralised", "control"]
    assert {own.members + own.non_members for own in audit.membership["federated"]} == {3000}
    assert all(own.auc.value > 0.7 for own in audit.membership["control"])
    rebuilt = {own.view: verdict.is_rebuilt(own) for own in audit.inversion if own.view != "update"}
    assert rebuilt == {"example": True, "upload": False, "sum": False, "model": False}
    assert audit.exposure.connections == [verdict.REQUIRED_LINK] * 4
    assert {(*own.found, "|", *own.control) for own in audit.exposure.searches} == {
        ("|", "patient id", "value")
    }
    assert audit.exposure.control_masking.correlation == pytest.approx(1)


def test_each_kind_of_finding_changes_the_verdict(full):
    def outcome(change):
        change(audit := full[2].model_copy(deep=True))
        checks = verdict.checks(audit, ["diabetes"], ["clinical"])
        return verdict.worst([own.outcome for own in checks])

    def at(view):
        return lambda audit: next(own for own in audit.inversion if own.view == view)

    def rebuild_sum(audit):
        at("sum")(audit).rebuilt.error, at("sum")(audit).p_value = 0.0, 0.005

    assert outcome(lambda audit: None) == "provisional pass"
    assert outcome(lambda a: vars(a.limits).update(auc=0.7, true_positives=0.2)) == "pass"
    for leak in (
        lambda a: a.membership["federated"].append(a.membership["control"][0]),
        rebuild_sum,
        lambda a: a.exposure.searches[1].found.append("value"),
        lambda a: a.exposure.connections.append("TLS 1.3, TLS_AES_128_GCM_SHA256"),
        lambda a: setattr(a.exposure, "masking", Masking(correlation=0.2, words=10_000)),
    ):
        assert outcome(leak) == "fail"
    for blind in (
        lambda a: a.membership.pop("federated"),
        lambda a: a.membership.update(control=a.membership["centralised"]),
        lambda a: setattr(at("example")(a).rebuilt, "error", 1.0),
        lambda a: a.exposure.searches[2].control.clear(),
        lambda a: setattr(a.exposure, "control_masking", None),
        lambda a: setattr(a.exposure, "masking", None),
    ):
        assert outcome(blind) == "incomplete"


def test_the_dashboard_shows_the_audit_and_names_stay_text(full, browser, tmp_path):
    run = shutil.copytree(full[0], tmp_path / "run")
    audit = full[2].model_copy(deep=True, update={"study": HOSTILE})
    audit.checks[0].text = audit.membership["federated"][0].task = HOSTILE
    write_audit(audit, run)
    with dashboard(run, Address("127.0.0.1", 0)) as link:
        browser.get(link)
        assert HOSTILE in browser.find_element(By.ID, "audit").text
        browser.find_element(By.LINK_TEXT, "Privacy audit").click()
        assert browser.find_element(By.ID, "verdict").text == "Provisional pass"
        assert "too few patients to measure" in browser.find_element(By.ID, "membership").text
        assert browser.find_elements(By.CSS_SELECTOR, "#membership svg polyline")
        assert not browser.find_elements(By.TAG_NAME, "img")


def test_the_server_reports_what_the_sites_summed_and_calls_its_own_a_proxy(real):
    status, audit = audited(real.run, "--quick", "--strict")
    assert (status, audit.verdict, audit.scope) == (1, "provisional pass", "server")
    assert list(audit.membership) == ["sites", "proxy"]
    [loss, _] = audit.membership["sites"]
    at_sites = sum(
        len((own / "patients.csv").read_text().splitlines()) - 1
        for own in (real.split / "sites").iterdir()
    )
    assert loss.members + loss.non_members == at_sites
    assert loss.non_members / at_sites == pytest.approx(0.1, abs=0.02)
    assert "Proxy, not the real model" in (real.run / "audit.html").read_text()


def test_a_hospital_audits_the_patients_that_it_had_when_it_trained(real, tmp_path):
    run, data = real.sites / "hospital-01", tmp_path / "grown"
    before = Subject.open(run, None).patients
    shutil.copytree(real.split / "sites" / "hospital-01", data)
    with (data / "patients.csv").open("a") as table:
        table.write((real.split / "test" / "patients.csv").read_text().partition("\n")[2])
    status, audit = audited(run, "--quick", "--data", data)
    [loss, _] = audit.membership["federated"]
    assert (status, audit.scope, outcomes(audit)["Inversion"]) == (0, "site", "pass")
    assert (loss.members, loss.non_members) == (before.is_member.sum(), (~before.is_member).sum())


def test_an_overfitted_federation_fails_at_a_server_that_has_no_patients(
    tmp_path, certs, monkeypatch
):
    extra = "patience = 20\n[training]\nlocal_epochs = 10\n[split]\ntest = 0.4\n"
    data = demo_folder(tmp_path / "data", 700, rounds=10, extra=extra)
    table = pd.read_csv(data / "patients.csv")
    table["diagnosed"] = np.random.default_rng(0).choice(["no", "yes"], len(table))
    table.to_csv(data / "patients.csv", index=False)
    # Validation would keep an early round, which has not yet learnt the labels by heart.
    monkeypatch.setattr(FederatedJudge, "compare", lambda *_: Verdict({"diabetes": 1.0}))
    trained = train_in_process(data, tmp_path, certs, sites=3, central=False)
    status, audit = audited(trained.run, "--quick")
    assert (status, audit.exposure.simulated, audit.inversion) == (1, True, [])
    assert outcomes(audit) == {
        "Membership": "fail",
        "Inversion": "provisional pass",
        "Exposure": "pass",
    }


def test_photographs_are_in_a_private_file_of_their_own(multimodal, tmp_path):
    run = as_simulation(multimodal, tmp_path / "run")
    _, audit = audited(run, "--quick")
    assert audit.exposure.planted == ["patient id", "photograph", "value"]
    assert outcomes(audit)["Exposure"] == "pass"
    [control] = [
        own for own in audit.inversion if (own.modality, own.view) == ("fundus", "example")
    ]
    assert verdict.is_rebuilt(control)
    assert control.rebuilt.psnr > control.average.psnr
    pictures = run / "audit-pictures.html"
    assert (stat.S_IMODE(pictures.stat().st_mode), "image/jpeg" in pictures.read_text()) == (
        0o600,
        True,
    )
    assert "image/jpeg" not in (run / "audit.html").read_text() + (run / "audit.json").read_text()


def test_what_cannot_be_audited_is_named(real, tmp_path, capsys):
    for arguments, cause in [
        ([tmp_path], "has no model"),
        ([real.run / "model"], "without its run"),
        ([real.run, "--max-auc", "nan"], "must be numbers"),
        ([real.sites / "hospital-01", "--data", real.split / "test"], "none of these patients"),
        ([real.sites / "hospital-01", "--data", tmp_path / "gone"], "Give --data FOLDER"),
        ([real.run, "--data", tmp_path / "gone"], "gone"),
    ]:
        done = fedmedi_here(capsys, "audit", *arguments)
        assert (done.status, cause in done.err) == (2, True), done.err
