"""The series of the ICU datasets, under one set of names, units and possible ranges."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd

from fedmedi.importers import physionet2012
from fedmedi.importers.dataset import Number, features

VARIABLES = physionet2012.VARIABLES | {
    "anion_gap": Number("", 0, 60, "mmol/L"),
    "calcium": Number("", 2, 25, "mg/dL"),
    "chloride": Number("", 50, 175, "mmol/L"),
    "coma_eye_opening": Number("", 1, 4),
    "coma_motor_response": Number("", 1, 6),
    "coma_verbal_response": Number("", 1, 5),
    "diastolic": Number("", 5, 290, "mmHg"),
    "haemoglobin": Number("", 1, 25, "g/dL"),
    "height": Number("", 100, 250, "cm"),
    "inr": Number("", 0.3, 30),
    "magnesium": Number("", 0.1, 25, "mg/dL"),
    "mean_pressure": Number("", 5, 300, "mmHg"),
    "oxygen_saturation": Number("", 10, 100, "%"),
    "phosphate": Number("", 0.1, 30, "mg/dL"),
    "ptt": Number("", 10, 300, "s"),
    "slow_capillary_refill": Number("", 0, 1),
    "systolic": Number("", 10, 320, "mmHg"),
}
_LIMITS = pd.DataFrame([(own.low, own.high) for own in VARIABLES.values()], list(VARIABLES))
_LOWEST_FAHRENHEIT = 79


def labs_settings(hours: int, names: Iterable[str]) -> dict[str, Any]:
    return {"hours": hours, "variables": features({n: VARIABLES[n] for n in sorted(set(names))})}


def possible(rows: pd.DataFrame, left_out: Counter[str]) -> pd.DataFrame:
    """Of rows with `variable` and `value`. Staff chart three variables on either of two scales."""
    rows = rows[rows["value"].notna()]
    name, value = rows["variable"], rows["value"]
    value = value.mask((name == "temperature") & (value >= _LOWEST_FAHRENHEIT), (value - 32) / 1.8)
    value = value.mask((name == "fio2") & (value > 1), value / 100)
    value = value.mask((name == "oxygen_saturation") & (value <= 1), value * 100).round(3)
    low, high = _LIMITS.loc[name].to_numpy(float).T
    is_possible = value.between(low, high)
    left_out["impossible values"] += int((~is_possible).sum())
    return rows.assign(value=value)[is_possible]
