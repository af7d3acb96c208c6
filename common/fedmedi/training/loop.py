"""The one training loop."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fedmedi.config.study import Study, Training
from fedmedi.models.network import Network
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples

MIN_BATCH_ROWS = 8
MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Trainer:
    study: Study
    readouts: Mapping[str, Readout]
    device: Device

    def train(self, network: Network, examples: Examples, seed: int) -> None:
        """One round's local epochs, in place. Every example has at least one label."""
        settings, proximal = self.study.training, self.study.federation.proximal
        parameters = list(network.to(self.device.kind).train().parameters())
        anchors = [parameter.detach().clone() for parameter in parameters] if proximal else []
        optimiser = torch.optim.AdamW(
            parameters,
            settings.learning_rate,
            eps=settings.adam_epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        scaler = self.device.gradient_scaler()
        torch.manual_seed(seed)
        for rows in _batches(len(examples), settings):
            loss = self._loss(network, examples.take(rows, self.device.kind))
            if proximal:
                drift = [(p - a).square().sum() for p, a in zip(parameters, anchors, strict=True)]
                loss = loss + proximal / 2 * torch.stack(drift).sum()
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
            scaler.step(optimiser)
            scaler.update()

    def _loss(self, network: Network, batch: Examples) -> Tensor:
        kinds = task_kinds(self.study)
        known = {task: rows for task in kinds if (rows := batch.labelled(task)).any()}
        with self.device.autocast():
            outputs = network(batch.inputs, known)
        losses = []
        for task, rows in known.items():
            readout, output = self.readouts[task], outputs[task][rows].float()
            scores = output * readout.scale + output.new_tensor(readout.intercept)
            losses.append(kinds[task].loss(scores, batch.labels[task][rows], readout).sum())
        return torch.stack(losses).sum() / len(batch)


def _batches(rows: int, settings: Training) -> Iterator[Tensor]:
    """Even batches. A small site takes smaller ones, so that it still makes several steps."""
    steps = max(
        math.ceil(rows / settings.batch_size), min(settings.min_steps, rows // MIN_BATCH_ROWS)
    )
    for _ in range(settings.local_epochs):
        yield from torch.randperm(rows).tensor_split(steps)
