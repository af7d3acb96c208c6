import base64
import gzip
import json

import pandas as pd
import pytest

from fedmedi.errors import InputError
from fedmedi.importers import import_dataset
from fedmedi.importers.standards import fhir_files, fhir_scan, tables
from support import PUBLIC_DATA, needs_public_data, read_folder

LOINC, SNOMED = "http://loinc.org", "http://snomed.info/sct"
ICD10, ATC = "http://hl7.org/fhir/sid/icd-10-cm", "http://www.whocc.no/atc"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
ADMITTED, DISCHARGED = "2020-03-01T10:00:00-05:00", "2020-03-09T12:00:00-05:00"


def concept(system, code, display=None):
    return {"coding": [{"system": system, "code": code, "display": display}]}


def resource(kind, subject="Patient/p1", **elements):
    return {"resourceType": kind, "subject": {"reference": subject}} | elements


def patient(name="p1", **elements):
    return {
        "resourceType": "Patient",
        "id": name,
        "gender": "female",
        "birthDate": "1960",
    } | elements


def stay(name="e1", start=ADMITTED, end=DISCHARGED, **elements):
    usual = {"class": {"code": "IMP"}, "status": "finished", "period": {"start": start, "end": end}}
    return resource("Encounter", id=name, **usual | elements)


def value(code, number, unit, time="2020-03-01T11:00:00-05:00", comparator=None, **elements):
    quantity = {"value": number, "code": unit, "comparator": comparator}
    usual = {"code": concept(LOINC, code), "effectiveDateTime": time, "valueQuantity": quantity}
    return resource("Observation", **usual | elements)


def condition(code, time="2019-01-01", **elements):
    return resource("Condition", **{"code": concept(ICD10, code), "recordedDate": time} | elements)


def request(name=None, **elements):
    drug = {"medicationCodeableConcept": {"text": name}} if name else {}
    usual = {"status": "active", "intent": "order", "authoredOn": "2020-03-05"}
    return resource("MedicationRequest", **usual | drug | elements)


def note(text, time="2020-03-01T16:00:00-05:00", form="text/plain", encoding="utf-8", **elements):
    attachment = {"contentType": form, "data": base64.b64encode(text.encode(encoding)).decode()}
    return resource(
        "DocumentReference", date=time, content=[{"attachment": attachment}], **elements
    )


def allergy(**elements):
    return {"resourceType": "AllergyIntolerance", "patient": {"reference": "Patient/p1"}} | elements


USUAL = [patient(), stay(), condition("I10")]


def imported(tmp_path, *resources, usual=USUAL):
    lines = "\n".join(map(json.dumps, [*resources, *usual]))
    (tmp_path / "all.ndjson.gz").write_bytes(gzip.compress(lines.encode()))
    return import_dataset("fhir", tmp_path / "all.ndjson.gz", tmp_path / "out")


def rows(tmp_path, name, columns, record=None):
    table = pd.read_csv(tmp_path / "out" / f"{name}.csv", dtype="str", keep_default_na=False)
    table = table[table["record_id"] == record] if record else table
    return sorted(table[columns.split()].to_numpy().tolist())


@pytest.mark.parametrize(
    ("code", "number", "unit", "name", "expected"),
    [
        ("59261-8", 53, "mmol/mol", "hba1c", 7.0),
        ("14771-0", 7, "mmol/L", "fasting_glucose", 126.112),
        ("14682-9", 176.84, "umol/L", "creatinine", 2),
        ("29463-7", 200, "[lb_av]", "weight", 90.718),
        ("8302-2", 70, "[in_i]", "height", 177.8),
        ("32294-1", 3, "mg/mmol{creat}", "urine_albumin_creatinine", 26.52),
        ("1742-6", 30, "[IU]/L", "alt", 30),
        ("98979-8", 45, "mL/min/{1.73_m2}", "egfr", 45),
        ("8867-4", 70, "{beats}/min", "pulse", 70),
    ],
)
def test_values_come_in_the_studys_units(tmp_path, code, number, unit, name, expected):
    assert imported(tmp_path, value(code, number, unit)).patients[name].tolist() == [expected] * 2


