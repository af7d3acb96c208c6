"""A diffusion model that is fitted to some rows, and draws more."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fedmedi.arrays import Array
from fedmedi.augmentation.coding import Coded, Coding
from fedmedi.augmentation.diffusion import Diffusion
from fedmedi.augmentation.rows import Rows
from fedmedi.config.augmentation import Augmentation
from fedmedi.training.device import Device

MIN_GAIN = 0.001
VALIDATION_SHARE = 0.1
MIN_EPOCH_ROWS = 4096
"""Fewer rows are repeated with other noise, or patience would run out within a few steps."""
AVERAGING = 0.99
_SAMPLING_ROWS = 2048


@dataclass(frozen=True)
class Generator:
    rows: Rows
    """Those that it learnt from."""
    coding: Coding
    model: Diffusion
    losses: list[float]
    """On validation rows, after each epoch."""

    @classmethod
    def fit(cls, rows: Rows, settings: Augmentation, seed: int) -> "Generator":
        random, device = np.random.default_rng(seed), Device.best().kind
        rows = rows.sample_of_each_class(settings.class_rows, random)
        coding, patients = Coding(rows), np.unique(rows.patients)
        held = random.choice(patients, math.ceil(VALIDATION_SHARE * len(patients)), replace=False)
        coded, validates = coding.coded(device), np.isin(rows.patients, held)
        torch.manual_seed(seed)
        model = Diffusion(coded, coding.sizes, settings.steps).to(device)
        training, validation = (coded.take(_repeated(own)) for own in (~validates, validates))
        return cls(rows, coding, model, _train(model, training, validation, settings, seed))

    def draw(self, position: int, count: int, random: np.random.Generator) -> Rows:
        """Rows of one class. The few with values that cannot go together are left out."""
        lots = torch.Generator(self.model.kept.device).manual_seed(int(random.integers(2**62)))
        sizes = np.diff([*range(0, count, _SAMPLING_ROWS), count]).tolist()
        values = [
            self.coding.decoded(*self.model.sample(n, position, lots), position) for n in sizes
        ]
        drawn = self.rows.strangers(np.concatenate(values), np.full(count, position))
        return drawn.take(~drawn.impossible())


def _repeated(chosen: Array) -> torch.Tensor:
    rows = np.flatnonzero(chosen)
    return torch.from_numpy(np.tile(rows, math.ceil(MIN_EPOCH_ROWS / len(rows))))


def _train(
    model: Diffusion, training: Coded, validation: Coded, settings: Augmentation, seed: int
) -> list[float]:
    """Leaves the model with the running average of weights that validated best."""
    learner, average = copy.deepcopy(model).train(), copy.deepcopy(model).eval()
    optimiser = torch.optim.Adam(learner.parameters(), settings.learning_rate, fused=True)
    weights = [list(own.parameters()) for own in (average, learner)]
    random = torch.Generator(model.kept.device).manual_seed(seed)
    losses, to_beat, improved = list[float](), math.inf, 0
    while len(losses) < min(settings.epochs, improved + settings.patience):
        for batch in torch.randperm(len(training)).split(settings.batch_size):
            learner.loss(training.take(batch), random).backward()
            torch.nn.utils.clip_grad_norm_(weights[1], 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
            get_ema_multi_avg_fn(AVERAGING)(*weights, None)
        with torch.no_grad():
            # The same noise each time, so that a gain of 0.001 can be seen.
            loss = average.loss(validation, torch.Generator(random.device).manual_seed(0)).item()
        if loss < min(losses, default=math.inf):
            model.load_state_dict(average.state_dict())
        losses.append(loss)
        if loss < to_beat:
            to_beat, improved = loss - MIN_GAIN, len(losses)
    model.eval()
    return losses
