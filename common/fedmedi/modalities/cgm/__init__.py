"""Continuous glucose monitoring. A record's value is a `Recording`, or None; items are steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks, objects, places_within
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.times import DAY, as_text
from fedmedi.errors import listing
from fedmedi.modalities.base import Feed, ItemisedModality, Preparation
from fedmedi.modalities.cgm.export import EVENTS
from fedmedi.modalities.cgm.reader import exports_by_patient, read_traces, write_trace
from fedmedi.modalities.cgm.trace import Trace
from fedmedi.modalities.cgm.windows import (
    STEPS,
    SUM_UNIT,
    Scaling,
    Windows,
    event_kinds,
    summarised,
)

if TYPE_CHECKING:
    from fedmedi.modalities.census import Census
    from fedmedi.modalities.dissection import Dissection, Subject
    from fedmedi.models.encoder import Encoder

RECENT_DAYS = 14
FULL_DAY_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class Recording:
    """A record's share of its patient's trace: after the record before, up to its own time."""

    trace: Trace
    since: float
    until: float

    @cached_property
    def steps(self) -> Array:
        return np.asarray(self._known[self.trace.clock[self._known] > self.since])

    @cached_property
    def views(self) -> Array:
        """The steps that stand for the record: recent ones with most of a day behind them."""
        times = self.trace.time[self._known]
        in_last_day = np.arange(len(times)) - np.searchsorted(times, times - DAY)
        recent = times >= times.max(initial=-(2**40)) - RECENT_DAYS * DAY
        enough = FULL_DAY_SHARE * min(STEPS, in_last_day[recent].max(initial=0))
        return np.asarray(self._known[recent & (in_last_day >= enough)])

    def recent(self) -> Trace | None:
        """The readings of the last days up to the record's time, without events."""
        if not len(self._known):
            return None
        trace, newest = self.trace, self._known[-1]
        own = slice(trace.time.searchsorted(trace.time[newest] - RECENT_DAYS * DAY), newest + 1)
        return Trace(trace.time[own], trace.clock[own], trace.glucose[own], {})

    @property
    def _known(self) -> Array:
        steps = self.trace.steps
        return np.asarray(steps[np.maximum.accumulate(self.trace.clock[steps]) <= self.until])


