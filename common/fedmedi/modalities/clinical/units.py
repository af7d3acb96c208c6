"""Units of the measurements that the product knows by name."""

from dataclasses import dataclass

from fedmedi.arrays import Array
from fedmedi.data.spelling import column_key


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
    """Where any cohort's median lies, in the first unit. No other unit's median does."""

    def unit(self, name: str | None) -> Unit | None:
        return next((unit for unit in self.units if same_unit(unit.name, name or "")), None)

    def is_typical(self, median: float, unit: Unit) -> bool:
        low, high = self.typical or (float("-inf"), float("inf"))
        return low <= median * unit.factor + unit.offset <= high


_CHOLESTEROL = Measurement((Unit("mg/dL"), Unit("mmol/L", 38.67)), (15, 500))
_LENGTH = Measurement((Unit("cm"), Unit("m", 100), Unit("in", 2.54)))
_PRESSURE = Measurement((Unit("mmHg"), Unit("kPa", 7.50062)), (30, 250))
MEASUREMENTS = {
    "glucose": Measurement((Unit("mg/dL"), Unit("mmol/L", 18.016)), (35, 630)),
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
    "weight": Measurement((Unit("kg"), Unit("lb", 0.45359237))),
    "height": _LENGTH,
    "waist": _LENGTH,
}


def same_unit(first: str, second: str) -> bool:
    return column_key(first).replace("\u03bc", "u") == column_key(second).replace("\u03bc", "u")


def convert(values: Array, source: Unit, target: Unit) -> Array:
    return (values * source.factor + source.offset - target.offset) / target.factor
