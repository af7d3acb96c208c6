"""Attention across whichever modalities a patient has, pooled to one vector."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedmedi.config.presets import Architecture
from fedmedi.models.attention import Transformer
from fedmedi.models.encoder import Tokens


@dataclass(frozen=True)
class Fused:
    representation: Tensor
    """[rows, representation]"""
    inconsistency: Tensor
    """[rows]: how far a patient's modalities point apart. Zero for a patient with one."""


class Port(nn.Module):
    """One modality's way into the fusion and out of it."""

    def __init__(self, width: int, architecture: Architecture) -> None:
        super().__init__()
        fused = architecture.fusion.width
        self.into = nn.Sequential(nn.Linear(width, fused), nn.LayerNorm(fused))
        self.type_embedding = nn.Parameter(torch.randn(fused) * 0.02)
        # Summed over ports, this projects the concatenated means; an absent modality adds zero.
        self.out = nn.Linear(fused, architecture.representation, bias=False)


class Fusion(nn.Module):
    def __init__(self, widths: Mapping[str, int], architecture: Architecture) -> None:
        super().__init__()
        self.port_of = {name: Port(width, architecture) for name, width in widths.items()}
        self.ports = nn.ModuleDict(self.port_of)
        self.layers = Transformer(architecture.fusion)

    def forward(self, encoded: Mapping[str, Tokens]) -> Fused:
        ports = [self.port_of[name] for name in encoded]
        parts = [
            Tokens(self.port_of[n].into(own.values), own.present) for n, own in encoded.items()
        ]
        typed = [part.values + port.type_embedding for port, part in zip(ports, parts, strict=True)]
        present = torch.cat([part.present for part in parts], dim=1)
        complete = all(own.complete for own in encoded.values())
        mixed = self.layers(torch.cat(typed, dim=1), None if complete else present)
        own_tokens = mixed.split([part.values.shape[1] for part in parts], dim=1)
        pooled = [
            port.out(_mean(Tokens(own, part.present)))
            for port, part, own in zip(ports, parts, own_tokens, strict=True)
        ]
        return Fused(torch.stack(pooled).sum(dim=0), _inconsistency(parts))


def _mean(tokens: Tokens) -> Tensor:
    counts = tokens.present.sum(dim=1, keepdim=True).clamp(min=1)
    return (tokens.values * tokens.present[..., None]).sum(dim=1) / counts


def _inconsistency(parts: list[Tokens]) -> Tensor:
    """The cosine distance, summed over the pairs of modalities that a row has."""
    total = parts[0].values.new_zeros(len(parts[0].values), dtype=torch.float32)
    for first, second in itertools.combinations(parts, 2):
        linked = first.present.any(dim=1) & second.present.any(dim=1)
        total = total + linked * (1 - torch.cosine_similarity(_mean(first), _mean(second)))
    return total
