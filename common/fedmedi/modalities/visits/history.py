"""A patient's codes by calendar month, and the model's names for them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, objects
from fedmedi.config.records import Visits
from fedmedi.config.study import Study
from fedmedi.data.codes import matches, truncated


@dataclass(frozen=True, slots=True)
class History:
    patient: str
    months: Array
    """Of each visit, the latest first."""
    visits: Array
    """For each code, its visit's position in `months`."""
    codes: Array
    """Whole."""
    is_labelled: bool = False
    """A task with events then takes its label from the last visit, and does not see it."""

    def hidden(self, study: Study, task: str) -> int:
        """How many of the latest visits the task does not see."""
        return int(self.is_labelled and bool(study.tasks[task].events))


def settings(study: Study) -> Visits:
    assert study.visits, "a study whose task reads visits has [visits]"
    return study.visits


def joined(histories: Array) -> tuple[Array, Array, Array]:
    """Each code's record, its visit, and the code."""
    held = [own for own in histories if own]
    owners = np.flatnonzero(histories.astype(bool)).repeat([len(own.codes) for own in held])
    visits = np.concatenate([np.empty(0, int), *(own.visits for own in held)])
    return owners, visits, np.concatenate([objects([]), *(own.codes for own in held)])


def shortened(study: Study, codes: Iterable[str]) -> Array:
    """As the model knows them. Codes of adverse events stay whole."""
    events = [own for task in study.tasks.values() for own in task.events]
    places, distinct = pd.factorize(objects(list(codes)))
    length = settings(study).truncate
    names = [own if matches(own, events) else truncated(own, length) for own in distinct]
    return np.asarray(objects(names)[places])
