"""Each mistake gets one message with the file, the place and the fix, and exit status 2."""

import gzip

import pytest

from fedmedi.data.output import write_table
from fedmedi_study.simulated import simulated_patients
from support import SMALL_STUDY, SMALL_TABLE, demo_folder, fedmedi_here, site_folder

TABLES = {
    "missing column": (
        SMALL_TABLE.replace("glucose", "glucos"),
        ["no column 'glucose'", "Did you mean 'glucos'", "absent"],
    ),
    "missing label": (SMALL_TABLE.replace("diagnosed", "x"), ["no column 'diagnosed'", "Add it"]),
    "missing id": (
        SMALL_TABLE.replace("patient_id", "mrn"),
        ["'patient_id'", "'mrn'", "[columns]"],
    ),
    "unknown category": (
        SMALL_TABLE.replace("47,male", "47,M"),
        ["row 3", "column 'sex'", "'M'", "female, male", "[categories.sex]"],
    ),
    "unknown label": (SMALL_TABLE.replace(",1\n", ",2\n"), ["row 3", "'diagnosed'", "(0, 1)"]),
    "duplicate id": (SMALL_TABLE.replace("p3", "007"), ["row 4", "already in row 2", "record_id"]),
    "empty id": (SMALL_TABLE.replace("p2", ""), ["row 3", "is no id"]),
    "empty file": ("", ["is empty", "header"]),
    "header alone": (SMALL_TABLE.splitlines()[0], ["no rows", "Add a row"]),
    "text in a number column": (
        "Title\n\n" + SMALL_TABLE.replace("\np2,47", "\n  \np2,old"),
        ["row 6", "column 'age'", "'old' is not a number", "Correct"],
    ),
    "infinity": (SMALL_TABLE.replace("98.5", "1e999"), ["row 2", "too large"]),
    "a cell too many": (SMALL_TABLE.replace("98.5", "98,5"), ["row 2", "6 cells", "quotes"]),
    "cut off": (SMALL_TABLE[:-10], ["row 4", "3 cells"]),
    "repeated header": (SMALL_TABLE.replace("sex", "Age"), ["2 columns are called 'age'"]),
    "another unit": (
        SMALL_TABLE.replace("98.5", "5.5").replace("1204", "9.1").replace("110.25", "6"),
        ["column 'glucose'", "looks like mmol/L", "[units]"],
    ),
    "out of range throughout": (
        SMALL_TABLE.replace("61", "732").replace("47", "564"),
        ["row 2", "column 'age'", "0 to 120"],
    ),
    "no labels": (SMALL_TABLE.replace(",0\n", ",\n").replace(",1\n", ",\n"), ["Fill in"]),
}
STUDIES = {
    "unknown key": (SMALL_STUDY + "[federation]\nround = 3", ["federation.round", "'rounds'"]),
    "not TOML": (SMALL_STUDY + "kind = binary", ["line 9"]),
    "no tasks": ("name = 'x'", ["'tasks' is missing"]),
    "wrong type": (SMALL_STUDY + "[federation]\nrounds = 'many'", ["federation.rounds", "integer"]),
    "two sites": (SMALL_STUDY + "[federation]\nmin_sites = 2", ["federation.min_sites", "3"]),
    "excluded typo": (SMALL_STUDY + "exclude = ['glucos']", ["exclude", "Did you mean 'glucose'"]),
    "reversed range": (SMALL_STUDY.replace("[0, 120]", "[120, 0]"), ["features.age", "lowest"]),
    "no values": (SMALL_STUDY + "kind = 'ordinal'", ["tasks.diabetes", "values"]),
    "id as a feature": (SMALL_STUDY.replace("age =", "patient_id ="), ["same column as the id"]),
}


def assert_one_message(outcome, *parts):
    assert outcome.status == 2
    [message] = [line for line in outcome.err.splitlines() if " INFO " not in line]
    for part in parts:
        assert part in message


@pytest.mark.parametrize(("table", "parts"), TABLES.values(), ids=TABLES)
def test_a_bad_table_stops_a_simulation_before_it_writes_anything(tmp_path, capsys, table, parts):
    folder, out = site_folder(tmp_path / "site", table), tmp_path / "run"
    outcome = fedmedi_here(capsys, "simulate", folder / "study.toml", folder, "--out", out)
    assert_one_message(outcome, str(folder / "patients.csv"), *parts)
    assert not out.exists()


@pytest.mark.parametrize(("study", "parts"), STUDIES.values(), ids=STUDIES)
def test_a_bad_study(tmp_path, capsys, study, parts):
    folder = site_folder(tmp_path, study=study)
    outcome = fedmedi_here(capsys, "data", "check", folder / "study.toml", folder)
    assert_one_message(outcome, "study.toml", *parts)


@pytest.mark.parametrize(
    ("site", "part"),
    [
        ('units.glucos = "mmol/L"', "Did you mean 'glucose'"),
        ('units.glucose = "g"', "mg/dL, mmol/L"),
        ('categories.sex.m = "man"', "female, male"),
        ("colums = {}", "Did you mean 'columns'"),
    ],
)
def test_bad_site_settings(tmp_path, capsys, site, part):
    folder = site_folder(tmp_path, site=site)
    outcome = fedmedi_here(capsys, "data", "check", folder / "study.toml", folder)
    assert_one_message(outcome, "site.toml", part)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("patients.xlsx", b"not a workbook"),
        ("patients.parquet", b"PAR1"),
        ("patients.csv.gz", gzip.compress(SMALL_TABLE.encode())[:-12]),
        ("patients.csv.zip", b"PK"),
        ("patients.csv", bytes(range(256))),
    ],
)
def test_a_damaged_file(tmp_path, capsys, name, content):
    folder = site_folder(tmp_path, content, name=name)
    assert_one_message(fedmedi_here(capsys, "data", "check", folder / "study.toml", folder), name)


def test_one_class_in_the_whole_federation(tmp_path, capsys):
    folder, out = demo_folder(tmp_path / "data", 500, rounds=1), tmp_path / "run"
    write_table(simulated_patients(500, 1).assign(diagnosed="no"), folder / "patients.csv")
    outcome = fedmedi_here(capsys, "simulate", folder / "study.toml", folder, "--out", out)
    assert_one_message(outcome, "patients.csv", "column 'diagnosed'", "one class", "add patients")
    assert not out.exists()


def test_too_few_patients_for_the_sites(tmp_path, capsys):
    folder = demo_folder(tmp_path / "data", 150, rounds=1)
    outcome = fedmedi_here(capsys, "data", "split", folder / "study.toml", folder, tmp_path / "out")
    assert_one_message(outcome, "too few for 10 sites", "--sites 5")


def test_no_command_overwrites_what_is_there(tmp_path, capsys, trained):
    folder, model = demo_folder(tmp_path, 500, rounds=1), trained.run / "model"
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for command in (
        ["data", "split", folder / "study.toml", folder, folder],
        ["data", "import", "pima", folder, folder],
        ["simulate", folder / "study.toml", folder, "--out", folder],
        ["calibrate", model, folder, "--out", folder],
        ["predict", model, folder, "--out", folder / "patients.csv"],
        ["certs", "request", folder, "clinic"],
    ):
        assert fedmedi_here(capsys, *command).status == 2
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
