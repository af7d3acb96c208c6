import shutil

import pandas as pd
import pytest

from fedmedi.config.study import Study
from fedmedi.errors import InputError
from fedmedi.importers import brfss, import_dataset
from support import PUBLIC_DATA, needs_public_data, read_folder

PIMA = """\
Pregnancies,Glucose,BloodPressure,SkinThickness,Insulin,BMI,DiabetesPedigreeFunction,Age,Outcome
0,101,0,20,0,30.5,0.111,33,0
2,0,70,0,90,0,1.222,44,1
"""


def test_pima_zeros_are_missing_except_for_pregnancies(tmp_path):
    (tmp_path / "diabetes.csv").write_text(PIMA)
    imported = import_dataset("Pima", tmp_path, tmp_path / "out")
    assert list(imported.left_out.values()) == [5]
    table = pd.read_csv(tmp_path / "out" / "patients.csv")
    assert table["patient_id"].tolist() == ["pima-1", "pima-2"]
    assert table["pregnancies"].tolist() == [0, 2]
    assert table["ogtt_glucose"].isna().tolist() == [False, True]


def test_brfss_keeps_equal_rows_and_counts_prediabetes_as_no(tmp_path):
    answers = {column.source: 1.0 for column in brfss.SCHEMA.values()} | {"BMI": 30}
    pd.DataFrame(answers | {"Diabetes_012": [0.0, 0.0, 1.0, 2.0]}).to_csv(tmp_path / "survey.csv")
    import_dataset("brfss", tmp_path / "survey.csv", tmp_path / "out")
    assert read_folder(tmp_path / "out").labels["diabetes"].ravel().tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [("nhanse", "Did you mean 'nhanes'"), ("nhanes", "no NHANES file"), ("brfss", "diabetes_012")],
)
def test_a_wrong_name_or_source_leaves_nothing(tmp_path, name, message):
    (tmp_path / "diabetes.csv").write_text(PIMA)
    with pytest.raises(InputError, match=message):
        import_dataset(name, tmp_path, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["diabetes.csv"]


@needs_public_data
@pytest.mark.parametrize(
    ("name", "source", "rows", "positives"),
    [("pima", "pima", 768, 268), ("brfss", "brfss2015", 253_680, 35_346)],
)
def test_published_counts(tmp_path, name, source, rows, positives):
    import_dataset(name, PUBLIC_DATA / source, tmp_path)
    report = read_folder(tmp_path).report
    assert (report.patients, report.tasks["diabetes"].classes["1"]) == (rows, positives)
    assert report.dropped == {}


@needs_public_data
def test_diabetes130_keeps_encounters_and_drops_deaths(tmp_path):
    imported = import_dataset("diabetes130", PUBLIC_DATA / "diabetes130", tmp_path)
    cohort = read_folder(tmp_path)
    assert (len(cohort), *imported.left_out.values()) == (101_766 - 2_423, 2_423)
    assert cohort.report.patients < len(cohort)
    assert cohort.report.missing["hba1c_result"] == 0


@needs_public_data
def test_nhanes_has_two_tasks_and_screening_cannot_see_its_label(tmp_path):
    imported = import_dataset("nhanes", PUBLIC_DATA / "nhanes", tmp_path)
    table, study = imported.patients, Study.read(tmp_path / "study.toml")
    assert len(table) + sum(imported.left_out.values()) == 60_219
    assert table["age"].min() == 20
    assert table["income_to_poverty"].min() == 0
    assert len(study.visible_features("diabetes")) == 32
    assert not {"hba1c", "glucose"} & set(study.visible_features("screening"))
    screened = table[table["undiagnosed"] != ""]
    assert screened.index.equals(table.index[table["diagnosed"] == "no"])
    assert ((screened["hba1c"] >= 6.5) == (screened["undiagnosed"] == "yes")).all()


@needs_public_data
def test_nhanes_names_a_missing_or_damaged_file(tmp_path):
    for path in (PUBLIC_DATA / "nhanes" / "xpt").glob("*_J.xpt.gz"):
        shutil.copyfile(path, tmp_path / path.name)
    (tmp_path / "GHB_J.xpt.gz").unlink()
    with pytest.raises(InputError, match=r"lacks GHB_J\.xpt"):
        import_dataset("nhanes", tmp_path, tmp_path / "out")
    (tmp_path / "GHB_J.XPT").write_text("<html>Page not found</html>")
    with pytest.raises(InputError, match=r"GHB_J\.XPT: is no NHANES transport file"):
        import_dataset("nhanes", tmp_path, tmp_path / "out")
