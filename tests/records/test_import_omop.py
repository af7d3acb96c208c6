import tarfile

import pandas as pd
import pytest

from fedmedi.config.study import Study
from fedmedi.errors import InputError
from fedmedi.importers import import_dataset, nhanes, streaming
from fedmedi.importers.standards import omop_concepts
from fedmedi.importers.standards.diagnoses import DISEASES, diseases_of, is_adverse_event
from fedmedi.importers.standards.measurements import BY_LOINC
from support import PUBLIC_DATA, needs_public_data, read_folder

VISITS = (
    "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_start_datetime,"
    "visit_end_date,visit_end_datetime,visit_type_concept_id,discharge_to_concept_id\n"
)
MEASUREMENTS = (
    "person_id,measurement_concept_id,measurement_date,measurement_datetime,operator_concept_id,"
    "value_as_number,unit_concept_id,unit_source_value,measurement_source_value\n"
)
EXPORT = {
    "person": """\
person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth,gender_source_value
1,8532,1960,3,1,
2,0,1950,,,M
3,0,1990,1,1,
""",
    "visit_occurrence": VISITS
    + """\
10,1,9201,2020-03-01,2020-03-01 10:00:00,2020-03-09,2020-03-09 12:00:00,0,0
11,1,9202,2021-01-01,,2021-01-09,,0,0
20,2,262,2020-05-01,2020-05-01 08:00:00,2020-05-06,,0,0
30,3,9201,2020-01-01,2020-01-01 08:00:00,2020-01-02,,0,0
""",
    "death": "person_id,death_date\n2,2020-05-06\n",
    "measurement": MEASUREMENTS
    + """\
1,3004410,2019-01-01,,0,53,9579,,
1,3004501,2020-03-01,2020-03-01 11:30:00,0,10,8753,,
1,3004501,2020-03-03,2020-03-03 10:00:01,0,300,8840,,
1,3016723,2020-03-02,2020-03-02 00:00:00,0,88.42,0,µmol/l,
1,3016723,2020-03-03,2020-03-03 00:00:00,0,3,8840,,
1,0,2020-09-01,,0,8.5,8554,,4548-4
2,900,2020-04-01,,4171756,30,0,,
2,3004249,2020-05-01,2020-05-01 07:00:00,0,9999,8876,,
2,3004501,2020-05-01,2020-05-01 09:00:00,0,5,0,,
2,3004501,2020-05-01,2020-05-01 09:00:00,0,NULL,8840,,
2,777,2020-05-01,,0,1,0,,
9,3004501,2020-05-01,,0,100,8840,,
""",
    "condition_occurrence": """\
person_id,condition_concept_id,condition_start_date,condition_source_value,condition_source_concept_id
1,201826,2020-03-01,E11.9,901
1,0,2020-06-10,428.0,0
2,320128,2019-01-01,LOCAL 7,0
2,0,2019-01-01,LOCAL 8,0
3,0,2019-01-05,J45.9,0
3,0,2019-02-05,I10,0
3,0,2019-12-05,Z34.0,0
""",
    "drug_exposure": """\
person_id,drug_concept_id,drug_exposure_start_date,drug_exposure_end_date,days_supply,drug_source_value
1,902,2020-07-01,,90,
1,904,2020-01-01,2020-03-20,,
2,0,2020-04-01,,,Ramipril 5 mg
""",
    "observation": """\
person_id,observation_concept_id,observation_date,value_as_concept_id,observation_source_concept_id
1,439224,2018-01-01,904,0
1,43054909,2018-01-01,905,0
1,0,2020-09-01,0,906
""",
    "note": """\
person_id,note_date,note_datetime,note_title,note_text
1,2020-03-01,2020-03-01 16:00:00,Nursing,"Awake, ""calm"".
Eats."
1,2020-03-01,2020-03-01 17:00:00,Discharge summary,Went home.
1,2020-03-03,,Nursing,Some time on the third day.
""",
    "concept": """\
concept_id,concept_name,vocabulary_id,concept_code
0,No matching concept,None,No matching concept
900,eGFR,LOINC,98979-8
901,Type 2 diabetes mellitus without complications,ICD10CM,E11.9
902,metformin 500 MG Oral Tablet,RxNorm,861007
903,metformin; oral,ATC,A10BA02
904,glipizide,RxNorm,4821
905,Ex-smoker,SNOMED,8517006
906,Adverse effect of insulin,ICD10CM,T38.3X5A
""",
    "concept_ancestor": "ancestor_concept_id,descendant_concept_id\n903,902\n",
}


