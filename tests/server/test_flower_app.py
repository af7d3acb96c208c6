"""What `flwr run` makes of the project."""

import io
import shutil
import tomllib
import zipfile
from pkgutil import resolve_name

from flwr.cli.build import build_fab_from_disk
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from support import ROOT


def test_the_declared_apps_exist():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    apps = [resolve_name(name) for name in declared["components"].values()]
    assert list(map(type, apps)) == [ServerApp, ClientApp]


def test_no_data_in_a_clone_is_sent_with_the_app(tmp_path):
    for name in ("server", "client"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("pyproject.toml", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "entries.json").write_text("[]")
    sent = zipfile.ZipFile(io.BytesIO(build_fab_from_disk(tmp_path))).namelist()
    assert {name.rpartition("/")[2] for name in sent} == {"CONTENT", "app.py", "pyproject.toml"}
