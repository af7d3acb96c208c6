import json
import string

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fedmedi
from fedmedi import statistics
from fedmedi.data.codes import canonical, matches, pattern, truncated
from fedmedi.data.cohort import read_cohort
from fedmedi.errors import InputError
from fedmedi.explanations.timelines import by_part
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.visits import vocabulary
from fedmedi.modalities.visits.encoder import Gru
from fedmedi.secure_sum.fixed_point import MAX_TOTAL
from fedmedi.training.examples import Examples, head_outputs
from fedmedi_study.simulated_records import DIAGNOSIS, DRUG, write_histories
from support import pooled_model, read_folder, site_folder

STUDY = """
[tasks.harm]
events = ["T88.7", "T3[6-9]??5"]
[visits]
keywords = ["rash"]
codes = ["E11", "I10", "ATC:A10", "T88.7"]
"""
CLEAN = """patient_id,date,code,text
p1,2020-01-05,E11.9,
p1,2020-01-28,A10BA02,Itchy RASH.
p1,2020-03-14,I10,had a crash
p1,2021-03-01,T88.7,
p2,2020-01-05,T88.7,
p2,2020-02-05,I10,
p2,2020-03-05,T36.0X1A,
p3,2020-01-05,E11,
p3,2020-02-15,T88.7,
"""


def visits_folder(path, visits=CLEAN, patients="patient_id\np1\np2\np3\n", study=STUDY):
    site_folder(path, patients, study)
    (path / "visits.csv").write_text(visits)
    return path


def seen(cohort, labelled):
    """For each record, the known codes of each visit that the network gets, the latest first."""
    fitted = statistics.fit(labelled.study, statistics.count(labelled.study, labelled))
    feed = (
        Examples.prepare(cohort, fitted, cohort.study.architecture, ["harm"])
        .groups[0]
        .feeds["visits"]
    )
    names = np.array(["rash", "E11", "I10", "A10", "T887"])
    batch = feed.fetch(np.arange(len(cohort)), None)
    return [[" ".join(names[visit[1:] > 0]) for visit in own if visit[0]] for own in batch]


@pytest.mark.parametrize(
    ("text", "system", "whole", "short"),
    [
        ("e11.9 ", "", "E119", "E11"),
        ("ICD-10: E11,9", "", "E119", "E11"),
        ("E14.3+", "", "E143", "E14"),
        ("F32.A", "", "F32A", "F32"),
        ("R69X", "", "R69X", "R69"),
        ("W19.XXXA", "", "W19XXXA", "W19"),
        ("A10BA02", "", "ATC:A10BA02", "ATC:A10"),
        ("A10", "atc", "ATC:A10", "ATC:A10"),
        ("A10", "", "A10", "A10"),
        ("250.00", "ICD-9-CM", "ICD9:25000", "ICD9:250"),
        ("icd9:8.45", "", "ICD9:00845", "ICD9:008"),
        ("ICD9:E930.8", "", "ICD9:E9308", "ICD9:E930"),
        ("44054006", "SNOMED CT", "SNOMED:44054006", "SNOMED:44054006"),
    ],
)
def test_a_code_has_one_spelling(text, system, whole, short):
    assert canonical(text, system) == canonical(whole) == whole
    assert truncated(whole, 3) == short


def test_a_pattern_matches_starts_within_its_own_system():
    patterns = [pattern(own) for own in ("t3[6-9].??5", "A1", "ICD9:E93")]
    codes = ["T360X5A", "T360X1A", "A150", "ATC:A10", "ICD9:E9308", "E930"]
    assert [matches(own, patterns) for own in codes] == [True, False, True, False, True, False]


def test_the_last_visit_is_removed_only_when_labels_are_built(tmp_path):
    labelled = read_folder(visits_folder(tmp_path))
    np.testing.assert_array_equal(labelled.labels["harm"][:, 0], [1, 0, np.nan])
    assert seen(labelled, labelled) == [["I10", "rash E11 A10"], ["I10", "T887"], ["E11"]]
    whole = [["T887", "I10", "rash E11 A10"], ["", "I10", "T887"], ["T887", "E11"]]
    for labels in ("ignored", "optional"):
        assert seen(read_folder(tmp_path, labels=labels), labelled) == whole


