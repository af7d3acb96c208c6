import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fedmedi
from fedmedi.config.study import Study
from fedmedi.dialogue import Question, Step
from fedmedi.errors import InputError
from fedmedi.secure_sum.messages import Refused
from fedmedi_client.budget import Budget
from fedmedi_client.config import SiteConfig
from fedmedi_client.memory import FORMAT, Memory
from fedmedi_client.site import open_site
from support import Command, demo_folder, fedmedi_here, train_in_process

PRIVATE = "[privacy]\nepsilon = 8\n"


def started(data, out, certs):
    """As a new process would find the site."""
    open_site.cache_clear()
    return open_site(SiteConfig(data / "study.toml", data, certs / "hospital-01", out))


def rounds_left(trained, site):
    study = Study.read(trained.data / "study.toml")
    return Budget(study, Memory(trained.sites / site / "memory.sqlite")).rounds_left


@pytest.fixture(scope="module")
def private(tmp_path_factory, certs):
    folder = tmp_path_factory.mktemp("private")
    data = demo_folder(folder / "data", 16_000, rounds=3, extra=PRIVATE)
    return train_in_process(data, folder, certs, central=False)


def test_a_private_study_learns_and_its_noisy_figures_match_other_patients(private):
    exact = fedmedi.load(private.run).evaluate(private.split / "test")["diabetes"]["auc"].value
    assert exact > 0.7
    assert private.metrics["test"]["diabetes"]["auc"]["value"] == pytest.approx(exact, abs=0.09)
    assert "calibration_error" not in private.metrics["test"]["diabetes"]
    assert private.metrics["best_round"] == 3
    assert [own["attack"] for own in private.metrics["membership"]] == ["loss"]
    assert "epsilon 8 and delta 1e-06" in (private.run / "report.html").read_text()


def test_its_audit_states_the_bound_and_has_the_sites_noisy_figures(private):
    command = Command(private.run.with_name("audit.log"), "audit", private.run, "--quick")
    assert command.status(400) == 0, command.log
    assert "differential privacy, with epsilon 8 and delta 1e-06.\n" in command.log
    page = (private.run / "audit.html").read_text()
    assert ("24 times" in page, "scored at the sites" in page) == (True, True)


def test_sites_are_asked_for_nothing_that_the_plan_lacks(private):
    asked = [own["purpose"] for own in private.events("sum") if own["purpose"] != "weights"]
    assert asked == ["statistics", *["update"] * 3, "validation", "test", "audit"]
    assert rounds_left(private, "hospital-01") == 0


def test_a_round_that_is_tried_again_is_paid_for_and_the_study_ends_at_the_budget(tmp_path, certs):
    def lose_first_release(grid, _):
        seen = []

        def is_lost(message):
            seen.append(message.metadata.message_type)
            return (
                seen[-1] == Step.RELEASE
                and seen.count(Step.UPLOAD_UPDATE) == 4
                and (seen[::-1].index(Step.UPLOAD_UPDATE) < seen[::-1].index(Step.ADVERTISE))
            )

        grid.is_lost = is_lost

    data = demo_folder(tmp_path / "data", 1500, rounds=3, extra=PRIVATE)
    trained = train_in_process(data, tmp_path, certs, prepare=lose_first_release)
    assert len(trained.metrics["rounds"]) == 2
    assert trained.metrics["failure"] is None
    assert "spent after 2 of 3 rounds" in trained.metrics["caveats"][-1]
    assert "that the coordinator holds do not" in (trained.run / "report.html").read_text()


def test_a_budget_outlasts_restarts_and_each_release_is_made_once(private, tmp_path, certs):
    def ask(purpose, model=b"", held_out=("validation", "test"), **more):
        patients = started(private.data, tmp_path, certs).gate.contributor
        question = Question(
            purpose=purpose, held_out=held_out, payload={"model": model.ljust(32)}, **more
        )
        patients.layout(question)
        blocks = patients.holds(question, fitted)
        terms = patients.terms(question, fitted, {"model": weights}, 0)
        return blocks, np.concatenate(
            [[], *(t.values for own in sorted(terms) for t in terms[own])]
        )

    model = fedmedi.load(private.run)
    fitted, weights = model.description.model_dump_json().encode(), model.network.flat().tobytes()
    for purpose in ("statistics", "validation", "test", "audit"):
        first, again = ask(purpose)[1], ask(purpose)[1]
        assert len(first)
        np.testing.assert_array_equal(first, again)
        assert purpose == "statistics" or not ask(purpose, b"another model")[0]
    totals = dict.fromkeys(ask("weights")[0], 2**20)
    updates = [ask("update", round=1, total_weights=totals)[1] for _ in range(4)]
    assert not np.array_equal(updates[0], updates[1])
    assert [len(own) > 0 for own in updates] == [True, True, True, False]
    with pytest.raises(Refused, match="another split"):
        ask("statistics", held_out=())
    with pytest.raises(Refused, match="no budget for a comparison"):
        ask("comparison")


