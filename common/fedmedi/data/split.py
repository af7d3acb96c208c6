"""One folder dealt out to simulated hospitals that differ in labels, demographics and size."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.data.holdout import assign_parts, stable_fractions
from fedmedi.data.output import write_table
from fedmedi.errors import InputError
from fedmedi.files import new_folder
from fedmedi.modalities import MODALITIES

MIN_SITE_PATIENTS = 20
MIN_WEARERS = 3
"""Enough for a site in a small study with CGM, as each gives hundreds of examples."""
MAX_SITES = 1000


@dataclass(frozen=True)
class Split:
    cohort: Cohort
    parts: Array
    sites: Array
    """Each row's site. Held-out rows have one too: the site whose patients they resemble."""

    def rows(self, part: str, site: str | None = None) -> Array:
        return np.flatnonzero((self.parts == part) & ((self.sites == site) if site else True))

    def folders(self) -> dict[str, Array]:
        rows = {f"sites/{name}": self.rows("train", name) for name in self.site_names}
        return rows | {part: self.rows(part) for part in ("validation", "test")}

    def mark(self, *options: object) -> bytes:
        """A file's content that is equal for the same study, patients, deal and options."""
        cohort = self.cohort
        hasher = hashlib.sha256(cohort.study.digest() + repr(options).encode())
        hasher.update(cohort.report.model_dump_json(exclude={"file", "skipped"}).encode())
        hasher.update(cohort.ids.assign(site=self.sites).to_csv().encode())
        for values in (*cohort.labels.values(), *cohort.inputs.values()):
            hasher.update(b"" if values.dtype == object else values.tobytes())
        for name, values in cohort.inputs.items():
            for piece in MODALITIES[name].content(values):
                hasher.update(piece)
        return json.dumps({"format": 1, "inputs": hasher.hexdigest()}).encode()

    @property
    def site_names(self) -> list[str]:
        return sorted(set(self.sites.tolist()))


