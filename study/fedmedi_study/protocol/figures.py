"""One model's metrics for each seed, and for each resample of the patients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.comparisons import Paired, bootstrap_test, paired_test
from fedmedi.evaluation import Estimate, Scored, bootstrap_estimate, bootstrap_weights

RESAMPLES = 1000
AT_HALF = "accuracy_at_half"


@dataclass(frozen=True)
class Figures:
    values: pd.DataFrame
    """[seeds, metrics]"""
    draws: pd.DataFrame
    """[resamples, metrics]: the mean over resampled seeds, on resampled patients."""
    cases: int
    patients: int

    @classmethod
    def of(cls, seeds: Sequence[Scored]) -> "Figures":
        """All models get the same resamples of the same cases, so their draws are paired."""
        patients = seeds[0].patients
        weights = [own.astype(np.uint8) for own in bootstrap_weights(patients, 0, RESAMPLES)]
        tables = [_metrics(own, [np.ones(len(patients)), *weights]) for own in seeds]
        each, names = np.array(tables), tables[0].columns
        drawn = np.random.default_rng(1).integers(len(seeds), size=(len(seeds), RESAMPLES))
        draws = each[drawn, np.arange(1, RESAMPLES + 1)].mean(axis=0)
        return cls(
            pd.DataFrame(each[:, 0], columns=names),
            pd.DataFrame(draws, columns=names),
            len(patients),
            len(np.unique(patients)),
        )

    @classmethod
    def mean(cls, several: Sequence["Figures"]) -> "Figures":
        """Over those for which a metric is defined."""
        values = pd.concat([own.values for own in several]).groupby(level=0).mean()
        draws = pd.concat([own.draws for own in several]).groupby(level=0).mean()
        return cls(values, draws, several[0].cases, several[0].patients)

    def estimate(self, metric: str) -> Estimate:
        mean = self.values[metric].mean(skipna=False)
        return bootstrap_estimate(mean, self.draws[metric].to_numpy(), self.patients)

    def against(self, other: "Figures", metric: str) -> tuple[Paired, Paired]:
        """This less the other: over the seeds, and over the patients."""
        ours, theirs = self.values[metric].to_numpy(), other.values[metric].to_numpy()
        known = ~np.isnan(ours - theirs)
        draws = (self.draws[metric] - other.draws[metric]).to_numpy()
        by_patients = bootstrap_test(float((ours - theirs).mean()), draws, self.patients)
        return paired_test(theirs[known], ours[known]), by_patients


def _metrics(scored: Scored, weights: list[Array]) -> pd.DataFrame:
    sums = scored.weighted_sums(weights, exact=True)
    table = pd.DataFrame([scored.kind.metrics(own, scored.readout) for own in sums])
    if scored.kind.task.kind == "binary":
        right = ((scored.scores >= 0) == scored.labels)[:, 0].astype(float)
        table[AT_HALF] = [own @ right / own.sum() if own.any() else np.nan for own in weights]
    return table
