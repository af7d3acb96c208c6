"""From measurements to a verdict, by rules that the report states."""

from collections.abc import Iterator, Sequence
from typing import get_args

from fedmedi.attacks.membership import ATTACKS
from fedmedi.attacks.success import Figure, Success
from fedmedi.errors import listing
from fedmedi.link.tls import CIPHER
from fedmedi_study.audit.findings import Check, Exposure, Findings, Inversion, Limits, Outcome
from fedmedi_study.audit.tap import UNENCRYPTED

FALSE_ALARMS = 0.01
"""How often chance alone may fail a check."""
CONTROL_AUC = 0.7
CONTROL_ERROR = 0.5
"""A control's error must be below this share of the average guess's."""
CLOSER = 0.9
REQUIRED_LINK = f"TLS 1.3, {CIPHER}"
SERVER_VIEWS = ("upload", "sum", "model")

SUMMARIES: dict[Outcome, str] = {
    "pass": "Every attack stayed within the limits.",
    "provisional pass": "No attack clearly exceeded a limit, but the audit cannot rule that out.",
    "incomplete": "A check could not be made, so this audit supports no decision.",
    "fail": "Something leaks. Do not share this model until that is mended.",
}


def checks(found: Findings, tasks: Sequence[str], modalities: Sequence[str]) -> list[Check]:
    """`modalities` are those that an inversion attack exists for."""
    outcomes = {
        "Membership": _membership(found, tasks),
        "Inversion": _inversion(found.inversion, modalities, found.scope),
        "Exposure": _exposure(found.exposure),
    }
    return [Check(name=name, outcome=own[0], text=own[1]) for name, own in outcomes.items()]


def worst(outcomes: Sequence[Outcome]) -> Outcome:
    return max(outcomes, key=get_args(Outcome).index)


def _membership(found: Findings, tasks: Sequence[str]) -> tuple[Outcome, str]:
    real = [*found.membership.get("federated", []), *found.membership.get("sites", [])]
    figures = [(own, *each) for own in real for each in _figures(own, found.limits)]
    leaking = {
        own.task
        for own, figure, limit in figures
        if figure and (figure.value or 0) > limit and figure.p_value < FALSE_ALARMS / len(figures)
    }
    if not real:
        return "incomplete", (
            "The model's members could not be compared with non-members: too few patients were "
            "held out at the sites, or the study was cut short."
        )
    best = max((own for own in real if own.task in leaking or not leaking), key=_auc)
    highest = f"The highest AUC is {_auc(best):.3f}, in task {best.task!r}."
    if leaking:
        return (
            "fail",
            f"An attack tells members from others in {listing(sorted(leaking))}. {highest}",
        )
    control = found.membership.get("control")
    if control and any(
        max(_auc(own) for own in control if own.attack == attack) <= CONTROL_AUC
        for attack in ATTACKS
    ):
        return "incomplete", "An attack failed on the overfitted control, so it proves nothing."
    unsure = {
        own.task for own, figure, limit in figures if not figure or (figure.high or 1) > limit
    }
    if unsure := unsure | (set(tasks) - {own.task for own in real}):
        few = listing(map(repr, sorted(unsure)))
        return "provisional pass", f"{highest} There are too few patients to be sure of: {few}."
    return "pass", f"{highest} Every interval is within the limits."


def _figures(own: Success, limits: Limits) -> Iterator[tuple[Figure | None, float]]:
    yield own.auc, limits.auc
    yield own.true_positives[0.01], limits.true_positives


def _auc(own: Success) -> float:
    return own.auc.value or 0


def is_rebuilt(own: Inversion) -> bool:
    if own.view == "example":
        return own.rebuilt.error < CONTROL_ERROR * own.average.error
    closer = own.rebuilt.error < CLOSER * (own.strangers_error or 0)
    return closer and (own.p_value or 1) < FALSE_ALARMS


def _inversion(
    found: list[Inversion], modalities: Sequence[str], scope: str
) -> tuple[Outcome, str]:
    if rebuilt := [own for own in found if own.view in SERVER_VIEWS and is_rebuilt(own)]:
        places = listing(f"{own.modality} inputs from the {own.view}" for own in rebuilt)
        return "fail", f"An attack came closer to real patients than to strangers: {places}."
    if weak := [own.modality for own in found if own.view == "example" and not is_rebuilt(own)]:
        return "incomplete", f"The attack on {listing(weak)} failed on its control."
    tried = {(own.modality, own.view) for own in found}
    if untried := [name for name in modalities if not {(name, v) for v in SERVER_VIEWS} <= tried]:
        hint = " A hospital's own audit can do it." if scope == "server" else ""
        return "provisional pass", (
            f"The auditor has too few patients, or none, to try every attack on "
            f"{listing(untried)} inputs.{hint}"
        )
    if not modalities:
        return "provisional pass", "There is no inversion attack on this study's kind of input."
    return "pass", "The attack rebuilds a single example, and no patient from what the server sees."


def _exposure(found: Exposure) -> tuple[Outcome, str]:
    problems = [f"a {kind} is in the {own.place}" for own in found.searches for kind in own.found]
    problems += [f"a connection is {own}" for own in set(found.connections) - {REQUIRED_LINK}]
    if found.masking and not abs(found.masking.correlation) < found.masking.by_chance:
        problems.append("an upload resembles its update")
    if problems:
        return "fail", f"In the recorded run, {'; '.join(problems)}."
    caught = (
        all(own.control for own in found.searches)
        and found.control_connections == [UNENCRYPTED]
        and found.control_masking
        and found.control_masking.correlation > found.control_masking.by_chance
    )
    if not (caught and found.masking and found.connections):
        return "incomplete", "The recording missed a site that leaked on purpose."
    return "pass", "No marker reached the server, the link is as required, and uploads are noise."
