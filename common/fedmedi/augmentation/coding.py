"""Rows as the diffusion sees them, and back.

A number becomes a normal score within its class, so the network has only dependence to learn.
Whether it is missing is one more category, shared by numbers that are always missing together.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.augmentation.rows import Rows

_MISSING = -1


@dataclass(frozen=True)
class Coded:
    lower: Tensor
    upper: Tensor
    """[rows, numbers]: the share of the class below a value, and up to it. 0 and 1 if missing."""
    categories: Tensor
    classes: Tensor

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: Tensor) -> "Coded":
        return Coded(*(own[rows] for own in vars(self).values()))

    def numbers(self, random: torch.Generator) -> Tensor:
        """Drawn anew within each tie, so that a count or a rounded value is normal too."""
        lots = torch.rand(self.lower.shape, generator=random, device=random.device)
        shares = self.lower + lots * (self.upper - self.lower)
        return torch.as_tensor(torch.special.ndtri(shares.clamp(1e-6, 1 - 1e-6)))


class Coding:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._is_number = np.array([not own.values for own in rows.features.values()])
        numbers = rows.values[:, self._is_number]
        self._seen = [np.unique(own[~np.isnan(own)]) for own in numbers.T]
        self._sorted = {
            int(position): [np.sort(own[~np.isnan(own)]) for own in numbers[chosen].T]
            for position in np.unique(rows.classes)
            for chosen in [rows.classes == position]
        }
        patterns = {own.tobytes(): place for place, own in enumerate(np.isnan(numbers).T)}
        self._flagged = list(patterns.values())
        self._flag_of = [list(patterns).index(own.tobytes()) for own in np.isnan(numbers).T]
        self._levels = [np.unique(own) for own in self._categories().T]

    @property
    def sizes(self) -> list[int]:
        return [len(own) for own in self._levels]

    def coded(self, device: str) -> Coded:
        rows, numbers = self._rows, self._rows.values[:, self._is_number]
        lower, upper = np.zeros(numbers.shape), np.ones(numbers.shape)
        for position, columns in self._sorted.items():
            for place, known in enumerate(columns):
                own = (rows.classes == position) & ~np.isnan(numbers[:, place])
                lower[own, place] = known.searchsorted(numbers[own, place], "left") / len(known)
                upper[own, place] = known.searchsorted(numbers[own, place], "right") / len(known)
        pairs = zip(self._levels, self._categories().T, strict=True)
        categories = np.column_stack([levels.searchsorted(own) for levels, own in pairs])
        return Coded(
            *(torch.tensor(own, dtype=torch.float32, device=device) for own in (lower, upper)),
            *(torch.tensor(own, device=device) for own in (categories, rows.classes)),
        )

    def decoded(self, numbers: Tensor, categories: Tensor, position: int) -> Array:
        """Rows of one class. Each number is one that occurs, so its range and rounding are real."""
        pairs = zip(self._levels, categories.cpu().numpy().T, strict=True)
        levels = np.column_stack([levels[own] for levels, own in pairs]).astype(float)
        levels[levels == _MISSING] = np.nan
        stated, flags = np.split(levels, [np.count_nonzero(~self._is_number)], axis=1)
        values = np.full((len(levels), len(self._is_number)), np.nan)
        values[:, ~self._is_number] = stated
        shares = torch.special.ndtr(numbers.double()).cpu().numpy()
        for place, column in enumerate(np.flatnonzero(self._is_number)):
            if len(known := self._sorted[position][place]):
                between = np.interp(shares[:, place] * len(known) - 0.5, range(len(known)), known)
                seen = self._seen[place]
                nearest = seen[((seen[1:] + seen[:-1]) / 2).searchsorted(between)]
                values[:, column] = nearest + flags[:, self._flag_of[place]]
        return values

    def _categories(self) -> Array:
        values = self._rows.values
        flags = 0 * values[:, self._is_number][:, self._flagged]
        stated: Array = np.hstack([values[:, ~self._is_number], flags])
        return np.where(np.isnan(stated), _MISSING, stated)
