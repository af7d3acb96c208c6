"""eICU: known answers on tiny tables, and counts on the demo."""

import pandas as pd
import pytest

from fedmedi import InputError
from fedmedi.data.split import plan_split
from fedmedi.importers import import_dataset, streaming
from support import PUBLIC_DATA, needs_public_data, read_folder

PATIENT = (
    "patientunitstayid,uniquepid,hospitalid,age,gender,unittype,admissionheight,admissionweight,"
    "unitdischargeoffset,hospitaldischargeoffset,hospitaldischargestatus"
)
PERIODIC = (
    "patientunitstayid,observationoffset,heartrate,temperature,sao2,respiration,"
    "systemicsystolic,systemicdiastolic,systemicmean"
)
LAB = "patientunitstayid,labresultoffset,labresultrevisedoffset,labname,labresult"
BINS = (
    "stay_id,hour,hr,glu,sbp,o2sat,resp,temp,alb,alp,alt,ast,bicar,bili,ca,cl,crea,fio2,hgb,inr_pt,"
    "lact,mg,pco2,po2,ph,phos,plt,k,ptt,na,tnt,bun,wbc"
)
TABLES = {
    "patient": [
        PATIENT,
        "1,002-1,7,> 89,Female,CCU-CTICU,160,60,1440,5000,Expired",
        "2,002-1,7,60,Female,Med-Surg ICU,1.6,60,1439,5000,Alive",
        "3,003-5,8,,Unknown,CTICU,,,3000,5000,Alive",
        "4,003-6,8,40,Male,MICU,180,80,1500,1400,Expired",
        "5,003-7,9,40,Male,SICU,180,80,3000,5000,",
    ],
    "hospital": ["hospitalid,region", "7,West", "8,"],
    "lab": [LAB, "1,60,90,glucose,120"],
}


def imported(tmp_path, **changes):
    (source := tmp_path / "source").mkdir()
    for table, lines in (TABLES | changes).items():
        if lines:
            (source / f"{table}.csv").write_text("\n".join([*lines, ""]))
    return import_dataset("eicu", source, tmp_path / "site")


def rows(tmp_path, table, *columns):
    cells = pd.read_csv(tmp_path / "site" / f"{table}.csv")[list(columns)]
    return list(cells.astype(object).fillna("").itertuples(index=False, name=None))


def filled(header, *starts):
    return [header, *(own + "," * (header.count(",") - own.count(",")) for own in starts)]


def test_a_stay_is_a_record_and_is_labelled_if_it_outlasts_the_window(tmp_path):
    imported(tmp_path)
    columns = ("patient_id", "region", "age", "sex", "icu_type", "height", "died_in_hospital")
    assert rows(tmp_path, "patients", *columns) == [
        ("eicu-002-1", "West", 90, "female", "coronary", 160, "yes"),
        ("eicu-002-1", "West", 60, "female", "medical and surgical", "", ""),
        ("eicu-003-5", "", "", "", "cardiac surgery", "", "no"),
        ("eicu-003-6", "", 40, "male", "medical", 180, ""),
        ("eicu-003-7", "", 40, "male", "surgical", 180, ""),
    ]
    study = read_folder(tmp_path / "site").study
    assert (study.split.by, study.window("mortality")) == ("region", 24)
    assert study.modalities == ["clinical", "labs"]


