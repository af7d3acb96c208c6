import zipfile

import pandas as pd
import pytest

from fedmedi.errors import InputError
from fedmedi.importers import streaming


def test_a_table_comes_whole_in_several_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "PIECE_BYTES", 256)
    table = pd.DataFrame({"ID": [f"{n:03}" for n in range(99)], "TEXT": 'a, "b"\nc'})
    for name, separator in {"t.csv.xz": ",", "t.tsv.gz": "\t"}.items():
        table.to_csv(tmp_path / name, index=False, sep=separator)
        found = list(streaming.pieces(tmp_path / name, ["id", "text"]))
        assert len(found) > 3
        assert pd.concat(found).to_numpy().tolist() == table.to_numpy().tolist()


def test_a_stray_quote_between_tabs_loses_no_row(tmp_path):
    rows = '1\t"half\n2\tb\n3\t5" wide\n4\td\n'
    (tmp_path / "concept.csv").write_text("id\tname\n" + rows)
    assert streaming.whole(tmp_path / "concept.csv", ["id"])["id"].tolist() == [*"1234"]
    (tmp_path / "note.csv").write_text("id\tnote_text\n" + rows)
    with pytest.raises(InputError, match="opens a quote"):
        streaming.whole(tmp_path / "note.csv", ["id", "note_text"])


def test_an_archive_of_several_tables_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        for name in ("first.csv", "second.csv"):
            archive.writestr(name, "id\n1\n")
    with pytest.raises(InputError, match="holds 2 files"):
        streaming.whole(tmp_path / "t.csv.zip", ["id"])
