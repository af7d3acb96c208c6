"""Studies as real processes over localhost."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import psutil
import pytest

from support import ROOT, Command, demo_folder, split_folder

SLOW_SITE = """
import time
from fedmedi.training.loop import Trainer
from fedmedi_cli.main import main
train = Trainer.train
Trainer.train = lambda *arguments, **options: time.sleep(5) or train(*arguments, **options)
main()
"""


@pytest.fixture
def federate(start, certs, tmp_path):
    def run(sites, rounds, extra, last_site=Command.PROGRAM):
        study = demo_folder(tmp_path / "data", 1000, rounds, extra) / "study.toml"
        split = split_folder(study.parent, tmp_path / "split", sites)
        own = ("--certs", certs / "server", "--listen", "127.0.0.1:0", "--out", tmp_path / "run")
        server = start("server", study, *own, "--sites", sites)
        address = server.wait_for(r"Listening on (\S+)")[1]
        folders = sorted((split / "sites").iterdir())
        return server, [
            start(
                *("client", study, folder, "--certs", certs / folder.name),
                *("--server", address, "--out", tmp_path / folder.name),
                program=last_site if folder == folders[-1] else Command.PROGRAM,
            )
            for folder in folders
        ]

    return run


def rounds_of(run):
    return json.loads((run / "metrics.json").read_text())["rounds"]


def test_a_slow_site_is_not_a_dead_one_and_every_site_gets_the_model(federate, tmp_path):
    server, clients = federate(3, 1, "silence_seconds = 3", last_site=("-c", SLOW_SITE))
    assert [command.status() for command in (server, *clients)] == [0] * 4, server.log
    assert "dropped" not in server.log.lower()
    assert rounds_of(tmp_path / "run")[0]["seconds"] > 5
    models = [path.read_bytes() for path in tmp_path.glob("*/model/weights.safetensors")]
    assert (len(models), len(set(models))) == (4, 1)


def test_a_frozen_site_is_dropped_and_the_server_ends_when_all_are_dead(federate, tmp_path):
    settings = "fraction = 1\npatience = 9999\nsilence_seconds = 3\nrejoin_seconds = 1"
    server, clients = federate(4, 9999, settings)
    server.wait_for("Round 2: 4 sites")
    clients[0].process.send_signal(signal.SIGSTOP)
    server.wait_for(r"(?s)Dropped hospital-01: nothing heard for 3 s.*Round \d+: 3 sites")
    for client in clients:
        client.stop()
    assert server.status() == 1
    assert "0 of the 3 sites needed are connected" in server.log
    assert (tmp_path / "run" / "model" / "model.json").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_simulation_leaves_no_process(start, tmp_path, how):
    data = demo_folder(tmp_path / "data", 1000, 9999, "patience = 9999")
    command = start("simulate", data / "study.toml", data, "--sites", 3, "--out", tmp_path / "run")
    command.wait_for("Round 2")
    children = psutil.Process(command.process.pid).children(recursive=True)
    assert len(children) >= 3
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if how == signal.SIGINT else os.kill)(command.process.pid, how)
    assert command.status() == (130 if how == signal.SIGINT else -9)
    deadline = time.monotonic() + 30
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_running, children))
    assert "Traceback" not in command.log


def test_a_killed_simulation_resumes_with_the_same_patients_only(start, tmp_path):
    data = demo_folder(tmp_path / "data", 1000, 30, "patience = 30")
    line = ("simulate", data / "study.toml", data, "--out", tmp_path / "run", "--sites")
    first = start(*line, 3)
    first.wait_for("Round 2")
    first.stop()
    other = start(*line, 4)
    assert (other.status(), "unfinished simulation" in other.log) == (2, True)
    second = start(*line, 3)
    assert second.status() == 0, second.log
    assert "Round 2:" not in second.log
    assert len(rounds_of(tmp_path / "run")) == 30


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "wheel")
    # Without `site`, the editable install cannot stand in for a file that the wheel lacks.
    libraries = [path for path in sys.path if path.endswith("-packages")]
    demo = subprocess.run(
        [sys.executable, "-S", "-m", "fedmedi_cli", "demo", "--rounds", "2"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "wheel"), *libraries])},
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stderr
    assert "SIMULATED DATA" in demo.stdout
    assert "Report: runs/demo/report.html" in demo.stdout
    run = tmp_path / "runs" / "demo"
    assert [len(record["sites"]) for record in rounds_of(run)] == [8, 8]
    assert len(list(run.glob("sites/*/model/model.json"))) == 10
