"""Codes of diagnoses and drugs in one spelling: `E119`, `ATC:A10BA02`, `ICD9:25000`, `SNOMED:…`."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from fedmedi.data.spelling import column_key, value_key

KEYWORD = "keyword"
MAX_CODE_BYTES = 32

_SYSTEMS = {"icd10": "", "icd10cm": "", "icd10gm": "", "icd9cm": "ICD9", "snomedct": "SNOMED"}
# ICD-10 has no code of this shape. It has shorter ones like ATC's, such as `F32A`.
_PLAINLY_ATC = r"[A-V]\d\d(?!XX)[A-Z]{2}(\d\d)?"
_SHAPES = {
    "": rf"(?!{_PLAINLY_ATC}$)[A-Z]\d[0-9A-Z]{{1,5}}",
    "ATC": r"[A-Z]\d\d([A-Z]{1,2}|[A-Z]{2}\d\d)?",
    "ICD9": r"(\d{3}|V\d\d|E\d{3})\d{0,2}",
}


def canonical(text: str, system: str = "") -> str:
    """Raises ValueError, with words that continue from the text."""
    own, code = _parted(text, system)
    if own in _SHAPES and not re.fullmatch(_SHAPES[own], code):
        if own or system or ":" in text:
            raise ValueError(f"is no {own or 'ICD-10'} code. Correct it.")
        raise ValueError(
            "is no ICD-10 or ATC code. Correct it, or name its system, as in ICD9:250.00."
        )
    joined = _joined(own, code)
    if own != KEYWORD and not (code and len(joined.encode()) <= MAX_CODE_BYTES):
        raise ValueError(
            f"is no code of 1 to {MAX_CODE_BYTES} letters with its system. Correct it."
        )
    return joined


def pattern(text: str) -> str:
    """The start of a code, in which `?` is any one letter and `[6-9]` one of several."""
    own, code = _parted(text, "")
    if "-" in re.sub(r"\[.*?]", "", code) and own in _SHAPES:
        raise ValueError(f"{text!r} is a range. List starts of codes, as in T3[6-9], T4 and T50.")
    if not code or (not own and not re.match(r"[A-Z][0-9?\[]|[A-Z]$", code)):
        raise ValueError(f"{text!r} is no start of a code. Write it as T88.7 or ICD9:E93.")
    return _joined(own, code)


def matches(code: str, patterns: Iterable[str]) -> bool:
    system = code.rpartition(":")[0]
    return any(
        own.rpartition(":")[0] == system and fnmatchcase(code, own + "*") for own in patterns
    )


def truncated(code: str, length: int) -> str:
    """Only ICD and ATC have their hierarchy in their letters."""
    system, _, own = code.rpartition(":")
    if system not in _SHAPES:
        return code
    return _joined(system, own[: length + (system == "ICD9" and own.startswith("E"))])


def keyword_code(word: str) -> str:
    return _joined(KEYWORD, value_key(word))


def _parted(text: str, system: str) -> tuple[str, str]:
    named, colon, code = text.partition(":")
    named, code = (named, code) if colon else (system, text)
    if (key := column_key(named)) == KEYWORD:
        return KEYWORD, value_key(code)
    own, code = _SYSTEMS.get(key, key.upper()), "".join(code.upper().split())
    if own == "ICD9" and re.fullmatch(r"\d\d?[.,]\d+", code):
        code = "00"[: 3 - len(re.split("[.,]", code)[0])] + code
    if own in _SHAPES:
        # Daggers, asterisks and a closing dash annotate an ICD code and are no part of it.
        code = re.sub(r"[.,†]|[*+!-]+$", "", code)
    return ("ATC" if not key and re.fullmatch(_PLAINLY_ATC, code) else own), code


def _joined(system: str, code: str) -> str:
    return f"{system}:{code}" if system else code
