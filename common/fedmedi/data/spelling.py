"""When two spellings mean the same column or the same value."""

import re
import unicodedata

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", ".", "-", "--"}
    | {"\N{EN DASH}", "\N{EM DASH}"}
)
NO = frozenset({"0", "no", "n", "false", "f", "negative"})
YES = frozenset({"1", "yes", "y", "true", "t", "positive"})


def column_key(name: str) -> str:
    """`Patient ID`, `patient_id` and `PatientId` share a key."""
    return re.sub(r"[\s_.\-]+", "", unicodedata.normalize("NFKC", name).casefold())


def value_key(value: object) -> str:
    """`Male ` and `male` share a key, as do `1`, `1.0` and `1,00`."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text)
