"""What a code says about a patient: the facts of the drug screen, and adverse drug events."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from fedmedi.config.records import ADVERSE_DRUG_EVENTS
from fedmedi.data.codes import canonical, matches, pattern


@dataclass(frozen=True)
class Disease:
    icd10: str
    icd9: str
    """Both are patterns, as in a task's `events`."""
    snomed: str
    words: str
    """SNOMED CT has no hierarchy in its digits, so narrower concepts are known by their names."""

    @cached_property
    def patterns(self) -> list[str]:
        icd9 = [f"ICD9:{own}" for own in self.icd9.split()]
        return [pattern(own) for own in (*self.icd10.split(), *icd9)]


DISEASES = {
    "has_diabetes": Disease(
        "E0[89] E1[0-4] O24[0-3]",
        "249 250",
        "73211009 46635009 44054006",
        r"(?<!gestational )diabetes mellitus|type [12] diabetes|(?<![\w-])diabetic \w+pathy",
    ),
    "type_1": Disease("E10 O240", "250?[13]", "46635009", r"type (1|i) diabetes|mellitus type 1"),
    "type_2": Disease("E11 O241", "250?[02]", "44054006", r"type (2|ii) diabetes|mellitus type 2"),
    "other_type": Disease("E0[89] E13", "249", "427089005", "secondary diabetes"),
    "hypertension": Disease(
        "I1[0-5]", "40[1-5]", "38341003 59621000", "essential hypertension|hypertensive (heart|ren)"
    ),
    "coronary_disease": Disease(
        "I2[0-5]",
        "41[0-4]",
        "53741008 414545008 22298006",
        "coronary (arterio|athero)sclerosis|myocardial infarction|ischemic heart disease",
    ),
    "heart_failure": Disease(
        "I50 I110 I13[02]", "428 402?1 404?[13]", "84114007 88805009 42343007", "heart failure"
    ),
    "liver_disease": Disease(
        "K7[0-7] B18",
        "57[0-2]",
        "235856003 19943007",
        "cirrhosis|hepatic failure|chronic hepatitis",
    ),
    "ketoacidosis": Disease(
        "E0[89]1 E1[0-4]1", "2491 2501", "420422005", "diabetic ketoacidosis|ketoacidosis.*diabetes"
    ),
    "pancreatitis": Disease("K85 K86[01]", "577[01]", "75694006", "pancreatitis"),
    # ICD does not tell the medullary kind from others, so any thyroid cancer counts.
    "thyroid_cancer": Disease(
        "C73 Z85850 E312[23]",
        "193 V1087 2580[23]",
        "255032005",
        "medullary.*thyroid|multiple endocrine neoplasia,? type 2",
    ),
    "bladder_cancer": Disease(
        "C67 Z8551", "188 V1051", "399326009", r"(malignant|carcinoma).* of (urinary )?bladder"
    ),
    "bowel_disease": Disease(
        "K5[01] K56",
        "55[56] 560",
        "24526004 34000006 64766004",
        "crohn|ulcerative colitis|inflammatory bowel|(intestinal|bowel) obstruction",
    ),
    "gastroparesis": Disease("K3184", "5363", "235675006", "gastroparesis"),
    "lung_disease": Disease(
        "J4[3-6]",
        "49[236] 4912",
        "195967001 13645005 87433001 185086009",
        "asthma|chronic obstructive (lung|pulmonary|bronchitis)|pulmonary emphysema",
    ),
    "pregnant": Disease(
        "O09 O[1-4] Z3[34] Z3A Z321 Z3201",
        "V2[23] 64",
        "77386006 72892002 47200007 11687002",
        "gestational diabetes|(in|during|complicating) pregnancy|trimester pregnancy",
    ),
}
_NOT_THE_PATIENTS = re.compile(
    r"\b(family|fh|no|not(?! other)|risk|suspected|screening|excluded|maternal|mother|education)\b"
)

ADVERSE_EVENTS = [*ADVERSE_DRUG_EVENTS, "SNOMED:62014003"]
"""With "adverse reaction caused by drug", for exports that have no ICD codes."""
_EVENTS = [pattern(own) for own in ADVERSE_EVENTS]


@lru_cache(maxsize=2**16)
def valid_code(system: str, text: str) -> str:
    """As `visits.csv` spells it, or "" for what its reader would refuse."""
    try:
        return canonical(f"{system}:{text}")
    except ValueError:
        return ""


@lru_cache(maxsize=2**16)
def diseases_of(code: str, snomed: str, name: str) -> tuple[bool, ...]:
    """In the order of `DISEASES`."""
    name = "" if _NOT_THE_PATIENTS.search(name.lower()) else name.lower()
    return tuple(
        matches(code, own.patterns)
        or snomed in own.snomed.split()
        or bool(re.search(own.words, name))
        for own in DISEASES.values()
    )


@lru_cache(maxsize=2**16)
def is_adverse_event(code: str) -> bool:
    return matches(code, _EVENTS)
