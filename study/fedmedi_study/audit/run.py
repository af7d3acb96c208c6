"""An audit from start to end."""

import logging
import time
from datetime import UTC, datetime
from pathlib import Path

from fedmedi.attacks import membership as efforts
from fedmedi.attacks.success import Success, successes
from fedmedi_study.audit import exposure, inversion, membership, rehearsal, verdict
from fedmedi_study.audit.findings import Audit, Bound, Findings, Limits, Target
from fedmedi_study.audit.report import write_audit
from fedmedi_study.audit.subject import Subject
from fedmedi_study.site_processes import SiteProcesses

logger = logging.getLogger(__name__)


def audit(run: Path, data: Path | None, out: Path, quick: bool, limits: Limits) -> Audit:
    began, subject = time.monotonic(), Subject.open(run, data)
    own, patients = subject.model.description, subject.patients
    out.mkdir(parents=True, exist_ok=True)
    SiteProcesses.prepare(own.study)
    attacked = _membership(subject, quick)
    logger.info("Audit: inverting updates and the model")
    effort = inversion.QUICK if quick else inversion.FULL
    inverted = list(inversion.invert(patients, effort)) if patients else []
    logger.info("Audit: recording a short run over loopback")
    enough = patients and rehearsal.has_enough(patients.cohort)
    findings = Findings(
        study=own.study.name,
        simulated=own.study.simulated,
        weights_sha256=own.weights_sha256,
        scope=subject.scope,
        quick=quick,
        limits=limits,
        membership={target: found for target, found in attacked.items() if found},
        inversion=inverted,
        exposure=exposure.exposure(
            patients.cohort if patients and enough else exposure.stand_in(own.study), quick
        ),
        bound=_bound(subject),
    )
    modalities = [name for name, _ in inversion.reconstructions(subject.model)]
    checks = verdict.checks(findings, list(own.study.tasks), modalities)
    outcome = verdict.worst([check.outcome for check in checks])
    result = Audit(
        **dict(findings),
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - began, 1),
        verdict=outcome,
        summary=verdict.SUMMARIES[outcome],
        checks=checks,
    )
    write_audit(result, out)
    return result


def _membership(subject: Subject, quick: bool) -> dict[Target, list[Success]]:
    found: dict[Target, list[Success]] = {}
    if patients := subject.patients:
        logger.info("Audit: training reference models")
        candidates = membership.candidates(patients, efforts.QUICK if quick else efforts.FULL)
        target: Target = "proxy" if subject.scope == "server" else "federated"
        found[target] = successes(candidates.tables(patients.model.network))
        if subject.scope == "simulation" and not quick:
            logger.info("Audit: training the same network centrally")
            found["centralised"] = successes(candidates.tables(membership.centralised(patients)))
        if not quick:
            logger.info("Audit: overfitting a control")
            found["control"] = membership.control(patients)
    return {"sites": subject.by_sites, **found}


def _bound(subject: Subject) -> Bound | None:
    if not subject.model.study.privacy:
        return None
    from fedmedi.privacy.accounting import Plan

    plan = Plan.of(subject.model.study)
    text = f"Each patient of a site has differential privacy, with {plan.privacy}."
    if subject.server_has_patients:
        text += " The server's own validation and test patients do not."
    if subject.patients and subject.scope != "server":
        text += " This audit's own figures are exact, and outside that bound."
    noise = {n: getattr(plan, n) for n in ("statistics", "training", "evaluation", "audit")}
    return Bound(
        privacy=plan.privacy, text=text, steps=plan.rounds * plan.steps_a_round, noise=noise
    )
