import numpy as np
import pandas as pd
import pytest
import torch

import fedmedi
from fedmedi import statistics
from fedmedi.arrays import objects
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.errors import InputError
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.clinical.scaling import SCALES
from fedmedi.modalities.labs.inputs import MAX_TIMES, Batches
from fedmedi.modalities.labs.series import Series
from fedmedi.models.network import Network
from fedmedi.models.time_attention import Time2Vec, TimeAttention
from fedmedi.training.examples import Examples
from support import read_folder, site_folder

STUDY = """
[tasks.death]
label = "died"
inputs = ["labs"]
[labs]
hours = 4
[labs.variables]
glucose = { unit = "mg/dL", range = [1, 2000] }
heart_rate = { range = [0, 300], column = "HR" }
eyes = { kind = "category", values = ["none", "to pain", "open"] }
"""
PATIENTS = "patient_id,died\n007,0\np2,1\np3,0\n"
CLEAN = """patient_id,time,variable,value
007,0.5,glucose,90.5
007,1.25,heart_rate,80
007,3,eyes,none
p2,4,glucose,1200
"""


def folder_with(path, labs, patients=PATIENTS, study=STUDY, site=None):
    site_folder(path, patients, study, site)
    (path / "labs.csv").write_text(labs, encoding="utf-8")
    return path


def measured(folder):
    return [
        own
        and [
            *zip(
                own.hours.tolist(),
                own.variables.tolist(),
                own.values.round(1).tolist(),
                strict=True,
            )
        ]
        for own in read_folder(folder).inputs["labs"]
    ]


EXPECTED = [[(0.5, 1, 90.5), (1.25, 2, 80), (3, 0, 0)], [(4, 1, 1200)], None]


@pytest.mark.parametrize(
    "labs",
    [
        CLEAN,
        "Ward 3\n\nPatient ID;Time;Variable;Value\n p2;4;GLUCOSE;1.200\n\n007;3;Eyes;None\n"
        "007;1,25;hr;80\n007;0,5;Glucose;90,5\n",
        CLEAN.replace(",0.5", ",00:30").replace("1.25", "1:15:00"),
        CLEAN.replace("1200", ">1200") + "p2,4,glucose,1200\np3,1,glucose,NA\np3,,glucose,99\n",
        CLEAN + "p2,4.01,glucose,99\np3,-30,glucose,99\np3,1,sodium,high\nother,1,glucose,99\n",
        CLEAN + "007,1.25,HR,70\n007,1.25,HR,95\n007,2,HR,999\n",
        "patient_id,time,variable,value,unit\n007,0.5,glucose,5.023,mmol/l\n007,1.25,HR,80,bpm\n"
        "007,3,eyes,none,\np2,4,glucose,1200,MG/DL\n",
    ],
)
def test_a_file_as_it_is_really_saved_reads_as_the_clean_one(tmp_path, labs):
    assert measured(folder_with(tmp_path, labs)) == EXPECTED


def test_dated_rows_go_to_the_stay_whose_window_holds_them(tmp_path):
    patients = (
        "patient_id,record_id,admission_time,index_time,died\n"
        "p1,a,2024-03-01 22:00,,0\np1,b,2024-05-01 08:00,2024-05-01 10:00,1\n"
    )
    times = ["01.03.2024 21:00", "02.03.2024 01:30", "01.05.2024 09:00", "01.05.2024 11:00"]
    labs = "".join(f"p1,{time},HR,{60 + n}\n" for n, time in enumerate([*times, "25.05.2024 1:00"]))
    folder = folder_with(tmp_path, "patient_id,time,variable,value\n" + labs, patients)
    assert measured(folder) == [[(-1, 2, 60), (3.5, 2, 61)], [(1, 2, 62)]]
    assert read_folder(folder).report.dropped["rows of labs.csv after the window's end"] == 2
    serial = folder_with(
        tmp_path, "patient_id,time,variable,value\np1,45353.0625,HR,61\n", patients
    )
    assert measured(serial) == [[(3.5, 2, 61)], None]


