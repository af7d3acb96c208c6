"""The study's network, trained in one place: a baseline, or an attacker's reference model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedmedi.evaluation import score
from fedmedi.models.network import Network
from fedmedi.tasks.base import Readout
from fedmedi.training.examples import Examples
from fedmedi.training.loop import Trainer, running_average

Course = list[dict[str, dict[str, float]]]
"""The validation metrics after each round, by task."""


@dataclass(frozen=True)
class Schedule:
    rounds: int
    patience: int
    pretraining: int = 0


def train_pooled(
    trainer: Trainer,
    network: Network,
    examples: Examples,
    validation: Examples | None,
    schedule: Schedule,
    seed: int,
    readouts: Mapping[str, Readout] | None = None,
) -> Course:
    """In place. Averaged over rounds and chosen by validation loss, as in a federation.

    `readouts` are for validation, where they are not the trainer's.
    """
    study, random, course = trainer.study, np.random.default_rng(seed), Course()
    latest = average = best = network.flat()
    best_loss, best_round = np.inf, 0
    for number in range(1, schedule.rounds + 1):
        network.load_flat(latest)
        own = replace(trainer, pretraining=number <= schedule.pretraining, round=number)
        own.train(network, examples, int(random.integers(2**62)))
        latest = network.flat()
        average = running_average(study, number, average, latest)
        network.load_flat(average)
        scored = score(network, validation, readouts or trainer.readouts) if validation else {}
        course.append({task: own.metrics() for task, own in scored.items()})
        if (loss := sum(own.loss() for own in scored.values())) <= best_loss:
            best, best_loss, best_round = average, loss, number
        if number >= max(best_round, schedule.pretraining) + schedule.patience:
            break
    network.load_flat(best)
    return course
