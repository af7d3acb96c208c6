"""A transformer block from plain linear layers, which per-sample gradients can pass through."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fedmedi.config.presets import TransformerShape


class AttentionBlock(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.attention_norm = nn.LayerNorm(shape.width)
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)
        self.output = nn.Linear(shape.width, shape.width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(shape.width),
            nn.Linear(shape.width, shape.feed_forward),
            nn.GELU(),
            nn.Linear(shape.feed_forward, shape.width),
        )
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, tokens: Tensor, present: Tensor | None, keep: int | None = None) -> Tensor:
        """[rows, tokens, width] to the same, or to its first `keep` tokens alone.

        `present` is [rows, tokens]. No token attends to one that is absent.
        """
        normed = self.attention_norm(tokens)
        query = self._by_head(self.query(normed[:, :keep]))
        key, value = map(self._by_head, self.key_value(normed).chunk(2, dim=-1))
        mask = None if present is None else present[:, None, None, :]
        attended = scaled_dot_product_attention(query, key, value, attn_mask=mask)
        tokens = tokens[:, :keep] + self.dropout(self.output(attended.transpose(1, 2).flatten(2)))
        result: Tensor = tokens + self.dropout(self.feed_forward(tokens))
        return result

    def _by_head(self, tokens: Tensor) -> Tensor:
        return torch.unflatten(tokens, -1, (self.heads, -1)).transpose(1, 2)
