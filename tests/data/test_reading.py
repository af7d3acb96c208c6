import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.output import write_table
from fedmedi.data.tables import Header, read_table
from fedmedi.errors import InputError
from fedmedi.files import read_bytes
from support import SMALL_STUDY, SMALL_TABLE, read_folder, site_folder

NAN = np.nan
# Features are in the order age, glucose, sex.
VALUES = [[61, 98.5, 0], [47, 1204, 1], [NAN, 110.25, 1]]
FRAME = pd.read_csv(io.StringIO(SMALL_TABLE), dtype={"patient_id": str})


def assert_is_the_small_table(cohort):
    assert cohort.ids["patient_id"].tolist() == ["007", "p2", "p3"]
    np.testing.assert_allclose(cohort.inputs["clinical"], VALUES)
    np.testing.assert_array_equal(cohort.labels["diabetes"], [[0], [1], [NAN]])


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("patients.csv", content)
    return buffer.getvalue()


GERMAN = SMALL_TABLE.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "clean": SMALL_TABLE,
    "tabs": SMALL_TABLE.replace(",", "\t"),
    "bars": SMALL_TABLE.replace(",", "|"),
    "decimal commas": GERMAN,
    "points for thousands": GERMAN.replace("1204", "1.204"),
    "commas for thousands": SMALL_TABLE.replace("1204", '"1,204"'),
    "spaces for thousands": GERMAN.replace("1204", "1\N{NO-BREAK SPACE}204"),
    "windows": SMALL_TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": SMALL_TABLE.replace("\n", "\r"),
    "utf-16": SMALL_TABLE.replace(",", "\t").encode("utf-16"),
    "western title": ("Patienten, M\xe4rz\n\n" + SMALL_TABLE).encode("cp1252"),
    "title names the id": "Sorted by\npatient_id\n" + SMALL_TABLE,
    "separator hint": "sep=;\n" + GERMAN,
    "empty rows": SMALL_TABLE.replace("\np2", "\n\n,,,,\n  \np2") + "\n\n",
    "headers as typed": SMALL_TABLE.replace("patient_id,age,sex", "Patient ID, AGE ,Sex"),
    "values as typed": SMALL_TABLE.replace("female", " Female").replace("p3,,", "p3,N/A,"),
    "labels in words": SMALL_TABLE.replace(",0\n", ",No\n").replace(",1\n", ",TRUE\n"),
    "labels as decimals": SMALL_TABLE.replace(",0\n", ",0.0\n").replace(",1\n", ",1.0\n"),
    "unit in the cell": SMALL_TABLE.replace("98.5", "98.5 mg/dl"),
    "trailing separators": SMALL_TABLE.replace("\n", ",,\n"),
    "no last newline": SMALL_TABLE.rstrip(),
}


@pytest.mark.parametrize("table", SPELLINGS.values(), ids=SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, table):
    assert_is_the_small_table(read_folder(site_folder(tmp_path, table)))