def test_a_result_that_was_revised_after_the_window_is_left_out(tmp_path):
    results = ["1,-120,-60,BUN,20", "1,1380,1441,BUN,30", "1,90,,FiO2,50", "1,-1500,,BUN,40"]
    results += ["3,30,30,bedside glucose,99", "3,30,30,MCV,90", "3,30,30,pH,", "99,1,1,BUN,9"]
    imported(tmp_path, lab=[LAB, *results])
    assert rows(tmp_path, "labs", "record_id", "time", "variable", "value") == [
        (1, -2, "urea_nitrogen", 20),
        (1, 1.5, "fio2", 0.5),
        (3, 0.5, "glucose", 99),
    ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("piece_bytes", [64, 2**20])
def test_a_monitor_gives_its_last_possible_reading_of_each_hour(
    tmp_path, monkeypatch, order, piece_bytes
):
    monkeypatch.setattr(streaming, "PIECE_BYTES", piece_bytes)
    readings = [
        "3,5,70,98.6",
        "3,45,72",
        "3,60,999",
        "3,65,74",
        "3,1440,76",
        "3,1445,78",
        "1,30,50",
    ]
    imported(tmp_path, vitalPeriodic=filled(PERIODIC, *readings[::order]))
    assert rows(tmp_path, "labs", "record_id", "time", "variable", "value") == [
        (1, 0.5, "heart_rate", 50),
        (3, 0.75, "heart_rate", 72),
        (3, 0.09, "temperature", 37),
        (3, 1.09, "heart_rate", 74),
        (3, 24, "heart_rate", 76),
        (1, 1, "glucose", 120),
    ]


def test_hourly_bins_stand_in_only_for_an_absent_table_and_count_from_their_end(tmp_path):
    bins = filled(BINS, "3,0,70,200,120", "3,23,72", "3,24,74")
    imported(tmp_path, yaib_hourly=bins)
    assert rows(tmp_path, "labs", "time", "variable", "value") == [
        (1, "glucose", 120),
        (1, "heart_rate", 70),
        (24, "heart_rate", 72),
    ]


def test_entries_of_one_time_make_one_note_that_does_not_tell_the_outcome(tmp_path):
    history = "notes/Progress Notes/Past History"
    result = imported(
        tmp_path,
        diagnosis=[
            "patientunitstayid,diagnosisoffset,diagnosisstring",
            "1,30,renal|disorder of kidney|acute renal failure",
            "1,30,renal|disorder of kidney|acute renal failure",
            "1,30,general|support services|seen by palliative care consult",
            "3,30,toxicology|drug withdrawal|alcohol withdrawal",
            "1,1441,cardiovascular|cardiac arrest",
        ],
        pastHistory=[
            "patientunitstayid,pasthistoryoffset,pasthistoryenteredoffset,pasthistorypath",
            f"1,5,30,{history}/Organ Systems/Pulmonary/Asthma/asthma",
            f"1,5,30,{history}/Past History Obtain Options/Performed",
            f"1,5,1500,{history}/Organ Systems/Pulmonary/COPD/COPD  - moderate",
        ],
        carePlanGeneral=[
            "patientunitstayid,cplitemoffset,cplgroup,cplitemvalue",
            *("1,60,Sedation,None", "1,60,Airway,Intubated/oral ETT", "1,60,Ventilation,"),
            *("1,60,Care Limitation,Full therapy", "1,60,Prognosis,High mortality risk"),
            *("1,60,Ordered Protocols,End of life", "1,60,Acuity,High"),
        ],
    )
    assert rows(tmp_path, "notes", "record_id", "time", "text") == [
        (1, 0.5, "Diagnosis: disorder of kidney, acute renal failure. History: Pulmonary, asthma."),
        (1, 1, "Care plan: Airway, Intubated/oral ETT; Sedation, None."),
        (3, 0.5, "Diagnosis: drug withdrawal, alcohol withdrawal."),
    ]
    assert result.left_out["pick-list entries that tell of the outcome"] == 4
    assert result.tasks["mortality"]["inputs"] == ["clinical", "labs", "notes"]


def test_tables_with_nothing_in_the_window_are_passed_over(tmp_path):
    result = imported(
        tmp_path,
        vitalPeriodic=filled(PERIODIC, "3,-5,70", "3,2000,70"),
        carePlanGeneral=["patientunitstayid,cplitemoffset,cplgroup,cplitemvalue", "3,2000,Airway,"],
        treatment=["patientunitstayid,treatmentoffset,treatmentstring", "3,20,"],
    )
    assert rows(tmp_path, "labs", "variable") == [("glucose",)]
    assert result.tasks["mortality"]["inputs"] == ["clinical", "labs"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hospital": None}, "no table named hospital"),
        ({"lab": None}, "no table named vitalPeriodic or vitalAperiodic or lab"),
        ({"lab": [LAB, "1,01:30,,BUN,20"]}, "a 'labresultoffset' that is no number"),
        ({"patient": filled(PATIENT, "1,a", "1,b")}, "repeated 'patientunitstayid'"),
        ({"patient": filled(PATIENT, "1")}, "a blank 'uniquepid'"),
        ({"patient": [PATIENT, "1,a,7,50,Male,MICU,,,2000,2000,Dead"]}, "not Alive or Expired"),
    ],
)
def test_a_fault_is_named_and_leaves_no_folder(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, **changes)
    assert not (tmp_path / "site").exists()


@needs_public_data
def test_the_demo_splits_into_its_regions(tmp_path):
    import_dataset("eicu", PUBLIC_DATA / "eicu-demo", tmp_path / "site")
    cohort = read_folder(tmp_path / "site")
    assert (len(cohort), cohort.report.patients) == (2520, 1841)
    assert cohort.report.tasks["mortality"].classes == {"0": 1466, "1": 141}
    folders = plan_split(cohort.study, cohort, 5, 1.0).folders()
    regions = {own.rpartition("-")[2] for own in map(str, folders) if "site-" in own}
    assert regions == {"midwest", "northeast", "south", "west", "unknown"}
    text = pd.read_csv(tmp_path / "site" / "notes.csv")["text"]
    assert not text.str.contains("(?i)mortality risk|comfort measures|no CPR|palliat").any()
