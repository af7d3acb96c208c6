"""ISO 8601 times as seconds. A date stands for its last second, so that nothing is seen early."""

import numpy as np
import pandas as pd

from fedmedi.arrays import Array
from fedmedi.data.times import DAY

YEAR = 365.25 * DAY
_MIDNIGHT = r"[T ]00:00(:00(\.0+)?)? ?(Z|[+-][\d:]+)?$"
_ZONED = r".{10}[T ].*(Z|[+-][\d:]+)"
# Systems write 1900-01-01 and 9999-12-31 for no date. Shifted dates reach into the 2200s.
_REAL_YEARS = (1901, 2998)


def last_moments(cells: "pd.Series[str]", offset: float = 0, months: bool = False) -> Array:
    """Times with a zone go onto the clock that is `offset` seconds ahead of UTC.

    Midnight counts as a date alone, as databases fill dates up with it. A year alone is unknown,
    and so is a month unless `months` is set.
    """
    places, distinct = pd.factorize(cells)
    text = (
        pd.Series(distinct, dtype="str")
        .str.replace(" UTC", "Z")
        .str.replace(_MIDNIGHT, "", regex=True)
    )
    stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    stamps = stamps.where(stamps.dt.year.between(*_REAL_YEARS)).dt.tz_localize(None).dt.as_unit("s")
    letters = text.str.len()
    ahead = np.select(
        [
            text.str.fullmatch(r"\d{4}-\d\d") & months,
            letters < len("YYYYMMDD"),
            letters <= len("YYYY-MM-DD"),
            text.str.fullmatch(_ZONED),
        ],
        [stamps.dt.days_in_month * DAY - 1, np.nan, DAY - 1, offset],
    )
    seconds = np.where(stamps.isna(), np.nan, stamps.to_numpy().astype(np.int64))
    return np.asarray((seconds + ahead)[places])


def first_moments(moments: "Array | pd.Series[float]") -> Array:
    """The earliest that `last_moments` may have meant."""
    return np.where((moments + 1) % DAY == 0, moments + 1 - DAY, moments)


def births(years: "pd.Series[str]", months: "pd.Series[str]", days: "pd.Series[str]") -> Array:
    """The middle of the year or month stands in for what is not told."""
    parts = pd.DataFrame({"year": years, "month": months, "day": days})
    numbers = parts.apply(pd.to_numeric, errors="coerce").astype(float)
    year, month, day = numbers.where(numbers > 0).to_numpy().T
    within = np.where(np.isnan(month), YEAR / 2, (month - 1) * YEAR / 12)
    within += np.where(np.isnan(month), 0, np.nan_to_num(day - 1, nan=15) * DAY)
    return np.asarray((year - 1970) * YEAR + within)
