"""The one training loop."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.config.study import Study, Training
from fedmedi.modalities.base import ABSENT
from fedmedi.models.fusion import Fused
from fedmedi.models.network import Inputs, Network
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, TaskKind
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples, Group, Keys

MIN_BATCH_ROWS = 8
MAX_GRADIENT_NORM = 1.0
TUNING_EPSILON = 1e-8


@dataclass(frozen=True)
class Trainer:
    study: Study
    readouts: Mapping[str, Readout]
    device: Device
    pretraining: bool = False
    """Each case then shows one modality only, so that every encoder learns by itself."""
    round: int = 1

    def train(self, network: Network, examples: Examples, seed: int) -> None:
        """One round's local epochs, in place."""
        settings, proximal = self.study.training, self.study.federation.proximal
        parameters = list(network.to(self.device.kind).train().parameters())
        anchors = {p: p.detach().clone() for p in parameters} if proximal else {}
        optimiser = torch.optim.AdamW(
            self._groups(network),
            settings.learning_rate,
            eps=settings.adam_epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        scaler = self.device.gradient_scaler()
        for _ in self._steps(network, examples, optimiser, scaler, seed):
            for parameter, anchor in anchors.items():
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach() - anchor, alpha=proximal)
            torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()

    def loss(self, network: Network, fused: Fused, inputs: Inputs, labels: Inputs) -> Tensor:
        """Summed over the rows. `labels` is by task."""
        total = self.study.training.consistency * fused.inconsistency.sum()
        for task, known in labels.items():
            readout = self.readouts[task]
            output = network.outputs(task, fused.representation.float(), inputs)[known.rows]
            scores = output * readout.scale + torch.tensor(readout.intercept, device=output.device)
            total = total + self._kinds[task].loss(scores, known.values, readout).sum()
        return total

    def _groups(self, network: Network) -> list[dict[str, Any]]:
        tuned = [own.tuning(self.round) for own in network.encoder_of.values()]
        apart = {own.requires_grad_(rate > 0) for parameters, rate in tuned for own in parameters}
        return [
            {"params": [own for own in network.parameters() if own not in apart]},
            *({"params": own, "lr": rate, "eps": TUNING_EPSILON} for own, rate in tuned if rate),
        ]

    def _steps(
        self,
        network: Network,
        examples: Examples,
        optimiser: torch.optim.Optimizer,
        scaler: torch.GradScaler,
        seed: int,
    ) -> Iterator[None]:
        """Leaves the gradient of one step after another in the parameters."""
        random = np.random.default_rng(seed)
        torch.manual_seed(seed)
        for group, cases in _batches(examples, self.study.training, random):
            inputs = group.inputs(self._shown(group, cases, random), self.device.kind, random)
            with self.device.autocast():
                fused = network(inputs, group.tasks[0])
            labels = examples.known_labels(group, cases, self.device.kind)
            scaler.scale(self.loss(network, fused, inputs, labels) / len(cases)).backward()
            scaler.unscale_(optimiser)
            yield

    def _shown(self, group: Group, cases: Array, random: np.random.Generator) -> Keys:
        keys = group.keys(cases, {name: random.random(len(cases)) for name in group.feeds})
        dropout = 1.0 if self.pretraining else self.study.training.modality_dropout
        return drop_modalities(keys, group.asked_of, dropout, random)

    @cached_property
    def _kinds(self) -> dict[str, TaskKind]:
        return task_kinds(self.study)


def running_average(study: Study, round_: int, average: Array, latest: Array) -> Array:
    """It forgets the first, poor rounds faster."""
    kept = min(study.federation.averaging, (round_ - 1) / (round_ + 2))
    return kept * average + (1 - kept) * latest


def drop_modalities(keys: Keys, kept: str | None, rate: float, random: np.random.Generator) -> Keys:
    """Each row keeps one modality that it has (`kept`, if given), and loses others at this rate."""
    if len(keys) == 1:
        return keys
    table = np.array(list(keys.values()))
    dropped = random.random(table.shape) < rate
    by_lot = (random.random(table.shape) + (table != ABSENT)).argmax(axis=0)
    dropped[list(keys).index(kept) if kept else by_lot, np.arange(table.shape[1])] = False
    return dict(zip(keys, np.where(dropped, ABSENT, table), strict=True))


def _batches(
    examples: Examples, settings: Training, random: np.random.Generator
) -> Iterator[tuple[Group, Array]]:
    """Each group gets the batches that it would get alone, shuffled among the others'."""
    for _ in range(settings.local_epochs):
        epoch = []
        for group in examples.groups:
            if rows := len(cases := examples.labelled_cases(group)):
                # A small site takes smaller batches, so that it still makes several steps.
                least = min(settings.min_steps, rows // MIN_BATCH_ROWS)
                steps = max(math.ceil(rows / settings.batch_size), least)
                epoch += [(group, own) for own in np.array_split(random.permutation(cases), steps)]
        yield from (epoch[position] for position in random.permutation(len(epoch)))
