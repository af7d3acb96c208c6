"""`fedmedi prepare`."""

import pandas as pd

from support import demo_folder, fedmedi_here


def test_each_party_gets_only_its_own_key_and_patients(tmp_path, capsys):
    data, out = demo_folder(tmp_path / "data", 300, 1), tmp_path / "parties"
    (out / "server").mkdir(parents=True)
    line = ("prepare", out, "--data", data, "--sites")
    assert fedmedi_here(capsys, *line, 3).status == 0
    keys = {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*.key")}
    assert sorted(keys) == [
        "authority/certs/authority/ca.key",
        *(f"hospital-0{number}/certs/site.key" for number in (1, 2, 3)),
        "server/certs/checkpoint.key",
        "server/certs/server.key",
    ]
    patients = pd.concat(map(pd.read_csv, out.rglob("patients.csv")))["patient_id"]
    assert (len(patients), patients.nunique()) == (300, 300)

    assert fedmedi_here(capsys, *line, 3).status == 0
    assert "other options" in fedmedi_here(capsys, *line, 4).err
    assert keys == {name: (out / name).read_bytes() for name in keys}


def test_a_folder_with_other_things_is_left_alone(tmp_path, capsys):
    data = demo_folder(tmp_path / "server", 300, 1)
    assert fedmedi_here(capsys, "prepare", tmp_path, "--data", data, "--sites", 3).status == 2
    assert (data / "patients.csv").exists()
