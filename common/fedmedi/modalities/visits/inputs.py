"""Histories as the encoders take them: [records, visits, 1 + codes] of 0 and 1.

The latest visit comes first, and column 0 says whether there is a visit at all.
"""

import numpy as np
import pandas as pd
from pydantic import BaseModel, JsonValue

from fedmedi.arrays import Array, in_runs, starts
from fedmedi.config.study import Study
from fedmedi.data.codes import keyword_code
from fedmedi.modalities.base import Fetch
from fedmedi.modalities.visits.history import joined, settings, shortened


class Agreed(BaseModel):
    codes: list[str] = []


def vocabulary(study: Study, fitted: JsonValue) -> list[str]:
    """In the order of the columns."""
    own = settings(study)
    codes = shortened(study, own.codes) if own.codes else Agreed.model_validate(fitted).codes
    return list(dict.fromkeys([*map(keyword_code, own.keywords), *codes]))[: capacity(study)]


def capacity(study: Study) -> int:
    own = settings(study)
    return len(own.keywords) + (len(own.codes) or own.size)


def fetcher(study: Study, task: str, names: list[str], histories: Array) -> Fetch:
    owners, visits, codes = joined(histories)
    hidden = np.array([own.hidden(study, task) if own else 0 for own in histories], dtype=int)
    lengths = np.array([len(own.months) if own else 0 for own in histories], dtype=int) - hidden
    lengths, visits = lengths.clip(max=settings(study).max_visits), visits - hidden[owners]
    columns = 1 + pd.Index(names, dtype=object).get_indexer(pd.Index(shortened(study, codes)))
    kept = (columns > 0) & (visits >= 0) & (visits < lengths[owners])
    visits, columns = visits[kept], columns[kept]
    counts = np.bincount(owners[kept], minlength=len(histories))
    firsts = starts(counts)

    def fetch(keys: Array, random: np.random.Generator | None) -> Array:
        chosen, longest = in_runs(firsts[keys], counts[keys]), lengths[keys].max(initial=1)
        batch = np.zeros((len(keys), longest, 1 + len(names)), dtype=np.float32)
        batch[..., 0] = np.arange(longest) < lengths[keys, None]
        batch[np.arange(len(keys)).repeat(counts[keys]), visits[chosen], columns[chosen]] = 1
        return batch

    return fetch
