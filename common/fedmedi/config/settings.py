"""TOML files checked against a schema, with mistakes reported in the user's terms."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fedmedi.errors import InputError, nearest
from fedmedi.files import read_text

MAX_SETTINGS_BYTES = 4 * 2**20


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


SettingsT = TypeVar("SettingsT", bound=Settings)


def read_settings(path: Path, schema: type[SettingsT]) -> SettingsT:
    try:
        content = tomllib.loads(read_text(path, MAX_SETTINGS_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not valid TOML: {error}. Correct that line.") from None
    if not content and any(field.is_required() for field in schema.model_fields.values()):
        raise InputError(f"{path}: is empty. `fedmedi init` drafts a study.")
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: {_describe(error, schema)}") from None


def _describe(error: ValidationError, schema: type[Settings]) -> str:
    # A mistyped key also shows up as a missing one, and the typo is the cause.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    place = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden":
            hint = nearest(str(problem["loc"][-1]), _keys(schema.model_json_schema()))
            return f"'{place}' is not a setting. Remove or correct it.{hint}"
        case "missing":
            return f"'{place}' is missing. Add it."
        case "tuple_type":
            return f"'{place}' must be a list. Put it in square brackets."
        case "too_short" if not problem["input"]:
            return f"'{place}' is empty. Fill it in."
        case "value_error":
            return (f"'{place}': " if place else "") + str(problem["ctx"]["error"])
        case _:
            return f"'{place}' is {problem['input']!r}. {problem['msg']}."


def _keys(schema: dict[str, Any]) -> set[str]:
    tables = [schema, *schema.get("$defs", {}).values()]
    return {key for table in tables for key in table.get("properties", {})}