@pytest.mark.parametrize(
    ("ending", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zip", zipped)],
)
def test_compressed_tables(tmp_path, ending, pack):
    folder = site_folder(tmp_path, pack(SMALL_TABLE.encode()), name=f"Patients.CSV.{ending}")
    assert_is_the_small_table(read_folder(folder))


def test_parquet_workbook_and_dataframe(tmp_path):
    with pd.ExcelWriter(workbook := io.BytesIO(), engine="openpyxl") as writer:
        pd.DataFrame({"About": ["a cover sheet"]}).to_excel(writer, sheet_name="Notes")
        FRAME.to_excel(writer, sheet_name="Data", index=False, startrow=2)
    excel = site_folder(tmp_path / "a", workbook.getvalue(), name="patients.xlsx")
    parquet = site_folder(tmp_path / "b", FRAME.to_parquet(), name="patients.parquet")
    study = Study.read(excel / "study.toml")
    typed = FRAME.astype({"sex": "category", "age": "Int64", "diagnosed": "boolean"})
    for source in (excel, parquet, FRAME, FRAME.set_index("patient_id"), typed):
        assert_is_the_small_table(read_cohort(study, source))


def test_a_numeric_workbook_cell_is_never_read_as_thousands(tmp_path):
    frame = FRAME.assign(glucose=["98,5", 1204, 110.125])
    frame.to_excel(workbook := io.BytesIO(), index=False, engine="openpyxl")
    folder = site_folder(tmp_path, workbook.getvalue(), site='decimal = ","', name="patients.xlsx")
    assert read_folder(folder).inputs["clinical"][:, 1].tolist() == [98.5, 1204, 110.125]


@pytest.mark.parametrize(("decimal", "value"), [(".", 1204), (",", 1.204)])
def test_a_doubtful_number_is_refused_until_the_site_settles_it(tmp_path, decimal, value):
    study = SMALL_STUDY.replace('unit = "mg/dL", range = [20, 2000]', "fixed = false")
    table = "patient_id;age;sex;glucose;diagnosed\na;50;male;1,204;1\n"
    with pytest.raises(InputError, match=r"row 2.*'1,204' could be 1204 or 1\.204.*decimal"):
        read_folder(site_folder(tmp_path, table, study))
    folder = site_folder(tmp_path, table, study, site=f'decimal = "{decimal}"')
    assert read_folder(folder).inputs["clinical"][0, 1] == value


def test_site_settings_translate_names_spellings_units_and_codes(tmp_path):
    table = "MRN,Alter,Geschlecht,BZ,DM\n007,61,w,5.0,nein\np2,999,m,10,ja\n"
    site = """
        missing = [999]
        [columns]
        patient_id = "MRN"
        age = "Alter"
        sex = "Geschlecht"
        glucose = "BZ"
        diagnosed = "DM"
        [units]
        glucose = "mmol/l"
        [categories]
        sex = { w = "female", m = "male" }
        diagnosed = { nein = 0, ja = 1 }
    """
    cohort = read_folder(site_folder(tmp_path, table, site=site))
    np.testing.assert_allclose(cohort.inputs["clinical"], [[61, 90.08, 0], [NAN, 180.16, 1]])
    assert cohort.labels["diabetes"].tolist() == [[0], [1]]
    assert cohort.report.converted == {"glucose": "mmol/l to mg/dL"}


def test_hba1c_converts_by_the_master_equation(tmp_path):
    study = '[features]\nhba1c = { unit = "%" }\n[tasks.t]\nlabel = "y"'
    folder = site_folder(tmp_path, "patient_id,hba1c,y\na,53,1\n", study)
    with pytest.raises(InputError, match="looks like mmol/mol"):
        read_folder(folder)
    (folder / "site.toml").write_text('units.hba1c = "mmol/mol"')
    assert read_folder(folder).inputs["clinical"][0, 0] == pytest.approx(7.0, abs=0.005)


def test_all_that_is_left_out_is_counted(tmp_path):
    table = SMALL_TABLE.replace("diagnosed", "diagnosed,ward").replace(",0\n", ",0,A\n\n")
    table = table.replace("47,male,1204,1", "470,,,1,B").replace("110.25,", "110.25,,C")
    cohort = read_folder(site_folder(tmp_path, table))
    assert cohort.report.dropped == {
        "empty rows": 1,
        "values of 'age' outside 0 to 120 (read as missing)": 1,
        "rows with no input for task 'diabetes'": 1,
    }
    assert cohort.report.missing == {"age": 2, "glucose": 1, "sex": 1}
    assert cohort.report.tasks["diabetes"].unlabelled == 1
    assert cohort.report.unused_columns == ["ward"]
    assert cohort.has_label().tolist() == [True, False, False]


def test_a_declared_value_is_never_taken_for_missing(tmp_path):
    study = '[features.test]\nkind = "category"\nvalues = ["None", "NA"]\n[tasks.t]\nlabel = "y"'
    cohort = read_folder(site_folder(tmp_path, "patient_id,test,y\na,None,1\nb,NA,0\n", study))
    assert cohort.inputs["clinical"].tolist() == [[0], [1]]


def test_multilabel_cells(tmp_path):
    study = '[features.x]\n[tasks.t]\nkind = "multilabel"\nlabel = "y"\nvalues = ["eye", "foot"]'
    table = "patient_id,x,y\na,1,Eye; foot\nb,1,foot\nc,1,none\nd,1,\n"
    labels = read_folder(site_folder(tmp_path, table, study)).labels["t"]
    np.testing.assert_array_equal(labels, [[1, 1], [0, 1], [0, 0], [NAN, NAN]])


@given(st.lists(st.text("=+-@'\",;a1 é", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_written_text_is_no_formula_and_reads_back(tmp_path, ids):
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"patient_id": ids, "value": -1.5}), path)
    as_a_spreadsheet_sees_it = pd.read_csv(path, dtype=str, keep_default_na=False)
    for cell in as_a_spreadsheet_sees_it["patient_id"]:
        assert cell[0] not in "=+-@" or cell[1:].isdecimal()
    assert read_table(path, Header.naming("patient_id", "")).cells["patient_id"].tolist() == ids


def test_a_file_past_the_limit_is_refused_without_unpacking_it_all(tmp_path):
    (path := tmp_path / "patients.csv.gz").write_bytes(gzip.compress(bytes(3 * 2**20)))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_bytes(path, limit=2**20)


def test_a_row_of_totals_is_no_patient(tmp_path):
    cohort = read_folder(site_folder(tmp_path, SMALL_TABLE + "\nTotal,108,,1412.75,1\n"))
    assert cohort.ids["patient_id"].tolist() == ["007", "p2", "p3"]
    assert cohort.report.dropped == {"empty rows": 1, "rows of totals": 1}


def test_the_site_file_counts_in_any_letter_case(tmp_path):
    (site_folder(tmp_path) / "Site.TOML").write_text('missing = ["1204"]')
    assert read_folder(tmp_path).report.missing["glucose"] == 1


def glucose_folder(folder, values, site=None):
    rows = "".join(f"p{number},50,male,{value},1\n" for number, value in enumerate(values))
    study = SMALL_STUDY.replace(", range = [20, 2000]", "")
    return site_folder(folder, SMALL_TABLE.splitlines(True)[0] + rows, study, site)


@pytest.mark.parametrize(
    ("values", "message"),
    [([5.5] * 14 + [99] * 6, "looks like mg/dL"), ([5.5] * 14 + [-99] * 6, "at or below 0")],
)
def test_mixed_units_and_codes_are_refused_without_a_range(tmp_path, values, message):
    with pytest.raises(InputError, match=f"row 16.*{message}"):
        read_folder(glucose_folder(tmp_path, values, '[units]\nglucose = "mmol/L"'))


def test_a_stated_unit_settles_one_extreme_patient(tmp_path):
    with pytest.raises(InputError, match='"mmol/L" or "mg/dL"'):
        read_folder(glucose_folder(tmp_path, [30]))
    cohort = read_folder(glucose_folder(tmp_path, [30], '[units]\nglucose = "mg/dL"'))
    assert cohort.report.spread["glucose"] == [30, 30, 30]
