"""A stay's notes as parts, by the stretch of the window in which they were written."""

import math
from typing import cast

import numpy as np
import torch

from fedmedi.arrays import Array, objects
from fedmedi.modalities.dissection import NO_PART, Credit, Dissection, Part, Subject, jittered
from fedmedi.modalities.notes.encoder import NotesEncoder
from fedmedi.modalities.notes.reader import Chart

SPANS = 8


def span_names(hours: Array, window: int) -> list[str]:
    """The part that each note belongs to."""
    length = math.ceil(window / SPANS)
    begins = np.minimum(hours.astype(np.float32).clip(min=0) // length, (window - 1) // length)
    return [f"notes {own}-{min(own + length, window)} h" for own in begins.astype(int) * length]


class NotesDissection(Dissection):
    """A part that is left out was never written. No part holds a note's words."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._encoder = cast(NotesEncoder, subject.encoder)
        window = subject.preparation.study.window(subject.task)
        own = self._encoder.embed(subject.inputs, subject.task)
        self.own = torch.cat([own[..., :2], jittered(own[..., 2:], subject.noise, 1.0)], dim=-1)
        written = span_names(Chart.joined(objects([subject.value]), window)[0].hours, window)
        self._count, names = len(written), list(dict.fromkeys(written))
        self.parts = [_part(name, written.count(name)) for name in names]
        self._spans = np.array([*map(names.index, span_names(own[0, :, 0].cpu().numpy(), window))])
        self.part_of = own.new_tensor(self._spans)[None, :, None].expand_as(own).long().clone()
        self.part_of[..., 0] = NO_PART
        # Attention gives even a faint note much weight, so gradients start from average notes.
        self.others, self.neutral = self.own.clone()[None], self.own.clone()
        self.others[..., 1], self.neutral[..., 2:] = 0, 0

    def attention(self) -> Credit:
        shares = self._encoder.shares(self.own, self.subject.task)[0].cpu().numpy()
        return Credit(np.bincount(self._spans, shares) / shares.sum())

    def summary(self, strengths: Array) -> tuple[str, str]:
        span = self.parts[int(strengths.argmax())].title.removeprefix("Notes of ")
        return _notes(self._count), f"most of all in {span}"


def _part(name: str, count: int) -> Part:
    first, last = name.split()[1].split("-")
    return Part(name, f"Notes of hours {first} to {last}", _notes(count), level=count)


def _notes(count: int) -> str:
    return f"{count} note" + "s" * (count != 1)
