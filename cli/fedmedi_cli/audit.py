"""`fedmedi audit`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmedi.attacks import MAX_AUC, MAX_TRUE_POSITIVES
from fedmedi.errors import InputError
from fedmedi_cli.terminal import say, say_table

if TYPE_CHECKING:
    from fedmedi_study.audit.findings import Audit


def audit(
    run: Annotated[
        Path,
        typer.Argument(metavar="RUN", help="The --out folder of a simulation, server or client."),
    ],
    data: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Your patients; else those that the run was given."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Else RUN.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Smaller attacks, in about a minute.")
    ] = False,
    max_auc: Annotated[
        float, typer.Option(min=0.5, max=1, help="Of a membership attack.")
    ] = MAX_AUC,
    max_true_positives: Annotated[
        float, typer.Option(min=0.01, max=1, help="The share of members, at 1% false positives.")
    ] = MAX_TRUE_POSITIVES,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit with 1 on a provisional pass.")
    ] = False,
) -> None:
    """Attack a finished run, and report what leaks. Exits with 1 if it fails or is incomplete."""
    from fedmedi_study.audit.findings import Limits
    from fedmedi_study.audit.run import audit as run_audit

    if math.isnan(max_auc + max_true_positives):
        raise InputError("--max-auc and --max-true-positives must be numbers.")
    limits = Limits(auc=max_auc, true_positives=max_true_positives)
    result = run_audit(run, data, out or run, quick, limits)
    say_audit(result, out or run)
    accepted = ["pass"] if strict else ["pass", "provisional pass"]
    raise typer.Exit(0 if result.verdict in accepted else 1)


def say_audit(result: "Audit", out: Path) -> None:
    from fedmedi_server.run_folder import AUDIT_PAGE

    say(f"\nPrivacy audit: {result.verdict}. {result.summary}")
    say_table((check.name, check.outcome, check.text) for check in result.checks)
    if result.bound:
        say(result.bound.text)
    say(f"Audit: {out / AUDIT_PAGE}")
