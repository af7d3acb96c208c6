"""The CNN-LSTM baseline: it reads glucose, imputed labs, or a table's features in a row."""

import torch
from torch import Tensor, nn

from fedmedi.config.study import Study
from fedmedi.modalities.cgm.windows import CHANNELS
from fedmedi.modalities.labs.encoder import LabsEncoder
from fedmedi.models.encoder import Encoder, Tokens
from fedmedi.models.network import Network

SEQUENCES = {"clinical", "cgm", "labs"}


class CnnLstmEncoder(Encoder):
    def __init__(
        self, usual: Encoder, channels: int, pool: int, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.usual, self.width = usual, usual.width
        self.convolution = nn.Sequential(
            nn.Conv1d(channels, hidden, 5, padding=2), nn.ReLU(), nn.MaxPool1d(pool, ceil_mode=True)
        )
        self.memory = nn.LSTM(hidden, hidden, batch_first=True)
        self.out = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * hidden, usual.width))

    def embed(self, inputs: Tensor, task: str) -> Tensor:
        embedded = self.usual.embed(inputs, task)
        return embedded[..., 0] if isinstance(self.usual, LabsEncoder) else embedded

    def mix(self, embedded: Tensor, task: str) -> Tokens:
        states, _ = self.memory(self.convolution(embedded.mT).mT)
        # The last state alone has forgotten most of a table's first features.
        pooled = torch.cat([states[:, -1], states.mean(dim=1)], dim=1)
        return Tokens.all_present(self.out(pooled)[:, None])


def replace_encoders(network: Network, study: Study, hidden: int, dropout: float) -> None:
    torch.manual_seed(study.seed)
    for name in sorted(SEQUENCES & network.encoder_of.keys()):
        usual = network.encoder_of[name]
        channels, pool = (len(CHANNELS), 4) if name == "cgm" else (usual.width, 2)
        if isinstance(usual, LabsEncoder):
            channels, pool = len(usual.labs.variables), 1
        own = CnnLstmEncoder(usual, channels, pool, hidden, dropout)
        network.encoder_of[name] = network.encoders[name] = own
