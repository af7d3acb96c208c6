"""The whole network, and its parameters as the blocks that sites average."""

import itertools
from collections.abc import Iterable, Mapping
from functools import cached_property

import torch
from torch import Tensor, nn

from fedmedi.arrays import Array
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.modalities import MODALITIES
from fedmedi.models.encoder import Encoder
from fedmedi.models.fusion import Fusion
from fedmedi.tasks import task_kinds

FUSION_BLOCK = "fusion"


class Network(nn.Module):
    def __init__(self, study: Study, architecture: Architecture) -> None:
        super().__init__()
        self.task_inputs = {name: sorted(set(task.inputs)) for name, task in study.tasks.items()}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(study.seed)
            self.encoder_of: dict[str, Encoder] = {
                name: MODALITIES[name].encoder(study, architecture) for name in study.modalities
            }
            self.encoders = nn.ModuleDict(self.encoder_of)
            self.fusion = Fusion({n: e.width for n, e in self.encoder_of.items()}, architecture)
            self.head_of = {
                name: nn.Linear(architecture.representation, kind.outputs)
                for name, kind in task_kinds(study).items()
            }
        # By position, since a task's name need not be a legal name for a module.
        self.heads = nn.ModuleList(self.head_of.values())
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Mapping[str, Tensor], tasks: Iterable[str]) -> dict[str, Tensor]:
        """Each task's [rows, outputs], computed from only what that task may see."""
        representations: dict[tuple[tuple[str, str], ...], Tensor] = {}
        outputs = {}
        for task in tasks:
            encoders = {name: self.encoder_of[name] for name in self.task_inputs[task]}
            view = tuple((name, encoder.view(task)) for name, encoder in encoders.items())
            if view not in representations:
                encoded = {name: encoder(inputs[name], task) for name, encoder in encoders.items()}
                representations[view] = self.fusion(encoded)
            outputs[task] = self.head_of[task](representations[view])
        return outputs

    def blocks(self) -> dict[str, list[Tensor]]:
        blocks: dict[str, list[Tensor]] = {FUSION_BLOCK: list(self.fusion.layers.parameters())}
        for name, encoder in self.encoder_of.items():
            blocks |= {_block(name, part): tensors for part, tensors in encoder.blocks().items()}
            blocks[name] += self.fusion.ports[name].parameters()
        return blocks | {_block("task", n): list(h.parameters()) for n, h in self.head_of.items()}

    def trained_blocks(self, inputs: Mapping[str, Tensor], task: str) -> set[str]:
        """The blocks that these rows, all labelled for the task, train."""
        return {FUSION_BLOCK, _block("task", task)} | {
            _block(name, part)
            for name in self.task_inputs[task]
            for part in self.encoder_of[name].trained_blocks(inputs[name], task)
        }

    @cached_property
    def layout(self) -> dict[str, slice]:
        """Where each block lies in `flat`."""
        blocks = self.blocks().items()
        return block_slices({name: sum(t.numel() for t in tensors) for name, tensors in blocks})

    @torch.no_grad()
    def flat(self) -> Array:
        return torch.cat([tensor.reshape(-1) for tensor in self._tensors()]).cpu().numpy()

    @torch.no_grad()
    def load_flat(self, weights: Array) -> None:
        tensors = self._tensors()
        pieces = torch.tensor(weights).split([tensor.numel() for tensor in tensors])
        for tensor, piece in zip(tensors, pieces, strict=True):
            tensor.copy_(piece.view_as(tensor))

    def _tensors(self) -> list[Tensor]:
        return [tensor for tensors in self.blocks().values() for tensor in tensors]


def block_slices(sizes: Mapping[str, int]) -> dict[str, slice]:
    ends = itertools.accumulate(sizes.values())
    return {n: slice(end - size, end) for (n, size), end in zip(sizes.items(), ends, strict=True)}


def _block(owner: str, part: str) -> str:
    return f"{owner}/{part}" if part else owner
