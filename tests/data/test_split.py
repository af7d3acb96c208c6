import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.holdout import assign_parts, stable_fractions
from fedmedi.data.split import MIN_SITE_PATIENTS, plan_split
from fedmedi_study.simulated import simulated_patients
from support import TABLE_STUDY, demo_folder, read_folder, split_folder

PATIENTS = simulated_patients(4000, seed=2)


def planned(patients, seed=1, sites=10, alpha=0.5):
    study = Study.model_validate(tomllib.loads(TABLE_STUDY.format(seed=seed, rounds=1)))
    split = plan_split(study, read_cohort(study, patients), sites, alpha)
    return patients.assign(part=split.parts, site=split.sites)


def test_the_hash_is_fixed_for_good():
    # sha256(b"central\n42\np1") starts with these 8 bytes; saved splits depend on it.
    [fraction] = stable_fractions(pd.Series(["p1"]), 42, "central")
    assert fraction == (0x166B4B7524E7C083 >> 11) / 2**53


def test_adding_or_reordering_patients_moves_nobody():
    few = planned(PATIENTS.head(1000)).set_index("patient_id")["part"]
    many = planned(PATIENTS.sample(frac=1, random_state=0)).set_index("patient_id")["part"]
    assert few.to_dict() == many[few.index].to_dict()
    shares = many.value_counts(normalize=True)
    assert shares[["train", "validation", "test"]].tolist() == pytest.approx([0.7, 0.15, 0.15], 0.1)


def test_a_patients_encounters_stay_together():
    encounters = pd.concat([PATIENTS.assign(record_id=str(n)) for n in range(3)])
    by_patient = planned(encounters).groupby("patient_id")[["part", "site"]]
    assert (by_patient.nunique() == 1).all(axis=None)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(3, 16), st.sampled_from([0.01, 0.5, 100]))
def test_every_site_gets_a_workable_minimum(seed, sites, alpha):
    rows = planned(PATIENTS.head(560), seed, sites, alpha)
    sizes = rows[rows["part"] == "train"]["site"].value_counts()
    assert len(sizes) == sites
    assert sizes.min() >= MIN_SITE_PATIENTS


def test_the_seed_settles_the_split():
    assert planned(PATIENTS, seed=5).equals(planned(PATIENTS, seed=5))
    assert (planned(PATIENTS, seed=5)["site"] != planned(PATIENTS, seed=6)["site"]).mean() > 0.5


def test_alpha_skews_labels_demographics_and_size():
    def spread(alpha):
        rows = planned(PATIENTS, alpha=alpha).eval("ill = diagnosed == 'yes'")
        sites = rows.eval("male = sex == 'male'").groupby("site")
        return np.array([*sites[["ill", "male", "age"]].mean().std(), sites.size().std()])

    assert (spread(0.5) > 3 * spread(1000)).all()


def test_the_folders_hold_every_row_once_with_its_values(tmp_path):
    data = demo_folder(tmp_path / "data", 1000, rounds=1)
    out, study = split_folder(data, tmp_path / "out", sites=4), Study.read(data / "study.toml")
    parts = [read_cohort(study, path.parent) for path in out.rglob("patients.csv")]
    assert len(parts) == 6
    order = np.argsort(np.concatenate([part.ids["patient_id"] for part in parts]))
    whole = read_folder(data)
    for field, name in (("inputs", "clinical"), ("labels", "diabetes")):
        joined = np.concatenate([getattr(part, field)[name] for part in parts])
        np.testing.assert_array_equal(joined[order], getattr(whole, field)[name])

    site = read_cohort(study, out / "sites" / "hospital-01")
    assert set(assign_parts(study, site.ids["patient_id"], "site")) == {
        "train",
        "validation",
        "test",
    }
