"""Starts a rating study, or checks that the one to resume is the same."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from fedmedi.data.holdout import stable_fractions
from fedmedi.errors import InputError
from fedmedi.explanations.cases import Cases, Place
from fedmedi.explanations.explainer import Explainer, network_in_use
from fedmedi.explanations.timelines import by_part
from fedmedi.files import require_unused
from fedmedi.model import Model
from fedmedi_client.pages.patient import PatientView
from fedmedi_client.rating.protocol import CONDITIONS, METHODS, Plan, RatedCase, Variable
from fedmedi_client.rating.store import FILE, Store

logger = logging.getLogger(__name__)


def model_digest(model: Model) -> str:
    """Of the weights and the calibration."""
    facts = model.description.model_dump_json(include={"weights_sha256", "readouts"})
    return hashlib.sha256(facts.encode()).hexdigest()


def open_study(plan: Plan, out: Path, read: Callable[[], Mapping[str, Explainer]]) -> Store:
    if not plan.ethics.strip() or not plan.consent.strip():
        raise InputError("A study of people needs an ethics reference and a consent text.")
    if (out / FILE).exists():
        store = Store(out)
        if changed := [name for name, value in plan if getattr(store.plan, name) != value]:
            raise InputError(
                f"{out}: holds a study with other settings ({', '.join(changed)}). Resume it "
                "with the same options, or choose a new folder."
            )
        return store
    require_unused(out)
    explainers, cases = read(), []
    for number, place in enumerate(draw_cases(explainers[plan.task].cases, plan), start=1):
        cases.append(_frozen(PatientView.of(explainers, plan.task, place)))
        progress = (number, plan.cases)
        logger.info("Explaining: %d of %d cases", *progress, extra={"progress": progress})
    return Store.create(out, plan, cases)


def draw_cases(cases: Cases, plan: Plan) -> list[Place]:
    """Different patients by lot. For a binary task half are flagged, if enough are."""
    with network_in_use():
        standings = cases.standings(np.arange(len(cases.cohort)))
    patients = cases.cohort.ids["patient_id"].iloc[standings.records].reset_index(drop=True)
    distinct = patients.drop_duplicates()
    if len(distinct) < plan.cases:
        raise InputError(
            f"{cases.cohort.report.file}: only {len(distinct)} patients have a prediction for task "
            f"{plan.task!r}. Ask for fewer --cases."
        )
    by_lot = distinct.index.to_numpy()[np.argsort(stable_fractions(distinct, plan.seed, "rating"))]
    if standings.flagged is not None:
        flagged = standings.flagged[by_lot]
        turn = np.where(flagged, np.cumsum(flagged), np.cumsum(~flagged))
        by_lot = by_lot[np.argsort(turn, kind="stable")]
    return [Place(int(standings.records[k]), int(standings.items[k])) for k in by_lot[: plan.cases]]


def _frozen(view: PatientView) -> RatedCase:
    found = view.explanation
    by_visit = {method: by_part(own) for method, own in found.timelines.items()}
    return RatedCase(
        patient_id=found.patient_id,
        record_id=found.record_id,
        item=found.item,
        pages={own: view.render("case.html", explained=own == "explained") for own in CONDITIONS},
        variables={
            own.name: Variable(
                title=own.title,
                value=own.value,
                attributions={m: getattr(own, m) for m in METHODS}
                | {m: codes[own.name] for m, codes in by_visit.items() if own.name in codes},
            )
            # By name, so that their order does not give the model's ranking away.
            for own in sorted(found.reasons, key=lambda reason: reason.title.casefold())
        },
    )
