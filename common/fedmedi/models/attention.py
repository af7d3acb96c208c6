"""Pre-norm transformer blocks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from fedmedi.config.presets import TransformerShape


class AttentionBlock(nn.Module):
    def __init__(self, shape: TransformerShape, epsilon: float) -> None:
        super().__init__()
        self.heads = shape.heads
        self.attention_norm = nn.LayerNorm(shape.width, epsilon)
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)
        self.output = nn.Linear(shape.width, shape.width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(shape.width, epsilon),
            nn.Linear(shape.width, shape.feed_forward),
            nn.GELU(),
            nn.Linear(shape.feed_forward, shape.width),
        )
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, tokens: Tensor, present: Tensor | None, keep: int | None = None) -> Tensor:
        """[rows, tokens, width] to the same, or to its first `keep` tokens alone.

        `present` is [rows, tokens]. No token attends to one that is absent.
        """
        return self.fed_forward(self.attended(tokens, present, keep))

    def attended(self, tokens: Tensor, present: Tensor | None, keep: int | None = None) -> Tensor:
        normed = self.attention_norm(tokens)
        attend = self._attend_from_first if 1 in (keep, tokens.shape[1]) else self._attend
        added: Tensor = self.dropout(self.output(attend(normed, present)[:, :keep]))
        return tokens[:, :keep] + added

    def fed_forward(self, tokens: Tensor) -> Tensor:
        result: Tensor = tokens + self.dropout(self.feed_forward(tokens))
        return result

    def shares(self, tokens: Tensor, present: Tensor | None, keep: int | None = None) -> Tensor:
        """[rows, kept tokens, tokens]: the attention in `forward`, averaged over the heads."""
        normed = self.attention_norm(tokens)
        query = self._by_head(self.query(normed[:, :keep]))
        key = self._by_head(self.key_value(normed).chunk(2, dim=-1)[0])
        logits: Tensor = query @ key.mT * query.shape[-1] ** -0.5
        if present is not None:
            logits = logits.masked_fill(~present[:, None, None], -torch.inf)
        return logits.softmax(dim=-1).mean(dim=1)

    def _attend(self, normed: Tensor, present: Tensor | None) -> Tensor:
        key, value = map(self._by_head, self.key_value(normed).chunk(2, dim=-1))
        mask = None if present is None else present[:, None, None, :]
        attended = scaled_dot_product_attention(self._by_head(self.query(normed)), key, value, mask)
        return attended.transpose(1, 2).flatten(2)

    def _attend_from_first(self, normed: Tensor, present: Tensor | None) -> Tensor:
        """The first row of `_attend`. Projecting the query, not each token, saves most work."""
        weights, biases = self.key_value.weight.chunk(2), self.key_value.bias.chunk(2)
        if normed.shape[1] == 1:
            return linear(normed, weights[1], biases[1])
        to_key, to_value = (torch.unflatten(own, 0, (self.heads, -1)) for own in weights)
        query = torch.unflatten(self.query(normed[:, 0]), -1, (self.heads, -1))
        # The key's bias adds the same to every token, which the softmax takes out.
        logits = torch.einsum("rhd,hdw->rhw", query * query.shape[-1] ** -0.5, to_key) @ normed.mT
        if present is not None:
            logits = logits.masked_fill(~present[:, None], -torch.inf)
        values = torch.einsum("rhw,hdw->rhd", logits.softmax(dim=-1) @ normed, to_value)
        return (values.flatten(1) + biases[1])[:, None]

    def _by_head(self, tokens: Tensor) -> Tensor:
        return torch.unflatten(tokens, -1, (self.heads, -1)).transpose(1, 2)


class Transformer(nn.ModuleList):
    def __init__(self, shape: TransformerShape, epsilon: float = 1e-5) -> None:
        super().__init__(AttentionBlock(shape, epsilon) for _ in range(shape.layers))

    def forward(self, tokens: Tensor, present: Tensor | None, keep: int | None = None) -> Tensor:
        for layer in self:
            tokens = layer(tokens, present, keep if layer is self[-1] else None)
        return tokens


@contextmanager
def recorded_attention(module: nn.Module) -> Iterator[list[Tensor]]:
    """The `shares` of each of the module's blocks that runs meanwhile."""
    found: list[Tensor] = []
    with ExitStack() as hooks:
        for block in module.modules():
            if isinstance(block, AttentionBlock):
                hooks.enter_context(
                    block.register_forward_pre_hook(
                        lambda own, given: found.append(own.shares(*given))
                    )
                )
        yield found


def received_attention(layers: list[Tensor]) -> Tensor:
    """[rows, tokens]: what each token gets, averaged over the tokens that ask and over layers."""
    return torch.stack([shares.mean(dim=1) for shares in layers]).mean(dim=0)
