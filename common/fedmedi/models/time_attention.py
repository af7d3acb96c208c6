"""Attention from a regular grid to irregular times (mTAND; Shukla and Marlin, 2021)."""

import math

import torch
from torch import Tensor, nn

from fedmedi.config.presets import StreamShape

_PEAK = 6.0
"""At the start, the logit of an observation at the query's own time. Far ones have about zero."""
_LEAST_LOGIT = -40.0


class Time2Vec(nn.Module):
    """Several embeddings of a time, each with one linear term and then sines."""

    def __init__(self, shape: StreamShape, span: int) -> None:
        super().__init__()
        self.span = span
        # Sines and cosines in pairs, so that the product of two embeddings starts as a bell over
        # the gap between their times. Each embedding has its own width.
        place = torch.arange(shape.clock_size) - 1
        levels = 0.5 + 0.5 * (place // 2 + 0.5).clamp(min=0.5) / (shape.clock_size / 2)
        rates = torch.logspace(math.log10(2), math.log10(10), shape.clocks)
        self.frequency = nn.Parameter(rates[:, None] * torch.special.ndtri(levels))
        self.phase = nn.Parameter((place % 2 * (place > 0) * math.pi / 2).repeat(shape.clocks, 1))

    def forward(self, hours: Tensor) -> Tensor:
        """[..., times] to [..., clocks, times, size]."""
        angles = hours[..., None, :, None] / self.span * self.frequency[:, None]
        angles = angles + self.phase[:, None]
        return torch.cat([angles[..., :1], angles[..., 1:].sin()], dim=-1)


class TimeAttention(nn.Module):
    def __init__(self, shape: StreamShape) -> None:
        super().__init__()
        self.stride, pairs = shape.stride, (shape.clock_size - 1) // 2
        # The product of the query's and the key's projections, which is all that counts of them.
        diagonal = torch.zeros(shape.clock_size)
        diagonal[1 : 1 + 2 * pairs] = _PEAK / pairs
        self.pairing = nn.Parameter(diagonal.diag().repeat(shape.clocks, 1, 1))
        self.sink = nn.Parameter(torch.full((shape.clocks, 1, 1), _PEAK)) if shape.sink else None

    def forward(
        self, clock: Time2Vec, window: int, hours: Tensor, values: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each step's mean of the values, and the share of attention that found an observation.

        `hours` is [rows, times], and `values` [rows, times, variables]. `weights` is like it, or
        has one column for all, and is zero where nothing was observed. Both results are
        [rows, clocks, steps, ...].
        """
        # Half precision cannot tell minutes apart on a scale of days.
        with torch.autocast(hours.device.type, enabled=False):
            weights = weights.float()
            odds, to_sink = self.odds(clock, window, hours.float(), weights.sum(dim=-1) > 0)
            both = odds.flatten(1, 2) @ torch.cat([values.float() * weights, weights], dim=-1)
            both = torch.unflatten(both, 1, odds.shape[1:3])
            totals, found = both.split([values.shape[-1], weights.shape[-1]], dim=-1)
            whole = found + to_sink
            whole = whole + (whole == 0)
            return totals / whole, found / whole

    def odds(
        self, clock: Time2Vec, window: int, hours: Tensor, is_used: Tensor
    ) -> tuple[Tensor, Tensor]:
        """[rows, clocks, steps, times], and the sink's. All variables share them."""
        steps = torch.arange(math.ceil(window / self.stride) - 1, -1, -1, device=hours.device)
        logits = clock(window - self.stride * (steps + 0.5)) @ self.pairing @ clock(hours).mT
        top = logits.detach().masked_fill(~is_used[:, None, None], -1e4).amax(-1, keepdim=True)
        if self.sink is None:
            return (logits - top).clamp(_LEAST_LOGIT, 0).exp(), torch.zeros_like(top)
        top = torch.maximum(top, self.sink.detach())
        return (logits - top).clamp(_LEAST_LOGIT, 0).exp(), (self.sink - top).exp()
