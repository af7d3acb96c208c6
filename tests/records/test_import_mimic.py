"""MIMIC-III and MIMIC-IV: known answers on tiny tables, and counts on the demos."""

import gzip
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from fedmedi import InputError
from fedmedi.config.records import ADVERSE_EFFECTS
from fedmedi.config.study import Study
from fedmedi.data.codes import canonical, matches
from fedmedi.data.cohort import read_cohort
from fedmedi.importers import import_dataset, streaming
from fedmedi.importers.mimic_items import BENCHMARK
from fedmedi.importers.mimic_phenotypes import PHENOTYPES, phenotype_of
from support import PUBLIC_DATA, needs_public_data, read_folder

RESOURCES = PUBLIC_DATA / "mimic3-benchmark-resources"
ADMISSIONS = "subject_id,hadm_id,dischtime,deathtime,hospital_expire_flag"
EVENTS = "subject_id,itemid,charttime,storetime,value,valuenum,error"
NOTES = "subject_id,charttime,storetime,category,iserror,text"


def at(hours):
    return str(datetime(2150, 6, 1, 12) + timedelta(hours=hours))


def event(item, hours, value, number="", stored=None, error="", patient=1):
    return f"{patient},{item},{at(hours)},{at(stored) if stored else ''},{value},{number},{error}"


THIRD = {
    "patients": [
        "subject_id,gender,dob",
        "1,F,2100-06-02 00:00:00",
        "2,M,1850-06-01 00:00:00",
        "3,M,2132-06-02 00:00:00",
        "4,F,2132-06-01 00:00:00",
        "5,F,2100-01-01 00:00:00",
    ],
    "admissions": [
        ADMISSIONS,
        f"1,10,{at(200)},,0",
        f"2,20,{at(60)},{at(60)},1",
        f"3,30,{at(200)},,0",
        f"4,40,{at(50)},{at(47)},1",
        f"5,50,{at(200)},,0",
    ],
    "icustays": [
        "subject_id,hadm_id,icustay_id,first_careunit,intime,outtime",
        f"1,10,100,MICU,{at(0)},{at(48)}",
        f"1,10,101,TSICU,{at(100)},{at(110)}",
        f"2,20,200,CSRU,{at(0)},{at(60)}",
        f"3,30,300,SICU,{at(0)},{at(60)}",
        f"4,40,400,CCU,{at(0)},{at(50)}",
        f"5,50,500,SICU,{at(0)},",
    ],
    "diagnoses_icd": ["hadm_id,icd9_code", "10,0389", "10,4280", "10,42823", "20,V707", "40,"],
    "chartevents": [EVENTS, event(211, 1, 80, 80)],
    "labevents": ["subject_id,itemid,charttime,value,valuenum"],
}
FOURTH = {
    "patients": ["subject_id,gender,anchor_age,anchor_year", "1,F,50,2147", "2,M,91,2150"],
    "admissions": [
        ADMISSIONS,
        "1,11,2149-01-10 10:00:00,,0",
        "1,12,2149-05-10 10:00:00,,0",
        "1,13,2150-07-02 10:00:00,,0",
        "2,21,2150-01-10 10:00:00,,0",
    ],
    "icustays": [
        "subject_id,hadm_id,stay_id,first_careunit,intime,outtime",
        f"1,13,100,Medical/Surgical Intensive Care Unit (MICU/SICU),{at(0)},{at(30)}",
        f"1,13,101,PACU,{at(100)},{at(110)}",
    ],
    "diagnoses_icd": [
        "hadm_id,icd_code,icd_version",
        *("11,E8490,9", "12,E8490,10", "12,F32A,10", "13,T45515A,10", "21,NoDx,10", "99,I10,10"),
    ],
    "prescriptions": [
        "hadm_id,starttime,drug_type,drug",
        f"13,{at(1)},MAIN,Phytonadione 5 mg Tablet",
        f"13,{at(2)},MAIN,Coumadin",
        f"13,{at(3)},MAIN,Warfarin Sodium",
        f"13,{at(3)},BASE,Sterile Water",
        f"13,{at(3)},MAIN,Heparin Flush (10 units/ml)",
        f"13,{at(3)},MAIN,Pneumococcal Polysaccharide Polyvalent Vaccine",
    ],
    "labevents": [EVENTS, event(50912, 2, 1.1, 1.1, stored=3), event(50912, 23, 4, 4, stored=25)],
}


