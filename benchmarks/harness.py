"""What the benchmarks share: arguments, the command, simulated parties and paired intervals."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.data.output import write_table
from fedmedi.parties import Parties
from fedmedi_study.preparation import prepare
from fedmedi_study.simulated import simulated_patients

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
RESAMPLES = 1000
XGBOOST = {
    "n_estimators": 400,
    "max_depth": 4,
    "learning_rate": 0.04,
    "subsample": 0.8,
    "colsample_bytree": 0.6,
    "random_state": 0,
}
SIMULATED_STUDY = """
simulated = true
[features]
age = { range = [0, 120] }
bmi = { range = [10, 100] }
[tasks.diabetes]
label = "diagnosed"
[federation]
"""


def parse_arguments(description, parts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=PUBLIC_DATA, help="the publishers' files")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--final", action="store_true", help="score test data, not validation data")
    return parser.parse_args()


def fedmedi_command(*arguments, statuses=(0,)):
    """Runs it as a user does, and returns the seconds that it took."""
    began = time.monotonic()
    command = [sys.executable, "-m", "fedmedi_cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(done.stderr)
    return time.monotonic() - began


@contextmanager
def started(log, *arguments, under=()):
    """The command as a process that ends with the block. `under` is a program to run it in."""
    command = [*under, sys.executable, "-m", "fedmedi_cli", *map(str, arguments)]
    with log.open("w") as file:
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(command, stdout=file, stderr=file, env=variables)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def simulated_parties(folder, patients, sites, federation, host="127.0.0.1"):
    """The folders of `fedmedi prepare`, for a table study with these [federation] settings."""
    write_table(simulated_patients(patients, seed=1), folder / "data" / "patients.csv")
    (folder / "study.toml").write_text(SIMULATED_STUDY + federation)
    prepare(folder / "study.toml", folder / "data", folder / "parties", sites, 50, [host])
    return Parties(folder / "parties")


def server_line(parties, address):
    own = parties.server
    where = ("--certs", own.certs, "--listen", address, "--out", own.run)
    return ("server", own.study, *where, "--sites", len(parties.sites))


def client_line(own, address):
    where = ("--certs", own.certs, "--server", address, "--out", own.run)
    return ("client", own.study, own.data, *where)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def interval(statistic, patients):
    """The 95% interval of `statistic(row weights)` over bootstrap samples of patients."""
    patient_of_row, distinct = pd.factorize(np.asarray(patients))
    random, count = np.random.default_rng(0), len(distinct)
    draws = [
        statistic(np.bincount(random.integers(count, size=count), minlength=count)[patient_of_row])
        for _ in range(RESAMPLES)
    ]
    return np.nanquantile(draws, [0.025, 0.975]).round(4).tolist()


def show(title, rows):
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.4f}".format)
    print(f"\n{title}\n{table}", flush=True)


def show_json(result):
    print(json.dumps(result, default=float))