def test_predict_reads_the_last_visit(histories):
    codes = ["I10", "E10", "C09AA02", "J20", "K30", "M40", "N17.9"]
    dates = [f"2020-0{month}-01" for month in range(1, 8)]
    visits = pd.DataFrame({"patient_id": "p", "date": dates, "code": codes})
    model = fedmedi.load(histories.run)
    before, after = (model.predict({"visits": visits[:n]})["probability"][0] for n in (6, 7))
    assert after > before + 0.01
    labelled = read_cohort(model.study, {"visits": visits})
    examples = Examples.prepare(labelled, model.description, model.description.architecture)
    trained_on = model.description.readouts["adverse_event"].scores(
        head_outputs(model.network, examples)["adverse_event"]
    )
    assert trained_on.item() == pytest.approx(np.log(before / (1 - before)), abs=1e-5)
    assert model.explain({"visits": visits}).probability == pytest.approx(after, abs=1e-5)


def test_a_file_as_it_is_really_saved_and_a_written_one_read_the_same(tmp_path):
    clean = read_folder(visits_folder(tmp_path / "clean"))
    table = pd.read_csv(tmp_path / "clean" / "visits.csv", parse_dates=["date"])[::-1]
    table = table.assign(code=table["code"].str.lower()).rename(columns=str.upper)
    saved = "Export\n" + table.to_csv(index=False, sep=";", date_format="%d.%m.%Y") + ";;;\n"
    clean.write(tmp_path / "written")
    (tmp_path / "written" / "study.toml").write_text(STUDY)
    for folder in (visits_folder(tmp_path / "saved", saved), tmp_path / "written"):
        again = read_folder(folder)
        assert seen(again, clean) == seen(clean, clean)
        np.testing.assert_array_equal(again.labels["harm"], clean.labels["harm"])


def test_codes_and_files_that_go_unused_are_reported(tmp_path):
    folder = visits_folder(tmp_path, study=STUDY.replace("ATC:A10", "A10"))
    (folder / "labs.csv").write_text("patient_id,time,variable,value\n")
    report = read_folder(folder).report
    assert (report.absent_codes, list(report.skipped)) == (["A10"], ["labs.csv"])
    with pytest.raises(InputError, match="is a range"):
        read_folder(visits_folder(tmp_path, study=STUDY.replace("T3[6-9]??5", "T36-T50")))


