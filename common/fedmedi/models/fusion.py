"""Attention across whichever modalities a patient has, pooled to one vector."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fedmedi.config.presets import Architecture
from fedmedi.models.attention import AttentionBlock
from fedmedi.models.encoder import Tokens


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
        self.ports = nn.ModuleDict({name: Port(w, architecture) for name, w in widths.items()})
        shape = architecture.fusion
        self.layers = nn.ModuleList(AttentionBlock(shape) for _ in range(shape.layers))

    def forward(self, encoded: Mapping[str, Tokens]) -> Tensor:
        """[rows, representation]"""
        ports = [port for name in encoded if isinstance(port := self.ports[name], Port)]
        parts = list(zip(ports, encoded.values(), strict=True))
        tokens = torch.cat(
            [port.into(part.values) + port.type_embedding for port, part in parts], 1
        )
        present = torch.cat([part.present for _, part in parts], dim=1)
        # A row with nothing present gets no prediction, but must not make a NaN.
        attended = present | ~present.any(dim=1, keepdim=True)
        for layer in self.layers:
            tokens = layer(tokens, attended)
        own_tokens = tokens.split([part.values.shape[1] for _, part in parts], dim=1)
        pooled = [
            port.out(_mean(own, part.present))
            for (port, part), own in zip(parts, own_tokens, strict=True)
        ]
        return torch.stack(pooled).sum(dim=0)


def _mean(tokens: Tensor, present: Tensor) -> Tensor:
    return (tokens * present[..., None]).sum(dim=1) / present.sum(dim=1, keepdim=True).clamp(min=1)
