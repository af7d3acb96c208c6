"""One thing that a study learns."""

from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedmedi.config.settings import Settings
from fedmedi.data.codes import pattern
from fedmedi.data.spelling import value_key

Input = Literal["clinical", "cgm", "fundus", "medications", "labs", "notes", "visits"]
WINDOWED = frozenset({"labs", "notes"})

TRENDS = ("falling", "steady", "rising")
_IMPLIED: dict[str, dict[str, Any]] = {
    "forecast": {"inputs": ["cgm"], "minutes": [30, 60]},
    "trend": {"inputs": ["cgm"], "minutes": [30], "values": TRENDS},
}


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    keys = [value_key(value) for value in values]
    if "" in keys or len(set(keys)) < len(keys):
        raise ValueError("the values must not be empty, and must differ in more than letter case.")
    return values


Value = Annotated[str, BeforeValidator(lambda v: str(v).lower() if isinstance(v, bool) else v)]
Values = Annotated[tuple[Value, ...], Field(max_length=5000), AfterValidator(_distinct)]
Hours = Annotated[int, Field(ge=1, le=720)]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(pattern)], ...], Field(max_length=5000)]


class Task(Settings):
    kind: Literal[
        "binary", "multiclass", "ordinal", "multilabel", "regression", "forecast", "trend", "drugs"
    ] = "binary"
    label: str = ""
    values: Values = ()
    inputs: Annotated[tuple[Input, ...], Field(min_length=1)] = ("clinical",)
    per: Literal["patient", "image"] | None = None
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    minutes: Annotated[tuple[Annotated[int, Field(ge=5, le=240)], ...], Field(max_length=16)] = ()
    steady: float = Field(1.0, gt=0)
    """In mg/dL a minute."""
    negatives: int = Field(0, exclude_if=not_)
    """From `[drugs]`."""
    hours: Hours | None = Field(None, exclude_if=not_)
    """The window of labs and notes, where it is not the study's."""
    events: Patterns = Field((), exclude_if=not_)
    """The label is whether the last visit has such a code."""

    @property
    def asked_of(self) -> str | None:
        """The modality whose every item gets a prediction. None stands for each record."""
        if self.kind in _IMPLIED:
            return "cgm"
        by_default = self.per is None and set(self.inputs) == {"fundus"}
        return "fundus" if self.per == "image" or by_default else None

    @property
    def labelled_by(self) -> str | None:
        """The modality that holds the labels. None stands for a column of `patients.csv`."""
        if self.events:
            return "visits"
        return "medications" if self.kind == "drugs" else self.asked_of

    @model_validator(mode="before")
    @classmethod
    def _apply_kind(cls, content: Any) -> Any:
        match content:
            case {"kind": str(kind)} if kind in _IMPLIED:
                return _IMPLIED[kind] | content
            case {"events": [_, *_]}:
                return {"inputs": ["visits"]} | content
        return content

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "drugs":
            return self
        if "medications" in self.inputs or self.negatives:
            raise ValueError("only [drugs] reads medications and has negatives. Remove that.")
        if self.asked_of and self.asked_of not in self.inputs:
            raise ValueError(f'this task needs "{self.asked_of}" among its inputs. Add it.')
        if self.hours and not WINDOWED.intersection(self.inputs):
            raise ValueError("only a task that reads labs or notes has hours. Remove them.")
        if self.events:
            return self._reads_its_last_visit()
        if self.kind in _IMPLIED:
            return self._looks_ahead()
        if not self.label:
            raise ValueError('it has no label. Add label = "...", with the name of a column.')
        if self.minutes:
            raise ValueError("only a forecast or a trend has minutes. Remove them.")
        if self.kind == "binary" and len(self.values) not in (0, 2):
            raise ValueError("a binary task takes values = [negative, positive], or none.")
        if self.kind == "regression" and self.values:
            raise ValueError("a regression task has no values. Remove them.")
        if self.kind not in ("binary", "regression") and not 2 <= len(self.values) <= 100:
            raise ValueError(f"a {self.kind} task needs 2 to 100 values, as in values = [0, 1, 2].")
        return self

    def _reads_its_last_visit(self) -> Self:
        if self.kind != "binary" or self.label or self.values or self.minutes or self.asked_of:
            raise ValueError(
                "events make a binary label for each patient. Remove kind, label, values and per."
            )
        if "visits" not in self.inputs:
            raise ValueError('a task with events needs "visits" among its inputs. Add it.')
        return self

    def _looks_ahead(self) -> Self:
        if self.label or self.per or self.values != _IMPLIED[self.kind].get("values", ()):
            raise ValueError(
                f"a {self.kind} learns from the readings themselves. Remove label, values and per."
            )
        if not self.minutes or len(set(self.minutes)) < len(self.minutes):
            raise ValueError("minutes must list different horizons, as in minutes = [30, 60].")
        if self.kind == "trend" and len(self.minutes) > 1:
            raise ValueError("a trend has one horizon, as in minutes = [30].")
        return self
