"""What raters are asked, and in which order."""

import random
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from fedmedi.errors import InputError

SCALES = {
    "trust": "I trust this prediction.",
    "interpretability": "I understand how the model reached it.",
    "relevance": "What is shown is clinically relevant.",
    "usefulness": "What is shown explains the prediction usefully.",
    "utility": "This would help me in practice.",
}
CONDITIONS = ("alone", "explained")
METHODS = ("shap", "integrated_gradients", "attention")
GENERAL = 0
"""Stands for the case in the step that asks about variables in general."""
CONSENT = """\
You are invited to rate the predictions of a research model, first alone and then with their \
explanations. Your ratings do not affect any patient's care.

We store your answers under a random code. We store no name, address or time. The cases are real \
records without their ids, and are confidential.

Taking part is voluntary. You may stop at any time, and delete your answers with your code."""


class Variable(BaseModel):
    title: str
    value: str = ""
    attributions: dict[str, float]

    def by(self, method: str) -> float:
        """A method for visits says nothing of other variables, which keep their SHAP value."""
        return self.attributions.get(method, self.attributions["shap"])


class RatedCase(BaseModel):
    """Frozen when the study starts, so that every rater sees the same, whatever changes later."""

    patient_id: str
    record_id: str | None
    item: str | None
    pages: dict[str, str]
    """By condition."""
    variables: dict[str, Variable]


class Plan(BaseModel):
    model: str
    task: str
    ethics: str
    consent: str
    seed: int
    cases: int


class Step(BaseModel, frozen=True):
    condition: Literal["general", "alone", "explained"]
    case: int


class Answer(BaseModel):
    step: Step
    scales: dict[str, Annotated[int, Field(ge=1, le=5)]] = {}
    variables: dict[str, Annotated[int, Field(ge=-5, le=5)]] = {}

    def check(self, variables: set[str]) -> None:
        condition = self.step.condition
        if self.scales.keys() != (set() if condition == "general" else SCALES.keys()):
            raise InputError("Answer each of the five statements.")
        if not self.variables.keys() <= (set() if condition == "explained" else variables):
            raise InputError("This step does not ask about that variable. Reload the page.")
        if condition != "explained" and not (self.variables and all(self.variables.values())):
            raise InputError("Score at least one variable, from -5 to 5 without 0.")


def steps(plan: Plan, rater: str) -> list[Step]:
    """All cases alone come first, since an explanation cannot be unseen. Orders are by rater."""
    order, numbers = random.Random(f"{plan.seed} {rater}"), range(1, plan.cases + 1)
    return [
        Step(condition="general", case=GENERAL),
        *(Step(condition="alone", case=n) for n in order.sample(numbers, plan.cases)),
        *(Step(condition="explained", case=n) for n in order.sample(numbers, plan.cases)),
    ]


def methods(cases: list[RatedCase]) -> list[str]:
    held = (m for case in cases for own in case.variables.values() for m in own.attributions)
    return list(dict.fromkeys([*METHODS, *held]))


def general_variables(cases: list[RatedCase]) -> dict[str, Variable]:
    """Each with its mean absolute attributions over the cases that have it."""
    held: dict[str, list[Variable]] = {}
    used = methods(cases)
    for case in cases:
        for name, own in case.variables.items():
            held.setdefault(name, []).append(own)
    return {
        name: Variable(
            title=own[0].title,
            attributions={m: sum(abs(v.by(m)) for v in own) / len(own) for m in used},
        )
        for name, own in sorted(held.items())
    }
