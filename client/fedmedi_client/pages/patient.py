"""All that a page shows about one patient."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from fedmedi.explanations.cases import Cases, Place
from fedmedi.explanations.explainer import Explainer, network_in_use
from fedmedi.explanations.outcomes import Outcome
from fedmedi.explanations.results import Counterfactual, Explanation, Timeline
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.cgm.trace import Trace
from fedmedi.modalities.clinical.variables import title_of
from fedmedi.web.pages import render
from fedmedi_client.pages import glucose, history, retina, stay, wording
from fedmedi_client.pages.wording import Verdict

MAIN_REASONS = 5
MAX_PHOTOGRAPHS = 8
RECENT_SECONDS = 3 * 3600
_EMPTIED = {"notes": "notes", "visits": "codes"}


@dataclass(frozen=True)
class Photograph:
    name: str
    item: int
    fault: str
    picture: str = ""
    overlay: str = ""
    attention: str = ""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    speaks_for: bool = False
    """Even a healthy retina has detail with positive credit, which would look like disease."""


@dataclass(frozen=True)
class PatientView:
    explainers: Mapping[str, Explainer]
    place: Place
    explanation: Explanation
    outcome: Outcome

    @classmethod
    def of(
        cls, explainers: Mapping[str, Explainer], task: str, place: Place, outcome: object = None
    ) -> "PatientView":
        explanation = explainers[task].explain(place, outcome)
        chosen = explainers[task].cases.outcomes.all
        named = next(own for own in chosen if own.words == explanation.outcome)
        return cls(explainers, place, explanation, named)

    def render(self, template: str, script: str = "", **values: object) -> str:
        with network_in_use():
            return render_page(template, script, self.cases, view=self, **values)

    @property
    def cases(self) -> Cases:
        return self.explainers[self.explanation.task].cases

    @cached_property
    def verdict(self) -> Verdict:
        return wording.verdict(self.cases, self.place, self.cases.scores(self.place), self.outcome)

    @property
    def recorded(self) -> str:
        return wording.recorded(self.cases, self.place)

    @cached_property
    def other_verdicts(self) -> dict[str, Verdict]:
        return {
            task: wording.verdict(cases, place, cases.scores(place))
            for task, cases, place in self._current
            if cases is not self.cases
        }

    @property
    def values(self) -> list[tuple[str, str]]:
        own = self.explainers[self.cases.task].values(self.place.record).items()
        return [(self.title(name), self.cases.variables[name].words(value)) for name, value in own]

    def title(self, name: str) -> str:
        """Of a feature or a modality."""
        return (self.cases.variables.get(name) or MODALITIES[name]).title

    def modality_title(self, name: str) -> str:
        return MODALITIES[name].title

    def effect(self, contribution: float) -> tuple[str, str]:
        return wording.effect(self.cases, self.explanation.unit, contribution)

    def in_words(self, score: float) -> str:
        if (share := self.outcome.probability(score)) is not None:
            return wording.percent(share)
        if self.cases.outcomes.task.kind == "forecast":
            return "+" * (score > 0) + wording.glucose_unit(self.cases).words(score)
        return f"{score:,.4g}"

    @property
    def start(self) -> str:
        """Whom the base of SHAP describes."""
        sizes = self.explanation.background
        emptied = " or ".join(word for name, word in _EMPTIED.items() if name in sizes)
        if not (others := [size for name, size in sizes.items() if name not in _EMPTIED]):
            return f"with no {emptied}"
        who = "other patients" if min(others) else "a made-up average patient"
        return f"for {who} with the same kinds of data" + f" but no {emptied}" * bool(emptied)

    def changes(self, counterfactual: Counterfactual) -> Iterator[tuple[str, str, str]]:
        for name, cell in counterfactual.changes.items():
            own = self.cases.variables[name]
            yield own.title, own.words(own.parse(cell)), self.explanation.parts[name].value

    def courses(self, explained: bool) -> list[stay.Course]:
        return stay.courses(self.cases, self.place.record, self.explanation, explained)

    @property
    def spans(self) -> list[stay.Span]:
        return stay.spans(self.cases, self.place.record, self.explanation)

    @property
    def timeline(self) -> Timeline | None:
        return next(iter(self.explanation.timelines.values()), None)

    def build_up(self, timeline: Timeline, anonymous: bool) -> history.BuildUp:
        return history.build_up(timeline, self.explanation.prediction, self.outcome, anonymous)

    @cached_property
    def trace(self) -> Trace | None:
        recordings = self.cases.cohort.inputs.get("cgm")
        recording = None if recordings is None else recordings[self.place.record]
        return recording.recent() if recording else None

    @property
    def recent_low(self) -> float | None:
        if not (trace := self.trace):
            return None
        lowest = float(trace.glucose[trace.time > trace.time[-1] - RECENT_SECONDS].min())
        return lowest if round(lowest) < glucose.TARGET[0] else None

    @property
    def profile(self) -> glucose.GlucoseChart | None:
        return glucose.profile(self.trace, wording.glucose_unit(self.cases)) if self.trace else None

    @property
    def hours(self) -> list[float]:
        """The SHAP value of each span of the day, if the explanation has such spans."""
        spans = self.explanation.shap.items()
        return [value for name, value in spans if name[:4] == "cgm " and name.endswith(":00")]

    @cached_property
    def outlook(self) -> tuple[glucose.GlucoseChart, list[tuple[int, str]]] | None:
        for _, cases, place in sorted(self._current, key=lambda own: own[1] is not self.cases):
            if (task := cases.outcomes.task).kind == "forecast":
                place = self.place if self.cases.asked_of == "cgm" else place
                unit, recording = (
                    wording.glucose_unit(cases),
                    cases.cohort.inputs["cgm"][place.record],
                )
                ahead = wording.forecast(cases, place, cases.scores(place))[1]
                reading = recording.steps[place.item]
                chart = glucose.outlook(recording.trace, reading, task.minutes, ahead, unit)
                return chart, sorted(zip(task.minutes, map(unit.words, ahead), strict=True))
        return None

    @cached_property
    def photographs(self) -> list[Photograph]:
        """Those that the explanation covers come first."""
        held = self.cases.cohort.inputs.get("fundus")
        photos = [] if held is None else list(enumerate(held[self.place.record]))
        photos.sort(key=lambda own: own[1].name not in self.explanation.pictures)
        return [self._photograph(item, photo) for item, photo in photos[:MAX_PHOTOGRAPHS]]

    def _photograph(self, item: int, photo: Any) -> Photograph:
        if not photo.is_gradable:
            return Photograph(photo.name, item, photo.fault)
        rgb, place = photo.for_display(retina.SIDE), Place(self.place.record, item)
        verdicts = {
            task: wording.verdict(cases, place, cases.scores(place))
            for task, cases, _ in self._current
            if cases.asked_of == "fundus"
        }
        marked = attended = ""
        if maps := self.explanation.pictures.get(photo.name):
            marked = retina.overlay(rgb, maps.integrated_gradients)
            attended = retina.overlay(rgb, maps.attention)
        found = self.explanation
        credit = sum(
            value for n, value in found.shap.items() if found.parts[n].modality == "fundus"
        )
        speaks_for = credit > 0 or (found.is_flagged and self.cases.asked_of == "fundus")
        return Photograph(
            photo.name, item, "", retina.data_uri(rgb), marked, attended, verdicts, speaks_for
        )

    @cached_property
    def _current(self) -> list[tuple[str, Cases, Place]]:
        return [
            (task, own.cases, place)
            for task, own in self.explainers.items()
            if (place := own.cases.current(self.place.record))
        ]


def render_page(template: str, script: str, cases: Cases, **values: object) -> str:
    description, task = cases.description, cases.task
    return render(
        __package__,
        template,
        script,
        cases=cases,
        simulated=description.study.simulated,
        uncalibrated=task in description.still_uncalibrated,
        glucose_unit=wording.glucose_unit(cases),
        model=f"{description.study.name}, {description.weights_sha256[:8]}",
        today=date.today(),
        title_of=title_of,
        percent=wording.percent,
        main_reasons=MAIN_REASONS,
        **values,
    )
