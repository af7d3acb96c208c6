"""A head for ordered grades: the adjacent-category model."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize


class SeverityHead(nn.Linear):
    """One score moves the log-odds of every grade against the grade below by the same amount."""

    steps: Tensor

    def __init__(self, representation: int, grades: int) -> None:
        super().__init__(representation, grades)
        steps = normalize(torch.arange(grades) - (grades - 1) / 2, dim=0)
        self.register_buffer("steps", steps, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, torch.outer(self.steps, self.steps @ self.weight), self.bias)
