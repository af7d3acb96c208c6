"""Dates and times as devices and people write them. The whole column settles their order."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from fedmedi.arrays import Array
from fedmedi.config.site import SiteSettings
from fedmedi.errors import InputError

DAY = 86400
_EXCEL_EPOCH_DAYS = 25569

_STAMP = (
    r"(?i)^(?P<date>.*?\d)(?:(?:[ ,_]+(?:at )?|t)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)? ?(?:(?P<half>[ap])\.? ?m\.?)? ?"
    r"(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?$"
)
_UNMISTAKABLE = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%Y %b %d")
_ORDERS = {
    "day-first": ("%d %m %Y", "%d %m %y"),
    "month-first": ("%m %d %Y", "%m %d %y"),
    "year-first": ("%y %m %d",),
}


class UnsettledDates(InputError):
    """Only `site.toml` can say what the dates mean, so no reader may pass over this."""


@dataclass(frozen=True)
class Times:
    """Seconds since 1970, with NaN for a cell that is no time."""

    clock: Array
    """As the patient's own clock showed it."""
    absolute: Array | None = None
    """In UTC, where the cells say so."""


def read_times(
    cells: "pd.Series[str]", site: SiteSettings, place: str, is_recording: bool = False
) -> Times:
    """Each device has its own order, so for a recording `date_order` only breaks a tie."""
    text = pa.array(cells.astype("str").fillna("").array)
    with suppress(pa.ArrowInvalid):
        stamps = pa.compute.if_else(pa.compute.equal(text, ""), None, text).cast(pa.timestamp("s"))
        return Times(stamps.cast(pa.int64()).to_numpy(zero_copy_only=False).astype(float))
    spaced = pa.compute.replace_substring_regex(text, r"[\s\pZ]+", " ")
    fields = pa.compute.extract_regex(pa.compute.utf8_trim_whitespace(spaced), _STAMP)
    parts = pa.Table.from_struct_array(fields).to_pandas().fillna("")
    hour, minute, second = (_numbers(parts[name]) for name in ("hour", "minute", "second"))
    half = parts["half"].str.lower().to_numpy()
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
    seconds = np.where(hour < 24, 3600 * hour + 60 * minute + second, np.nan)

    if parts["date"].str.fullmatch(r"\d{5}([.,]\d+)?|\d{10}|\d{13}").mean() > 0.5:
        return _counted(pd.to_numeric(parts["date"].str.replace(",", "."), errors="coerce"), site)
    clock = _days(parts["date"], seconds, site, place, is_recording) * DAY + seconds
    if not (parts["zone"] != "").any():
        return Times(clock)
    codes, zones = pd.factorize(parts["zone"])
    offsets = np.array([_offset(zone) for zone in zones])[codes]
    return from_utc(clock - offsets, offsets, site)


def from_utc(absolute: Array, offsets: Array | float, site: SiteSettings) -> Times:
    if site.timezone:
        moments = pd.to_datetime(absolute, unit="s", utc=True, errors="coerce")
        local = moments.tz_convert(site.timezone).tz_localize(None)
        offsets = (local - moments.tz_localize(None)).total_seconds().to_numpy()
    return Times(absolute + offsets, absolute)


def unix_seconds(counted: Array) -> Array:
    """From seconds or milliseconds, which no date since 1973 confuses."""
    return np.asarray(np.floor(np.where(counted > 1e11, counted / 1000, counted)))


def as_text(seconds: Array) -> Array:
    """ISO 8601, and "" for NaN."""
    text = np.datetime_as_string(np.nan_to_num(seconds).astype(np.int64).astype("datetime64[s]"))
    return np.where(np.isnan(seconds), "", text)


def _numbers(digits: "pd.Series[str]") -> Array:
    return digits.mask(digits == "", "0").astype("float64[pyarrow]").to_numpy(float)


def _counted(numbers: "pd.Series[float]", site: SiteSettings) -> Times:
    """A spreadsheet's days, or Unix seconds or milliseconds."""
    values, typical = numbers.to_numpy(float), numbers.median()
    if typical < 1e5:
        return Times(np.rint((values - _EXCEL_EPOCH_DAYS) * DAY))
    return from_utc(unix_seconds(values), 0.0, site)


def _offset(zone: str) -> float:
    match = re.fullmatch(r"([+-])(\d\d):?(\d\d)?", zone)
    return int(match[1] + "60") * (60 * int(match[2]) + int(match[3] or 0)) if match else 0.0


def _days(
    dates: "pd.Series[str]", seconds: Array, site: SiteSettings, place: str, is_recording: bool
) -> Array:
    codes, found = pd.factorize(dates)
    distinct = found.tolist()
    words = [_plain(date) for date in distinct]
    usual = ["day-first", "month-first"] if is_recording or not site.date_order else []
    orders = list(dict.fromkeys(filter(None, [site.date_order, *usual])))
    readings = [_parse(words, (*_UNMISTAKABLE, *_ORDERS[order])) for order in orders]
    dated = ~np.isnan(
        _parse(words, (*_UNMISTAKABLE, *_ORDERS["day-first"], *_ORDERS["month-first"]))
    )
    whole = [days[codes] for days in readings if not np.isnan(days[dated]).any()]
    if not whole:
        wrong = distinct[(dated & np.isnan(readings[0])).argmax()]
        raise UnsettledDates(
            f"{place}: {wrong!r} is not {orders[0]}, unlike "
            + ("date_order in site.toml" if len(orders) == 1 else "other dates in the column")
            + ". Correct it, or export the file again without opening it in a spreadsheet."
        )
    if all(np.array_equal(whole[0], other, equal_nan=True) for other in whole[1:]):
        return whole[0]
    # A recording runs through midnight into the next day, not into the next month.
    passes = [_midnights_passed(days, seconds) for days in whole]
    if np.count_nonzero(passes) == 1:
        return whole[np.argmax(passes)]
    if site.date_order and not np.isnan(readings[0][dated]).any():
        return whole[0]
    raise UnsettledDates(
        f"{place}: {distinct[(dated & (readings[-2] != readings[-1])).argmax()]!r} could have the "
        'day or the month first, and no other date settles it. Set date_order = "day-first" or '
        '"month-first" in site.toml.'
    )


def _plain(date: str) -> str:
    """`Mon, 15th January 2024` becomes `15 jan 2024`."""
    date = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)", "", date.lower())
    return " ".join(w[:3] if w.isalpha() else w for w in re.findall(r"\d+|[a-z]+", date))


def _parse(words: list[str], formats: Iterable[str]) -> Array:
    days = np.full(len(words), np.nan)
    for position, date in enumerate(words):
        for layout in formats:
            with suppress(ValueError):
                days[position] = (datetime.strptime(date, layout) - datetime(1970, 1, 1)).days
                break
    return days


def _midnights_passed(days: Array, seconds: Array) -> int:
    moments = np.sort(days * DAY + seconds)
    return int(((np.diff(moments // DAY) == 1) & (np.diff(moments) <= 1800)).sum())
