"""The drafted study. Features and variables never differ between exports, and only tasks do."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fedmedi.config.drugs import Drugs
from fedmedi.config.records import WINDOW_HOURS, Visits
from fedmedi.drugs.formulary import built_in
from fedmedi.importers.standards.diagnoses import ADVERSE_EVENTS, is_adverse_event
from fedmedi.importers.standards.export import Pieces
from fedmedi.importers.standards.measurements import SERIES, feature
from fedmedi.importers.standards.spool import Spool

SETTINGS = {
    "labs": {"hours": WINDOW_HOURS, "variables": {name: feature(name) for name in SERIES}},
}


def draft_tasks(patients: pd.DataFrame, tables: Mapping[str, Spool]) -> dict[str, Any]:
    """Those with both outcomes. Failing that, those with a label, so that the folder is read."""
    in_hospital = ["clinical", *(own for own in ("labs", "notes") if tables[own])]
    tasks = {
        # The diagnosis rests on these values.
        "diabetes": {"label": "diagnosed", "exclude": ["has_diabetes", "hba1c", "glucose"]},
        "mortality": {"label": "died_in_hospital", "inputs": in_hospital},
        # The table's values reach into the last visit, so they are no input.
        "adverse_event": {"inputs": ["visits"], "events": ADVERSE_EVENTS},
    }
    outcomes = {
        "diabetes": len({*patients["diagnosed"]} - {""}),
        "mortality": len({*patients["died_in_hospital"]} - {""}),
        "adverse_event": _adverse_outcomes(tables["visits"]),
    }
    most = max(1, *outcomes.values())
    return {name: task for name, task in tasks.items() if outcomes[name] == most}


def takes_candidates(medications: Pieces) -> bool:
    candidates = Drugs.model_validate({}).ingredients
    names = built_in().names(candidates)
    return any(
        ingredient in candidates or built_in().parent_of(ingredient) in candidates
        for piece in medications
        for text in piece["drug"].unique()
        for ingredient in names.resolve(text).ingredients
    )


def _adverse_outcomes(visits: Pieces) -> int:
    """How many of yes and no occur. Only each patient's last few months are remembered."""
    needed = Visits().min_visits
    recent: dict[str, list[str]] = {}
    last_event: dict[str, str] = {}
    for piece in visits:
        piece = piece.assign(date=piece["date"].str[: len("YYYY-MM")])
        for patient, month in _months(piece):
            recent[patient] = sorted({month, *recent.get(patient, ())})[-needed:]
        events = [own for own in piece["code"].unique() if is_adverse_event(own)]
        for patient, month in _months(piece[piece["code"].isin(events)]):
            last_event[patient] = max(month, last_event.get(patient, month))
    return len({own[-1] == last_event.get(p) for p, own in recent.items() if len(own) == needed})


def _months(visits: pd.DataFrame) -> list[list[str]]:
    return list(visits[["patient_id", "date"]].drop_duplicates().to_numpy().tolist())
