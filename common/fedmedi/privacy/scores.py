"""A model's scores on held-out patients, released with noise and restored at the server."""

from collections.abc import Iterable, Mapping

import numpy as np

from fedmedi.arrays import Blocks
from fedmedi.config.study import Study
from fedmedi.evaluation import RESAMPLES, Scored
from fedmedi.privacy.noise import Noisy, bounded_total
from fedmedi.privacy.sketches import sketches
from fedmedi.tasks.base import Readout

MAX_SCORE = 1e6


def sizes(study: Study) -> dict[str, int]:
    each = sketches(study).items()
    return {
        task: own.score_rows(own.kind.no_evidence, own.kind.any_readout).shape[1] + 1
        for task, own in each
    }


def totals(study: Study, scored: Mapping[str, Scored], tasks: Iterable[str]) -> Blocks:
    """Bounded, and still without noise. A task that nobody has a label for gives zeros."""
    found = {}
    for task in tasks:
        sketch = sketches(study)[task]
        evidence, patients = sketch.kind.no_evidence, np.empty(0, dtype=int)
        readout = scored[task].readout if task in scored else sketch.kind.any_readout
        if own := scored.get(task):
            # A crafted model must not make a site fail on account of one patient.
            scores = np.nan_to_num(own.scores).clip(-MAX_SCORE, MAX_SCORE)
            evidence = sketch.kind.evidence(scores, own.labels, readout, exact=False)
            patients = own.patients
        found[task] = bounded_total(sketch.score_rows(evidence, readout), patients)
    return found


def evidence(study: Study, readouts: Mapping[str, Readout], sums: Blocks) -> Blocks:
    """For the tasks whose patients stand out from the noise."""
    return {
        task: sketch.evidence(noisy, readouts[task])
        for task, sketch in sketches(study).items()
        if task in sums and sketch.patients(noisy := Noisy.of(sums[task]), readouts[task])
    }


def tally(study: Study, readouts: Mapping[str, Readout], sums: Blocks) -> Blocks:
    """In the form that `assess` takes. The resamples carry the noise as well."""
    random, blocks = np.random.default_rng(study.seed), {}
    for task, own in evidence(study, readouts, sums).items():
        sketch, noisy = sketches(study)[task], Noisy.of(sums[task])
        draws = (noisy.redrawn(sketch.unit, random) for _ in range(RESAMPLES))
        resampled = (sketch.evidence(draw, readouts[task]) for draw in draws)
        blocks[task] = np.concatenate([[sketch.patients(noisy, readouts[task])], own, *resampled])
    return blocks
