"""Notes' vectors, put on the grid of the labs by time attention."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fedmedi.config.presets import StreamShape
from fedmedi.config.study import Study
from fedmedi.modalities.labs.encoder import LabsEncoder
from fedmedi.modalities.notes.language import Language, chunk_vectors
from fedmedi.modalities.notes.reader import settings
from fedmedi.models.encoder import Encoder, Tokens
from fedmedi.models.time_attention import Time2Vec, TimeAttention


class NotesEncoder(Encoder):
    role = "stream"
    inference_rows = 256

    def __init__(self, study: Study, shape: StreamShape) -> None:
        super().__init__()
        self.width, self.shape, self.notes = shape.width, shape, settings(study)
        self.windows = {task: study.window(task) for task in study.tasks}
        self.narrowed = nn.Sequential(
            nn.Dropout(shape.dropout), nn.Linear(self.notes.width, shape.width)
        )
        self.attention = TimeAttention(shape)
        self.out = nn.Linear(shape.clocks * shape.width, shape.width)
        # In a list, since the labs' clock must not count among this module's parameters.
        self._clocks: list[Time2Vec] = []
        if "labs" not in study.modalities:
            self.clock = Time2Vec(shape, study.longest_window())
            self._clocks.append(self.clock)

    def borrow(self, encoders: Mapping[str, Encoder]) -> None:
        self._clocks += [own.clock for own in encoders.values() if isinstance(own, LabsEncoder)]

    def mix(self, embedded: Tensor, task: str) -> Tokens:
        hours, weights, window = embedded[..., 0], embedded[..., 1:2], self.windows[task]
        values = self.narrowed(embedded[..., 2:])
        if not self.notes.time_attention:
            steps = math.ceil(window / self.shape.stride)
            return Tokens.all_present(pad(values * weights, (0, 0, steps, 0))[:, -steps:])
        means, _ = self.attention(self._clocks[0], window, hours, values, weights)
        return Tokens.all_present(self.out(means.transpose(1, 2).flatten(2)))

    def shares(self, embedded: Tensor, task: str) -> Tensor:
        """[rows, entries]: the attention that each gets from the steps."""
        hours, weights = embedded[..., 0], embedded[..., 1:2]
        if not self.notes.time_attention:
            return weights[..., 0]
        each = torch.eye(hours.shape[1], device=hours.device).expand(len(hours), -1, -1)
        means: Tensor = self.attention(self._clocks[0], self.windows[task], hours, each, weights)[0]
        return means.mean(dim=(1, 2))


class TunedNotesEncoder(NotesEncoder):
    """The text encoder is a part of the network, and trains in the first rounds."""

    def __init__(self, study: Study, shape: StreamShape) -> None:
        super().__init__(study, shape)
        self.text = Language.find(self.notes).network(pretrained=False)
        # Else the sum of the sites' updates would show which words their notes have, names too.
        self.text.get_input_embeddings().requires_grad_(False)
        self._tuned = [own for own in self.text.parameters() if own.requires_grad]
        if self.text.supports_gradient_checkpointing:
            self.text.activation_checkpointing_enable()
        self._known: dict[bytes, Tensor] = {}
        self._known_for = torch.empty(0)

    def load_pretrained(self) -> None:
        self.text.load_state_dict(Language.find(self.notes).network().state_dict())

    def tuning(self, round_: int) -> tuple[list[nn.Parameter], float]:
        rate = self.notes.tuning_rate if round_ <= self.notes.tuning_rounds else 0.0
        return self._tuned, rate

    def embed(self, inputs: Tensor, task: str) -> Tensor:
        is_used = inputs[..., 1] > 0
        ids = inputs[is_used][:, 2:].int()
        learns = self.training and self._tuned[0].requires_grad
        self.text.train(learns)
        found = chunk_vectors(self.text, ids) if learns else self._frozen(ids)
        vectors = found.new_zeros(*is_used.shape, self.notes.width).index_put((is_used,), found)
        return torch.cat([inputs[..., :2], vectors], dim=-1)

    @torch.no_grad()
    def _frozen(self, ids: Tensor) -> Tensor:
        """Each chunk is worked out once for as long as the weights stay as they are."""
        state = torch.cat([own for own in self.text.parameters() if own.dim() == 1]).cpu()
        if not torch.equal(state, self._known_for):
            self._known, self._known_for = {}, state
        keys = [row.tobytes() for row in ids.cpu().numpy()]
        if lacking := {key: row for row, key in enumerate(keys) if key not in self._known}:
            found = chunk_vectors(self.text, ids[list(lacking.values())]).cpu()
            self._known |= dict(zip(lacking, found, strict=True))
        return torch.stack([self._known[key] for key in keys]).to(ids.device)
