"""What the accuracy benchmarks share: arguments, the command, and paired intervals."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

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


def parse_arguments(description, parts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=PUBLIC_DATA, help="the publishers' files")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--final", action="store_true", help="score test data, not validation data")
    return parser.parse_args()


def fedmedi_command(*arguments):
    """Runs it as a user does, and returns the seconds that it took."""
    started = time.monotonic()
    command = [sys.executable, "-m", "fedmedi_cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.monotonic() - started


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