def export(folder, **changes):
    folder.mkdir(exist_ok=True)
    for name, text in (EXPORT | changes).items():
        if text is not None:
            (folder / f"{name.upper()}.csv").write_text(text, encoding="utf-8")
    return folder


def imported(tmp_path, **changes):
    return import_dataset("omop", export(tmp_path / "omop", **changes), tmp_path / "out")


def table(tmp_path, name, folder="out"):
    return pd.read_csv(tmp_path / folder / f"{name}.csv", dtype="str", keep_default_na=False)


def rows(tmp_path, name):
    return sorted(table(tmp_path, name).to_numpy().tolist())


def cells(tmp_path, patient, record, names):
    patients = table(tmp_path, "patients").set_index(["patient_id", "record_id"])
    return patients.loc[(patient, record), names.split()].tolist()


def test_a_stay_sees_its_first_48_hours_and_the_latest_record_sees_all(tmp_path):
    imported(tmp_path)
    names = "index_time age sex hba1c glucose creatinine smoking has_diabetes heart_failure"
    assert cells(tmp_path, "1", "stay-10", names) == [
        *("2020-03-03T10:00:00", "60.0", "female", "7.0", "180.16", "1.0", "former", "no", ""),
    ]
    assert cells(tmp_path, "1", "latest", names) == [
        *("2020-09-01T23:59:59", "60.5", "female", "8.5", "300.0", "3.0", "former", "yes", "yes"),
    ]
    assert rows(tmp_path, "labs") == [
        ["1", "stay-10", "1.5", "glucose", "180.16"],
        ["1", "stay-10", "37.9997", "creatinine", "1.0"],
    ]
    assert rows(tmp_path, "notes") == [["1", "stay-10", "6.0", 'Awake, "calm".\nEats.']]


def test_each_task_gets_its_labels_and_none_of_them_as_input(tmp_path):
    imported(tmp_path)
    cohort = read_folder(tmp_path / "out")
    assert cohort.ids["record_id"].tolist() == ["stay-10", "latest", "stay-20", "latest", "latest"]
    labels = {
        task: pd.Series(cohort.labels[task].ravel()).fillna(-1).tolist()
        for task in ("mortality", "diabetes", "adverse_event")
    }
    assert labels == {
        "mortality": [0, -1, 1, -1, -1],
        "diabetes": [-1, 1, -1, 0, 0],
        "adverse_event": [-1, 1, -1, -1, 0],
    }
    assert cohort.study.drugs
    assert not {"has_diabetes", "hba1c"} & {*cohort.study.visible_features("diabetes")}
    assert cohort.study.tasks["adverse_event"].inputs == ("visits",)


def test_codes_prefer_icd_and_atc_and_a_stays_diagnoses_date_from_discharge(tmp_path):
    imported(tmp_path)
    assert [own[2:] for own in rows(tmp_path, "visits") if own[0] != "3"] == [
        ["2020-01-01", "RXNORM:4821"],
        ["2020-03-09", "E119"],
        ["2020-06-10", "ICD9:4280"],
        ["2020-07-01", "ATC:A10BA02"],
        ["2020-09-01", "T383X5A"],
        ["2019-01-01", "SNOMED:59621000"],
    ]


def test_the_screen_gets_current_drugs_allergies_and_facts(tmp_path):
    imported(tmp_path)
    assert [own[:3] for own in rows(tmp_path, "medications")] == [
        ["1", "latest", "metformin 500 MG Oral Tablet"],
        ["1", "stay-10", "glipizide"],
        ["2", "latest", "Ramipril 5 mg"],
        ["2", "stay-20", "Ramipril 5 mg"],
    ]
    assert rows(tmp_path, "allergies") == [["1", "glipizide"]]
    assert cells(tmp_path, "2", "latest", "sex egfr deceased") == ["male", "14.0", "yes"]
    assert cells(tmp_path, "3", "latest", "pregnant lung_disease pancreatitis") == [
        "yes",
        "yes",
        "",
    ]


