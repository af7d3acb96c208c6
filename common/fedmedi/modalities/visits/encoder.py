"""RETAIN (Choi et al., 2016) and a plain GRU, over a linear embedding of each visit."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from fedmedi.config.presets import VisitShape
from fedmedi.models.encoder import Encoder, Tokens

VISIT_DROPOUT = 0.25


class Gru(nn.Module):
    """As `nn.GRU`, which has no gradient for each row, and cannot pass over a step."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input, self.from_state = nn.Linear(width, 3 * width), nn.Linear(width, 3 * width)

    def forward(self, steps: Tensor, present: Tensor) -> Tensor:
        """[rows, steps, width] to the state after each. `present` is [rows, steps, 1]."""
        states = [torch.zeros_like(steps[:, 0])]
        for given, is_there in zip(
            self.from_input(steps).unbind(1), present.unbind(1), strict=True
        ):
            own, width = self.from_state(states[-1]), steps.shape[-1]
            reset, kept = (given[:, : 2 * width] + own[:, : 2 * width]).sigmoid().chunk(2, dim=1)
            new = (given[:, 2 * width :] + reset * own[:, 2 * width :]).tanh()
            states.append(states[-1] + is_there * (1 - kept) * (new - states[-1]))
        return torch.stack(states[1:], dim=1)


class VisitsEncoder(Encoder):
    role = "term"
    inference_rows = 256

    def __init__(self, codes: int, shape: VisitShape) -> None:
        super().__init__()
        self.width, self.dropout = shape.width, nn.Dropout(shape.dropout)
        self.embedding = nn.Parameter(torch.randn(codes, shape.width) * 0.05)

    def mix(self, embedded: Tensor, task: str) -> Tokens:
        return Tokens.all_present(self.read(*self.visits(embedded))[:, None])

    def visits(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """[rows, visits, width], and [rows, visits, 1] for whether each is there."""
        return inputs[..., 1:] @ self.embedding[: inputs.shape[-1] - 1], inputs[..., :1]

    @abstractmethod
    def read(self, visits: Tensor, present: Tensor) -> Tensor:
        """[rows, width]"""


class Retain(VisitsEncoder):
    def __init__(self, codes: int, shape: VisitShape) -> None:
        super().__init__(codes, shape)
        self.for_visits, self.for_variables = Gru(shape.width), Gru(shape.width)
        self.to_alpha, self.to_beta = nn.Linear(shape.width, 1), nn.Linear(shape.width, shape.width)
        self.forwards = Gru(shape.width) if shape.both_ways else None
        # Else the context starts near zero, and so does every gradient.
        nn.init.ones_(self.to_beta.bias)

    def read(self, visits: Tensor, present: Tensor) -> Tensor:
        visits = self.dropout(visits)
        alpha, beta = self.attention(visits, present)
        if self.forwards is not None:
            # A visit that may be lost, though attention sees it, cannot carry another's effect.
            alpha = dropout(alpha, VISIT_DROPOUT, self.training)
        return torch.sum(alpha * beta * visits, dim=1)

    def attention(self, visits: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """On each visit, and on each of its dimensions. The latest visit comes first."""
        logits = self.to_alpha(self.for_visits(visits, present)) + present.clamp(min=1e-30).log()
        states = self.for_variables(visits, present)
        if self.forwards is not None:
            states = states + self.forwards(visits.flip(1), present.flip(1)).flip(1)
        return logits.softmax(dim=1), self.to_beta(states).tanh()


class Recurrent(VisitsEncoder):
    def __init__(self, codes: int, shape: VisitShape) -> None:
        super().__init__(codes, shape)
        self.layers = nn.ModuleList(Gru(shape.width) for _ in range(shape.gru_layers))

    def read(self, visits: Tensor, present: Tensor) -> Tensor:
        states, present = visits.flip(1), present.flip(1)
        for layer in self.layers:
            states = self.dropout(layer(states, present))
        return states[:, -1]
