"""MIMIC's item ids for each variable.

`BENCHMARK` is the choice of Harutyunyan et al., Scientific Data 6:96, 2019
(YerevaNN/mimic3-benchmarks, MIT licence).
"""

from collections.abc import Mapping


def _by_item(items: Mapping[str, str]) -> dict[str, str]:
    return {item: variable for variable, own in items.items() for item in own.split()}


BENCHMARK = _by_item(
    {
        "coma_eye_opening": "184 220739",
        "coma_motor_response": "454 223901",
        "coma_verbal_response": "723 223900",
        "diastolic": "8368 8440 8441 8502 8503 8504 8506 8507 8555 220051 220180 224643 225310",
        "fio2": "189 727 3420 3422 223835",
        "glasgow_coma_scale": "198",
        "glucose": "807 811 1529 3745 50809 50931 51478 220621 225664 226537",
        "heart_rate": "211 220045",
        "height": "1394 226707 226730",
        "mean_pressure": "52 224 456 3312 3314 3316 3320 3322 6702 220052 220181 224322 225312",
        "oxygen_saturation": "646 834 8498 50817 220227 220277",
        "ph": "780 860 1126 1673 3839 4202 4753 50820 50831 51094 51491 220274 223830",
        "respiratory_rate": "614 615 618 651 3603 220210 224422 224689 224690",
        "slow_capillary_refill": "115 3348 8377",
        "systolic": "51 442 455 3313 3315 3317 3321 3323 6701 220050 220179 224167 225309 227243",
        "temperature": "676 677 678 679 3654 3655 223761 223762",
        "weight": "763 3580 3581 3582 3693 224639 226512 226531",
    }
)
BLOOD_TESTS = _by_item(
    {
        "albumin": "50862",
        "alkaline_phosphatase": "50863",
        "alt": "50861",
        "anion_gap": "50868",
        "ast": "50878",
        "bicarbonate": "50882",
        "bilirubin": "50885",
        "calcium": "50893",
        "chloride": "50902",
        "creatinine": "50912",
        "glucose": "50809 50931",
        "haematocrit": "51221",
        "haemoglobin": "51222",
        "inr": "51237",
        "lactate": "50813",
        "magnesium": "50960",
        "paco2": "50818",
        "pao2": "50821",
        "ph": "50820",
        "phosphate": "50970",
        "platelets": "51265",
        "potassium": "50822 50971",
        "ptt": "51275",
        "sodium": "50983",
        "troponin_t": "51003",
        "urea_nitrogen": "51006",
        "white_cells": "51301",
    }
)
_FIRST_METAVISION_ITEM = 220_000
_COPIES_OF_BLOOD_TESTS = {"220274", "220621", "223830", "226537"}
BEDSIDE = {
    item: variable
    for item, variable in BENCHMARK.items()
    if int(item) >= _FIRST_METAVISION_ITEM and item not in _COPIES_OF_BLOOD_TESTS
} | _by_item({"slow_capillary_refill": "223951 224308"})
"""MIMIC-IV's chart items."""

_INCH, _POUND = 2.54, 0.45359237
FACTORS = {"1394": _INCH, "226707": _INCH, "3581": _POUND, "226531": _POUND, "3582": _POUND / 16}


def _scale(*steps: str) -> dict[str, int]:
    return {word: points for points, own in enumerate(steps, 1) for word in own.split("|")}


WORDS = {
    "coma_eye_opening": _scale("none", "to pain", "to speech", "spontaneously"),
    "coma_motor_response": _scale(
        "no response",
        "abnormal extension",
        "abnormal flexion",
        "flex-withdraws",
        "localizes pain",
        "obeys commands",
    ),
    "coma_verbal_response": _scale(
        "no response|no response-ett",
        "incomprehensible sounds",
        "inappropriate words",
        "confused",
        "oriented",
    ),
    "slow_capillary_refill": dict.fromkeys(["brisk", "normal <3 secs", "normal <3 seconds"], 0)
    | dict.fromkeys(["delayed", "abnormal >3 secs", "abnormal >3 seconds"], 1),
}