class Cgm(ItemisedModality):
    title = "Glucose profile"
    file = "cgm/"

    def records(self, folder: SiteFolder) -> pd.DataFrame:
        patients = exports_by_patient(folder.path) if folder.path and folder.allows("cgm") else {}
        return pd.DataFrame({"patient_id": list(patients)}, dtype="str")

    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        path = folder.path if folder.allows("cgm") else None
        traces = read_traces(path, folder.site, folder.report) if path else {}
        until = np.where(np.isnan(folder.moments), np.inf, folder.moments)
        patients, recordings = folder.ids["patient_id"], objects([None] * len(until))
        reached: dict[str, float] = {}
        worn = np.flatnonzero(patients.isin(traces))
        for row in worn[np.argsort(until[worn], kind="stable")]:
            patient = patients.iloc[row]
            recordings[row] = Recording(traces[patient], reached.get(patient, -np.inf), until[row])
            reached[patient] = until[row]
        late = sum(int((traces[patient].clock > end).sum()) for patient, end in reached.items())
        brief = [patient for patient, trace in traces.items() if not len(trace.steps)]
        folder.report.drop(
            f"CGM with under an hour of unbroken wear ({listing(brief)})", len(brief)
        )
        folder.report.drop("CGM: readings after index_time", late)
        return recordings

    def present(self, study: Study, task: str, values: Array) -> Array:
        return np.array([own is not None and len(own.views) > 0 for own in values], dtype=bool)

    def parts(self, study: Study, task: str, values: Array) -> set[str]:
        return {kind for trace in _traces(values) for kind in event_kinds(trace)}

    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        patients = zip(ids["patient_id"], values, strict=True)
        for patient, trace in {patient: own.trace for patient, own in patients if own}.items():
            write_trace(out, patient, trace)
        return {}

    def count_sizes(self, study: Study) -> dict[str, int]:
        return {"glucose": 3} | dict.fromkeys(EVENTS, 1)

    def count(self, study: Study, values: Array) -> Blocks:
        recordings = [own for own in values if own]
        now = np.concatenate([[], *(own.trace.glucose[own.steps] for own in recordings)])
        if not len(now):
            return {}
        moments = np.array([((now / SUM_UNIT) ** power).sum() for power in range(3)])
        return {"glucose": moments} | dict.fromkeys(self.parts(study, "", values), np.ones(1))

    def holders(self, study: Study, values: Array) -> Blocks:
        kinds = [{"glucose", *event_kinds(own.trace)} if own else set() for own in values]
        return {
            block: np.array([block in own for own in kinds], dtype=bool)
            for block in self.count_sizes(study)
        }

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        if "glucose" not in totals:
            return {}
        _, mean, square = totals["glucose"] / totals["glucose"][0]
        sd = max(1.0, SUM_UNIT * np.sqrt(max(0.0, square - mean**2)))
        events = [kind for kind in EVENTS if kind in totals]
        return Scaling(mean=SUM_UNIT * mean, sd=sd, events=events).model_dump()

    def census(self, study: Study) -> "Census":
        from fedmedi.modalities.cgm.census import CgmCensus

        return CgmCensus()

    def feed(self, preparation: Preparation, values: Array) -> Feed:
        traces = _traces(values)
        windows = Windows(traces, Scaling.model_validate(preparation.fitted))
        first = dict(zip(traces, windows.first, strict=True))
        none = np.empty(0, dtype=int)
        return Feed.of(
            lambda newest, _: windows.cut(newest),
            views=[first[own.trace] + own.views if own else none for own in values],
            items=[first[own.trace] + own.steps if own else none for own in values],
        )

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        from fedmedi.modalities.cgm.encoder import CgmEncoder

        return CgmEncoder(architecture.cgm)

    def summary(self, study: Study, task: str, inputs: Array) -> Array:
        return summarised(inputs)

    def dissect(self, subject: "Subject") -> "Dissection":
        from fedmedi.modalities.cgm.dissection import CgmDissection

        return CgmDissection(subject)

    def item_counts(self, values: Array) -> Array:
        return np.array([len(own.steps) if own else 0 for own in values], dtype=int)

    def usable_items(self, values: Array) -> Array:
        return np.ones(self.item_counts(values).sum(), dtype=bool)

    def current_items(self, values: Array) -> Array:
        counts = self.item_counts(values)
        return np.asarray(places_within(counts) == counts.repeat(counts) - 1)

    def item_columns(self, values: Array) -> dict[str, Array]:
        def at_steps(name: str) -> Array:
            return np.concatenate([[], *(getattr(r.trace, name)[r.steps] for r in values if r)])

        return {
            "timestamp": as_text(at_steps("clock")),
            "glucose_now": at_steps("glucose").round(3),
        }

    def has_labels(self, study: Study, task: str, folder: SiteFolder) -> bool:
        return len(self.records(folder)) > 0

    def case_labels(self, study: Study, task: str, folder: SiteFolder, values: Array) -> Array:
        """For a forecast, the change at each horizon and then the glucose now."""
        own = study.tasks[task]
        parts = [np.empty((0, len(own.minutes) + 1))]
        for recording in filter(None, values):
            trace, steps = recording.trace, recording.steps
            ahead = [trace.ahead(steps, minutes, recording.until) for minutes in own.minutes]
            now = trace.glucose[steps].astype(np.float64)
            parts.append(np.column_stack([*(later - now for later in ahead), now]))
        labels = np.concatenate(parts)
        labels[np.isnan(labels).any(axis=1)] = np.nan
        if own.kind == "forecast":
            return labels
        rate = labels[:, :1] / own.minutes[0]
        return np.asarray(1 + np.sign(rate) * (np.abs(rate) >= own.steady))


def _traces(values: Array) -> list[Trace]:
    return list(dict.fromkeys(own.trace for own in values if own))
