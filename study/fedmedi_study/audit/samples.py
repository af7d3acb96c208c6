"""Small samples in which every outcome occurs."""

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled


def balanced(cohort: Cohort, task: str, count: int, random: np.random.Generator) -> Array:
    """Up to `count` patients' numbers, taken from each label in turn, and sorted by label."""
    cases = random.permutation(np.flatnonzero(labelled(cohort.labels[task])))
    labels = np.unique(cohort.labels[task][cases], axis=0, return_inverse=True)[1]
    table = pd.DataFrame({"patient": cohort.patient_of_case(task)[cases], "label": labels})
    table = table.drop_duplicates("patient")
    chosen = table.iloc[table.groupby("label").cumcount().argsort(kind="stable")[:count]]
    return chosen.sort_values("label", kind="stable")["patient"].to_numpy()
