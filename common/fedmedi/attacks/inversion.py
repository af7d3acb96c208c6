"""Inversion: inputs rebuilt from a gradient or an update, or from the model alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.modalities.reconstruction import Reconstruction
from fedmedi.models.network import Input, Network
from fedmedi.training.loop import Trainer
from fedmedi.training.row_gradients import row_gradients

START_SD = 0.1
LEARNING_RATE = 0.2
# How firmly guesses are held near usual values.
MATCHING_PRIOR, MODEL_PRIOR = 0.3, 0.1


@dataclass(frozen=True)
class Inverter:
    """The attacker knows the model and the labels. Labels are [trials, guesses, columns]."""

    network: Network
    trainer: Trainer
    modality: str
    reconstruction: Reconstruction
    steps: int

    def gradient(self, inputs: Array, labels: Array) -> Array:
        """Flat, of one batch, and with no dropout: the easiest thing to invert."""
        own, task = self._tensor(inputs), self.reconstruction.task
        self.network.eval().zero_grad()
        self._loss(self.reconstruction.encoder.embed(own, task), self._tensor(labels)).backward()
        return self.network.flat_gradient()

    def from_gradients(self, gradients: Array, labels: Array) -> Array:
        """[trials, guesses, ...]: by the cosine of their gradient (Geiping et al., 2020)."""
        own, parameters = self.reconstruction, self._parameters()
        observed = [self.network.unflattened(each) for each in gradients]
        if labels.shape[1] == 1:
            solved = [own.solved(each) for each in observed]
            if solved[0] is not None:
                return np.array(solved)
        wanted = torch.stack(
            [_joined([each[p] for p in parameters.values()], 0) for each in observed]
        )
        wanted, known = torch.nn.functional.normalize(wanted, eps=1e-30), self._tensor(labels)

        def distance(draft: Tensor) -> Tensor:
            found = row_gradients(
                self.network,
                parameters,
                lambda row: self._loss(own.embedded(row[0]), row[1]),
                (draft, known),
            )
            flat = torch.nn.functional.normalize(_joined(list(found.values()), 1), eps=1e-30)
            # Its logarithm, so that the search does not slow down as the match gets close.
            misfit = ((flat - wanted).square().sum(dim=1) + 1e-8).log()
            return misfit.mean() + MATCHING_PRIOR * draft.square().mean()

        return self._search(distance, labels)

    def from_model(self, labels: Array) -> Array:
        """Inputs for which the model is surest of these labels (Fredrikson et al., 2015)."""
        known = self._tensor(labels).flatten(0, 1)

        def loss(draft: Tensor) -> Tensor:
            total = self._loss(self.reconstruction.embedded(draft.flatten(0, 1)), known)
            return total / len(known) + MODEL_PRIOR * draft.square().mean()

        return self._search(loss, labels)

    def _search(self, cost: Callable[[Tensor], Tensor], labels: Array) -> Array:
        self.network.eval()
        shape = (*labels.shape[:2], *self.reconstruction.shape)
        draft = self._tensor(np.random.default_rng(0).normal(0, START_SD, shape)).requires_grad_()
        optimiser = torch.optim.Adam([draft], LEARNING_RATE, betas=(0.8, 0.9))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.steps)
        for _ in range(self.steps):
            draft.grad = torch.autograd.grad(cost(draft), draft)[0].nan_to_num(0, 0, 0)
            optimiser.step()
            schedule.step()
        return np.array([self.reconstruction.inputs(own) for own in draft.detach()])

    def _loss(self, embedded: Tensor, labels: Tensor) -> Tensor:
        task = self.reconstruction.task
        tokens = self.reconstruction.encoder.mix(embedded, task)
        fused = self.network.fusion(task)({self.modality: tokens})
        whole = torch.ones(len(labels), dtype=torch.bool, device=labels.device)
        return self.trainer.loss(self.network, fused, {}, {task: Input(labels, whole)})

    def _parameters(self) -> dict[str, Tensor]:
        return self.network.parameters_of([self.reconstruction.task], [self.modality])

    def _tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.trainer.device.kind)


def _joined(tensors: list[Tensor], kept: int) -> Tensor:
    return torch.cat([own.flatten(kept) for own in tensors], dim=kept)
