"""DP-SGD in which the patient, with all their records, windows and photographs, is the unit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedmedi.arrays import Array, places_within, starts
from fedmedi.data.labels import labelled
from fedmedi.modalities.base import ABSENT
from fedmedi.models.network import Input, Network
from fedmedi.privacy.accounting import Plan
from fedmedi.privacy.from_opacus import DPOptimizer
from fedmedi.privacy.noise import gaussian, secure_generator
from fedmedi.training.examples import Examples, Group
from fedmedi.training.loop import Trainer
from fedmedi.training.row_gradients import row_gradients

CASES_A_STEP = 8
"""A patient with more cases in a group has this many drawn."""
GRADIENT_FLOATS = {"cpu": 2**23, "cuda": 2**29}
"""How much of the patients' gradients is held at a time."""

Gradients = dict[str, Tensor]


class _SecureOptimiser(DPOptimizer):  # type: ignore[misc]
    """Opacus draws its noise from PyTorch's Mersenne Twister, which can be predicted."""

    def add_noise(self) -> None:
        random, sd = secure_generator(), self.noise_multiplier * self.max_grad_norm
        for own in self.params:
            noise = torch.from_numpy(gaussian(own.numel(), sd, random)).to(own.device).view_as(own)
            own.grad = (noise if own.summed_grad is None else noise + own.summed_grad).to(own.dtype)
            own.summed_grad = None


@dataclass(frozen=True)
class _Cases:
    """A group's labelled cases, patient after patient."""

    group: Group
    cases: Array
    counts: Array

    @classmethod
    def of(cls, examples: Examples, group: Group) -> "_Cases":
        cases, cohort = examples.labelled_cases(group), examples.cohort
        patients = cohort.patient_of_record[group.owners[cases]]
        counts = np.bincount(patients, minlength=len(cohort.patient_ids))
        return cls(group, cases[np.argsort(patients, kind="stable")], counts)

    def draw(self, patients: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Cases, and the position of each one's patient. They are spread over all that it has."""
        held = self.counts[patients]
        drawn = np.minimum(held, CASES_A_STEP)
        position = np.arange(len(patients)).repeat(drawn)
        stratum = places_within(drawn) * held[position] + random.integers(held[position])
        first = starts(self.counts)[patients][position]
        return self.cases[first + stratum // drawn[position]], position


@dataclass(frozen=True)
class PrivateTrainer(Trainer):
    patients: float = field(kw_only=True)
    """How many the site has, by a count that is itself private."""

    def _steps(
        self,
        network: Network,
        examples: Examples,
        optimiser: torch.optim.Optimizer,
        scaler: torch.GradScaler,
        seed: int,
    ) -> Iterator[None]:
        """The seed is not used, and nor is dropout, whose draws would tie patients together."""
        plan, random = Plan.of(self.study), secure_generator()
        private = _SecureOptimiser(
            optimiser,
            noise_multiplier=plan.training,
            max_grad_norm=plan.privacy.clip,
            expected_batch_size=plan.privacy.sample_rate * self.patients,
        )
        groups = [_Cases.of(examples, group) for group in examples.groups]
        parameters, size = dict(network.eval().named_parameters()), self._at_a_time(network)
        for _ in range(plan.steps_a_round):
            lots = random.random(len(examples.cohort.patient_ids))
            sampled = np.flatnonzero(lots < plan.privacy.sample_rate)
            for start in range(0, len(sampled), size):
                own = self._gradients(network, examples, groups, sampled[start:][:size], random)
                for name, gradient in own.items():
                    # Else a crafted model could make one patient's gradient spoil the whole sum.
                    parameters[name].grad_sample = gradient.nan_to_num_(0, 0, 0)  # type: ignore[attr-defined]
                private.clip_and_accumulate()
            private.add_noise()
            for parameter in private.params:
                parameter.grad /= private.expected_batch_size
                parameter.grad_sample = None
            yield

    def _gradients(
        self,
        network: Network,
        examples: Examples,
        groups: list[_Cases],
        patients: Array,
        random: np.random.Generator,
    ) -> Gradients:
        """For each patient, the sum over groups of the mean gradient of their cases."""
        totals: Gradients = {}
        for own in groups:
            cases, position = own.draw(patients, random)
            shares = 1 / np.bincount(position)[position]
            for rows, found in self._by_case(network, examples, own.group, cases, shares, random):
                # One row a patient, and nothing to add to it: the usual table.
                if len(groups) == 1 and len(rows) == len(patients) and shares.min() == 1:
                    totals = {name: gradient.contiguous() for name, gradient in found.items()}
                    continue
                index = torch.from_numpy(position[rows]).to(self.device.kind)
                for name, gradient in found.items():
                    if name not in totals:
                        totals[name] = gradient.new_zeros(len(patients), *gradient.shape[1:])
                    totals[name].index_add_(0, index, gradient)
        return {
            name: totals[name] if name in totals else own.new_zeros(len(patients), *own.shape)
            for name, own in network.named_parameters()
        }

    def _by_case(
        self,
        network: Network,
        examples: Examples,
        group: Group,
        cases: Array,
        shares: Array,
        random: np.random.Generator,
    ) -> Iterator[tuple[Array, Gradients]]:
        """In batches of cases that have the same inputs and labels, as `torch.vmap` needs."""
        keys = self._shown(group, cases, random)
        device, size = self.device.kind, self._at_a_time(network)
        flags = [own != ABSENT for own in keys.values()]
        flags += [labelled(examples.labels[task][cases]) for task in group.tasks]
        patterns, pattern_of = np.unique(np.packbits(flags, axis=0), axis=1, return_inverse=True)
        whole = torch.ones(1, dtype=torch.bool, device=device)

        def loss(row: Any) -> Tensor:
            inputs, labels = ({n: Input(v[None], whole) for n, v in own.items()} for own in row[1:])
            share: Tensor = row[0]
            return share * self.loss(network, network(inputs, group.tasks[0]), inputs, labels)

        for pattern in range(patterns.shape[1]):
            alike = np.flatnonzero(pattern_of == pattern)
            for rows in np.split(alike, range(size, len(alike), size)):
                inputs = group.inputs({n: own[rows] for n, own in keys.items()}, device, random)
                labels = examples.known_labels(group, cases[rows], device)
                batch = (
                    torch.tensor(shares[rows], dtype=torch.float32, device=device),
                    *({n: own.values for n, own in part.items()} for part in (inputs, labels)),
                )
                parameters = network.parameters_of(list(labels), inputs)
                yield rows, row_gradients(network, parameters, loss, batch)

    def _at_a_time(self, network: Network) -> int:
        floats = max(part.stop for part in network.layout.values())
        return int(np.clip(GRADIENT_FLOATS[self.device.kind] // floats, 1, 4096))
