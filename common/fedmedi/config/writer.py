"""A study as TOML that is pleasant to edit: one line for each feature."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any


def study_text(study: Mapping[str, Any], notes: Iterable[str] = ()) -> str:
    """`study` has plain settings, `features`, `tasks` and any other tables. Notes are comments."""
    lines = [f"# {' '.join(note.split())}" for note in notes]
    lines += _pairs({key: value for key, value in study.items() if not isinstance(value, dict)})
    lines += ["", "[features]", *_pairs(study["features"])]
    for name, task in study["tasks"].items():
        lines += ["", f"[tasks.{_key(name)}]", *_pairs(task)]
    for name, table in study.items():
        if isinstance(table, dict) and name not in ("features", "tasks"):
            lines += _table(name, table)
    return "\n".join(lines) + "\n"


def _table(name: str, table: Mapping[str, Any]) -> list[str]:
    inner = {key: value for key, value in table.items() if isinstance(value, dict)}
    lines = ["", f"[{name}]", *_pairs({k: v for k, v in table.items() if k not in inner})]
    for key, own in inner.items():
        lines += ["", f"[{name}.{_key(key)}]", *_pairs(own)]
    return lines


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items()]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}"
    # JSON's strings, numbers and lists are TOML's too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