def test_components_limits_and_unknown_units(tmp_path):
    parts = [value("8480-6", 140, "mm[Hg]"), value("8462-4", 90, "mm[Hg]")]
    result = imported(
        tmp_path,
        value("85354-9", None, None, component=parts),
        value("8310-5", 98.6, "[degF]"),
        value("2345-7", 600, "mg/dL", comparator=">"),
        value("33914-3", 30, "mL/min", comparator="<"),
        value("2160-0", 1, "furlongs"),
        value("72166-2", None, None, valueCodeableConcept=concept(SNOMED, "266919005")),
    )
    assert rows(tmp_path, "labs", "variable value") == [
        *(["diastolic", "90.0"], ["glucose", "600.0"]),
        *(["systolic", "140.0"], ["temperature", "37.0"]),
    ]
    assert rows(tmp_path, "patients", "egfr creatinine smoking", "latest") == [
        ["14.0", "", "never"]
    ]
    assert result.left_out["values of creatinine in 'furlongs', which cannot become mg/dL"] == 1


def test_a_stay_sees_nothing_that_was_known_later(tmp_path):
    imported(
        tmp_path,
        value("2345-7", 101, "mg/dL", "2020-03-03T14:00:00Z"),
        value("2345-7", 102, "mg/dL", "2020-03-03T09:00:00-08:00"),
        value("2345-7", 103, "mg/dL", "2020-03-03"),
        value("2345-7", 104, "mg/dL", "2020-03-02"),
        value("2345-7", 105, "mg/dL", "2020-03"),
        value("2160-0", 2, "mg/dL", issued="2020-03-04T08:00:00.123-05:00"),
        condition("I50.9", ADMITTED),
        condition(
            "K85.9", None, onsetDateTime="2020-02-20", encounter={"reference": "Encounter/e1"}
        ),
        condition("J45", None),
        condition("E11.9", "2021-01-01", onsetDateTime="2010-01-01"),
        request("metformin"),
    )
    assert rows(tmp_path, "labs", "time value") == [["37.9997", "104.0"], ["47.0", "101.0"]]
    names = "glucose creatinine heart_failure pancreatitis lung_disease has_diabetes hypertension"
    assert rows(tmp_path, "patients", names, "stay-e1") == [["101.0", "", "", "", "", "no", "yes"]]
    assert rows(tmp_path, "patients", names, "latest") == [["103.0", "2.0", *["yes"] * 5]]
    assert rows(tmp_path, "medications", "record_id drug") == [["latest", "metformin"]]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (value("2345-7", 99, "mg/dL", status="entered-in-error"), "marked entered-in-error"),
        (value("2345-7", 99, "mg/dL", status="cancelled"), "marked cancelled"),
        (condition("E11", verificationStatus=concept("", "refuted")), "marked refuted"),
        (condition("E11", modifierExtension=[{"url": "negated"}]), "with a modifierExtension"),
        (condition("not a code"), "with no ICD or SNOMED code"),
        (request("metformin", doNotPerform=True), "marked doNotPerform"),
        (request("metformin", intent="proposal"), "marked proposal"),
        (request("metformin", resourceType="MedicationStatement", status="not-taken"), "not-taken"),
        (stay("e2", "2021-01-01", "2021-01-09", status="planned"), "marked planned"),
        (note("Wrong patient.", docStatus="entered-in-error"), "marked entered-in-error"),
        (note("%PDF", form="application/pdf"), "that hold no plain text"),
        (note("Died.", type=concept(LOINC, "18842-5")), "discharge summaries"),
        (allergy(code={"text": "Peanut"}, category=["food"]), "to food or the environment"),
        (value("2345-7", 99, "mg/dL", subject="Group/p1"), "of no patient in the export"),
    ],
)
def test_what_is_no_data_changes_nothing_and_is_counted(tmp_path, entry, reason):
    (tmp_path / "plain").mkdir()
    imported(tmp_path / "plain")
    ((counted, count),) = (+imported(tmp_path, entry).left_out).items()
    assert (counted.endswith(reason), count) == (True, 1)
    with_it, without = (
        {path.name: path.read_text() for path in (own / "out").iterdir()}
        for own in (tmp_path, tmp_path / "plain")
    )
    assert with_it == without