def test_what_is_left_out_is_counted(tmp_path):
    assert +imported(tmp_path).left_out == {
        "diagnoses with no ICD code and no SNOMED concept in CONCEPT": 1,
        "discharge summaries": 1,
        "impossible values of systolic": 1,
        "measurements of no patient in the export": 1,
        "measurements of other kinds": 1,
        "measurements with no usable value": 1,
        "notes from no stay's window": 1,
        "stays that ended within 48 hours": 1,
        "values of glucose in no known unit, which cannot become mg/dL": 1,
        "visits' entries with no month or no standard code": 1,
    }


@pytest.mark.parametrize(
    ("visits", "death", "labels"),
    [
        ("1,1,9201,2020-03-01,,2020-03-09,,0,4216643", "", ["yes"]),
        ("1,1,9201,2020-03-01,,2020-03-09,,0,0", "1,2020-03-10", ["no"]),
        ("1,1,9201,2020-03-01,,2020-03-09,,0,0", "", [""]),
        ("1,1,9201,2020-03-01,,2020-03-09,,32220,0", "2,2020-01-01", [""]),
        ("1,1,9201,2020-03-01,,2020-03-09,,0,0", "1,2020-03-02", []),
        ("1,1,9201,2020-03-01,2020-03-01 10:00,2020-03-03,,0,0", "1,2020-03-03", []),
        (
            "1,1,9201,2020-03-01,,2020-03-02,,0,0\n2,1,9201,2020-03-02,,2020-03-09,,0,0",
            "1,2020-03-09",
            ["yes"],
        ),
    ],
    ids=[
        *("discharged dead", "died later", "no deaths told", "still there", "died early"),
        *("may have died early", "two wards"),
    ],
)
def test_a_stays_outcome(tmp_path, visits, death, labels):
    imported(tmp_path, visit_occurrence=VISITS + visits, death=f"person_id,death_date\n{death}")
    stays = table(tmp_path, "patients").query("record_id != 'latest'")
    assert stays["died_in_hospital"].tolist() == labels


@pytest.mark.parametrize(
    ("later", "egfr"),
    [("900,2021-01-01,,4171756,60,0,,", ""), ("3016723,2021-01-01,,0,2,8840,,", ""), ("", "95.0")],
)
def test_an_outdated_egfr_clears_no_drug(tmp_path, later, egfr):
    values = "1,900,2020-01-01,,0,95,0,,\n" + (later and f"1,{later}")
    imported(tmp_path, measurement=MEASUREMENTS + values)
    assert cells(tmp_path, "1", "latest", "egfr") == [egfr]


@pytest.mark.parametrize("absent", [True, False], ids=["absent", "header only"])
def test_a_bare_export_fits_a_full_exports_study(tmp_path, absent):
    bare = {
        name: None if absent else text.partition("\n")[0]
        for name, text in EXPORT.items()
        if name not in ("person", "condition_occurrence")
    }
    import_dataset("omop", export(tmp_path / "bare", **bare), tmp_path / "small")
    imported(tmp_path)
    small, full = (Study.read(tmp_path / own / "study.toml") for own in ("small", "out"))
    assert list(small.tasks) == ["diabetes"]
    assert (small.features, small.labs) == (full.features, full.labs)
    assert list(table(tmp_path, "patients", "small")) == list(table(tmp_path, "patients"))
    for name in full.features.keys() & nhanes.SCHEMA.keys():
        assert full.features[name].unit == nhanes.SCHEMA[name].feature().get("unit")


