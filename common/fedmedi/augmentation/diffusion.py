"""Gaussian diffusion for numbers and multinomial diffusion for categories, under one network.

After Kotelnikov et al. (TabDDPM, ICML 2023) and Hoogeboom et al. (NeurIPS 2021).
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fedmedi.augmentation.coding import Coded

WIDTH = 128
DROPOUT = 0.1
_FREQUENCIES = 16
_CELL_SCALE = 2.0
_PAIR_SCALE = 3.0
"""Without it, the published learning rate stops early with correlations half learnt."""
_MAX_LOGIT = 15.0
_MIN_KEPT = 1e-4


class Diffusion(nn.Module):
    """Categories lie end to end as one-hot *cells*. A zero output means independent features."""

    kept: Tensor
    """[steps + 1]: how much of a row is left after each step, on the cosine schedule."""
    belongs: Tensor
    """[cells, categories]"""
    first_cell: Tensor
    usual: Tensor
    """[classes, cells]: each value's share. Uniform noise would drown the rare ones at once."""
    unrelated: Tensor
    clock: Tensor

    def __init__(self, rows: Coded, sizes: Sequence[int], steps: int) -> None:
        super().__init__()
        numbers, categories, classes = rows.lower.shape[1], rows.categories, rows.classes
        self.numbers, self.steps, counts = numbers, steps, torch.tensor(sizes)
        times = torch.linspace(0, 1, steps + 1)
        cosine = torch.cos((times + 0.008) / 1.008 * math.pi / 2) ** 2
        angles = times[:, None] * torch.logspace(0, 2, _FREQUENCIES)
        self.register_buffer("kept", (cosine / cosine[0]).clamp(min=_MIN_KEPT))
        self.register_buffer("clock", torch.cat([angles.sin(), angles.cos()], dim=1))
        self.register_buffer("belongs", torch.eye(len(sizes)).repeat_interleave(counts, dim=0))
        self.register_buffer("first_cell", counts.cumsum(0) - counts)
        seen = torch.zeros(int(classes.max()) + 1, sum(sizes))
        seen.index_add_(0, classes.cpu(), self._one_hot(categories.cpu()))
        self.register_buffer("usual", self._normalised(seen + 0.1))
        size = numbers + sum(sizes)
        own = torch.block_diag(torch.eye(numbers), self.belongs @ self.belongs.T)
        self.register_buffer("unrelated", 1 - own)
        # One feature's direct effect on another in each class, which layers are slow to learn.
        self.pairs = nn.Parameter(torch.zeros(len(seen), size, size))
        self.rows_in, self.time_in = nn.Linear(size, WIDTH), nn.Linear(2 * _FREQUENCIES, WIDTH)
        self.class_in = nn.Embedding(len(seen), WIDTH, _weight=torch.zeros(len(seen), WIDTH))
        self.layers = nn.Sequential(
            *(nn.SiLU(), nn.Dropout(DROPOUT), nn.Linear(WIDTH, WIDTH)),
            *(nn.SiLU(), nn.Dropout(DROPOUT), nn.Linear(WIDTH, WIDTH)),
            *(nn.SiLU(), last := nn.Linear(WIDTH, size)),
        )
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def loss(self, rows: Coded, random: torch.Generator) -> Tensor:
        """The mean over rows and features."""
        numbers, categories, classes = rows.numbers(random), rows.categories, rows.classes
        device, clean = numbers.device, self._one_hot(categories)
        step = torch.randint(1, self.steps + 1, classes.shape, generator=random, device=device)
        kept = self.kept[step, None]
        noise = torch.randn(numbers.shape, generator=random, device=device)
        blurred = kept.sqrt() * numbers + (1 - kept).sqrt() * noise
        usual = self.usual[classes]
        cells = self._one_hot(self._drawn(usual.lerp(clean, kept), random))
        velocity, guess = self._denoised(blurred, cells, classes, step)
        squares = (velocity - (kept.sqrt() * noise - (1 - kept).sqrt() * numbers)).square()
        squares = squares * (rows.upper - rows.lower < 1)
        # Cross-entropy has the optimum of the published KL term, and every share in it is above 0.
        posterior = self._normalised(guess * _likelihood(cells, usual, kept))
        surprise = -posterior.gather(1, categories + self.first_cell).log()
        varying = self.numbers + (self.belongs.sum(dim=0) > 1).sum()
        return (squares.sum(dim=1) + surprise.sum(dim=1)).mean() / varying.clamp(min=1)

    @torch.inference_mode()
    def sample(self, count: int, position: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """The numbers and categories of rows of one class."""
        device, usual = self.kept.device, self.usual[position]
        numbers = torch.randn(count, self.numbers, generator=random, device=device)
        categories = self._drawn(usual.expand(count, -1), random)
        for step in range(self.steps, 0, -1):
            kept, before, cells = self.kept[step], self.kept[step - 1], self._one_hot(categories)
            velocity, guess = self._denoised(numbers, cells, position, step)
            noise, rate = (1 - kept).sqrt() * numbers + kept.sqrt() * velocity, kept / before
            numbers = (numbers - (1 - rate) / (1 - kept).sqrt() * noise) / rate.sqrt()
            if step > 1:
                fresh = torch.randn(numbers.shape, generator=random, device=device)
                numbers += (1 - rate).sqrt() * fresh
            earlier = _likelihood(cells, usual, rate) * usual.lerp(guess, before)
            categories = self._drawn(self._normalised(earlier), random)
        return numbers, categories

    def _denoised(
        self, numbers: Tensor, cells: Tensor, classes: Tensor | int, step: Tensor | int
    ) -> tuple[Tensor, Tensor]:
        """The numbers' velocity, and each category as the rest of the row suggests it."""
        condition = self.time_in(self.clock[step]) + self.class_in.weight[classes]
        usual, kept = self.usual[classes], self.kept[step, None]
        row = torch.cat([numbers, _CELL_SCALE * (cells - usual)], dim=1)
        output = self.layers(self.rows_in(row) + condition)
        # What each noisy feature tells of the clean one. A category fades faster than a number.
        told = torch.cat([kept.sqrt() * numbers, kept * row[:, self.numbers :]], dim=1)
        for own in torch.as_tensor(classes).unique():
            strength = _PAIR_SCALE * (own == classes).to(kept)[..., None]
            output = output + strength * (told @ (self.pairs[own] * self.unrelated))
        odds = (_CELL_SCALE * output[:, self.numbers :]).clamp(-_MAX_LOGIT, _MAX_LOGIT).exp()
        return (1 - kept).sqrt() * output[:, : self.numbers], self._normalised(usual * odds)

    def _normalised(self, cells: Tensor) -> Tensor:
        return cells / (cells @ self.belongs @ self.belongs.T)

    def _one_hot(self, categories: Tensor) -> Tensor:
        cells = self.belongs.new_zeros(len(categories), len(self.belongs))
        return cells.scatter_(1, categories + self.first_cell, 1.0)

    def _drawn(self, shares: Tensor, random: torch.Generator) -> Tensor:
        """Each category's shares add up to one, so its part of the running sum is known."""
        count = self.belongs.shape[1]
        lots = torch.rand(len(shares), count, generator=random, device=shares.device)
        passed = shares.cumsum(dim=1) < (lots + torch.arange(count).to(lots)) @ self.belongs.T
        return (passed.to(lots) @ self.belongs).minimum(self.belongs.sum(dim=0) - 1).long()


def _likelihood(cells: Tensor, usual: Tensor, kept: Tensor) -> Tensor:
    """Of each earlier value, up to a factor, given what noise has made of it."""
    return kept * cells / usual + 1 - kept
