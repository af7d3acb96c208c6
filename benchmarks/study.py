"""`fedmedi study` at its defaults on the public datasets: the source of docs/results.md.

It scores test patients, as the command does. With --keep, the studies stay, and resume.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bench import Bench
from harness import PUBLIC_DATA, fedmedi_command, show, show_json

LAST_CYCLE = "2017-2018"
HEADLINES = ["auc", "rmse_30", "rmse_60", "ndcg@5"]


def with_patients(folder, name, change):
    copy = folder.with_name(name)
    copy.mkdir()
    shutil.copy(folder / "study.toml", copy)
    change(pd.read_csv(folder / "patients.csv", dtype=str)).to_csv(
        copy / "patients.csv", index=False
    )
    return copy


def nhanes(bench):
    """The last cycle is the external cohort."""
    whole = bench.imported("nhanes")
    later = with_patients(whole, "later", lambda table: table[table["cycle"] == LAST_CYCLE])
    earlier = with_patients(whole, "earlier", lambda table: table[table["cycle"] != LAST_CYCLE])
    return earlier, "--external", later


def shuffled(bench):
    """NHANES, in which each patient has the labels of another."""

    def shuffle(table):
        labels, order = (
            ["diagnosed", "undiagnosed"],
            np.random.default_rng(0).permutation(len(table)),
        )
        return table.assign(**{name: table[name].to_numpy()[order] for name in labels})

    return with_patients(bench.imported("nhanes"), "shuffled", shuffle), "--seeds", 1, "--trials", 2


PARTS = {
    "pima": lambda bench: [bench.imported("pima")],
    "nhanes": nhanes,
    "brfss": lambda bench: [bench.imported("brfss")],
    "aptos": lambda bench: [bench.imported("aptos"), "--external", bench.imported("idrid")],
    "shanghai": lambda bench: [bench.imported("shanghai")],
    "shuffled": shuffled,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=PUBLIC_DATA, help="the publishers' files")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--keep", type=Path, help="a folder for the studies")
    options, results = parser.parse_args(namespace=argparse.Namespace(final=True)), {}
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            folder, *further = PARTS[name](Bench(options, Path(scratch)))
            out = (options.keep or Path(scratch, "studies")) / name
            seconds = fedmedi_command(
                "study", folder / "study.toml", folder, "--out", out, *further
            )
            metrics, tests = (
                pd.read_csv(out / "tables" / f"{own}.csv") for own in ("metrics", "comparisons")
            )
        keys = ["task", "part", "metric", "model"]
        table = metrics.loc[metrics["metric"].isin(HEADLINES), [*keys, "mean", "sd", "low", "high"]]
        tests = tests[[*keys, "difference", "low", "high", "adjusted_p"]]
        table = table.merge(tests, "left", on=keys, suffixes=("", "_difference"))
        show(f"{name}: {seconds / 60:.1f} minutes", table)
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        results[name] = {"seconds": round(seconds), "rows": rows}
    show_json(results)


if __name__ == "__main__":
    main()