@pytest.mark.parametrize(
    ("labs", "patients", "cause"),
    [
        (CLEAN.replace("value", "result"), PATIENTS, "no column 'value'"),
        (CLEAN.replace("1.25", "soon"), PATIENTS, "row 3.*'soon' is not a number"),
        (CLEAN.replace(",80", ",fast"), PATIENTS, "row 3.*'fast' is not a number"),
        (CLEAN.replace("none", "shut"), PATIENTS, "row 4.*not one of the study's values"),
        (CLEAN.replace("007", "7"), PATIENTS, "looks like one that was changed"),
        (CLEAN.replace("90.5", "5.0").replace("1200", "6.1"), PATIENTS, "looks like mmol/L"),
        ("patient_id,time,variable,value\np2,1,sodium,140\n", PATIENTS, "none of the study's"),
        (
            "patient_id,time,variable,value\n" + "".join(f"p{n},600,HR,70\n" for n in range(10)),
            "patient_id,died\n" + "".join(f"p{n},0\n" for n in range(10)),
            "first 4 hours",
        ),
        (
            "patient_id,time,variable,value\np2,09:00,HR,70\n",
            "patient_id,admission_time,died\np2,2024-03-01 08:00,1\n",
            "could be a time of day",
        ),
        (
            "patient_id,time,variable,value\np2,2024-03-01 09:00,HR,70\n",
            "patient_id,admission_time,died\np2,2024-03-01,1\n",
            "'admission_time'.*no time of day",
        ),
        ("patient_id,time,variable,value\np2,2024-03-01 10:00,HR,70\n", PATIENTS, "admission_time"),
        ("patient_id,time,variable,value,unit\np2,1,glucose,1,g/L\n", PATIENTS, "not the unit"),
        (CLEAN, "patient_id,record_id,died\n007,a,0\n007,b,1\np2,a,1\n", "has several records"),
        (
            "patient_id,record_id,time,variable,value\np2,a,1,HR,70\np2,b,1,HR,90\n",
            PATIENTS,
            "has several stays",
        ),
        (
            "patient_id,time,variable,value\np2,2024-03-01,HR,70\np2,2024-03-02,HR,70\n",
            "patient_id,admission_time,died\np2,2024-03-01 10:00,1\n",
            "no time of day",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, labs, patients, cause):
    with pytest.raises(InputError, match=cause):
        read_folder(folder_with(tmp_path, labs, patients))


def test_one_patient_s_run_of_extreme_values_is_no_wrong_unit(tmp_path):
    patients = "patient_id,died\n" + "".join(f"p{n},0\n" for n in range(5))

    def labs(low):
        rows = [
            f"p{n},0.{m},glucose,{25 if low(n, m) else 99}\n" for n in range(5) for m in range(5)
        ]
        return "patient_id,time,variable,value\n" + "".join(rows)

    ill = measured(folder_with(tmp_path / "ill", labs(lambda n, _: n == 0), patients))[0]
    assert [value for *_, value in ill] == [25] * 5
    with pytest.raises(InputError, match="looks like mmol/L"):
        measured(folder_with(tmp_path / "mixed", labs(lambda _, m: m == 0), patients))


def test_nothing_is_read_that_may_be_from_after_the_index_time(tmp_path):
    patients = "patient_id,admission_time,index_time,died\np1,2024-03-01 22:00,2024-03-02 01:00,0\n"
    for times in (["2", "3.5"], ["2024-03-02 00:00", "2024-03-02", "2024-03-02 01:01"]):
        labs = "".join(f"p1,{time},HR,{60 + n}\n" for n, time in enumerate(times))
        folder = folder_with(tmp_path, "patient_id,time,variable,value\n" + labs, patients)
        assert measured(folder) == [[(2, 2, 60)]]


def test_units_are_known_by_their_usual_spellings(tmp_path):
    study = STUDY + 'temperature = { unit = "\N{DEGREE SIGN}C" }\n'
    rows = ["1,HR,70,bpm", "2,HR,71,/min", "1,temperature,98.6,[degF]", "2,temperature,38,Cel"]
    labs = "patient_id,time,variable,value,unit\n" + "".join(f"p2,{row}\n" for row in rows)
    assert [own[2] for own in measured(folder_with(tmp_path, labs, study=study))[1]] == [
        70,
        37,
        71,
        38,
    ]


def test_values_beyond_the_training_range_are_pointed_out(stays, caplog):
    labs = pd.DataFrame({"patient_id": "p", "time": [1, 2], "variable": "lactate", "value": 1.5})
    notes = pd.DataFrame({"patient_id": ["p"], "time": [50], "text": ["Too late to be read."]})
    model = fedmedi.load(stays.run)
    assert not model.explain({"labs": labs, "notes": notes}, "deterioration").cautions
    assert "beyond the training range" not in caplog.text
    assert list(model.explain({"labs": labs.assign(value=14)}, "deterioration").cautions) == [
        "labs lactate"
    ]
    assert "lactate are beyond the training range" in caplog.text


def test_a_site_gives_its_own_names_and_units(tmp_path):
    site = '[columns]\nglucose = "Zucker"\nvalue = "Wert"\n[units]\nglucose = "mmol/L"\n'
    labs = "patient_id,time,variable,Wert\np2,1,Zucker,5\np2,2,glucose,77\n"
    assert measured(folder_with(tmp_path, labs, site=site)) == [None, [(1, 1, 90.1)], None]


def test_a_written_folder_reads_back_the_same(tmp_path):
    read_folder(folder_with(tmp_path / "first", CLEAN)).write(tmp_path / "second")
    (tmp_path / "second" / "study.toml").write_text(STUDY)
    assert measured(tmp_path / "second") == EXPECTED


def series(hours, values, variable=0):
    return Series(np.array(hours, float), np.full(len(hours), variable), np.array(values, float))


def test_the_worked_example_is_imputed_as_published():
    study = Study.model_validate(
        {
            "model": {"preset": "paper"},
            "tasks": {"t": {"label": "y", "inputs": ["labs"]}},
            "labs": {"hours": 4, "variables": {"x": {"range": [0, 100]}}},
        }
    )
    stays, labs = (
        objects([series([1.2, 1.5, 3.7], [10, 8, 12]), series([1], [50])]),
        MODALITIES["labs"],
    )
    scale = SCALES.validate_python(labs.fit(study, labs.count(study, stays)))["x"]
    hourly = Batches(stays, 4, ["x"], {"x": scale})(np.array([0]), None)[0, :4, 1]
    mean = (10 + 8 + 12 + 50) / 4
    assert np.interp(hourly, scale.scaled, scale.knots) == pytest.approx([mean, 8, 8, 12], abs=0.05)


def test_a_monitor_s_stream_is_thinned_and_keeps_its_last_value():
    hours = np.linspace(0, 48, 5000)
    same = SCALES.validate_python({"x": {"knots": [0, 100], "scaled": [0, 100]}})
    batch = Batches(objects([series(hours, hours)]), 48, ["x"], same)(np.array([0]), None)[0, 48:]
    assert len(batch) <= MAX_TIMES
    assert batch[-1].tolist() == [48, 48]
    assert (batch[:, 1] <= batch[:, 0] + 1e-4).all()


@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_time_attention_is_a_softmax_over_each_variable_s_own_observations(preset):
    torch.manual_seed(0)
    study = Study.model_validate({"model": {"preset": preset}, "tasks": {"t": {"kind": "trend"}}})
    shape = study.architecture.streams
    clock, attention = Time2Vec(shape, 48), TimeAttention(shape)
    hours, values, seen = 48 * torch.rand(1, 9), torch.randn(1, 9, 3), torch.rand(1, 9, 3) < 0.5
    seen[..., 2] = False
    means, _ = attention(clock, 48, hours, values, seen)
    grid = (torch.arange(48 // shape.stride) + 0.5) * shape.stride
    for variable in range(2):
        own = seen[0, :, variable]
        logits = clock(grid) @ attention.pairing @ clock(hours[0, own]).mT
        if shape.sink:
            logits = torch.cat([logits, attention.sink.expand(-1, len(grid), 1)], dim=-1)
        expected = logits.softmax(-1)[..., : own.sum()] @ values[0, own, variable]
        assert torch.allclose(means[0, ..., variable], expected, atol=1e-4)
    assert not means[..., 2].any()


@pytest.mark.parametrize(("gate", "varies"), [("patient", 0), ("step", 1), ("unit", 2)])
def test_the_gate_mixes_the_two_branches_at_its_level(tmp_path, gate, varies):
    study = STUDY.replace("hours = 4", f'hours = 12\ngate = "{gate}"')
    cohort = read_folder(folder_with(tmp_path, CLEAN, study=study))
    encoder = Network(cohort.study, cohort.study.architecture).encoder_of["labs"]
    embedded = torch.randn(2, 3, 3, sum(encoder.channels), generator=torch.manual_seed(0))
    found = {}
    for branches in ("both", "imputation", "attention"):
        encoder.labs = encoder.labs.model_copy(update={"branches": branches})
        found[branches] = encoder.mix(embedded, "death").values.detach().double()
    share = (found["both"] - found["attention"]) / (found["imputation"] - found["attention"])
    assert ((share > 0) & (share < 1)).all()
    assert [bool(share.std(dim=n).median() > 1e-4) for n in (1, 2)] == [varies > 0, varies > 1]


def test_what_the_encoder_gets_ends_with_each_task_s_window(tmp_path):
    study = STUDY + '[tasks.early]\nlabel = "died"\ninputs = ["labs"]\nhours = 2\n'
    cohort = read_folder(folder_with(tmp_path, CLEAN + "p2,1,HR,99\n", study=study))
    fitted = statistics.fit(cohort.study, statistics.count(cohort.study, cohort))
    groups = Examples.prepare(cohort, fitted, cohort.study.architecture).groups
    fetched = {own.tasks[0]: own.feeds["labs"].fetch(np.arange(2), None) for own in groups}
    assert {name: own[..., 0].max() for name, own in fetched.items()} == {"death": 4, "early": 1.25}


def test_nothing_after_the_window_changes_a_prediction(stays):
    tables = {name: pd.read_csv(stays.split / "test" / f"{name}.csv") for name in ("labs", "notes")}
    tables["patients"] = pd.read_csv(stays.split / "test" / "patients.csv")
    labs, notes, model = tables["labs"], tables["notes"], fedmedi.load(stays.run)
    later = {
        "labs": pd.concat([labs, labs.assign(time=labs["time"] + 24.001, value=39.0)]),
        "notes": notes.assign(text=notes["text"].mask(notes["time"] > 24, "Died.")),
    }
    for task, is_same in {"conditions": True, "deterioration": False}.items():
        assert model.predict(tables, task).equals(model.predict(tables | later, task)) == is_same


def test_a_prediction_does_not_depend_on_the_other_stays(stays):
    model, cohort = fedmedi.load(stays.run), read_cohort(fedmedi.load(stays.run).study, stays.data)
    cohort.take(np.array([3])).write(stays.data.with_name("alone"))
    alone = model.predict(stays.data.with_name("alone"), "deterioration")["probability"][0]
    assert alone == pytest.approx(
        model.predict(stays.data, "deterioration")["probability"][3], 1e-4
    )
