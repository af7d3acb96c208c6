"""A stay's labs and notes, as far as the task's window goes."""

from dataclasses import dataclass

import numpy as np

from fedmedi.explanations.cases import Cases
from fedmedi.explanations.results import Explanation
from fedmedi.modalities.labs.series import Series, as_numbers
from fedmedi.modalities.notes.dissection import span_names
from fedmedi.modalities.notes.reader import Chart

_WIDTH, _HEIGHT, _MARGIN = 200, 44, 4
_MOST_POINTS = 200


@dataclass(frozen=True)
class Course:
    title: str
    value: str
    points: list[tuple[float, float]]
    lowest: float
    highest: float


@dataclass(frozen=True)
class Span:
    title: str
    contribution: float
    notes: list[tuple[float, str]]


def courses(cases: Cases, record: int, found: Explanation, explained: bool) -> list[Course]:
    """The strongest first. Without the explanation, their order must not give it away."""
    if "labs" not in found.background:
        return []
    study, drawn = cases.cohort.study, {}
    window = study.window(cases.task)
    series = Series.joined(cases.cohort.inputs["labs"][[record]], window)[0]
    for place, name in enumerate(as_numbers(study)):
        hours, values = (own[series.variables == place] for own in (series.hours, series.values))
        if len(values):
            across = np.interp(hours, [0, window], [_MARGIN, _WIDTH - _MARGIN])
            heights = (
                (values - values.min()) / np.ptp(values) if np.ptp(values) else 0 * values + 0.5
            )
            down = np.interp(heights, [0, 1], [_HEIGHT - _MARGIN, _MARGIN])
            points = list(zip(across.round(1), down.round(1), strict=True))
            part = found.parts[key := f"labs {name}"]
            shown = points[::-1][:: -(-len(points) // _MOST_POINTS)][::-1]
            drawn[key] = Course(part.title, part.value, shown, values.min(), values.max())
    return [drawn[key] for key in sorted(drawn, key=lambda key: -abs(found.shap[key]) * explained)]


def spans(cases: Cases, record: int, found: Explanation) -> list[Span]:
    if "notes" not in found.background:
        return []
    window = cases.cohort.study.window(cases.task)
    chart = Chart.joined(cases.cohort.inputs["notes"][[record]], window)[0]
    by_name: dict[str, Span] = {}
    for name, hour, text in zip(
        span_names(chart.hours, window), chart.hours, chart.texts, strict=True
    ):
        by_name.setdefault(name, Span(found.parts[name].title, found.shap[name], []))
        by_name[name].notes.append((hour, text))
    return list(by_name.values())
