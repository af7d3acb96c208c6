"""The sites' audit of a private study: the loss attack, as a coarse table with noise.

Ranks and reference models would make one patient's score depend on the others.
"""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
from scipy.special import logit

from fedmedi.arrays import Array, Blocks
from fedmedi.attacks.membership import block_name, patient_losses
from fedmedi.attacks.success import Success, success
from fedmedi.config.study import Study
from fedmedi.evaluation import Scored
from fedmedi.privacy.histograms import SCORE_CELLS, merged_tables, restored_table
from fedmedi.privacy.noise import Noisy, bounded_total
from fedmedi.tasks.score_table import ScoreTable, tabulate

USUAL_CONFIDENCE = 1.5
"""In log-odds of the true label."""


def sizes(study: Study) -> dict[str, int]:
    return {block_name(task, "loss"): 2 * SCORE_CELLS + 1 for task in sorted(study.tasks)}


def totals(scored: Mapping[str, Scored], is_member: Array, tasks: Iterable[str]) -> Blocks:
    """Bounded, and still without noise."""
    found = {}
    for task in tasks:
        found[block := block_name(task, "loss")] = np.zeros(2 * SCORE_CELLS)
        if task in scored:
            losses = patient_losses(scored[task])
            confidence, patients = logit(np.exp(-losses.to_numpy())), losses.index.to_numpy()
            cells = tabulate(confidence, is_member[patients], exact=False) @ merged_tables(
                [USUAL_CONFIDENCE]
            )
            found[block] = bounded_total(cells, patients)
    return found


def successes(sums: Blocks) -> list[Success]:
    found = []
    for block, cells in sums.items():
        noisy = Noisy.of(cells)
        redraw = partial(_redrawn, noisy)
        found.append(
            success(block, restored_table(noisy, USUAL_CONFIDENCE), redraw, max(noisy.sd, 1))
        )
    return list(filter(None, found))


def _redrawn(noisy: Noisy, random: np.random.Generator) -> ScoreTable:
    return restored_table(noisy.redrawn(1, random), USUAL_CONFIDENCE)