def imported(tmp_path, name, **changes):
    """MIMIC-III's names and headers are in capitals, as in the full release."""
    spelt = str.upper if name == "mimic3" else str.lower
    (source := tmp_path / "source").mkdir()
    for table, lines in ({"mimic3": THIRD, "mimic4": FOURTH}[name] | changes).items():
        if lines:
            text = "\n".join([spelt(lines[0]), *lines[1:], ""])
            (source / f"{spelt(table)}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return import_dataset(name, source, tmp_path / "site")


def rows(tmp_path, table, *columns):
    cells = pd.read_csv(tmp_path / "site" / f"{table}.csv", dtype={"record_id": str})
    return list(cells[list(columns)].astype(object).fillna("").itertuples(index=False, name=None))


def test_only_adults_who_outlast_the_window_have_a_mortality_label(tmp_path):
    result = imported(tmp_path, "mimic3")
    assert rows(tmp_path, "patients", "record_id", "age", "icu_type", "died_in_hospital") == [
        ("100", 49, "medical", "no"),
        ("101", 50, "trauma", ""),
        ("200", 90, "cardiac surgery", "yes"),
        ("400", 18, "coronary", ""),
        ("500", 50, "surgical", ""),
    ]
    assert result.left_out["stays of patients under 18"] == 1


def test_an_admission_with_no_codes_has_no_phenotype_label(tmp_path):
    imported(tmp_path, "mimic3")
    both = "congestive heart failure;septicaemia"
    assert rows(tmp_path, "patients", "phenotypes") == [(both,), (both,), ("none",), ("",), ("",)]
    assert read_folder(tmp_path / "site").study.window("phenotypes") == 24


def test_values_arrive_in_one_unit(tmp_path):
    cases = [
        (678, "98.6", 98.6, "temperature", 37),
        (676, "100.4", 100.4, "temperature", 38),
        (676, "36.5", 36.5, "temperature", 36.5),
        (226531, "200", 200, "weight", 90.718),
        (3582, "1600", 1600, "weight", 45.359),
        (226707, "70", 70, "height", 177.8),
        (223835, "40", 40, "fio2", 0.4),
        (189, ".5", 0.5, "fio2", 0.5),
        (646, ".97", 0.97, "oxygen_saturation", 97),
        (220739, "None", "", "coma_eye_opening", 1),
        (184, "4 Spontaneously", "", "coma_eye_opening", 4),
        (723, "1.0 ET/Trach", "", "coma_verbal_response", 1),
        (223901, "Obeys Commands", "", "coma_motor_response", 6),
        (115, "Normal <3 secs", "", "slow_capillary_refill", 0),
        (3348, "Delayed", "", "slow_capillary_refill", 1),
        (442, "120/80", "", "systolic", 120),
        (8440, "120/80", "", "diastolic", 80),
    ]
    good = [event(item, hour, text, number) for hour, (item, text, number, *_) in enumerate(cases)]
    bad = [event(211, 1, 80, 80, error=1), event(211, 1, 9999, 9999), event(807, 1, "ERROR")]
    result = imported(tmp_path, "mimic3", chartevents=[EVENTS, *good, *bad, event(1, 1, 5, 5)])
    assert rows(tmp_path, "labs", "variable", "value") == [own[3:] for own in cases]
    reasons = ("values marked as errors", "impossible values", "values that are no number")
    assert [result.left_out[own] for own in reasons] == [1, 1, 1]


def test_a_value_counts_in_a_window_only_if_it_was_stored_by_its_end(tmp_path):
    times = [(-25, 0), (-2, 0), (5, 6), (23, 26), (24.001, 0), (47, 49), (48, 0), (49, 0)]
    times += [(101.5, 0), (111, 0)]
    events = [event(211, hour, 80, 80, stored) for hour, stored in times]
    imported(tmp_path, "mimic3", chartevents=[EVENTS, *events])
    expected = [*(("100", hour) for hour in (-2, 5, 26, 24.01, 48)), ("101", 1.5)]
    assert rows(tmp_path, "labs", "record_id", "time") == expected


def test_the_size_of_a_piece_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "PIECE_BYTES", 256)
    unused = [event(1, 1, 5, 5)] * 20
    rates = [event(211, hour, 60 + hour, 60 + hour) for hour in range(40)]
    imported(tmp_path, "mimic3", chartevents=[EVENTS, *unused, *rates, *unused])
    assert rows(tmp_path, "labs", "time", "value") == [(hour, 60 + hour) for hour in range(40)]


