"""Guessed table rows. A category is guessed as shares of its values, as in TabLeak."""

import itertools
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.modalities.clinical.encoder import ClinicalEncoder
from fedmedi.modalities.clinical.scaling import SCALES
from fedmedi.modalities.reconstruction import Reconstruction

SHARPNESS = 3.0


class ClinicalReconstruction(Reconstruction):
    """A draft has a column for each feature, then one for each value of each category."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._table.names) + len(self._table.category_weight),)

    def embedded(self, draft: Tensor) -> Tensor:
        table = self._table
        numbers = table.embed(self._numbers(draft).where(table.is_number, torch.nan), self.task)
        categories = [
            (SHARPNESS * logits).softmax(dim=1) @ table.category_weight[table.rows[position]]
            for position, logits in self._categories(draft).items()
        ]
        kept = numbers.shape[1] - len(categories)
        return torch.stack([*numbers[:, :kept].unbind(dim=1), *categories], dim=1)

    def inputs(self, draft: Tensor) -> Array:
        rows = self._numbers(draft)
        for position, logits in self._categories(draft).items():
            rows[:, position] = logits.argmax(dim=1)
        return rows.cpu().numpy()

    def errors(self, guesses: Array, truths: Array) -> Array:
        """The mean over known features: a number's gap as a share of its range, or a miss."""
        total, known = np.zeros((len(guesses), len(truths))), np.zeros(len(truths))
        for position in self._table.visible[self.task]:
            gap = np.abs(guesses[:, position, None] - truths[:, position])
            low, high = self._ranges[:, position]
            total += np.nan_to_num(gap / (high - low)).clip(max=1)
            known += ~np.isnan(truths[:, position])
        return np.asarray(total / known.clip(min=1))

    def average(self, inputs: Array) -> Array:
        """The median number and the commonest category, which make that error least."""
        row = np.zeros((1, inputs.shape[1]))
        for position in self._table.visible[self.task]:
            if len(own := inputs[~np.isnan(inputs[:, position]), position]):
                is_number = self._table.is_number[position]
                row[0, position] = (
                    np.median(own) if is_number else np.bincount(own.astype(int)).argmax()
                )
        return row

    def _numbers(self, draft: Tensor) -> Tensor:
        low, high = torch.from_numpy(self._ranges).to(draft.device)
        return torch.lerp(low, high, (0.8 * draft[:, : len(low)]).sigmoid())

    def _categories(self, draft: Tensor) -> dict[int, Tensor]:
        table, values = self._table, draft[:, len(self._table.names) :]
        positions = itertools.filterfalse(table.is_number.__getitem__, table.visible[self.task])
        return {position: values[:, table.rows[position]] for position in positions}

    @cached_property
    def _ranges(self) -> Array:
        """[2, features], as the encoder sees them."""
        scales = SCALES.validate_python(self.preparation.fitted)
        scaled = (scales[name].scaled if name in scales else [] for name in self._table.names)
        ends = [(own[0], own[-1]) if len(set(own)) > 1 else (0, 1) for own in scaled]
        return np.array(ends, dtype=np.float32).T.copy()

    @property
    def _table(self) -> ClinicalEncoder:
        return cast(ClinicalEncoder, self.encoder)
