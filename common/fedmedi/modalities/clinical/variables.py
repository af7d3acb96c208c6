"""A model's features as one hospital knows them: its names, its units, and what is usual."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import JsonValue

from fedmedi.arrays import Array
from fedmedi.config.feature import Feature
from fedmedi.config.site import SiteSettings
from fedmedi.config.study import Study
from fedmedi.data.histogram import Grid
from fedmedi.data.spelling import MISSING, value_key
from fedmedi.errors import InputError, listing
from fedmedi.modalities.clinical.scaling import SCALES, Scale
from fedmedi.modalities.clinical.units import same_unit, to_unit

NOT_RECORDED = "not recorded"
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_TITLES = {
    "dr_grade": "Retinopathy grade",
    "diabetes_years": "Diabetes duration",
    "hba1c": "HbA1c",
    "egfr": "eGFR",
    "systolic": "Systolic pressure",
    "diastolic": "Diastolic pressure",
    "family_diabetes": "Diabetes in the family",
    **{name: name.upper() for name in ("bmi", "hdl", "ldl", "alt", "ast", "ggt")},
}


def title_of(name: str) -> str:
    words = name.replace("_", " ")
    return _TITLES.get(name, words[:1].upper() + words[1:])


@dataclass(frozen=True)
class Variable:
    """Values are as in a cohort (the study's unit, a category's position) unless called local."""

    name: str
    position: int
    feature: Feature
    scale: Scale | None
    """None if too few sites had the feature, so that the model does without it."""
    site: SiteSettings

    @property
    def title(self) -> str:
        return self.feature.title or self.site.columns.get(self.name) or title_of(self.name)

    @property
    def unit(self) -> str:
        return self.site.units.get(self.name) or self.feature.unit or ""

    @cached_property
    def usual(self) -> Array:
        """The 2.5th, 50th and 97.5th percentile of the training patients."""
        return np.array(self.scale.percentiles if self.scale and self.scale.knots else [np.nan] * 3)

    @cached_property
    def decimals(self) -> int:
        """As many as tell about a hundredth of the usual range, in the local unit."""
        low, _, high = self.to_local(self.usual)
        return max(0, math.ceil(math.log10(25 / (high - low)))) if high > low else 2

    def to_local(self, values: Array) -> Array:
        return self._convert(values, self.feature.unit or "", self.unit)

    def from_local(self, values: Array) -> Array:
        return self._convert(values, self.unit, self.feature.unit or "")

    def cell(self, value: float) -> str | float | None:
        """As the hospital would write it in its table."""
        if np.isnan(value):
            return None
        if self.feature.values:
            return self.feature.values[int(value)]
        return float(f"{self.to_local(np.array(value)):.10g}")

    def parse(self, cell: object) -> float:
        """The opposite of `cell`."""
        key, values = value_key(cell), [value_key(value) for value in self.feature.values]
        if key in values:
            return values.index(key)
        if key in MISSING:
            return np.nan
        if values:
            raise InputError(
                f"{self.title}: {cell!r} is not one of {listing(self.feature.values)}."
            )
        try:
            value = float(
                self.from_local(
                    np.array(float(key if _THOUSANDS.fullmatch(key) else key.replace(",", ".")))
                )
            )
        except ValueError:
            value = np.nan
        if not np.isfinite(value):
            raise InputError(f"{self.title}: {cell!r} is no number. Write it as 6.5.")
        low, high = self.feature.range or (-np.inf, np.inf)
        if low >= 0:
            low = max(low, float(self.from_local(np.zeros(()))))
        if not low <= value <= high:
            raise InputError(f"{self.title}: give a value from {self.span(low, high)}.")
        return value

    def words(self, value: float) -> str:
        cell = self.cell(value)
        if isinstance(cell, float):
            return f"{round(cell, self.decimals + 1):,.10g} {self.unit}".strip()
        return cell or NOT_RECORDED

    def rounded(self, value: float) -> str:
        return f"{round(float(self.to_local(np.array(value))), self.decimals):,.10g}"

    def span(self, low: float, high: float) -> str:
        return f"{self.rounded(low)} to {self.rounded(high)} {self.unit}".strip()

    def caution(self, value: float) -> str | None:
        """Why the model cannot be trusted with this value, if it cannot."""
        own = f"{self.title} of {self.words(value)}"
        if np.isnan(value):
            return None
        if self.scale is None:
            return f"{self.title} is not used, as too few hospitals recorded it."
        if self.feature.values:
            return None if value in self.scale.seen else f"{own} was never seen in training."
        low, high = self.scale.knots[0], self.scale.knots[-1]
        first, place, last = Grid(self.feature.range).bins(np.array([low, value, high]))
        if first <= place <= last:
            return None
        return f"{own} is outside the training range of {self.span(low, high)}."

    def _convert(self, values: Array, source: str, target: str) -> Array:
        return values if same_unit(source, target) else to_unit(self.name, values, source, target)


def variables(
    study: Study, fitted: JsonValue, site: SiteSettings, task: str
) -> dict[str, Variable]:
    """Those that the task sees."""
    scales, seen = SCALES.validate_python(fitted), set(study.visible_features(task))
    return {
        name: Variable(name, position, study.features[name], scales.get(name), site)
        for position, name in enumerate(sorted(study.features))
        if name in seen
    }