@pytest.mark.parametrize(
    "subject",
    [
        {"reference": "Patient/p1"},
        {"reference": "urn:uuid:7f3a"},
        {"reference": "https://hospital.example/fhir/Patient/p1/_history/2"},
        {"reference": "Patient?identifier=https://hospital.example/mrn|0041"},
        {"identifier": {"system": "https://hospital.example/mrn", "value": "0041"}},
        {"reference": "Patient/merged"},
    ],
)
def test_a_reference_finds_its_patient_in_a_later_bundle(tmp_path, subject):
    known = patient(identifier=[{"system": "https://hospital.example/mrn", "value": "0041"}])
    old = patient("merged", link=[{"type": "replaced-by", "other": {"reference": "Patient/p1"}}])
    bundles = {
        "a": [{"resource": condition("E11.9") | {"subject": subject}}],
        "b": [{"fullUrl": "urn:uuid:7f3a", "resource": known}, {"resource": old}],
    }
    (tmp_path / "fhir").mkdir()
    for name, entries in bundles.items():
        text = json.dumps({"resourceType": "Bundle", "entry": entries}, indent=1)
        (tmp_path / "fhir" / f"{name}.json").write_text(text, encoding="utf-8-sig")
    import_dataset("fhir", tmp_path / "fhir", tmp_path / "out")
    assert rows(tmp_path, "patients", "patient_id age diagnosed diabetes_type") == [
        ["p1", "58.5", "yes", "2"]
    ]


def test_drugs_by_reference_and_until_they_end(tmp_path):
    both = concept(RXNORM, "861007", "metformin 500 MG")
    both["coding"] += concept(ATC, "A10BA02")["coding"]
    inner = {"resourceType": "Medication", "id": "m", "code": concept(RXNORM, "4821", "glipizide")}
    supply = {"expectedSupplyDuration": {"value": 30, "code": "d"}}
    bounds = [{"timing": {"repeat": {"boundsPeriod": {"end": "2020-03-07"}}}}]
    imported(
        tmp_path,
        request(medicationReference={"reference": "Medication/m1"}),
        request(medicationReference={"reference": "#m"}, contained=[inner]),
        request(medicationReference={"reference": "Medication/lost"}),
        request("ramipril", status="completed", dispenseRequest=supply),
        request("stopped", status="stopped"),
        request("stopped long ago", status="stopped", authoredOn="2001"),
        request("ran out", dosageInstruction=bounds),
        request("warfarin", authoredOn=None),
        {"resourceType": "Medication", "id": "m1", "code": both},
    )
    assert rows(tmp_path, "medications", "drug stop") == [
        *(["glipizide", ""], ["metformin 500 MG", ""], ["ramipril", "2020-04-03T00:00:00"]),
        *(["unnamed drug", ""], ["warfarin", ""]),
    ]
    assert rows(tmp_path, "visits", "code") == [["ATC:A10BA02"], ["I10"], ["RXNORM:4821"]]


def test_allergies(tmp_path):
    imported(
        tmp_path,
        allergy(code=concept(RXNORM, "4821", "glipizide")),
        allergy(reaction=[{"substance": {"text": "sulfa"}}]),
        allergy(code=concept(SNOMED, "716186003")),
    )
    assert rows(tmp_path, "allergies", "drug") == [["NKDA"], ["glipizide"], ["sulfa"]]


def test_notes_are_decoded_and_kept_within_the_readers_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_NOTES", 2)
    monkeypatch.setattr(tables, "MAX_LETTERS", 9)
    monkeypatch.setattr(fhir_scan, "_LETTERS_AT_ONCE", 1)
    result = imported(
        tmp_path,
        note("Übelkeit", form="text/plain; charset=ISO-8859-1", encoding="latin-1"),
        note("Too late.", "2020-03-03T10:01:00-05:00"),
        note("Sleeps well.", "2020-03-01T09:00:00-05:00"),
        note("A third."),
    )
    assert rows(tmp_path, "notes", "time text") == [["-1.0", "Sleeps we"], ["6.0", "Übelkeit"]]
    assert result.left_out["notes beyond 2 in one stay"] == 1