def test_what_a_site_holds_follows_its_settings_and_not_its_patients(tmp_path, certs):
    def held(name, edit, site=""):
        data = demo_folder(tmp_path / name, 50, rounds=1, extra=PRIVATE)
        table = pd.read_csv(data / "patients.csv")
        edit(table).to_csv(data / "patients.csv", index=False)
        (data / "site.toml").write_text(site)
        patients = started(data, tmp_path / f"{name}-run", certs).gate.contributor
        return set(patients.holds(Question(purpose="statistics"), b""))

    usual = held("usual", lambda table: table)
    assert held("empty", lambda table: table.assign(hdl=np.nan, diagnosed="no")) == usual
    lacking = held("absent", lambda table: table.drop(columns="hdl"), 'absent = ["hdl"]')
    assert usual - lacking == {"clinical/hdl"}


def test_a_folder_that_spent_budget_serves_no_other_study(private, tmp_path, certs):
    for extra in ("[privacy]\nepsilon = 7\n", ""):
        data = demo_folder(tmp_path / "data", 50, rounds=3, extra=extra)
        with pytest.raises(InputError, match="spent privacy budget on another study"):
            started(data, private.sites / "hospital-02", certs)


@pytest.mark.parametrize(
    ("policy", "privacy", "objection"),
    [
        ("max_epsilon = 8", PRIVATE, None),
        ("max_epsilon = 8\nmin_patients = 5", PRIVATE, None),
        ("max_epsilon = 8", "", "demands differential privacy"),
        ("max_delta = 1e-5", "", "demands differential privacy"),
        ("max_epsilon = 7.9", PRIVATE, "max_epsilon = 7.9, below the study's 8"),
        ("max_delta = 1e-7", PRIVATE, "max_delta = 1e-07, below the study's 1e-06"),
        ("min_patients = 5", PRIVATE, "only for the site as a whole"),
    ],
)
def test_a_policy_can_demand_privacy(tmp_path, certs, policy, privacy, objection):
    data = demo_folder(tmp_path / "data", 50, rounds=1, extra=privacy)
    (data / "site.toml").write_text(f"[policy]\n{policy}")
    if objection:
        with pytest.raises(InputError, match=objection):
            started(data, tmp_path / "run", certs)
    else:
        assert started(data, tmp_path / "run", certs).gate.policy.max_epsilon == 8


def test_a_study_with_the_drug_graph_gets_no_epsilon(tmp_path, capsys):
    data = demo_folder(tmp_path / "data", 50, rounds=1, extra=PRIVATE + "[drugs]\n")
    done = fedmedi_here(capsys, "simulate", data / "study.toml", data, "--out", tmp_path / "run")
    assert (done.status, done.out) == (2, "")
    assert "does not cover the drug graph" in done.err


def test_a_memory_of_the_first_format_keeps_its_secret_and_releases(tmp_path):
    with sqlite3.connect(path := tmp_path / "memory.sqlite") as database:
        database.executescript("""
            CREATE TABLE secret (value BLOB NOT NULL);
            CREATE TABLE opened (nonce BLOB PRIMARY KEY, topic BLOB NOT NULL);
            CREATE TABLE released (input BLOB PRIMARY KEY, sites TEXT NOT NULL);
            INSERT INTO secret VALUES (x'0102');
            INSERT INTO released VALUES (x'07', '["a", "b", "c"]');
            PRAGMA user_version = 1;
        """)
    memory = Memory(path)
    assert (memory.secret(), memory.claim("a", b"1"), memory.claim("a", b"2")) == (
        b"\1\2",
        True,
        False,
    )
    with pytest.raises(Refused, match="a, b, c"):
        memory.check_set(b"\7", ["a", "b", "d"])
    assert sqlite3.connect(path).execute("PRAGMA user_version").fetchone() == (FORMAT,)


def test_opacus_leaves_the_logging_of_its_host_alone():
    program = "import logging, fedmedi.privacy.training; assert not logging.root.handlers"
    subprocess.run([sys.executable, "-c", program], check=True)
