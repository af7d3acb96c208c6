"""What the network needs from a modality's encoder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Tokens:
    values: Tensor
    """[rows, tokens, width]"""
    present: Tensor
    """[rows, tokens] of booleans. A row without the modality has no token present."""


class Encoder(nn.Module, ABC):
    width: int

    @abstractmethod
    def view(self, task: str) -> str:
        """Tasks with equal views may see the same inputs, and so share a forward pass."""

    @abstractmethod
    def forward(self, inputs: Tensor, task: str) -> Tokens: ...

    @abstractmethod
    def blocks(self) -> dict[str, list[Tensor]]:
        """Every parameter once, grouped by which sites can train it. "" names the shared part."""

    @abstractmethod
    def trained_blocks(self, inputs: Tensor, task: str) -> set[str]:
        """The blocks that these rows train through this task."""
