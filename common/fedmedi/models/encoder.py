"""What the network needs from a modality's encoder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

Role = Literal["tokens", "stream", "term"]
"""How the fusion takes an encoder's output.

Tokens attend to each other. A stream is a run of steps in time, which becomes tokens first. A
term is only added, so that its share of a score can be told exactly.
"""


@dataclass(frozen=True)
class Tokens:
    values: Tensor
    """[rows, tokens, width]"""
    present: Tensor
    """[rows, tokens] of booleans. A row without the modality has no token present."""
    complete: bool = False
    """All are present. Known without a look at the values, which `torch.vmap` would not allow."""

    @classmethod
    def all_present(cls, values: Tensor) -> "Tokens":
        return cls(values, values.new_ones(values.shape[:2], dtype=torch.bool), complete=True)

    def spread(self, rows: Tensor) -> "Tokens":
        """To the places where `rows` is true, with nothing present in the others."""
        if len(rows) == len(self.values):
            return self
        values, present = (
            own.new_zeros(len(rows), *own.shape[1:]).index_put((rows,), own)
            for own in (self.values, self.present)
        )
        return Tokens(values, present)


class Encoder(nn.Module, ABC):
    width: int
    inference_rows = 1024
    role: Role = "tokens"

    def forward(self, inputs: Tensor, task: str) -> Tokens:
        return self.mix(self.embed(inputs, task), task)

    def embed(self, inputs: Tensor, task: str) -> Tensor:
        """The inputs in a form that an explanation can blend and differentiate."""
        return inputs

    @abstractmethod
    def mix(self, embedded: Tensor, task: str, /) -> Tokens: ...

    def blocks(self) -> dict[str, list[Tensor]]:
        """Every parameter once, grouped by which sites can train it. "" names the shared part."""
        return {"": list(self.parameters())}

    def borrow(self, encoders: Mapping[str, "Encoder"]) -> None:
        """Take up what it shares with the network's other encoders."""

    def tuning(self, round_: int) -> tuple[list[nn.Parameter], float]:
        """Parameters that have a learning rate of their own, and that rate. Zero freezes them."""
        return [], 0.0

    def load_pretrained(self) -> None:
        """Only the server does this. Sites get the weights from it."""
