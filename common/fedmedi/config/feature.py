"""One column of the table of patients, or one variable of the labs."""

import itertools
from operator import not_
from typing import Literal, Self

from pydantic import Field, model_validator

from fedmedi.config.settings import Settings
from fedmedi.config.task import Values
from fedmedi.errors import nearest


class Feature(Settings):
    kind: Literal["number", "category"] = "number"
    column: str | None = None
    unit: str | None = None
    range: tuple[float, float] | None = None
    values: Values = ()
    fixed: bool = False
    # Left out while unset, so that a study keeps its digest when a release adds a setting.
    title: str | None = Field(None, exclude_if=not_)
    direction: Literal["down", "up", "any"] | None = Field(None, exclude_if=not_)
    moves: dict[str, Values] = Field({}, exclude_if=not_)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "category" and not self.values:
            raise ValueError('a category needs its values, as in values = ["no", "yes"].')
        if self.kind == "category" and (self.range or self.unit):
            raise ValueError("a category has no range or unit. Remove them.")
        if self.kind == "number" and self.values:
            raise ValueError('only a category has values. Add kind = "category".')
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("the range must be [lowest, highest].")
        if self.fixed + bool(self.direction) + bool(self.moves) > 1:
            raise ValueError("fixed, direction and moves exclude each other. Keep one.")
        for value in itertools.chain(self.moves, *self.moves.values()):
            if value not in self.values:
                raise ValueError(
                    f"moves names {value!r}, which is not one of its values. Correct it."
                    f"{nearest(value, self.values)}"
                )
        return self
