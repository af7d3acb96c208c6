"""A cohort as the tensors that the network takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import JsonValue
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.modalities import MODALITIES
from fedmedi.models.network import Network

INFERENCE_ROWS = 1024


@dataclass(frozen=True)
class Examples:
    inputs: dict[str, Tensor]
    labels: dict[str, Tensor]

    @classmethod
    def prepare(cls, study: Study, fitted: Mapping[str, JsonValue], cohort: Cohort) -> "Examples":
        return cls(
            {
                name: torch.from_numpy(MODALITIES[name].prepare(study, fitted[name], values))
                for name, values in cohort.inputs.items()
            },
            {name: torch.tensor(v, dtype=torch.float32) for name, v in cohort.labels.items()},
        )

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def labelled(self, task: str) -> Tensor:
        return ~self.labels[task][:, 0].isnan()

    def take(self, rows: Tensor | slice, device: str | torch.device = "cpu") -> "Examples":
        return Examples(
            {name: values[rows].to(device) for name, values in self.inputs.items()},
            {name: values[rows].to(device) for name, values in self.labels.items()},
        )


@torch.inference_mode()
def head_outputs(network: Network, examples: Examples, tasks: Iterable[str]) -> dict[str, Array]:
    """Each task's [rows, outputs], before its readout."""
    network.eval()
    device = next(network.parameters()).device
    outputs = {
        task: np.empty((len(examples), network.head_of[task].out_features), dtype=np.float32)
        for task in tasks
    }
    for start in range(0, len(examples), INFERENCE_ROWS):
        rows = slice(start, start + INFERENCE_ROWS)
        for task, values in network(examples.take(rows, device).inputs, outputs).items():
            outputs[task][rows] = values.cpu().numpy()
    return outputs
