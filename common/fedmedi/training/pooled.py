"""The study's network, trained in one place: a baseline, or an attacker's reference model."""

import numpy as np

from fedmedi.config.presets import Architecture
from fedmedi.evaluation import score
from fedmedi.models.network import Network
from fedmedi.training.examples import Examples
from fedmedi.training.loop import Trainer, running_average


def train_pooled(
    trainer: Trainer,
    architecture: Architecture,
    examples: Examples,
    validation: Examples | None,
    rounds: int,
    patience: int,
    seed: int,
) -> Network:
    """Averaged over rounds and chosen by validation loss, as in a federation. Else the last."""
    study, random = trainer.study, np.random.default_rng(seed)
    network = Network(study, architecture)
    network.load_pretrained()
    latest = average = best = network.flat()
    best_loss, best_round = np.inf, 0
    for number in range(1, rounds + 1):
        network.load_flat(latest)
        trainer.train(network, examples, int(random.integers(2**62)))
        latest = network.flat()
        average = running_average(study, number, average, latest)
        network.load_flat(average)
        scored = score(network, validation, trainer.readouts) if validation else {}
        if (loss := sum(own.loss() for own in scored.values())) <= best_loss:
            best, best_loss, best_round = average, loss, number
        if number >= best_round + patience:
            break
    network.load_flat(best)
    return network