def plan_split(
    study: Study, cohort: Cohort, sites: int, alpha: float, parts: Array | None = None
) -> Split:
    """`parts` has one for each patient, in order of appearance. By default a hash settles them."""
    if not (1 <= sites <= MAX_SITES and 0 < alpha < np.inf):
        raise InputError(f"--sites must be from 1 to {MAX_SITES}, and --alpha above 0.")
    patient_of_row = cohort.patient_of_record
    patients = cohort.take(np.unique(patient_of_row, return_index=True)[1])
    if parts is None:
        parts = assign_parts(study, cohort.patient_ids, "central")
    training = parts == "train"
    if study.split.by:
        return Split(cohort, parts[patient_of_row], _own_sites(patients, training)[patient_of_row])
    least = MIN_SITE_PATIENTS
    if "cgm" in study.modalities:
        least = np.clip(training.sum() // (2 * sites), MIN_WEARERS, least)
    if training.sum() < sites * least or len(set(parts)) < 3:
        most = training.sum() // least
        fewer = f", or pass --sites {most} or fewer" * bool(most >= study.federation.min_sites)
        raise InputError(
            f"{cohort.report.file}: {training.sum()} training patients are too few for {sites} "
            f"sites of at least {least}, beside validation and test patients. Add patients{fewer}."
        )
    site_of = _draw_sites(study, patients, sites, alpha)
    order = stable_fractions(patients.ids["patient_id"], study.seed, "top-up")
    _top_up(site_of, training, order, sites, least)
    names = np.array([f"hospital-{n:0{max(2, len(str(sites)))}}" for n in range(1, sites + 1)])
    return Split(cohort, parts[patient_of_row], names[site_of[patient_of_row]])


def write_split(split: Split, out: Path) -> None:
    """Write `sites/hospital-NN`, `validation`, `test` and `assignment.csv` under `out`."""
    with new_folder(out) as draft:
        for name, chosen in split.folders().items():
            split.cohort.take(chosen).write(draft / name)
        assignment = split.cohort.ids.assign(part=split.parts, site=split.sites)
        write_table(assignment, draft / "assignment.csv")


def _own_sites(patients: Cohort, training: Array) -> Array:
    """A site for each value of the study's column. A patient stays where their first record is."""
    names = (
        pd.Series(patients.homes, dtype="str").replace("", "unknown").map(_site_name).to_numpy(str)
    )
    sizes = pd.Series(names[training]).value_counts().reindex(np.unique(names), fill_value=0)
    if not patients.study.federation.min_sites <= len(sizes) <= MAX_SITES:
        problem = f"has {len(sizes)} different values, and the study needs a site for each"
    elif sizes.min() < MIN_SITE_PATIENTS:
        problem = (
            f"gives {sizes.idxmin()} {sizes.min()} training patients, under {MIN_SITE_PATIENTS}"
        )
    else:
        return names
    raise InputError(
        f"{patients.report.file}: the column {patients.study.split.by!r} {problem}. "
        "Fill it in or group its values, or remove 'by' under [split]."
    )


def _site_name(value: str) -> str:
    return "site-" + "-".join(re.findall("[a-z0-9]+", value))[:40]


def _draw_sites(study: Study, patients: Cohort, sites: int, alpha: float) -> Array:
    """Each label class is dealt by its own Dirichlet draw, which also skews the sizes."""

    def shares(kind: int, groups: Array, concentration: float) -> Array:
        draws = [
            np.random.default_rng([study.seed, kind, group]).dirichlet([concentration] * sites)
            for group in range(groups.max() + 1)
        ]
        return np.array(draws)[groups] + 1e-12

    # Hospitals differ less in who their patients are than in what they have.
    odds = shares(0, _label_groups(study, patients), alpha)
    odds *= shares(1, _demographic_groups(study, patients), 4 * alpha)
    bounds = np.cumsum(odds, axis=1) / odds.sum(axis=1, keepdims=True)
    fractions = stable_fractions(patients.ids["patient_id"], study.seed, "dealing")
    return np.asarray((fractions[:, None] >= bounds[:, :-1]).sum(axis=1))


def _label_groups(study: Study, patients: Cohort) -> Array:
    """By the first task that a patient has a label for, so that each dataset gets its skew."""
    groups = np.zeros(len(patients), dtype=int)
    for name, task in study.tasks.items():
        labels = patients.labels[name]
        if task.kind == "drugs":
            labels = np.where(np.isnan(labels), np.nan, labels.argmax(axis=1, keepdims=True))
        by_patient = pd.Series(labels[:, -1]).groupby(patients.owners(name))
        is_number = task.kind in ("regression", "forecast", "trend")
        label = (by_patient.mean() if is_number else by_patient.max()).reindex(range(len(groups)))
        groups = np.where(groups > 0, groups, _groups(label.to_numpy(), is_number))
    return groups


def _demographic_groups(study: Study, patients: Cohort) -> Array:
    groups = np.zeros(len(patients), dtype=int)
    table = patients.inputs.get("clinical", np.empty((0, 0)))
    for name, values in zip(sorted(study.features), table.T, strict=False):
        if name.lower() in ("age", "age_band", "sex"):
            own = _groups(values, is_number=study.features[name].kind == "number")
            groups = groups * (own.max() + 1) + own
    return groups


def _groups(values: Array, is_number: bool) -> Array:
    """0 for a missing value, then a group for each category or each third of the numbers."""
    known = ~np.isnan(values)
    if is_number and known.any():
        values = np.digitize(values, np.quantile(values[known], [1 / 3, 2 / 3]))
    return np.where(known, values + 1, 0).astype(int)


def _top_up(site_of: Array, training: Array, order: Array, sites: int, least: int) -> None:
    """Move training patients from the largest site until every site has the minimum."""
    sizes = np.bincount(site_of[training], minlength=sites)
    while sizes.min() < least:
        small, large = sizes.argmin(), sizes.argmax()
        count = min(least - sizes[small], sizes[large] - least)
        donors = np.flatnonzero(training & (site_of == large))
        site_of[donors[np.argsort(order[donors])[:count]]] = small
        sizes[small] += count
        sizes[large] -= count
