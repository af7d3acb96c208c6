"""Attention across whichever modalities a patient has, pooled to one vector."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from fedmedi.config.presets import Architecture
from fedmedi.models.attention import Transformer
from fedmedi.models.encoder import Encoder, Tokens
from fedmedi.models.streams import Stream, interleave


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


class StreamPort(Port):
    def __init__(self, architecture: Architecture, crosses: bool) -> None:
        super().__init__(architecture.streams.width, architecture)
        self.stream = Stream(architecture.streams, crosses)


class Fusion(nn.Module):
    def __init__(
        self, encoders: Mapping[str, Encoder], architecture: Architecture, interleaved: bool
    ) -> None:
        super().__init__()
        crosses = interleaved and sum(own.role == "stream" for own in encoders.values()) > 1
        self.port_of: dict[str, Port | nn.Linear] = {}
        for name, own in encoders.items():
            if own.role == "term":
                self.port_of[name] = nn.Linear(own.width, architecture.representation, bias=False)
            elif own.role == "stream":
                self.port_of[name] = StreamPort(architecture, crosses)
            else:
                self.port_of[name] = Port(own.width, architecture)
        self.ports = nn.ModuleDict(self.port_of)
        self.layers = Transformer(architecture.fusion)

    def forward(self, encoded: Mapping[str, Tokens]) -> Fused:
        terms = [
            port(_mean(own))
            for name, own in encoded.items()
            if isinstance(port := self.port_of[name], nn.Linear)
        ]
        if not (tokens := self.attending(encoded)):
            return Fused(torch.stack(terms).sum(dim=0), terms[0].new_zeros(len(terms[0])).float())
        ports = [cast(Port, self.port_of[name]) for name in tokens]
        parts = [
            Tokens(port.into(own.values), own.present)
            for port, own in zip(ports, tokens.values(), strict=True)
        ]
        typed = [part.values + port.type_embedding for port, part in zip(ports, parts, strict=True)]
        present = torch.cat([part.present for part in parts], dim=1)
        if terms:
            # A row with terms alone would attend to nothing. Its tokens are not used.
            present = present | ~present.any(dim=1, keepdim=True)
        complete = all(own.complete for own in tokens.values())
        mixed = self.layers(torch.cat(typed, dim=1), None if complete else present)
        own_tokens = mixed.split([part.values.shape[1] for part in parts], dim=1)
        pooled = [
            port.out(_mean(Tokens(own, part.present)))
            for port, part, own in zip(ports, parts, own_tokens, strict=True)
        ]
        return Fused(torch.stack(pooled + terms).sum(dim=0), _inconsistency(parts))

    def attending(self, encoded: Mapping[str, Tokens]) -> dict[str, Tokens]:
        """The tokens that attend to each other."""
        ports = {name: self.port_of[name] for name in encoded}
        streams = {name: own.stream for name, own in ports.items() if isinstance(own, StreamPort)}
        tokens = {name: encoded[name] for name, own in ports.items() if isinstance(own, Port)}
        return tokens | interleave(streams, encoded)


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