def test_a_record_sees_nothing_after_its_index_time(tmp_path):
    patients = "patient_id,record_id,index_time\np1,a,2020-01-20\np1,b,2020-12-31\n"
    labelled = read_folder(visits_folder(tmp_path / "all"))
    cohort = read_folder(visits_folder(tmp_path / "cut", patients=patients), labels="ignored")
    assert seen(cohort, labelled) == [["E11"], ["I10", "rash E11 A10"]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("I10,had", "401.9,had", "row 4.*name its system"),
        ("E11.9", "ATC:E11.9", "row 2.*no ATC code"),
        ("2020-03-14", "spring", "row 4.*no time"),
        ("date", "day", "no column 'date'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_folder(visits_folder(tmp_path, CLEAN.replace(old, new)))


@settings(max_examples=25)
@given(
    st.lists(
        st.dictionaries(
            st.text(string.ascii_uppercase + "0:É", min_size=1, max_size=16),
            st.integers(3, 10**6),
            max_size=60,
        ),
        min_size=3,
        max_size=6,
    )
)
def test_the_sum_of_the_sites_tables_lists_every_code(sites):
    summed = sum(vocabulary.tabulate(own, 100) for own in sites)
    codes = {code for own in sites for code in own}
    assert vocabulary.listed(summed, 100) == {n: sum(own.get(n, 0) for own in sites) for n in codes}


def test_a_table_holds_four_times_its_size_and_says_when_it_is_too_full():
    def summed(count):
        return vocabulary.tabulate({f"SNOMED:{n}": 5 for n in range(count)}, 1000)

    assert len(vocabulary.listed(250 * summed(4000), 1000)) == 4000
    assert (250 * summed(4000)).max() < MAX_TOTAL
    with pytest.raises(InputError, match="too many different codes"):
        vocabulary.listed(summed(6000), 1000)


def test_a_rare_code_leaves_no_trace_in_what_a_site_adds(tmp_path):
    def counts(name, holders):
        rows = [f"p{n},2020-0{m}-01,I10\n" for n in range(9) for m in (1, 2, 3)]
        rows += [f"p{n},2020-0{m}-01,B20\n" for n in range(holders) for m in (1, 2)]
        patients = "patient_id,record_id\n" + "".join(f"p{n},a\np{n},b\n" for n in range(9))
        study = '[tasks.harm]\nevents = ["T88.7"]'
        cohort = read_folder(
            visits_folder(
                tmp_path / name, "patient_id,date,code\n" + "".join(rows), patients, study
            )
        )
        return MODALITIES["visits"].count(cohort.study, cohort.inputs["visits"])["codes"]

    np.testing.assert_array_equal(counts("four", 4), counts("none", 0))
    assert vocabulary.listed(counts("five", 5), 1000) == {"I10": 9, "B20": 5}


def test_the_federation_agrees_on_the_codes_that_are_inputs(histories):
    codes = json.loads((histories.run / "model" / "model.json").read_text())["preprocessing"][
        "visits"
    ]["codes"]
    assert {DRUG, DIAGNOSIS, "E10", "ATC:A01"} <= set(codes)
    assert len(codes) == 62


def test_our_gru_is_pytorch_s():
    torch.manual_seed(0)
    ours, theirs, steps = Gru(5), torch.nn.GRU(5, 5, batch_first=True), torch.randn(2, 4, 5)
    theirs.load_state_dict(
        dict(
            zip(
                ["weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0"],
                ours.parameters(),
                strict=True,
            )
        )
    )
    present = torch.tensor([0.0, 1, 1, 1]).expand(2, 4)[..., None]
    assert torch.allclose(ours(steps, present)[:, 1:], theirs(steps[:, 1:])[0], atol=1e-6)


def total(timeline):
    return timeline.base + timeline.rest + sum(by_part(timeline).values())


def without_last_visits(folder):
    visits, patients = (pd.read_csv(folder / f"{name}.csv") for name in ("visits", "patients"))
    earlier = visits[visits["date"] < visits.groupby("patient_id")["date"].transform("max")]
    return {"patients": patients, "visits": earlier}, patients["patient_id"][
        patients["kind"] == "planted"
    ]


def test_both_methods_add_up_and_rank_the_planted_codes_first(histories):
    tables, planted = without_last_visits(histories.data)
    model = fedmedi.load(histories.run)
    explainer, risks = model.explainer(tables), model.predict(tables).set_index("patient_id")
    totals = {"retain": [], "expected_gradients": []}
    for patient in planted[:6]:
        found, risk = explainer.patient(patient), risks["probability"][patient]
        assert total(found.timelines["retain"]) == pytest.approx(
            np.log(risk / (1 - risk)), abs=1e-4
        )
        assert found.timelines["retain"].absent == {}
        assert total(found.timelines["expected_gradients"]) == pytest.approx(
            found.prediction, abs=0.25
        )
        for method, own in found.timelines.items():
            totals[method].append(by_part(own))
    for own in totals.values():
        strongest = pd.DataFrame(own).fillna(0).abs().mean().nlargest(2).index
        assert set(strongest) == {f"visits {DRUG}", f"visits {DIAGNOSIS}"}


@pytest.mark.parametrize("encoder", ["retain", "gru"])
def test_contributions_add_up_beside_a_table(tmp_path, encoder):
    write_histories(tmp_path, 200, seed=3)
    study = (
        (tmp_path / "study.toml")
        .read_text()
        .replace("[visits]", 'inputs = ["clinical", "visits"]\n[visits]')
    )
    kinds = '["planted", "reversed", "drug", "diagnosis", "neither"]'
    study += f'encoder = "{encoder}"\n[features]\nkind = {{ kind = "category", values = {kinds} }}'
    (tmp_path / "study.toml").write_text(study)
    patients = pd.read_csv(tmp_path / "patients.csv")
    patients.assign(kind=patients["kind"][1::2]).to_csv(tmp_path / "patients.csv", index=False)
    explainer = pooled_model(tmp_path, 3).explainer(tmp_path)
    for patient, inputs in {"simulated-00001": 1, "simulated-00002": 2}.items():
        found = explainer.patient(patient)
        assert len(found.modality_attention) == inputs
        assert ("retain" in found.timelines) == (encoder == "retain")
        for method, own in found.timelines.items():
            assert abs(total(own) - own.base) > 1e-3
            assert total(own) == pytest.approx(
                found.prediction, abs=1e-4 if method == "retain" else 0.05
            )
