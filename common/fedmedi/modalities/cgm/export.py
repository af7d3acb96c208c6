"""What one device export holds, whatever its format."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.data.times import Times

STEP = 900
LOW, HIGH = 40.0, 400.0
"""What `Low` and `High` stand for: the ends of most sensors' range, in mg/dL."""
POSSIBLE = (15.0, 1000.0)

EVENTS = {
    "carbs": 50.0,
    "meal": 1.0,
    "insulin": 5.0,
    "basal": 1.0,
    "steps": 500.0,
    "exercise": 30.0,
    "sleep": 1.0,
}
"""With an ordinary amount of each: grams, a flag, units, units, a count, minutes, a flag."""


@dataclass
class Export:
    times: Times
    glucose: Array
    """In mg/dL and in the file's order, with NaN where a row is no reading."""
    events: list[pd.DataFrame] = field(default_factory=list)
    order: Array | None = None
    """The sensor's own running time, where it is known."""
    notes: Counter[str] = field(default_factory=Counter)
    """What was converted."""
    left_out: Counter[str] = field(default_factory=Counter)

    def add(self, kind: str, clock: Array, amounts: Array | float) -> None:
        amounts = np.broadcast_to(np.asarray(amounts, dtype=float), clock.shape)
        kept = (amounts > 0) & (amounts < 1e6) & ~np.isnan(clock)
        self.left_out["impossible amounts"] += int(((amounts < 0) | (amounts >= 1e6)).sum())
        if kept.any():
            own = {"clock": clock[kept], "kind": kind, "amount": amounts[kept]}
            self.events.append(pd.DataFrame(own))

    def add_rates(self, kind: str, clock: Array, hourly: Array) -> None:
        """Each rate holds until the next. What it delivered is booked after every 15 minutes."""
        known = ~np.isnan(clock + hourly)
        if known.any():
            order = np.argsort(clock[known], kind="stable")
            starts, rates = clock[known][order], hourly[known][order]
            # Only while the sensor is worn, so that one stray date costs nothing.
            ticks = np.unique(self.times.clock[~np.isnan(self.times.clock)] // STEP + 1) * STEP
            so_far = np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(starts))])

            def delivered(until: Array) -> Array:
                last = (np.searchsorted(starts, until, side="right") - 1).clip(min=0)
                return np.asarray(so_far[last] + rates[last] * (until - starts[last]).clip(min=0))

            self.add(kind, ticks, ((delivered(ticks) - delivered(ticks - STEP)) / 3600).round(3))


def all_events(exports: Iterable[Export]) -> pd.DataFrame:
    """An event that two exports or two rows repeat counts once."""
    frames = [frame for export in exports for frame in export.events]
    if not frames:
        return pd.DataFrame({"clock": np.empty(0), "kind": "", "amount": 0.0})
    events = pd.concat(frames, ignore_index=True)
    return events[~events.assign(clock=events["clock"] // 60).duplicated()]
