"""Imputation and time attention, mixed by a gate (UTDE; Zhang et al., 2023)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fedmedi.config.presets import StreamShape
from fedmedi.config.study import Study
from fedmedi.modalities.labs.series import settings
from fedmedi.models.encoder import Encoder, Tokens
from fedmedi.models.time_attention import Time2Vec, TimeAttention


class LabsEncoder(Encoder):
    role = "stream"
    inference_rows = 256

    def __init__(self, study: Study, shape: StreamShape) -> None:
        super().__init__()
        self.width, self.shape, self.labs = shape.width, shape, settings(study)
        self.windows = {task: study.window(task) for task in study.tasks}
        self.clock = Time2Vec(shape, study.longest_window())
        self.attention = TimeAttention(shape)
        pieces = 1 + len(shape.bends)
        self.channels = [pieces, shape.clocks * (pieces + shape.sink)]
        weight = torch.randn(len(self.labs.variables), sum(self.channels), shape.width)
        self.weight = nn.Parameter(weight * 0.1)
        with torch.no_grad():
            # A value starts out as a straight line, and bends only where the data ask for it.
            bending = self.weight[:, : pieces * (1 + shape.clocks)].unflatten(1, (-1, pieces))
            bending[:, :, 1:] *= 0.1
        self.gate = nn.Sequential(
            nn.Linear(2 * shape.width, shape.width),
            nn.ReLU(),
            nn.Linear(shape.width, shape.width if self.labs.gate == "unit" else 1),
            nn.Sigmoid(),
        )

    def embed(self, inputs: Tensor, task: str) -> Tensor:
        """[rows, steps, variables, channels]. A variable that was never measured is all zeros."""
        window, stride = self.windows[task], self.shape.stride
        hourly, times, values = (
            inputs[:, :window, 1:],
            inputs[:, window:, 0],
            inputs[:, window:, 1:],
        )
        hourly = torch.unflatten(pad(hourly, (0, 0, -window % stride, 0)), 1, (-1, stride))
        means, found = self.attention(
            self.clock, window, times, values.nan_to_num(), ~values.isnan()
        )
        channels = [
            self._pieces(hourly.mean(dim=2)),
            self._pieces(means.movedim(1, -1)).flatten(-2),
        ]
        return torch.cat([*channels, *([found.movedim(1, -1)] if self.shape.sink else [])], dim=-1)

    def mix(self, embedded: Tensor, task: str) -> Tokens:
        imputed, attended = (
            own.flatten(2) @ weight.flatten(0, 1)
            for own, weight in zip(
                embedded.split(self.channels, dim=-1),
                self.weight.split(self.channels, dim=1),
                strict=True,
            )
        )
        if self.labs.branches != "both":
            return Tokens.all_present(imputed if self.labs.branches == "imputation" else attended)
        both = torch.cat([imputed, attended], dim=-1)
        share = self.gate(both.mean(dim=1, keepdim=True) if self.labs.gate == "patient" else both)
        return Tokens.all_present(share * imputed + (1 - share) * attended)

    def blocks(self) -> dict[str, list[Tensor]]:
        shared: list[Tensor] = [own for own in self.parameters() if own is not self.weight]
        names = sorted(self.labs.variables)
        return {"": shared} | {name: [self.weight[place]] for place, name in enumerate(names)}

    def _pieces(self, values: Tensor) -> Tensor:
        """The value, then how far it lies beyond each bend, away from zero."""
        beyond = [(values - at if at >= 0 else at - values).relu() for at in self.shape.bends]
        return torch.stack([values, *beyond], dim=-1)
