"""Labs and notes as two runs of steps, interleaved layer by layer (Zhang et al., 2023)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fedmedi.config.presets import StreamShape
from fedmedi.models.attention import AttentionBlock
from fedmedi.models.encoder import Tokens


class CrossAttention(nn.Module):
    def __init__(self, shape: StreamShape) -> None:
        super().__init__()
        self.own_norm, self.other_norm = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)
        self.attention = nn.MultiheadAttention(shape.width, shape.heads, batch_first=True)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, own: Tensor, other: Tokens) -> Tensor:
        """A row that lacks the other stream stays as it is."""
        source = self.other_norm(other.values)
        added = self.attention(self.own_norm(own), source, source, need_weights=False)[0]
        result: Tensor = own + self.dropout(added) * other.present[:, :1, None]
        return result


class Stream(nn.Module):
    """One stream's layers."""

    def __init__(self, shape: StreamShape, crosses: bool) -> None:
        super().__init__()
        self.pooled = shape.pooled
        self.layer_at = [AttentionBlock(shape, 1e-5) for _ in range(shape.layers)]
        self.layers = nn.ModuleList(self.layer_at)
        self.crossings = nn.ModuleList(CrossAttention(shape) for _ in range(shape.layers * crosses))

    def result(self, steps: Tensor, given: Tokens) -> Tokens:
        values = [steps[:, -1], *([steps.mean(dim=1)] if self.pooled else [])]
        present = given.present[:, :1].expand(-1, len(values))
        return Tokens(torch.stack(values, dim=1), present, given.complete)


def interleave(streams: Mapping[str, Stream], encoded: Mapping[str, Tokens]) -> dict[str, Tokens]:
    """Of one stream or two, each one's last state."""
    steps = {name: encoded[name].values + _positions(encoded[name].values) for name in streams}
    for depth in range(min((len(own.layers) for own in streams.values()), default=0)):
        before = {n: own.layer_at[depth].attended(steps[n], None) for n, own in streams.items()}
        for name, own in streams.items():
            state = before[name]
            for other in streams.keys() - {name} if own.crossings else ():
                state = own.crossings[depth](state, Tokens(before[other], encoded[other].present))
            steps[name] = own.layer_at[depth].fed_forward(state)
    return {name: own.result(steps[name], encoded[name]) for name, own in streams.items()}


def _positions(like: Tensor) -> Tensor:
    steps, width = like.shape[1:]
    rates = torch.logspace(0, -2, width // 2, device=like.device)
    angles = torch.arange(steps, device=like.device)[:, None] * rates
    return 0.1 * torch.cat([angles.sin(), angles.cos()], dim=1).to(like.dtype)
