"""A stay's variables as parts, each with its whole course."""

import torch

from fedmedi.arrays import Array, objects
from fedmedi.config.feature import Feature
from fedmedi.modalities.clinical.scaling import SCALES
from fedmedi.modalities.dissection import Credit, Dissection, Part, Subject, jittered
from fedmedi.modalities.labs.series import Series, settings


class LabsDissection(Dissection):
    is_listed = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        study, inputs = subject.preparation.study, subject.inputs
        self._scales = SCALES.validate_python(subject.preparation.fitted)
        series = Series.joined(objects([subject.value]), study.window(subject.task))[0]
        self._measured = {
            name: series.values[series.variables == place]
            for place, name in enumerate(sorted(settings(study).variables))
        }
        self.parts = [
            self._part(name, settings(study).variables[name], own)
            for name, own in self._measured.items()
        ]
        inputs = torch.cat([inputs[..., :1], jittered(inputs[..., 1:], subject.noise, 1.0)], dim=-1)
        self.own = subject.encoder.embed(inputs, subject.task)
        self.neutral = torch.zeros_like(self.own)
        self.others = (self.neutral if subject.background is None else subject.background)[:, None]
        self.part_of = torch.arange(len(self.parts), device=self.own.device)[None, None, :, None]

    def attention(self) -> Credit:
        """Variables do not compete for attention, so these are the sizes of what it hands on."""
        sizes = self._by_part(self.own.abs()) + 1e-12
        return Credit(sizes / sizes.sum())

    def cautions(self) -> dict[str, str]:
        found = {}
        for part, (name, values) in zip(self.parts, self._measured.items(), strict=True):
            if len(values) and name not in self._scales:
                found[part.name] = (
                    f"{part.title}: too few hospitals measured it, so it is not used."
                )
            elif len(values) and self._scales[name].is_beyond(values):
                found[part.name] = f"{part.title} is beyond the training range. Check its unit."
        return found

    def _part(self, name: str, feature: Feature, values: Array) -> Part:
        def words(value: float) -> str:
            return feature.values[round(value)] if feature.values else f"{value:.4g}"

        key, title = f"labs {name}", feature.title or name.replace("_", " ")
        title = title[:1].upper() + title[1:] if title.islower() else title
        if not len(values):
            return Part(key, title, "not measured")
        notes = [f"{len(values)} values, {words(values.min())} to {words(values.max())}"]
        if name in self._scales:
            notes.append(f"training median {words(self._scales[name].percentiles[1])}")
        last = " ".join(filter(None, ["last", words(values[-1]), feature.unit]))
        return Part(key, title, last, "; ".join(notes[len(values) == 1 :]), values[-1])
