"""Concept ids that are known without a vocabulary, which many exports leave out."""

INPATIENT = ("9201", "262", "8717", "32037")
"""Inpatient visit; emergency room and inpatient visit; inpatient hospital; intensive care."""
STILL_PATIENT = "32220"
PATIENT_DIED = "4216643"
SEXES = {"8507": "male", "8532": "female"}
BELOW = ("4171756", "4171754")
"""The operators < and <=."""
SMOKING_STATUS = "43054909"
ALLERGY_TO_ITS_VALUE = ("439224", "43530807", "4240582")
"""Allergy to drug; allergic disposition; intolerance to drug."""
SNOMED_CODES = {
    **{"201820": "73211009", "201254": "46635009", "201826": "44054006"},
    **{"320128": "59621000", "317576": "53741008", "4329847": "22298006", "316139": "84114007"},
}
"""Diabetes and its two types; hypertension, coronary disease, heart attack and heart failure."""

_MEASURES = {
    "bmi": "3038553 4245997",
    "weight": "3025315",
    "height": "3036277",
    "systolic": "3004249",
    "diastolic": "3012888",
    "pulse": "3027018",
    "hba1c": "3004410",
    "glucose": "3004501 3000483",
    "creatinine": "3016723 3051825",
    "egfr": "3030354",
    "urea_nitrogen": "3013682 3004295",
    "urine_albumin_creatinine": "3001802",
    "albumin": "3024561",
    "alt": "3006923",
    "ast": "3013721",
    "potassium": "3023103 3005456",
    "cholesterol": "3027114",
    "hdl": "3007070",
    "ldl": "3009966",
    "triglycerides": "3022192",
    "respiratory_rate": "3024171",
    "temperature": "3020891",
    "oxygen_saturation": "3016502",
    "sodium": "3019550 3000285",
    "bicarbonate": "3015632 3014094",
    "bilirubin": "3024128",
    "haematocrit": "3023314 3009542",
    "white_cells": "3000905",
    "platelets": "3024929",
}
VARIABLES = {concept: name for name, own in _MEASURES.items() for concept in own.split()}

UNITS = {
    **{"8554": "%", "9579": "mmol/mol", "8840": "mg/dL", "8753": "mmol/L", "8749": "umol/L"},
    **{"8713": "g/dL", "8636": "g/L", "8723": "mg/g", "44777612": "mg/mmol", "9557": "meq/L"},
    **{"8645": "U/L", "8923": "IU/L", "8848": "10*3/uL", "9444": "10*9/L", "8541": "/min"},
    **{"8876": "mm[Hg]", "9529": "kg", "8739": "lb", "8582": "cm", "9546": "m", "9330": "in"},
    **{"9531": "kg/m2", "586323": "Cel", "9289": "[degF]", "720870": "mL/min/1.73m2"},
}
