"""All that a study has achieved so far: enough to go on as if it had never stopped."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedmedi.arrays import Array
from fedmedi.config.study import Study
from fedmedi.dialogue import HeldOut
from fedmedi.statistics import Statistics
from fedmedi_server.weighing import Census


class Facts(BaseModel):
    study: Study
    held_out: HeldOut
    statistics: Statistics
    """Sites sum these over one set of sites only, so a restart must not ask again."""
    sites: list[str]
    """Those that were there after the latest round."""
    census: Census = Census()
    history: list[dict[str, Any]] = []
    best_round: int = 0
    gains: dict[str, float] = {}
    """By task, how far the best model's validation loss lies below that of the prior."""
    improved_round: int = 0
    improved_gain: float | None = None

    @property
    def round(self) -> int:
        return len(self.history)

    @property
    def gain(self) -> float:
        return sum(self.gains.values())


@dataclass
class Weights:
    """Flat, in float32."""

    latest: Array
    average: Array
    best: Array
    velocity: Array


@dataclass(frozen=True)
class Progress:
    facts: Facts
    weights: Weights

    @classmethod
    def at_start(cls, facts: Facts, initial: Array) -> "Progress":
        return cls(facts, Weights(initial, initial, initial, np.zeros_like(initial)))
