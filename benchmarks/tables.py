"""Federated training on real tables, beside pooled XGBoost and each site alone on the same split.

Defaults throughout: 10 site processes and Dirichlet(0.5). Validation data also choose the round
and fit the calibration, so only the figures of --final are free of that optimism.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

import fedmedi
from fedmedi.data.cohort import read_cohort
from fedmedi.data.labels import labelled
from harness import XGBOOST, fedmedi_command, interval, parse_arguments, show, show_json

SOURCES = {"pima": "pima", "nhanes": "nhanes", "brfss": "brfss2015"}
PIMA_SEEDS = range(42, 52)
PIMA_XGBOOST = XGBOOST | {"n_estimators": 100, "max_depth": 3}


def arrays(study, task, folder):
    """A task's inputs, with a column for each category, and its labels."""
    cohort = read_cohort(study, folder)
    columns = []
    for name, values in zip(sorted(study.features), cohort.inputs["clinical"].T, strict=True):
        if name in study.visible_features(task):
            count = len(study.features[name].values)
            columns += [values == value for value in range(count)] if count > 2 else [values]
    rows = labelled(cohort.labels[task])
    return np.column_stack(columns)[rows], cohort.labels[task][rows, 0], rows


def xgboost_risk(settings, training, inputs):
    train_inputs, train_labels = (np.concatenate([site[k] for site in training]) for k in (0, 1))
    if len(set(train_labels)) < 2:
        return np.zeros(len(inputs))
    return XGBClassifier(**settings).fit(train_inputs, train_labels).predict_proba(inputs)[:, 1]


def accuracy(model, task, split, part, settings):
    sites = [arrays(model.study, task, site) for site in sorted((split / "sites").iterdir())]
    inputs, labels, rows = arrays(model.study, task, split / part)
    predicted = model.predict(split / part, task)[rows]
    ours, pooled = predicted["probability"], xgboost_risk(settings, sites, inputs)
    alone = [roc_auc_score(labels, xgboost_risk(settings, [site], inputs)) for site in sites]

    def difference(weights=None):
        first, second = (roc_auc_score(labels, r, sample_weight=weights) for r in (ours, pooled))
        return first - second

    row = {
        "task": task,
        "rows": len(labels),
        "auc": roc_auc_score(labels, ours),
        "xgboost": roc_auc_score(labels, pooled),
        "median_site": np.median(alone),
        "calibration_error": model.evaluate(split / part, task)[task]["calibration_error"].value,
        "difference": difference(),
    }
    return row, lambda: interval(difference, predicted["patient_id"])


def site_calibration(model, task, split, part):
    """Each site calibrates on its training patients, and is scored on its held-out ones."""
    patients = pd.read_csv(split / part / "patients.csv")
    patients = patients.merge(pd.read_csv(split / "assignment.csv"))
    for site, own in patients.groupby("site"):
        before = model.evaluate(own, task)[task]
        try:
            after = model.calibrate(split / "sites" / site, task).evaluate(own, task)[task]
        except fedmedi.InputError:  # The site has patients of one class only.
            after = before
        yield {
            "site": site,
            "rows": len(own),
            "prevalence": before["prevalence"].value,
            "risk_before": before["mean_risk"].value,
            "risk_after": after["mean_risk"].value,
            "error_before": before["calibration_error"].value,
            "error_after": after["calibration_error"].value,
        }


def train(data, run, seed):
    study = run.with_suffix(".toml")
    study.write_text(f"seed = {seed}\n" + (data / "study.toml").read_text())
    seconds = fedmedi_command("simulate", study, data, "--out", run)
    return fedmedi.load(run), seconds


def one_split(data, part):
    run = data.with_name("run")
    model, seconds = train(data, run, 42)
    rows = []
    for task in model.tasks:
        row, paired = accuracy(model, task, run / "split", part, XGBOOST)
        rows.append(row | {"interval": paired(), "seconds": round(seconds)})
    sites = list(site_calibration(model, model.tasks[0], run / "split", part))
    return {"tasks": rows, "sites": sites}


def ten_splits(data, part):
    rows = []
    for seed in PIMA_SEEDS:
        run = data.with_name(f"run-{seed}")
        model, seconds = train(data, run, seed)
        row, _ = accuracy(model, "diabetes", run / "split", part, PIMA_XGBOOST)
        rows.append(row | {"seconds": seconds})
    splits = pd.DataFrame(rows).drop(columns="task")
    # The splits share patients, so their variance needs Nadeau and Bengio's correction.
    held_out = model.study.split.test / (1 - model.study.split.test - model.study.split.validation)
    error = splits["difference"].std() * np.sqrt(1 / len(splits) + held_out)
    limits = stats.t.interval(0.95, len(splits) - 1, splits["difference"].mean(), error)
    mean = {"task": "diabetes", **splits.mean(), "interval": np.round(limits, 4).tolist()}
    return {"tasks": [mean]}


def main():
    options = parse_arguments(__doc__, list(SOURCES))
    part, results = "test" if options.final else "validation", {}
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, name)
            fedmedi_command("data", "import", name, options.data / SOURCES[name], data)
            results[name] = (ten_splits if name == "pima" else one_split)(data, part)
        for what, rows in results[name].items():
            show(f"{name}, {part} patients: {what}", rows)
    show_json({"scored": part} | results)


if __name__ == "__main__":
    main()
