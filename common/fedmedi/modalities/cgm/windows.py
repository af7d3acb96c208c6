"""A day of history as the encoder's input, cut from the readings when a batch asks for it."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from fedmedi.arrays import Array
from fedmedi.data.times import DAY
from fedmedi.modalities.cgm.export import EVENTS, STEP
from fedmedi.modalities.cgm.trace import MAX_GAP, Trace

STEPS = 96
SUM_UNIT = 100.0
SIGNALS = ("glucose", "change", "known", "sine", "cosine")
CHANNELS = (*SIGNALS, *EVENTS)

_AGO = STEP * np.arange(STEPS, -1, -1)
_CHANGE_SCALE = 10.0
_THOUSANDTHS = 1000


class Scaling(BaseModel):
    mean: float
    sd: float
    events: list[str]
    """Those that enough sites record. The others read as zero."""


class Windows:
    """All traces lie on one axis of whole seconds, more than a day apart."""

    def __init__(self, traces: Sequence[Trace], scaling: Scaling) -> None:
        self._scaling = scaling
        spans = np.array([trace.time[-1] - trace.time[0] + 4 * DAY for trace in traces], np.int64)
        shifts = np.cumsum(spans) - spans - [trace.time[0] for trace in traces]
        self.first = np.cumsum([0, *(len(trace.time) for trace in traces)])[:-1] + 1
        """Where each trace's readings start. A reading far in the past comes before them all."""
        placed = list(zip(traces, shifts, strict=True))
        self._time = np.concatenate([[-4 * DAY], *(trace.time + shift for trace, shift in placed)])
        self._glucose = np.concatenate([[0], *(t.glucose for t in traces)], dtype=np.float32)
        self._hour = np.concatenate([[0], *(t.clock % DAY for t in traces)], dtype=np.int32)
        self._events = {kind: _running_total(kind, placed) for kind in scaling.events}

    def cut(self, newest: Array) -> Array:
        """[windows, STEPS, CHANNELS] that end at these readings. Nothing later is touched."""
        moments = self._time[newest, None] - _AGO
        glucose, known = self._glucose_at(moments)
        angle = ((self._hour[newest, None] - _AGO[1:]) * (2 * np.pi / DAY)).astype(np.float32)
        windows = np.zeros((len(CHANNELS), len(newest), STEPS), dtype=np.float32)
        windows[0] = (known * (glucose - self._scaling.mean) / self._scaling.sd)[:, 1:]
        windows[1] = (known[:, 1:] & known[:, :-1]) * np.diff(glucose) / _CHANGE_SCALE
        windows[2], windows[3], windows[4] = known[:, 1:], np.sin(angle), np.cos(angle)
        for kind, (times, total) in self._events.items():
            amounts = np.diff(total[np.searchsorted(times, moments, side="right")])
            ordinary = amounts.astype(np.float32) / (_THOUSANDTHS * EVENTS[kind])
            is_flag = kind in ("meal", "sleep")
            windows[CHANNELS.index(kind)] = ordinary > 0 if is_flag else np.log2(1 + ordinary)
        return np.ascontiguousarray(windows.transpose(1, 2, 0))

    def _glucose_at(self, moments: Array) -> tuple[Array, Array]:
        after = np.searchsorted(self._time, moments)
        late = self._time[after] - moments
        gap = self._time[after] - self._time[after - 1]
        share = (late / gap).astype(np.float32)
        glucose = self._glucose[after] * (1 - share) + self._glucose[after - 1] * share
        return glucose, (late == 0) | (gap <= MAX_GAP)


def summarised(windows: Array) -> Array:
    """The last hours step by step, the day by the hour, its spread, the time and recent events."""
    glucose, change, known = windows[..., 0], windows[..., 1], windows[..., 2]
    day = np.ma.masked_where(known == 0, glucose)
    spread = [
        day.mean(1),
        day.std(1),
        day.min(1),
        day.max(1),
        np.abs(change).mean(1),
        known.mean(1),
    ]
    events = [windows[:, -steps:, len(SIGNALS) :].sum(axis=1) for steps in (1, 2, 4, 8, 16)]
    hourly = glucose.reshape(len(windows), -1, 4).mean(axis=2)
    recent = [glucose[:, -16:], change[:, -8:], windows[:, -1, 3 : len(SIGNALS)]]
    return np.column_stack([*recent, hourly, *map(np.ma.getdata, spread), *events])


def event_kinds(trace: Trace) -> set[str]:
    """Carbohydrates also mark a meal."""
    return {*trace.events, *(["meal"] if "carbs" in trace.events else [])}


def _running_total(kind: str, placed: list[tuple[Trace, int]]) -> tuple[Array, Array]:
    """In whole numbers, so that a window does not depend on the patients before it."""
    times, amounts = [np.empty(0, np.int64)], [np.empty(0)]
    for trace, shift in placed:
        for source in {kind, "carbs" if kind == "meal" else kind} & trace.events.keys():
            when, amount = trace.events[source]
            worn = (when > trace.time[0] - DAY) & (when <= trace.time[-1])
            times.append(when[worn] + shift)
            amounts.append(amount[worn])
    order = np.argsort(np.concatenate(times), kind="stable")
    whole = np.rint(np.concatenate(amounts)[order] * _THOUSANDTHS).astype(np.int64)
    return np.concatenate(times)[order], np.concatenate([[0], np.cumsum(whole)])
