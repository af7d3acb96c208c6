"""The codes that a history has as parts, each with all of its visits."""

import numpy as np
import torch

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.data.codes import KEYWORD, matches
from fedmedi.errors import listing
from fedmedi.modalities.dissection import NO_PART, Credit, Dissection, Part, Subject, jittered
from fedmedi.modalities.visits.encoder import Retain
from fedmedi.modalities.visits.history import History, settings, shortened
from fedmedi.modalities.visits.inputs import vocabulary


def code_title(study: Study, code: str) -> str:
    if code.startswith(f"{KEYWORD}:"):
        return f"Mention of {code.partition(':')[2]}"
    title = settings(study).titles.get(code)
    return f"{title} ({code})" if title else code


class VisitsDissection(Dissection):
    """A part that is left out was never recorded. Absent codes are no parts."""

    is_listed = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        study, inputs = subject.preparation.study, subject.inputs
        self.history: History = subject.value
        self.codes = vocabulary(study, subject.preparation.fitted)
        self.months = self.history.months[self.history.hidden(study, subject.task) :]
        self.months = self.months[: inputs.shape[1]]
        has = inputs[0, :, 1:].cpu().numpy() > 0
        columns = np.flatnonzero(has.any(axis=0))
        self.parts = [self._part(self.codes[own], self.months[has[:, own]]) for own in columns]
        # It changes nothing, and gives a history without a known code something to explain.
        self.parts = self.parts or [Part("visits", "Visits", "no code that the model knows")]
        self.neutral = torch.cat([inputs[..., :1], 0 * inputs[..., 1:]], dim=-1)
        self.own = self.neutral + (inputs - self.neutral) * jittered(inputs, subject.noise, 1.0)
        self.others = self.neutral[None]
        self.part_of = torch.full((1, 1, inputs.shape[-1]), NO_PART, device=inputs.device)
        self.part_of[..., 1 + columns] = torch.arange(len(columns), device=inputs.device)

    def attention(self) -> Credit:
        """RETAIN's attention on a visit goes to its codes alike. A GRU has none to tell."""
        weights, encoder = self.subject.inputs, self.subject.encoder
        if isinstance(encoder, Retain):
            weights = weights * encoder.attention(*encoder.visits(self.own))[0]
        shares = self._by_part(weights) + 1e-12
        return Credit(shares / shares.sum())

    def cautions(self) -> dict[str, str]:
        study, found = self.subject.preparation.study, []
        own = set(shortened(study, self.history.codes))
        if len(unknown := own.difference(self.codes)) > len(own) / 2:
            found.append(f"The model does not know {len(unknown)} of the {len(own)} codes.")
        if events := sorted(
            n for n in unknown if matches(n, study.tasks[self.subject.task].events)
        ):
            found.append(f"The model takes no account of the earlier event {listing(events, 3)}.")
        least = settings(study).min_visits - 1
        if study.tasks[self.subject.task].events and len(self.months) < least:
            found.append(f"The model learnt from histories of {least} visits or more.")
        return {"visits": " ".join(found)} if found else {}

    def _part(self, code: str, months: Array) -> Part:
        value = f"in {len(months)} visit" + "s" * (len(months) > 1)
        title = code_title(self.subject.preparation.study, code)
        return Part(f"visits {code}", title, value, level=len(months))
