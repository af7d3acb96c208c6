"""What the study needs from a model that it compares."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from fedmedi.augmentation.balancing import Quality
from fedmedi.config.study import Study
from fedmedi.training.pooled import Course
from fedmedi_study.protocol.material import Material, Outputs

Setting = dict[str, float]


class Facts(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[1] = 1
    setting: Setting = {}
    seconds: float = 0.0
    """Of one processor core."""
    versions: str = ""
    course: Course = []
    traffic: dict[str, int] = {}
    augmentation: dict[str, list[Quality]] = {}
    """By site."""
    caveats: list[str] = []
    loss: float | None = None
    """Of a trial, on validation patients."""


@dataclass(frozen=True)
class Outcome:
    outputs: Outputs
    facts: Facts = field(default_factory=Facts)


@dataclass(frozen=True)
class Arm(ABC):
    name: str
    """Fit for a file's name."""
    title: str
    """Arms of one title are one model of the report."""
    study: Study

    @property
    def tasks(self) -> list[str]:
        return sorted(self.study.tasks)

    @property
    def settings(self) -> list[Setting]:
        """To try, in this order. Empty for a model that is not tuned."""
        return []

    @abstractmethod
    def fit(self, material: Material, seed: int, setting: Setting) -> Outcome:
        """`material` is under this arm's study."""


def grid(**choices: Sequence[float]) -> list[Setting]:
    """The first of each choice, and then a random search."""
    first, *others = (
        dict(zip(choices, own, strict=True)) for own in itertools.product(*choices.values())
    )
    return [first, *(others[own] for own in np.random.default_rng(0).permutation(len(others)))]
