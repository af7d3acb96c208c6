"""The XML files of OhioT1DM."""

from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
from defusedxml import ElementTree

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.data.times import DAY, Times
from fedmedi.errors import InputError
from fedmedi.files import read_bytes
from fedmedi.modalities.cgm.export import STEP, Export

# Our kind of event: the stream, and the attributes with its time and amount.
_POINT_EVENTS = {
    "carbs": ("meal", "ts", "carbs"),
    "insulin": ("bolus", "ts_begin", "dose"),
    "steps": ("basis_steps", "ts", "value"),
    "exercise": ("exercise", "ts", "duration"),
}
_SLEEP = (("sleep", "ts_begin", "ts_end"), ("basis_sleep", "tbegin", "tend"))


class _Streams:
    def __init__(self, path: Path) -> None:
        try:
            self._root = ElementTree.fromstring(read_bytes(path))
        except (ParseError, ValueError) as error:
            raise InputError(f"{path}: is not valid XML ({error}). Export it again.") from None
        if self._root.find("glucose_level") is None:
            raise InputError(f"{path}: has no <glucose_level>, as OhioT1DM files do. Remove it.")

    def numbers(self, stream: str, attribute: str) -> Array:
        return pd.to_numeric(self._text(stream, attribute), errors="coerce").to_numpy(float)

    def times(self, stream: str, attribute: str) -> Array:
        text = self._text(stream, attribute)
        moments = pd.to_datetime(text, format="%d-%m-%Y %H:%M:%S", errors="coerce")
        return (moments - pd.Timestamp(0)).dt.total_seconds().to_numpy()

    def _text(self, stream: str, attribute: str) -> "pd.Series[str]":
        events = self._root.iterfind(f"{stream}/event")
        return pd.Series([event.get(attribute, "").strip() for event in events], dtype="str")


def read_ohio(path: Path, site: SiteSettings) -> Export:
    streams = _Streams(path)
    clock = streams.times("glucose_level", "ts")
    export = Export(Times(clock), streams.numbers("glucose_level", "value"))
    export.left_out["readings with no readable time"] = int(np.isnan(clock).sum())
    for kind, (stream, time, amount) in _POINT_EVENTS.items():
        export.add(kind, streams.times(stream, time), streams.numbers(stream, amount))
    for stream, *ends in _SLEEP:
        # Begin and end can be swapped.
        for begin, end in np.sort([streams.times(stream, name) for name in ends], axis=0).T:
            if end - begin < DAY:
                export.add("sleep", np.arange(begin, end, STEP), 1.0)
    export.add_rates("basal", *_basal_rates(streams))
    return export


def _basal_rates(streams: _Streams) -> tuple[Array, Array]:
    """A temporary rate overrides the scheduled one."""
    scheduled = pd.Series(streams.numbers("basal", "value"), streams.times("basal", "ts"))
    begins, ends = (streams.times("temp_basal", name) for name in ("ts_begin", "ts_end"))
    changes = np.unique(np.concatenate([scheduled.index, begins, ends]))
    rates = scheduled.groupby(level=0).last().reindex(changes).ffill().to_numpy(copy=True)
    for begin, end, rate in zip(begins, ends, streams.numbers("temp_basal", "value"), strict=True):
        rates[(begin <= changes) & (changes < end)] = rate
    return changes, rates
