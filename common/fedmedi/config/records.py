"""`[labs]`, `[notes]` and `[visits]`: a hospital's records over time."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fedmedi.config.feature import Feature
from fedmedi.config.settings import Settings
from fedmedi.config.task import Hours, Values
from fedmedi.data.codes import canonical
from fedmedi.data.spelling import column_key

WINDOW_HOURS = 48
MAX_CODES = 10_000
# In T36 to T50 a 5 means an adverse effect of a drug that was rightly taken. It is the sixth
# character, or the fifth where the sixth is the filler X.
ADVERSE_EFFECTS = ("T3[6-9]??5", "T4???5", "T50??5", "T3[6-9]?5X", "T4??5X", "ICD9:E9[34]")
ADVERSE_DRUG_EVENTS = (*ADVERSE_EFFECTS, "T88.6", "T88.7", "Y4", "Y5", "ICD9:995.2")
"""For a first draft: also those of an unnamed drug, and the WHO's external causes."""


def _code(text: str) -> str:
    try:
        return canonical(text)
    except ValueError as problem:
        raise ValueError(f"{text!r} {problem}") from None


Code = Annotated[str, AfterValidator(_code)]


class Labs(Settings):
    variables: Annotated[dict[str, Feature], Field(min_length=1, max_length=300)]
    hours: Hours = WINDOW_HOURS
    gate: Literal["patient", "step", "unit"] = "unit"
    branches: Literal["both", "imputation", "attention"] = "both"

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        owners: dict[str, str] = {}
        for name, own in self.variables.items():
            for key in {column_key(name), column_key(own.column or name)}:
                if owners.setdefault(key, name) != name:
                    raise ValueError(f"{name!r} reads the same rows as {owners[key]!r}. Remove it.")
        return self


class Notes(Settings):
    encoder: str = Field("sentence-transformers/all-MiniLM-L6-v2", min_length=1)
    width: int = Field(384, ge=1, le=8192)
    tokens: int = Field(256, ge=8, le=8192)
    """In one chunk."""
    tuning_rounds: int = Field(0, ge=0)
    tuning_rate: float = Field(2e-5, gt=0, le=1)
    time_attention: bool = True
    fusion: Literal["interleaved", "concatenation"] = "interleaved"


class Visits(Settings):
    encoder: Literal["retain", "gru"] = "retain"
    codes: Annotated[tuple[Code, ...], Field(max_length=MAX_CODES)] = ()
    """Without them, the sites agree on a vocabulary through the secure sum."""
    size: int = Field(1000, ge=1, le=MAX_CODES)
    min_patients: int = Field(5, ge=3)
    truncate: int = Field(3, ge=3, le=7)
    keywords: Values = ()
    min_visits: int = Field(3, ge=2, le=600)
    max_visits: int = Field(60, ge=1, le=600)
    titles: dict[Code, str] = {}
