"""How a study's budget is shared out, by Opacus's Rényi accountant."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedmedi.config.privacy import Privacy
from fedmedi.config.study import Study
from fedmedi.privacy.from_opacus import RDPAccountant

# Shares of the budget, in the inverse of the noise's variance.
STATISTICS_SHARE = 0.08
AUDIT_SHARE = 0.04

# At whole orders the divergence is a finite sum, with no series to cut off.
ORDERS = [int(order) for order in np.unique(np.geomspace(2, 512, 60).round())]

Schedule = Sequence[tuple[float, float, int]]
"""Each entry is a noise multiplier, a sampling rate and a number of steps."""


@dataclass(frozen=True)
class Plan:
    """All that a site may ever release. The four multipliers are for a sensitivity of one."""

    privacy: Privacy
    rounds: int
    steps_a_round: int
    statistics: float
    training: float
    evaluation: float
    audit: float

    @classmethod
    def of(cls, study: Study) -> "Plan":
        if not study.privacy:
            raise ValueError("the study has no [privacy]")
        steps = math.ceil(round(study.training.local_epochs / study.privacy.sample_rate, 9))
        return _plan(study.privacy, study.federation.rounds, steps)

    @property
    def schedules(self) -> dict[str, Schedule]:
        """A patient either trains or is held out, so each schedule may use the whole budget."""
        steps = (self.training, self.privacy.sample_rate, self.rounds * self.steps_a_round)
        return {
            "training": [(self.statistics, 1.0, 1), steps, (self.audit, 1.0, 1)],
            "held out": [(self.evaluation, 1.0, 1), (self.audit, 1.0, 1)],
        }


def epsilon(schedule: Schedule, delta: float) -> float:
    accountant = RDPAccountant()
    accountant.history = list(schedule)
    with warnings.catch_warnings():
        # At either end of the orders the bound is loose, but it holds.
        warnings.filterwarnings("ignore", "Optimal order is the")
        return float(accountant.get_epsilon(delta, alphas=ORDERS))


@cache
def _plan(privacy: Privacy, rounds: int, steps: int) -> Plan:
    whole = _least_noise(privacy, lambda noise: [(noise, 1.0, 1)])
    statistics, audit = whole / math.sqrt(STATISTICS_SHARE), whole / math.sqrt(AUDIT_SHARE)

    def plan(training: float, evaluation: float) -> Plan:
        return Plan(privacy, rounds, steps, statistics, training, evaluation, audit)

    return plan(
        _least_noise(privacy, lambda noise: plan(noise, 0).schedules["training"]),
        _least_noise(privacy, lambda noise: plan(0, noise).schedules["held out"]),
    )


def _least_noise(privacy: Privacy, schedule: Callable[[float], Schedule]) -> float:
    """By bisection. The result is always a multiplier that the accountant has accepted."""

    def is_enough(noise: float) -> bool:
        return epsilon(schedule(noise), privacy.delta) <= privacy.epsilon

    high = 1.0
    while not is_enough(high):
        high *= 4
    low = 0.0
    while high - low > 0.002 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
