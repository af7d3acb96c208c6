"""Units of the measurements that the product knows by name."""

import re
from dataclasses import dataclass

from fedmedi.arrays import Array
from fedmedi.data.spelling import column_key
from fedmedi.errors import InputError, listing


@dataclass(frozen=True)
class Unit:
    name: str
    factor: float = 1.0
    offset: float = 0.0
    """`value * factor + offset` is in the measurement's first unit."""


@dataclass(frozen=True)
class Measurement:
    units: tuple[Unit, ...]
    typical: tuple[float, float] | None = None
    """Where nearly all values lie, in the first unit. Values in another unit do not."""

    def unit(self, name: str | None) -> Unit | None:
        return next((unit for unit in self.units if same_unit(unit.name, name or "")), None)

    def is_typical(self, values: Array, unit: Unit) -> Array:
        low, high = self.typical or (float("-inf"), float("inf"))
        converted = values * unit.factor + unit.offset
        return (low <= converted) & (converted <= high)


MG_PER_MMOL_GLUCOSE = 18.016

_CHOLESTEROL = Measurement((Unit("mg/dL"), Unit("mmol/L", 38.67)), (15, 500))
_LENGTH = Measurement((Unit("cm"), Unit("m", 100), Unit("in", 2.54)))
_PRESSURE = Measurement((Unit("mmHg"), Unit("kPa", 7.50062)), (30, 250))
MEASUREMENTS = {
    "glucose": Measurement((Unit("mg/dL"), Unit("mmol/L", MG_PER_MMOL_GLUCOSE)), (35, 630)),
    # The IFCC-NGSP master equation.
    "hba1c": Measurement((Unit("%"), Unit("mmol/mol", 0.09148, 2.152)), (3.9, 19)),
    "creatinine": Measurement((Unit("mg/dL"), Unit("umol/L", 1 / 88.42)), (0.2, 17)),
    "cholesterol": _CHOLESTEROL,
    "hdl": _CHOLESTEROL,
    "ldl": _CHOLESTEROL,
    "triglycerides": Measurement((Unit("mg/dL"), Unit("mmol/L", 88.57)), (20, 1700)),
    "albumin": Measurement((Unit("g/dL"), Unit("g/L", 0.1)), (1, 7)),
    "systolic": _PRESSURE,
    "diastolic": _PRESSURE,
    "temperature": Measurement((Unit("C"), Unit("F", 1 / 1.8, -32 / 1.8)), (20, 46)),
    "weight": Measurement((Unit("kg"), Unit("lb", 0.45359237))),
    "height": _LENGTH,
    "waist": _LENGTH,
}


def same_unit(first: str, second: str) -> bool:
    return _unit_key(first) == _unit_key(second)


def _unit_key(unit: str) -> str:
    key = re.sub(r"[\[\]\N{DEGREE SIGN}]|deg(rees)?", "", column_key(unit).replace("\u03bc", "u"))
    key = re.sub(r"^(bpm|(1|beats|breaths)?/min)$", "/min", key)
    return {"cel": "c", "celsius": "c", "fahrenheit": "f"}.get(key, key)


def to_unit(name: str, values: Array, own_unit: str, study_unit: str | None) -> Array:
    measurement = MEASUREMENTS.get(name, Measurement(()))
    source, target = measurement.unit(own_unit), measurement.unit(study_unit)
    if not (source and target):
        raise InputError(
            f"site.toml: [units] gives {name} in {own_unit!r}, which cannot be converted to the "
            f"study's unit ({study_unit or 'not stated'}). Known units of {name}: "
            f"{listing(unit.name for unit in measurement.units) or 'none'}. "
            "Convert the column yourself, and remove the line."
        )
    return (values * source.factor + source.offset - target.offset) / target.factor
