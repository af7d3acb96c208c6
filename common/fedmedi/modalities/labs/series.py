"""One stay's measurements."""

from dataclasses import dataclass

import numpy as np

from fedmedi.arrays import Array
from fedmedi.config.feature import Feature
from fedmedi.config.records import Labs
from fedmedi.config.study import Study


@dataclass(frozen=True, slots=True)
class Series:
    """In order of time. A variable is its position among the study's, sorted by name."""

    hours: Array
    variables: Array
    values: Array

    @classmethod
    def joined(cls, stays: Array, window: float = np.inf) -> tuple["Series", Array]:
        """End to end, up to the window's end, with each measurement's stay."""
        held = [own or NOTHING for own in (None, *stays)]
        hours = np.concatenate([own.hours for own in held])
        variables = np.concatenate([own.variables for own in held])
        values = np.concatenate([own.values for own in held])
        owners = np.arange(-1, len(stays)).repeat([len(own.hours) for own in held])
        kept = hours <= window
        return cls(hours[kept], variables[kept], values[kept]), owners[kept]


NOTHING = Series(np.empty(0), np.empty(0, np.int16), np.empty(0))


def settings(study: Study) -> Labs:
    assert study.labs, "a study whose task reads labs has [labs]"
    return study.labs


def as_numbers(study: Study) -> dict[str, Feature]:
    """Sorted by name. A category is a scale, in the order of its values."""
    return {
        name: Feature(range=(-0.5, len(own.values) - 0.5)) if own.values else own
        for name, own in sorted(settings(study).variables.items())
    }


def latest(study: Study, stays: Array) -> Array:
    """[stays, variables]: each one's last value, or NaN."""
    series, owners = Series.joined(stays)
    table = np.full((len(stays), len(settings(study).variables)), np.nan)
    table[owners, series.variables] = series.values
    return table
