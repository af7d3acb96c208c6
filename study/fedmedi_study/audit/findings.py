"""What an audit measured. `audit.json` is an `Audit`."""

import math
from typing import Any, Literal

from pydantic import BaseModel, Field

from fedmedi.attacks import MAX_AUC, MAX_TRUE_POSITIVES
from fedmedi.attacks.success import Success
from fedmedi.config.privacy import Privacy
from fedmedi_study.audit.subject import Scope

View = Literal["example", "update", "upload", "sum", "model"]
Target = Literal["federated", "sites", "centralised", "proxy", "control"]
Outcome = Literal["pass", "provisional pass", "incomplete", "fail"]


class Closeness(BaseModel):
    error: float
    ssim: float | None = None
    psnr: float | None = None


class Inversion(BaseModel):
    modality: str
    task: str
    view: View
    patients: int
    rebuilt: Closeness
    average: Closeness
    strangers_error: float | None = None
    """Of the same guesses, to as many patients who had no part in what was attacked."""
    p_value: float | None = None
    pictures: list[Any] = Field([], exclude=True)


class Search(BaseModel):
    place: Literal["traffic", "replies", "files"]
    bytes: int
    found: list[str]
    control: list[str]


class Masking(BaseModel):
    correlation: float
    words: int

    @property
    def by_chance(self) -> float:
        """Five standard deviations of the correlation with random words."""
        return 5 / math.sqrt(self.words)


class Exposure(BaseModel):
    simulated: bool
    planted: list[str]
    searches: list[Search]
    connections: list[str]
    control_connections: list[str]
    masking: Masking | None
    control_masking: Masking | None


class Bound(BaseModel):
    privacy: Privacy
    text: str
    steps: int
    noise: dict[str, float]
    """The multiplier of each kind of release."""


class Limits(BaseModel):
    auc: float = MAX_AUC
    true_positives: float = MAX_TRUE_POSITIVES
    """At 1% false positives."""


class Check(BaseModel):
    name: str
    outcome: Outcome
    text: str


class Findings(BaseModel):
    study: str
    simulated: bool
    weights_sha256: str
    scope: Scope
    quick: bool
    limits: Limits
    membership: dict[Target, list[Success]]
    inversion: list[Inversion]
    exposure: Exposure
    bound: Bound | None


class Audit(Findings):
    format: Literal[1] = 1
    time: str
    seconds: float
    verdict: Outcome
    summary: str
    checks: list[Check]