def test_mortality_is_drafted_with_what_the_export_has(tmp_path):
    expired = {"dischargeDisposition": concept("", "exp")}
    imported(
        tmp_path,
        *(patient("p2"), stay("e2", subject="Patient/p2", hospitalization=expired)),
        *(patient("p3", deceasedDateTime="2020-03-09"), stay("e3", subject="Patient/p3")),
        *(patient("p4", deceasedBoolean=True), stay("e4", subject="Patient/p4")),
        *(patient("p5"), stay("e5", end=None, subject="Patient/p5", status="in-progress")),
        note("Awake."),
    )
    assert rows(tmp_path, "patients", "record_id died_in_hospital")[5:] == [
        *(["stay-e1", "no"], ["stay-e2", "yes"], ["stay-e3", "yes"]),
        *(["stay-e4", ""], ["stay-e5", ""]),
    ]
    tasks = read_folder(tmp_path / "out").study.tasks
    assert {name: own.inputs for name, own in tasks.items()} == {"mortality": ("clinical", "notes")}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", b"PK", "unpack a .zip"),
        ("a.ndjson", b'{"resourceType": "Basic"}\n\n{"name": "secret', "line 3: is not JSON"),
        ("a.json", b'{"resourceType": "Basic"}\n{"resourceType": "Basic"}', "holds no patient"),
        ("a.ndjson", b'{"text": "secret \xe9"}', "not UTF-8"),
        ("a.json", b"[" * 3000, "nested too deeply"),
        ("a.ndjson.gz", gzip.compress(b"{}\n" * 99)[:-9], "cannot be read or unpacked"),
        ("a.ndjson", b'{"text": "%s"}' % (b"secret" * 999), "line 1: is larger than the limit"),
        ("a.json.gz", gzip.compress(b"[\n" + b" " * 9999), "is larger than the limit"),
        ("a.json", b'{"resourceType": "Bundle", "type": "history"}', "is a history"),
        ("a.json", b'{"resourceType": "Condition", "code": "secret"}', "not as in FHIR R4"),
        ("a.json", json.dumps(patient(birthDate="3/1/60")).encode(), "not written like 2024"),
        ("a.json", json.dumps(patient()).encode(), "no task has a label"),
    ],
    ids=lambda own: "" if isinstance(own, bytes) else own,
)
def test_a_faulty_export_is_refused(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(fhir_files, "MAX_JSON_BYTES", 5000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        import_dataset("fhir", tmp_path, tmp_path / "out")
    assert "secret" not in str(refusal.value)
    assert not (tmp_path / "out").exists()


@needs_public_data
def test_the_bulk_sample(tmp_path):
    result = import_dataset("fhir", PUBLIC_DATA / "synthea" / "fhir-bulk", tmp_path / "out")
    assert result.patients["patient_id"].nunique() == 13
    stays = (result.patients["record_id"] != "latest").sum()
    assert (stays, result.left_out["stays that ended within 48 hours"]) == (46, 3)
    notes = rows(tmp_path, "notes", "text")
    assert len(notes) + result.left_out["notes from no stay's window"] == 1215
    assert all("Chief Complaint" in text for (text,) in notes)


@needs_public_data
def test_the_bundle_sample(tmp_path):
    source = PUBLIC_DATA / "synthea" / "fhir-bundles"
    patients = import_dataset("fhir", source, tmp_path / "out").patients
    assert patients[["age", "sex", "bmi", "systolic", "diastolic"]].count().tolist() == [5] * 5
    assert (patients["diagnosed"] == "yes").sum() == 1
    assert list(read_folder(tmp_path / "out").study.tasks) == ["diabetes", "drugs"]
