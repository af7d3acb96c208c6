"""TabDDPM on real tables: its gate, and what its rows are worth beside SMOTE's.

The generator has the compact settings, and all training patients in one place. Pima is small, so
its figures are means over five splits. `fedmedi study` measures augmentation in a federation.
"""

import time
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from xgboost import XGBClassifier

from bench import run_parts
from fedmedi.augmentation.balancing import balance
from fedmedi.augmentation.gate import judge
from fedmedi.augmentation.generator import Generator
from fedmedi.augmentation.rows import Rows
from fedmedi.config.augmentation import Augmentation
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.holdout import assign_parts
from fedmedi_study.augment import effect
from harness import XGBOOST, interval

DATASETS, TASK = ("pima", "nhanes", "brfss"), "diabetes"
DRAWS = 20
SYNTHETIC_ROWS = 20_000


@cache
def splits(bench, name):
    """The training and the scored cohort, and a generator with its seconds."""
    folder, found = bench.imported(name), []
    study = Study.read(bench.study(folder, [TASK]))
    cohort = read_cohort(study, folder)
    for seed in range(42, 47 if name == "pima" else 43):
        parts = assign_parts(study.changed(seed=seed), cohort.patient_ids, "central")
        training, held = (cohort.take_patients(parts == own) for own in ("train", bench.part))
        began = time.monotonic()
        generator = Generator.fit(Rows.of(training, TASK), Augmentation(), seed)
        found.append((training, held, generator, time.monotonic() - began))
    return found


def like(real, draw, rows):
    """With the real share of each class."""
    counts = np.bincount(real.classes) * rows // len(real)
    parts = [draw(position, count) for position, count in enumerate(counts)]
    return real.strangers(
        *(np.concatenate([getattr(p, n) for p in parts]) for n in ("values", "classes"))
    )


def smote(real, position, count, random):
    """SMOTE-NC (Chawla et al., 2002): between neighbours, with their commonest categories."""
    own = real.of_class(position).sample(Augmentation().class_rows, random).values
    is_category = np.array([bool(feature.values) for feature in real.features.values()])
    scaled = np.nan_to_num((own - np.nanmean(own, axis=0)) / np.nanstd(own, axis=0).clip(min=1e-9))
    neighbours = NearestNeighbors(n_neighbors=5).fit(scaled).kneighbors(return_distance=False)
    first = random.integers(len(own), size=count)
    second = own[neighbours[first, random.integers(5, size=count)]]
    values = own[first] + random.random((count, 1)) * np.nan_to_num(second - own[first])
    votes = own[:, is_category][neighbours[first]]
    commonest = (votes[:, :, None] == votes[:, None]).sum(axis=2).argmax(axis=1)
    values[:, is_category] = np.take_along_axis(votes, commonest[:, None], axis=1)[:, 0]
    return real.strangers(values, np.full(count, position))


def gate(bench):
    """How often a batch of the rarer class passes. The faulty ones are made of generated rows."""
    for name in DATASETS:
        random, passed = np.random.default_rng(0), []
        for _, held, generator, _ in (fits := splits(bench, name)):
            for _ in range(DRAWS // len(fits)):
                batches = candidates(generator, Rows.of(held, TASK), random)
                passed.append(
                    {n: not judge(generator.rows, own, random).objections for n, own in batches}
                )
        yield {
            "data": name,
            "finite_losses": all(np.isfinite(own[2].losses).all() for own in fits),
            "fit_seconds": round(np.mean([own[3] for own in fits])),
            **{n: f"{count}/{DRAWS}" for n, count in pd.DataFrame(passed).sum().items()},
        }


def candidates(generator, held, random):
    real, drawn = generator.rows, generator.draw(1, 500, random)
    yield (
        "held_out",
        real.strangers(held.values[held.classes == 1], held.classes[held.classes == 1]),
    )
    yield "generated", drawn
    yield "smote", smote(real, 1, 500, random)
    yield "shuffled", replace(drawn, values=random.permuted(drawn.values, axis=0))
    numbers = [place for place, own in enumerate(real.features.values()) if not own.values]
    shifted, column = drawn.values.copy(), random.choice(numbers)
    # One number moves by half a standard deviation, and stays possible.
    known = real.values[:, column]
    moved = shifted[:, column] + np.nanstd(known) / 2
    shifted[:, column] = moved.clip(max=np.nanmax(known))
    yield "shifted", replace(drawn, values=shifted)
    copied = random.choice(real.of_class(1).values, len(drawn))
    yield "copied", replace(drawn, values=copied)
    yield "fifth_copied", replace(drawn, values=np.vstack([copied[:100], drawn.values[100:]]))


def synthetic_alone(bench):
    """XGBoost's AUC on real patients, after training on real or on synthetic rows alone."""
    for name in DATASETS:
        rows = [alone(name, *own[:3]) for own in splits(bench, name)]
        mean = pd.DataFrame(rows).drop(columns="interval").mean()
        yield {"data": name, **mean, "interval": rows[0]["interval"] if len(rows) == 1 else ""}


def alone(name, training, held_out, generator):
    real, held, random = Rows.of(training, TASK), Rows.of(held_out, TASK), np.random.default_rng(0)
    tables = {
        "real": real,
        "diffusion": like(real, lambda own, n: generator.draw(own, n, random), SYNTHETIC_ROWS),
        "smote": like(real, lambda own, n: smote(real, own, n, random), SYNTHETIC_ROWS),
    }
    settings = XGBOOST | ({"n_estimators": 100, "max_depth": 3} if name == "pima" else {})
    risks = {
        n: XGBClassifier(**settings).fit(own.values, own.classes).predict_proba(held.values)[:, 1]
        for n, own in tables.items()
    }

    def auc(table, weights=None):
        return roc_auc_score(held.classes, risks[table], sample_weight=weights)

    return {n: auc(n) for n in tables} | {
        "diffusion_less_real": auc("diffusion") - auc("real"),
        "interval": interval(lambda w: auc("diffusion", w) - auc("real", w), held.patients),
    }


def balanced(bench):
    """The study's network with the rarer class filled up, less the same network without."""
    for name in DATASETS:
        training, held, *_ = splits(bench, name)[0]
        # The scored patients must not choose the epoch.
        chooses = assign_parts(training.study, training.patient_ids, "site") == "validation"
        training, validation = (training.take_patients(own) for own in (~chooses, chooses))
        batch = balance(training, TASK, Augmentation(), 42)
        lacking = np.ptp(np.bincount(batch.real.classes))
        rivals = {
            "diffusion": batch.accepted,
            "smote": smote(batch.real, 1, lacking, np.random.default_rng(0)),
        }
        for method, found in effect(training, validation, held, TASK, rivals).items():
            for row in found:
                if row["metric"] in ("AUC", "Calibration error", "Mean risk"):
                    yield {"data": name, "method": method, "rows": len(rivals[method]), **row}


if __name__ == "__main__":
    run_parts(__doc__, [gate, synthetic_alone, balanced])
