"""Which patients are for training, validation and test."""

import hashlib
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.config.study import Study

Part = Literal["train", "validation", "test"]


def stable_fractions(patient_ids: "pd.Series[str]", seed: int, purpose: str) -> Array:
    """A number in [0, 1) that depends on the id alone, so adding patients moves nobody."""
    prefix = f"{purpose}\n{seed}\n"
    digests = b"".join(
        hashlib.sha256((prefix + patient).encode()).digest()[:8] for patient in patient_ids.tolist()
    )
    return np.asarray(np.ldexp(np.frombuffer(digests, dtype=">u8") >> 11, -53))


def assign_parts(study: Study, patient_ids: "pd.Series[str]", purpose: str) -> Array:
    """Each row's part. Splits made for different purposes are independent of each other."""
    shares = study.split
    fractions = stable_fractions(patient_ids, study.seed, purpose)
    position = np.digitize(fractions, [shares.test, shares.test + shares.validation])
    return np.take(["test", "validation", "train"], position)


def site_parts(study: Study, patient_ids: "pd.Series[str]", held_out: Collection[str]) -> Array:
    """Each row's part at a site that keeps only these parts out of training."""
    parts = assign_parts(study, patient_ids, "site")
    parts = np.where(np.isin(parts, list(held_out)), parts, "train")
    if "audit" in held_out:
        drawn = stable_fractions(patient_ids, study.seed, "audit") < study.split.audit
        parts = np.where(drawn & (parts == "train"), "audit", parts)
    return parts
