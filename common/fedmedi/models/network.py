"""The whole network, and its parameters as the blocks that sites average."""

import copy
import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

from fedmedi.arrays import Array
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.modalities import MODALITIES
from fedmedi.models.encoder import Encoder
from fedmedi.models.fusion import Fused, Fusion
from fedmedi.models.severity import SeverityHead
from fedmedi.tasks import task_kinds

if TYPE_CHECKING:
    from fedmedi.drugs.sage import DrugHead


@dataclass(frozen=True)
class Input:
    """One modality, or one task's labels, in a batch."""

    values: Tensor
    """For the rows that have it."""
    rows: Tensor
    """[rows] of booleans."""


Inputs = Mapping[str, Input]


class Network(nn.Module):
    def __init__(self, study: Study, architecture: Architecture) -> None:
        super().__init__()
        self._fused = {
            name: study.modalities if architecture.shared_fusion else sorted(set(task.inputs))
            for name, task in sorted(study.tasks.items())
        }
        self._task_inputs = {name: set(task.inputs) for name, task in study.tasks.items()}
        with torch.random.fork_rng(devices=[]):
            self.encoder_of: dict[str, Encoder] = {}
            self.fusion_of: dict[str, Fusion] = {}
            # Seeded apart, so that a part starts alike whatever else the study has.
            for name in study.modalities:
                _seed(study, name)
                self.encoder_of[name] = MODALITIES[name].encoder(study, architecture)
            for encoder in self.encoder_of.values():
                encoder.borrow(self.encoder_of)
            interleaved = not study.notes or study.notes.fusion == "interleaved"
            for task, names in self._fused.items():
                _seed(study, self._fusion_name(task))
                own = {name: self.encoder_of[name] for name in names}
                self.fusion_of[self._fusion_name(task)] = Fusion(own, architecture, interleaved)
            self.head_of = {name: _head(study, architecture, name) for name in sorted(study.tasks)}
        self.encoders, self.fusions = nn.ModuleDict(self.encoder_of), nn.ModuleDict(self.fusion_of)
        # By position, since a task's name need not be a legal name for a module.
        self.heads = nn.ModuleList(self.head_of.values())

    @classmethod
    def at_start(cls, study: Study, architecture: Architecture) -> "Network":
        """With any pretrained weights, which may have to be downloaded."""
        network = cls(study, architecture)
        for encoder in network.encoder_of.values():
            encoder.load_pretrained()
        return network

    def forward(self, inputs: Inputs, task: str) -> Fused:
        """From only what the task may see. Every row has at least one of its inputs."""
        encoded = {
            name: self.encoder_of[name](own.values, task).spread(own.rows)
            for name, own in sorted(inputs.items())
            if name in self._task_inputs[task] and len(own.values)
        }
        fused: Fused = self.fusion(task)(encoded)
        return fused

    def outputs(self, task: str, representation: Tensor, inputs: Inputs) -> Tensor:
        """[rows, outputs], before the readout."""
        head = self.head_of[task]
        if isinstance(head, nn.Linear):
            return cast(Tensor, head(representation))
        rows = representation.new_zeros(len(representation), head.in_features)
        if own := inputs.get("medications"):
            rows[own.rows] = own.values
        return cast(Tensor, head(representation, rows))

    def fusion(self, task: str) -> Fusion:
        return self.fusion_of[self._fusion_name(task)]

    def parameters_of(self, tasks: Sequence[str], modalities: Iterable[str]) -> dict[str, Tensor]:
        """By name, those that a case with these inputs can reach. The tasks share a fusion."""
        fusion = self.fusion(tasks[0])
        parts: list[nn.Module] = [fusion.layers, *(self.head_of[own] for own in tasks)]
        for name in modalities:
            parts += [self.encoder_of[name], fusion.port_of[name]]
        reached = {own for part in parts for own in part.parameters()}
        return {name: own for name, own in self.named_parameters() if own in reached}

    def blocks(self) -> dict[str, list[Tensor]]:
        blocks: dict[str, list[Tensor]] = {}
        for name, encoder in self.encoder_of.items():
            blocks |= {_block(name, part): tensors for part, tensors in encoder.blocks().items()}
        for name, fusion in self.fusion_of.items():
            blocks[name] = list(fusion.layers.parameters())
            blocks |= {_block(name, n): list(p.parameters()) for n, p in fusion.port_of.items()}
        return blocks | {_block("task", n): list(h.parameters()) for n, h in self.head_of.items()}

    def trained_blocks(self, task: str, modality: str, parts: Iterable[str]) -> set[str]:
        """The blocks that a task's cases train if they have these parts of a modality."""
        fusion = self._fusion_name(task)
        shared = {fusion, _block(fusion, modality), modality, _block("task", task)}
        return shared | {_block(modality, part) for part in parts}

    def _fusion_name(self, task: str) -> str:
        return f"fusion({'+'.join(self._fused[task])})"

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

    def flat_gradient(self) -> Array:
        """In the order of `flat`."""
        twin = copy.deepcopy(self)
        for own, source in zip(twin.parameters(), self.parameters(), strict=True):
            own.data = torch.zeros_like(source) if source.grad is None else source.grad
        return twin.flat()

    def unflattened(self, values: Array) -> dict[Tensor, Tensor]:
        """Each parameter's part of a vector in the order of `flat`."""
        twin = copy.deepcopy(self).requires_grad_(False)
        twin.load_flat(values)
        return dict(zip(self.parameters(), twin.parameters(), strict=True))

    def _tensors(self) -> list[Tensor]:
        return [tensor for tensors in self.blocks().values() for tensor in tensors]


def _head(study: Study, architecture: Architecture, task: str) -> "nn.Linear | DrugHead":
    """Its first outputs are zero."""
    outputs = task_kinds(study)[task].outputs
    if study.drugs and study.tasks[task].kind == "drugs":
        from fedmedi.drugs.sage import DrugHead

        _seed(study, task)
        return DrugHead(study.drugs.graph, outputs, architecture.representation, architecture.graph)
    is_graded = architecture.one_severity and study.tasks[task].kind == "ordinal"
    head = (SeverityHead if is_graded else nn.Linear)(architecture.representation, outputs)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def block_slices(sizes: Mapping[str, int]) -> dict[str, slice]:
    ends = itertools.accumulate(sizes.values())
    return {n: slice(end - size, end) for (n, size), end in zip(sizes.items(), ends, strict=True)}


def _block(owner: str, part: str) -> str:
    return f"{owner}/{part}" if part else owner


def _seed(study: Study, part: str) -> None:
    torch.default_generator.manual_seed(study.seed ^ zlib.crc32(part.encode()))
