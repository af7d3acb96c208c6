"""One patient's exports, merged into readings in their true order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.data.report import GlucoseSummary
from fedmedi.data.times import as_text
from fedmedi.modalities.cgm.clock import (
    SAME_READING_SECONDS,
    Setback,
    elapsed,
    find_setbacks,
    put_in_order,
)
from fedmedi.modalities.cgm.export import EVENTS, POSSIBLE, STEP, Export, all_events

MAX_GAP = 3 * STEP + 120
"""A longer gap between readings is masked, and a shorter one interpolated."""
MIN_HISTORY = 4 * STEP - 120
_LABEL_SLACK = 150
# Median differences between overlapping exports.
_OTHER_SENSOR, _OTHER_PERSON = 0.03, 0.2
_TELLING_SECONDS = 6 * 3600


class Contradiction(Exception):
    """One patient's exports cannot all be of that patient, on one clock."""


@dataclass(frozen=True, eq=False)
class Trace:
    """Times are whole seconds. `time` only runs forwards, and `clock` is what the patient saw."""

    time: Array
    clock: Array
    glucose: Array
    events: dict[str, tuple[Array, Array]]
    """By kind: times in order, and amounts."""

    @cached_property
    def steps(self) -> Array:
        """The readings from which a forecast is made: one in 15 minutes, after an hour of wear.

        Whether a reading is one never depends on a later reading.
        """
        gaps = np.diff(self.time, prepend=self.time[0] - 2 * MAX_GAP)
        reach = np.maximum.accumulate(self.time + np.minimum(gaps // 2, _LABEL_SLACK))
        following, chosen = np.searchsorted(reach, self.time + STEP).tolist(), [0]
        while following[chosen[-1]] < len(following):
            chosen.append(following[chosen[-1]])
        worn = self.time - np.maximum.accumulate(np.where(gaps > MAX_GAP, self.time, self.time[0]))
        return np.array(chosen)[worn[chosen] >= MIN_HISTORY]

    def ahead(self, steps: Array, minutes: int, until: float) -> Array:
        """The glucose that followed, or NaN where no reading before `until` is near enough."""
        wanted = self.time[steps] + 60 * minutes
        after = np.searchsorted(self.time, wanted).clip(max=len(self.time) - 1)
        late, early = self.time[after] - wanted, wanted - self.time[after - 1]
        between = (late >= 0) & (late + early <= STEP + _LABEL_SLACK)
        nearest = np.where(np.abs(late) <= early, after, after - 1)
        values = np.where(
            between, np.interp(wanted, self.time, self.glucose), self.glucose[nearest]
        )
        near = between | (np.abs(self.time[nearest] - wanted) <= _LABEL_SLACK)
        return np.where(near & (self.clock[steps] + 60 * minutes <= until), values, np.nan)

    def summary(self) -> GlucoseSummary:
        glucose = self.glucose.astype(np.float64)
        mean, rounded = glucose.mean(), glucose.round()
        first, last = as_text(self.clock[[0, -1]]).tolist()
        return GlucoseSummary(
            readings=len(glucose),
            first=first,
            last=last,
            days=np.diff(self.time)[np.diff(self.time) <= MAX_GAP].sum() / 86400,
            mean=mean,
            gmi=3.31 + 0.02392 * mean,
            sd=glucose.std(ddof=min(1, len(glucose) - 1)),
            cv=100 * glucose.std(ddof=min(1, len(glucose) - 1)) / mean,
            below_54=100 * (rounded < 54).mean(),
            below_70=100 * (rounded < 70).mean(),
            time_in_range=100 * ((rounded >= 70) & (rounded <= 180)).mean(),
            above_180=100 * (rounded > 180).mean(),
            above_250=100 * (rounded > 250).mean(),
        )

    def table(self) -> pd.DataFrame:
        """The plain table that reads back as this trace."""
        frames = [pd.DataFrame({"time": self.time, "glucose": self.glucose})]
        frames += [pd.DataFrame({"time": t, kind: own}) for kind, (t, own) in self.events.items()]
        rows = pd.concat(frames).sort_values("time", kind="stable")
        time = rows.pop("time").to_numpy()
        before = (np.searchsorted(self.time, time, side="right") - 1).clip(min=0)
        rows.insert(0, "timestamp", as_text(time - (self.time - self.clock)[before]))
        return rows


def merge(exports: Sequence[Export], left_out: Counter[str]) -> Trace | None:
    """None if no export has a reading. Where two overlap, the first counts."""
    files = [_readings(export, left_out) for export in exports]
    setbacks: list[Setback] = []
    for setback in (own for *_, found in files for own in found):
        if all(abs(setback.last - known.last) > setback.seconds for known in setbacks):
            setbacks.append(setback)
    time, clock, glucose = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)
    # A file that saw the clock change knows more than one that began just after.
    for own_clock, own_glucose, again, _ in sorted(files, key=lambda file: -len(file[3])):
        own_time, first = np.unique(elapsed(own_clock, again, setbacks), return_index=True)
        window = SAME_READING_SECONDS - 1
        new = np.searchsorted(time, own_time - window) == time.searchsorted(
            own_time + window, "right"
        )
        left_out["repeated readings"] += len(own_clock) - int(new.sum())
        second = _of_another_sensor(own_time, own_glucose[first], time, glucose)
        left_out["readings of a second sensor worn at the same time"] += int((new & second).sum())
        new &= ~second
        places = np.searchsorted(time, own_time[new])
        time = np.insert(time, places, own_time[new])
        clock = np.insert(clock, places, own_clock[first[new]])
        glucose = np.insert(glucose, places, own_glucose[first[new]])
    if not len(time):
        return None
    events = all_events(exports)
    # In a repeated hour an event counts as the later one, so that it is never seen too early.
    events = events.assign(time=elapsed(events["clock"].to_numpy(np.int64), True, setbacks))
    by_kind = {
        kind: (own["time"].to_numpy(), own["amount"].to_numpy())
        for kind in EVENTS
        if len(own := events[events["kind"] == kind].sort_values("time", kind="stable"))
    }
    return Trace(time, clock, glucose, by_kind)


def _of_another_sensor(time: Array, glucose: Array, known_time: Array, known: Array) -> Array:
    """Which readings lie among known ones that they do not match. Mixed in, they would zigzag."""
    if len(known_time) < 2:
        return np.zeros(len(time), dtype=bool)
    gaps = np.diff(known_time, prepend=-(2**40), append=2**40)
    covered = gaps[np.searchsorted(known_time, time)] <= STEP + _LABEL_SLACK
    if not covered.any():
        return np.asarray(covered)
    expected = np.interp(time[covered], known_time, known)
    apart = np.median(np.abs(glucose[covered] - expected) / expected)
    if apart > _OTHER_PERSON and np.ptp(time[covered]) >= _TELLING_SECONDS:
        raise Contradiction(f"its exports differ by {apart:.0%} where they overlap")
    return np.asarray(covered & (apart > _OTHER_SENSOR))


def _readings(export: Export, left_out: Counter[str]) -> tuple[Array, Array, Array, list[Setback]]:
    times, glucose = export.times, export.glucose
    impossible = (glucose < POSSIBLE[0]) | (glucose > POSSIBLE[1])
    left_out.update(export.left_out)
    left_out["readings outside {:g} to {:g} mg/dL".format(*POSSIBLE)] += int(impossible.sum())
    kept = ~np.isnan(glucose) & (np.abs(times.clock) < 2**33) & ~impossible
    running = next(own for own in (times.absolute, export.order, times.clock) if own is not None)
    clock, glucose = times.clock[kept].astype(np.int64), glucose[kept]
    order = put_in_order(clock, glucose, running[kept], times.absolute is not None)
    setbacks, again = find_setbacks(clock[order], glucose[order])
    return clock[order], glucose[order], again, setbacks