def test_notes_are_those_that_could_be_read_in_time(tmp_path):
    notes = [
        NOTES,
        f'1,{at(1)},{at(3)},Nursing,,"Seen by Dr. [**Last Name (un) 12**],\n""stable"" [**6-1**]"',
        f"1,{at(4)},{at(2)},Radiology,,Clear lungs",
        f"1,{at(47)},{at(49)},Nursing,,Stored too late",
        f"1,{at(5)},,Discharge summary,,Expired",
        f"1,{at(5)},,Nursing,1,Wrong patient",
        "1,,,ECG,,Sinus rhythm",
        f"1,{at(6)},,Nursing,,[**Name**]",
        f"1,{at(102)},,Physician ,,Back again",
    ]
    result = imported(tmp_path, "mimic3", noteevents=notes)
    assert rows(tmp_path, "notes", "record_id", "time", "text") == [
        ("100", 3, 'Seen by Dr. , "stable"'),
        ("100", 4, "Clear lungs"),
        ("101", 2, "Back again"),
    ]
    assert [own["inputs"] for own in result.tasks.values()] == [["clinical", "labs", "notes"]] * 2


@pytest.mark.parametrize("notes", [None, [NOTES], [NOTES, "1,,,Discharge summary,,Expired"]])
def test_notes_are_no_input_where_there_are_none(tmp_path, notes):
    imported(tmp_path, "mimic3", noteevents=notes)
    assert Study.read(tmp_path / "site" / "study.toml").modalities == ["clinical", "labs"]


def test_prescriptions_reach_the_recommender(tmp_path):
    prescriptions = [
        "hadm_id,drug_type,drug,startdate,enddate",
        f"20,MAIN,Metformin,{at(-12)},{at(132)}",
        f"20,MAIN,Aspirin,{at(-60)},{at(-36)}",
        f"20,BASE,D5W,{at(-12)},{at(132)}",
    ]
    imported(tmp_path, "mimic3", prescriptions=prescriptions)
    cohort = read_cohort(Study.model_validate({"drugs": {}}), tmp_path / "site")
    current = [[one.text for one in own.current] for own in cohort.inputs["medications"]]
    assert current == [[], [], ["Metformin"], [], []]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mimic3", {"chartevents": None}, "no table named chartevents"),
        ("mimic3", {"icustays": FOURTH["icustays"]}, "no column 'icustay_id'"),
        ("mimic3", {"icustays": THIRD["icustays"][:1]}, "has no rows"),
        ("mimic3", {"patients": ["subject_id,gender,dob", "9,F,2100-01-01"]}, "no stay of an"),
        ("mimic3", {"chartevents": [EVENTS, "1,211,1/6/50 13:00,,80,80,"]}, "a 'charttime' that"),
        ("mimic3", {"admissions": [ADMISSIONS, "1,10,,,0", "1,10,,,0"]}, "repeated 'hadm_id'"),
        ("mimic3", {"admissions": [ADMISSIONS, "1,10,,,dead"]}, "not 0 or 1"),
        ("mimic4", {"patients": THIRD["patients"]}, "no column 'anchor_age'"),
        ("mimic4", {"patients": [FOURTH["patients"][0], "1,F,old,2147"]}, "'anchor_age' that"),
        ("mimic4", {"diagnoses_icd": ["hadm_id,icd_code,icd_version", "11,I10,"]}, "not 9 or 10"),
    ],
)
def test_a_fault_is_named_and_leaves_no_folder(tmp_path, name, changes, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, name, **changes)
    assert not (tmp_path / "site").exists()


def test_codes_keep_their_system_and_bear_the_day_of_discharge(tmp_path):
    result = imported(tmp_path, "mimic4")
    assert rows(tmp_path, "visits", "date", "code") == [
        ("2149-01-10", "ICD9:E8490"),
        ("2149-05-10", "E8490"),
        ("2149-05-10", "F32A"),
        ("2150-07-02", "T45515A"),
        ("2150-07-02", "DRUG:PHYTONADIONE"),
        ("2150-07-02", "DRUG:WARFARIN"),
        ("2150-07-02", "DRUG:PNEUMOCOCCAL-POLYSACCHARIDE"),
    ]
    assert result.left_out["diagnoses with no valid code"] == 1
    assert result.left_out["codes with no admission or no discharge"] == 1


