"""Where a clock was put back, so that the repeated hour keeps its true order."""

from dataclasses import dataclass

import numpy as np

from fedmedi.arrays import Array

SAME_READING_SECONDS = 60
_LEAST_STEP_BACK, _MOST_STEP_BACK = 600, 14 * 3600
_HALF_HOUR = 1800
_TWIN_SECONDS = 150


@dataclass(frozen=True)
class Setback:
    last: int
    """What the clock showed at the last reading before."""
    seconds: int


def put_in_order(clock: Array, glucose: Array, running: Array, is_absolute: bool) -> Array:
    """The positions of one file's readings, oldest first as far as the file tells."""
    if is_absolute:
        return np.argsort(running, kind="stable")
    steps = np.diff(clock)
    order = np.arange(len(clock))[:: -1 if (steps < 0).sum() > (steps > 0).sum() else 1]
    if (np.diff(clock[order]) < 0).sum() > 2 + 0.01 * len(clock):
        order = order[np.argsort(clock[order], kind="stable")]
    return np.asarray(order[_untangled(clock[order], glucose[order], running[order])])


def find_setbacks(clock: Array, glucose: Array) -> tuple[list[Setback], Array]:
    """In readings that are in order: the setbacks, and which readings repeat a time."""
    setbacks, again, steps = [], np.zeros(len(clock), dtype=bool), np.diff(clock)
    for before in np.flatnonzero(
        (steps <= -_LEAST_STEP_BACK) & (steps > -_MOST_STEP_BACK)
    ).tolist():
        first, last = clock[before + 1], clock[before]
        ahead = clock[before + 1 : before + 1000]
        later = (
            before + 1 + np.flatnonzero(np.minimum.accumulate((first <= ahead) & (ahead <= last)))
        )
        earlier = np.arange(max(0, before - 1000), before + 1)
        twins = earlier[np.abs(clock[later, None] - clock[earlier]).argmin(axis=1)]
        # Late rows that fill a gap have no twins, and a second copy of an export has equal ones.
        twinned = np.abs(clock[twins] - clock[later]) <= _TWIN_SECONDS
        if twinned.mean() > 0.5 and (glucose[twins] == glucose[later]).mean() < 0.8:
            setbacks.append(Setback(int(last), int((last - first) // _HALF_HOUR + 1) * _HALF_HOUR))
            again[later] = True
    return setbacks, again


def elapsed(clock: Array, again: Array | bool, setbacks: list[Setback]) -> Array:
    """Time that never runs backwards."""
    result = clock.copy()
    for own in setbacks:
        result += own.seconds * ((clock > own.last) | (again & (clock > own.last - own.seconds)))
    return result


def _untangled(clock: Array, glucose: Array, running: Array) -> Array:
    """An export that is sorted by the clock interleaves the two passes of a repeated hour."""
    order, steps = np.arange(len(clock)), np.diff(clock)
    if len(steps) < 4 or (period := np.median(steps)) < 4 * SAME_READING_SECONDS:
        return order
    pairs = np.flatnonzero((steps >= 0) & (steps < period / 4))
    for run in np.split(pairs, np.flatnonzero(np.diff(pairs) > 6) + 1):
        is_hour = len(run) > 2 and _HALF_HOUR <= clock[run[-1]] - clock[run[0]] <= 2 * _HALF_HOUR
        if is_hour and (glucose[run] == glucose[run + 1]).mean() < 0.8:
            second = np.where(running[run] > running[run + 1], run, run + 1)
            stretch = np.arange(run[0], run[-1] + 2)
            order[stretch] = stretch[np.argsort(np.isin(stretch, second), kind="stable")]
    return order