@pytest.mark.parametrize("form", ["tsv.gz", "parquet", "parts", "small pieces"])
def test_every_form_gives_the_same_folder(tmp_path, monkeypatch, form):
    imported(tmp_path)
    (other := tmp_path / "other").mkdir()
    for path in (tmp_path / "omop").iterdir():
        frame, name = pd.read_csv(path), path.stem.lower()
        if form == "parquet":
            for column in frame.filter(regex="_date(time)?$"):
                frame[column] = pd.to_datetime(frame[column])
            frame.to_parquet(other / f"{name}.parquet")
        elif form == "parts":
            (other / name).mkdir()
            frame.iloc[1:].to_csv(other / name / "part-0.csv", index=False)
            frame.iloc[:1].to_csv(other / name / "part-1.csv", index=False)
        else:
            frame.to_csv(other / f"{name}.tsv.gz", sep="\t", index=False, na_rep="\\N")
    if form == "small pieces":
        monkeypatch.setattr(streaming, "PIECE_BYTES", 128)
    import_dataset("omop", other, tmp_path / "again")
    for path in (tmp_path / "out").glob("*.csv"):
        again = table(tmp_path, path.stem, "again")
        assert sorted(again.to_numpy().tolist()) == rows(tmp_path, path.stem)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"person": None}, "holds no table PERSON"),
        ({"person": "person_id,gender_concept_id,year_of_birth\n"}, "PERSON has no rows"),
        ({"note": "person_id,note_date\n1,2020-01-01\n"}, "no column 'note_text'"),
        ({"death": "person_id,death_date\n2,06/05/2020\n"}, "'death_date' .* like 2024-03-16"),
        ({"measurement": MEASUREMENTS + '1,3004410,2019-01-01,,0,"7,5",0,,'}, "like 1234.5"),
        ({"note": "person_id,note_date,note_text\n1,2020-01-01,secret,more\n"}, "cannot be read"),
        (dict.fromkeys(EXPORT.keys() - {"person"}), "no task has a label"),
    ],
)
def test_a_faulty_export_is_refused_and_leaves_nothing(tmp_path, changes, message):
    with pytest.raises(InputError, match=message) as refusal:
        imported(tmp_path, **changes)
    assert "secret" not in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("code", "name", "diseases"),
    [
        ("E1010", "", "has_diabetes type_1 ketoacidosis"),
        ("ICD9:25002", "", "has_diabetes type_2"),
        ("O244", "", "pregnant"),
        ("SNOMED:1", "Retinopathy due to type 2 diabetes mellitus", "has_diabetes type_2"),
        ("SNOMED:1", "Gestational diabetes mellitus", "pregnant"),
        ("SNOMED:1", "Acute non-ST segment elevation myocardial infarction", "coronary_disease"),
        ("SNOMED:1", "Family history of diabetes mellitus", ""),
        ("SNOMED:1", "Diabetes insipidus", ""),
        ("SNOMED:1", "Prediabetes", ""),
    ],
)
def test_what_a_diagnosis_tells(code, name, diseases):
    told = zip(DISEASES, diseases_of(code, "", name), strict=True)
    assert [disease for disease, holds in told if holds] == diseases.split()


def test_poisoning_and_underdosing_are_no_adverse_events():
    codes = ["T383X5A", "Y423", "ICD9:E9323", "T383X1A", "T383X6A", "E119", "ATC:Y40"]
    assert [is_adverse_event(own) for own in codes] == [True] * 3 + [False] * 4


@needs_public_data
def test_the_synthea_sample(tmp_path):
    with tarfile.open(PUBLIC_DATA / "omop" / "Synthea27Nj_5.4.tar.gz") as archive:
        archive.extractall(tmp_path / "omop", filter="data")
    patients = import_dataset("omop", tmp_path / "omop", tmp_path / "out").patients
    assert (len(patients), patients["patient_id"].nunique()) == (29, 28)
    assert (patients["deceased"] == "yes").sum() == 3

    source = {path.stem: path for path in (tmp_path / "omop").rglob("*.csv")}
    values = pd.read_csv(source["MEASUREMENT"]).query("measurement_source_value == '4548-4'")
    last = values.sort_values(["measurement_date", "value_as_number"]).groupby("person_id").last()
    found = patients.query("record_id == 'latest'").set_index("patient_id")["hba1c"].dropna()
    assert found.to_dict() == last["value_as_number"].rename(index=str).to_dict()

    codes = pd.read_csv(source["CONCEPT"], dtype="str").set_index("concept_id")["concept_code"]
    for concept, name in omop_concepts.VARIABLES.items():
        assert concept not in codes or BY_LOINC[codes[concept]] == name
    for concept, code in omop_concepts.SNOMED_CODES.items():
        assert codes.get(concept, code) == code
