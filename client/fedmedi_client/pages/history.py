"""The picture of a risk that builds up visit by visit."""

import itertools
from dataclasses import dataclass

import numpy as np

from fedmedi.explanations.outcomes import Outcome
from fedmedi.explanations.results import Timeline
from fedmedi.web.charts import Axis

MAIN_CODES = 5
_MOST_LABELS = 8
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 748, 34, 200


@dataclass(frozen=True)
class Step:
    x: float
    before: float
    after: float
    """In pixels."""
    when: str
    is_labelled: bool
    marks: list[int]
    """The numbers of the main codes that count most in this visit."""


@dataclass(frozen=True)
class MainCode:
    title: str
    contribution: float
    when: list[str]


@dataclass(frozen=True)
class BuildUp:
    start: float
    """The score before any code that is present."""
    y: Axis
    width: float
    steps: list[Step]
    codes: list[MainCode]
    others: float
    """The contribution of the codes that are not named."""


def visit_names(months: list[str], anonymous: bool) -> list[str]:
    """A date can tell who a patient is."""
    before = np.datetime64(months[-1]) - np.array(months, dtype="datetime64[M]")
    return (
        [f"{own} mo before" if own else "latest" for own in before.astype(int)]
        if anonymous
        else months
    )


def build_up(timeline: Timeline, prediction: float, outcome: Outcome, anonymous: bool) -> BuildUp:
    visits = [own.contributions for own in timeline.visits]
    names = visit_names([own.month for own in timeline.visits], anonymous)
    totals = {code: sum(own.get(code, 0) for own in visits) for code in timeline.titles}
    present = [code for code in totals if any(code in own for own in visits)]
    main = sorted(present, key=lambda code: -abs(totals[code]))[:MAIN_CODES]
    start = prediction - sum(totals.values())
    scores = itertools.accumulate((sum(own.values()) for own in visits), initial=start)
    levels = [own if (share := outcome.probability(own)) is None else 100 * share for own in scores]
    y, width = Axis.over([0, *levels], _BOTTOM, _TOP), (_RIGHT - _LEFT) / len(visits)
    peaks = [int(np.argmax([abs(own.get(code, 0)) for own in visits])) for code in main]
    every = -(-len(visits) // _MOST_LABELS)
    steps = [
        Step(
            round(_LEFT + width * place, 1),
            y.at(levels[place]),
            y.at(levels[place + 1]),
            name,
            (len(visits) - 1 - place) % every == 0,
            [number for number, peak in enumerate(peaks, 1) if peak == place],
        )
        for place, name in enumerate(names)
    ]
    codes = [
        MainCode(
            timeline.titles[code],
            totals[code],
            [name for name, own in zip(names, visits, strict=True) if code in own],
        )
        for code in main
    ]
    others = sum(totals.values()) - sum(own.contribution for own in codes)
    return BuildUp(start, y, round(width, 1), steps, codes, others)
