"""A simulated cohort to try the product on. It supports no claim about accuracy."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from fedmedi.data.tables import write_table
from fedmedi_study.simulation import simulate

PATIENTS = 6000
SEED = 42

STUDY = """\
# Simulated patients: nothing measured on them says anything about real ones.
name = "demo"
seed = {seed}
simulated = true

[features]
age = {{ kind = "number", unit = "years", range = [0, 120], fixed = true }}
sex = {{ kind = "category", values = ["female", "male"], fixed = true }}
bmi = {{ kind = "number", unit = "kg/m2", range = [10, 100] }}
systolic = {{ kind = "number", unit = "mmHg", range = [50, 300] }}
hdl = {{ kind = "number", unit = "mg/dL", range = [1, 300] }}
hba1c = {{ kind = "number", unit = "%", range = [2, 20] }}
smoking = {{ kind = "category", values = ["never", "former", "current"] }}
family_diabetes = {{ kind = "category", values = ["no", "yes"], fixed = true }}

[tasks.diabetes]
kind = "binary"
label = "diagnosed"
exclude = ["hba1c"]

[federation]
rounds = {rounds}
"""


def simulated_patients(count: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    age = random.uniform(20, 85, count)
    male, family = random.random(count) < 0.5, random.random(count) < 0.35
    bmi = 16 + random.gamma(5, 2.4, count).clip(max=60)
    systolic = 85 + 0.45 * age + 0.6 * bmi + random.normal(0, 12, count)
    hdl = (75 - 0.6 * bmi - 8 * male + random.normal(0, 10, count)).clip(min=15)
    smoking = random.choice(["never", "former", "current"], count, p=[0.55, 0.25, 0.2])
    log_odds = (
        -2.2
        + 0.05 * (np.minimum(age, 70) - 50)
        + 0.12 * (bmi - 28)
        + 0.015 * (systolic - 125)
        - 0.025 * (hdl - 54)
        + 1.0 * family
        + 0.3 * (smoking == "current")
    )
    diagnosed = random.random(count) < expit(log_odds)
    hba1c = random.normal(5.4, 0.35, count) + diagnosed * random.gamma(2, 0.9, count).clip(max=9)

    def measured(values: np.ndarray, share: float) -> np.ndarray:
        return np.where(random.random(count) < share, values.round(1), np.nan)

    return pd.DataFrame(
        {
            "patient_id": [f"simulated-{number:05}" for number in range(1, count + 1)],
            "age": age.astype(int),
            "sex": np.where(male, "male", "female"),
            "bmi": measured(bmi, 0.97),
            "systolic": measured(systolic, 0.95),
            "hdl": measured(hdl, 0.8),
            "hba1c": measured(hba1c, 0.7),
            "smoking": smoking,
            "family_diabetes": np.where(family, "yes", "no"),
            "diagnosed": np.where(diagnosed, "yes", "no"),
        }
    )


def run_demo(out: Path, rounds: int, sites: int, alpha: float) -> None:
    with tempfile.TemporaryDirectory(prefix="simulated-cohort-") as scratch:
        folder = Path(scratch)
        write_table(simulated_patients(PATIENTS, SEED), folder / "patients.csv")
        (folder / "study.toml").write_text(STUDY.format(seed=SEED, rounds=rounds), encoding="utf-8")
        simulate(folder / "study.toml", folder, out, sites, alpha)
