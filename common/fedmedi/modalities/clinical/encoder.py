"""The clinical transformer: a token for each feature, then attention among them."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from fedmedi.config.presets import ClinicalShape
from fedmedi.config.study import Study
from fedmedi.models.attention import Transformer
from fedmedi.models.encoder import Encoder, Tokens

PIECE_SCALE = 2.0


def embedded_features(study: Study, task: str) -> list[int]:
    """The positions of the features that a task sees, numbers first."""
    names = sorted(study.features)
    seen = sorted(study.visible_features(task), key=lambda name: bool(study.features[name].values))
    return [names.index(name) for name in seen]


class ClinicalEncoder(Encoder):
    """Inputs are [rows, features]: a scaled number, a category's position, or NaN."""

    is_number: Tensor
    first_row: Tensor
    knots: Tensor

    def __init__(self, study: Study, shape: ClinicalShape) -> None:
        super().__init__()
        self.width, self.summarised = shape.width, shape.summarised
        self.names = sorted(study.features)
        self.visible = {task: embedded_features(study, task) for task in study.tasks}
        sizes = np.array([len(study.features[name].values) for name in self.names])
        self.rows = [
            slice(end - size, end) for size, end in zip(sizes, sizes.cumsum(), strict=True)
        ]
        self.register_buffer("is_number", torch.tensor(sizes == 0), persistent=False)
        self.register_buffer("first_row", torch.tensor(sizes.cumsum() - sizes), persistent=False)
        self.register_buffer("knots", torch.linspace(-2.5, 2.5, shape.bins + 1), persistent=False)

        def table(*size: int, scale: float) -> nn.Parameter:
            return nn.Parameter(torch.randn(*size, shape.width) * scale)

        self.identity = table(len(self.names), scale=0.1)
        self.number_weight = table(len(self.names), shape.bins + 2, scale=0.1)
        with torch.no_grad():
            # A number starts out as a straight line, and bends only where the data ask for it.
            self.number_weight[:, 1:] *= 0.1
        self.category_weight = table(max(1, sizes.sum()), scale=0.1)
        self.layers = Transformer(shape)
        self.summary = table(1, scale=1.0)

    def embed(self, inputs: Tensor, task: str) -> Tensor:
        """[rows, the task's features, width]. Those that it may not see are never read."""
        visible = torch.tensor(self.visible[task], device=inputs.device)
        numbers, categories = visible[self.is_number[visible]], visible[~self.is_number[visible]]
        # PyTorch's second derivative of an empty embedding crashes under `vmap`.
        kinds = [(self._numbers, numbers), (self._categories, categories)]
        return torch.cat([embed(inputs, own) for embed, own in kinds if len(own)], dim=1)

    def mix(self, values: Tensor, task: str) -> Tokens:
        tokens = values + self.identity[self.visible[task]]
        if self.summarised:
            tokens = torch.cat([values.sum(dim=1, keepdim=True) + self.summary, tokens], dim=1)
        tokens = self.layers(tokens, None, keep=1 if self.summarised else None)
        return Tokens.all_present(tokens)

    def blocks(self) -> dict[str, list[Tensor]]:
        shared: list[Tensor] = [self.identity, self.summary, *self.layers.parameters()]
        return {"": shared} | {
            name: [self.number_weight[position], self.category_weight[self.rows[position]]]
            for position, name in enumerate(self.names)
        }

    def _numbers(self, inputs: Tensor, positions: Tensor) -> Tensor:
        values = inputs[:, positions, None]
        known = ~values.isnan()
        values = values.nan_to_num()
        # Each piece is zero at the median, as the value is.
        pieces = values.clamp(self.knots[:-1], self.knots[1:])
        pieces = pieces - torch.zeros_like(self.knots[1:]).clamp(self.knots[:-1], self.knots[1:])
        basis = torch.cat([values, PIECE_SCALE * pieces, ~known], dim=-1)
        return torch.einsum("rfb,fbw->rfw", basis, self.number_weight[positions])

    def _categories(self, inputs: Tensor, positions: Tensor) -> Tensor:
        values = inputs[:, positions]
        rows = values.nan_to_num().long() + self.first_row[positions]
        return embedding(rows, self.category_weight) * ~values.isnan()[..., None]