def test_a_history_counts_once_and_no_stay_sees_it(tmp_path):
    imported(tmp_path, "mimic4")
    cohort, nan = read_folder(tmp_path / "site"), np.nan
    assert rows(tmp_path, "patients", "record_id", "age", "icu_type") == [
        ("100", 53, "medical and surgical"),
        ("101", 53, "other"),
        ("history", "", ""),
        ("history", "", ""),
    ]
    assert [bool(own) for own in cohort.inputs["visits"]] == [False, False, True, False]
    np.testing.assert_equal(cohort.labels["adverse_event"][:, 0], [nan, nan, 1, nan])
    np.testing.assert_equal(cohort.labels["mortality"][:, 0], [0, nan, nan, nan])
    assert rows(tmp_path, "labs", "time", "variable", "value") == [(2, "creatinine", 1.1)]


def test_chart_events_and_radiology_are_read_where_present(tmp_path):
    header = "subject_id,charttime,storetime,text"
    result = imported(
        tmp_path,
        "mimic4",
        chartevents=[EVENTS, event(223761, 1, 98.6, 98.6), event(220621, 1, 100, 100)],
        radiology=[header, f"1,{at(1)},{at(2)},___ year old with cough"],
        discharge=[header, f"1,{at(1)},{at(2)},Expired"],
    )
    assert rows(tmp_path, "labs", "variable", "value") == [("creatinine", 1.1), ("temperature", 37)]
    assert rows(tmp_path, "notes", "time", "text") == [(2, "year old with cough")]
    assert result.tasks["mortality"]["inputs"] == ["clinical", "labs", "notes"]


def test_tables_with_nothing_of_use_are_passed_over(tmp_path):
    imported(
        tmp_path,
        "mimic4",
        chartevents=[EVENTS, event(220045, 1, ""), event(220045, 1, 80, 80, patient=9)],
        prescriptions=["hadm_id,drug_type,drug", "13,BASE,Sterile Water"],
        radiology=["subject_id,charttime,storetime,text", f"9,{at(1)},,Clear lungs"],
    )
    assert (len(rows(tmp_path, "labs", "value")), len(rows(tmp_path, "visits", "code"))) == (1, 4)
    assert not (tmp_path / "site" / "notes.csv").exists()


def test_adverse_effects_are_not_poisonings_or_underdosing():
    effects = [
        "T36.0X5A",
        "T45.515A",
        "T50.8X5D",
        "T42.75XA",
        "T36.95XA",
        "ICD9:E9300",
        "ICD9:E9499",
    ]
    others = ["T38.3X1A", "T38.3X6A", "T45.511A", "T42.71XA", "T51.0X5A", "ICD9:E9500", "ICD9:9350"]
    found = [own for own in effects + others if matches(canonical(own), ADVERSE_EFFECTS)]
    assert found == effects


@needs_public_data
def test_the_items_are_the_benchmarks():
    listed = pd.read_csv(RESOURCES / "itemid_to_variable_map.csv.gz", dtype={"ITEMID": str})
    used = listed[(listed["STATUS"] == "ready") & (listed["COUNT"] > 0)].dropna(subset="LEVEL2")
    assert set(used["ITEMID"]) == set(BENCHMARK)
    pairs = set(zip(used["LEVEL2"], used["ITEMID"].map(BENCHMARK), strict=True))
    assert len(pairs) == len(set(BENCHMARK.values())) == used["LEVEL2"].nunique() == 17


@needs_public_data
def test_the_phenotypes_are_the_benchmarks():
    import yaml

    with gzip.open(RESOURCES / "hcup_ccs_2015_definitions.yaml.gz") as file:
        groups = yaml.safe_load(file).values()
    ours = {name: set() for name in [*PHENOTYPES, None]}
    for code in (code for own in groups for code in own["codes"]):
        ours[phenotype_of(code)].add(code)
    theirs = [sorted(own["codes"]) for own in groups if own["use_in_benchmark"]]
    assert sorted(sorted(ours[name]) for name in PHENOTYPES) == sorted(theirs)


@needs_public_data
@pytest.mark.parametrize(
    ("name", "folder", "labelled"),
    [
        ("mimic3", "mimic-iii-demo", {"mortality": 71, "phenotypes": 135}),
        ("mimic4", "mimic-iv-demo", {"mortality": 117, "adverse_event": 24}),
    ],
)
def test_the_demos(tmp_path, name, folder, labelled):
    import_dataset(name, PUBLIC_DATA / folder, tmp_path / "site")
    report = read_folder(tmp_path / "site").report
    assert {task: own.labelled for task, own in report.tasks.items()} == labelled
    assert all(own.values for own in report.labs.values())
    assert 100 < report.labs["glucose"].spread[1] < 160
