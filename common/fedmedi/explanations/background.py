"""The patients whom a case is compared with. They are read here, and stored nowhere."""

import numpy as np
import torch
from torch import Tensor

from fedmedi.arrays import Array, places_within
from fedmedi.data.cohort import Cohort
from fedmedi.data.holdout import stable_fractions
from fedmedi.modalities import MODALITIES
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.training.examples import group_of

SIZE = 100
LEAST_PATIENTS = 10
"""Fewer in the patient's own folder are no yardstick, and the training patients' centre is used."""


def stratified_cases(cohort: Cohort, task: str, eligible: Array, size: int, purpose: str) -> Array:
    """Up to `size` cases, with each class in its own share. The order of rows does not matter."""
    cases = np.flatnonzero(eligible)
    labels = cohort.labels[task][cases, 0] if task in cohort.labels else np.zeros(len(cases))
    ids = cohort.ids["patient_id"] + cohort.ids.get("record_id", "")
    lots = stable_fractions(ids, cohort.study.seed, purpose)[cohort.owners(task)[cases]]
    ordered = cases[np.lexsort([lots, labels])]
    size = min(size, len(cases))
    return np.asarray(ordered[((np.arange(size) + 0.5) * len(cases) / max(size, 1)).astype(int)])


def embedded_background(
    description: Description,
    network: Network,
    cohort: Cohort,
    task: str,
    modality: str,
    eligible: Array,
) -> Tensor:
    """[cases, ...], from the eligible ones, which all have the modality."""
    size = MODALITIES[modality].background_cases
    cases = stratified_cases(cohort, task, eligible, size, "background")
    records, record_of = np.unique(cohort.owners(task)[cases], return_inverse=True)
    chosen, places = cohort.take(records), places_within(cohort.case_counts(task))[cases]
    group = group_of(description.only(task, modality), chosen, task)
    views = np.random.default_rng(cohort.study.seed).random(len(cases))
    keys = group.keys(np.searchsorted(group.owners, record_of) + places, {modality: views})
    encoder, device = network.encoder_of[modality], next(network.parameters()).device
    inputs = group.inputs(keys, device)[modality].values
    return torch.cat([encoder.embed(own, task) for own in inputs.split(encoder.inference_rows)])
