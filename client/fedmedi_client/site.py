"""One hospital: its approved study, patients, policy, certificate and folder."""

import logging
from dataclasses import dataclass
from functools import lru_cache

from flwr.app import Context, RecordDict

from fedmedi import run_model, saved_model
from fedmedi.certificates.credentials import Credentials
from fedmedi.config.site import SITE_FILE, Policy
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.dialogue import (
    Enrolment,
    Farewell,
    Finish,
    Invitation,
    Step,
    body_of,
    pack,
    payload_of,
)
from fedmedi.errors import InputError, listing, printable
from fedmedi.secure_sum.messages import Refused
from fedmedi_client.budget import Budget
from fedmedi_client.config import SiteConfig
from fedmedi_client.gate import Contributor, Gate
from fedmedi_client.ledger import Ledger
from fedmedi_client.memory import MEMORY_FILE, Memory
from fedmedi_client.parts import Parts
from fedmedi_client.patients import Patients
from fedmedi_client.register import Register
from fedmedi_client.synthetic import SyntheticRows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Site:
    config: SiteConfig
    gate: Gate

    def answer(self, step: Step, content: RecordDict, context: Context) -> RecordDict:
        if step == Step.ENROL:
            return self._enrol(body_of(content, Invitation), context.node_id)
        if step == Step.FINISH:
            self._keep_model(payload_of(content), body_of(content, Finish).failure)
            newest = Ledger(self.config.out).newest()
            return pack(Farewell(ledger=newest.hash if newest else ""))
        return self.gate.answer(step, content, context.state)

    def _enrol(self, invitation: Invitation, node: int) -> RecordDict:
        try:
            check_study(self.config, self.gate.study, invitation.study)
        except InputError as error:
            logger.error("%s", error)
            raise Refused("this site approved another study") from None
        identity = self.gate.credentials.identity
        enrolment = Enrolment(
            certificate=identity.certificate_der,
            signature=identity.sign(invitation.signed_part(node)),
            least=self.gate.policy.min_participants,
        )
        return pack(enrolment)

    def _keep_model(self, files: dict[str, bytes], failure: str) -> None:
        out = self.config.out
        if not files or (run_model.is_final(out) and saved_model.read_files(out) == files):
            return
        description, _ = saved_model.from_files(files, "The server's model")
        check_study(self.config, self.gate.study, description.study.canonical())
        run_model.keep(out, files, printable(failure))
        logger.info("The model is in %s", out / "model")


def check_study(config: SiteConfig, approved: Study, canonical: str) -> None:
    if differences := approved.differences(canonical):
        raise InputError(
            f"{config.study}: the server runs another study: "
            f"{printable('; '.join(differences[:5]))}. Get the current study file from the "
            "coordinator."
        )


def read_patients(study: Study, config: SiteConfig) -> tuple[Cohort, Policy]:
    """Only what the site's policy lets a study use."""
    if config.out.resolve() in (config.folder.resolve(), config.certs.resolve()):
        raise InputError(f"{config.out}: holds your data or key. Give --out a folder of its own.")
    cohort = read_cohort(study, config.folder, under_policy=True)
    policy = cohort.site.policy
    if objection := policy.objection(study):
        raise InputError(
            f"{config.folder / SITE_FILE}: this site's policy {objection}. Agree on [privacy] with "
            "the coordinator, or change the policy."
        )
    if (patients := cohort.patients_in(cohort.has_label())) < policy.min_patients:
        raise InputError(
            f"{config.folder}: {patients} labelled patients are fewer than policy.min_patients "
            f"({policy.min_patients}) in {SITE_FILE}. Add patients, or lower it."
        )
    return cohort, policy


@lru_cache(maxsize=256)
def open_site(config: SiteConfig) -> Site:
    """Only a cache: all that lasts is in `Context.state` or the site's own folder."""
    study, credentials = Study.read(config.study), Credentials.read(config.certs, "site")
    cohort, policy = read_patients(study, config)
    cohort.report.log()
    logger.info(
        "Policy: %s; sits out of sums with fewer than %d sites; min_patients is %d",
        listing(policy.modalities),
        policy.min_participants,
        policy.min_patients,
    )
    memory = Memory(config.out / MEMORY_FILE)
    secret = bytes.fromhex(config.secret) or memory.secret()
    register = Register(memory)
    register.note_folder(config.folder)
    parts = Parts(cohort, policy.min_patients, register, SyntheticRows(config.out, secret))
    patients = _contributor(study, parts, memory, config)
    return Site(config, Gate(study, credentials, memory, secret, patients, policy))


def _contributor(study: Study, parts: Parts, memory: Memory, config: SiteConfig) -> Contributor:
    budget = Budget(study, memory)
    if budget.is_of_another_study:
        raise InputError(
            f"{config.out}: has spent privacy budget on another study file. Use that file, or "
            "choose a new folder. For a patient in both studies, the epsilons add up."
        )
    if not study.privacy:
        return Patients(study, parts, parts.cohort.site.policy.min_patients)
    from fedmedi_client.private_patients import PrivatePatients

    logger.info(
        "Privacy: %s for each patient; %d of %d rounds are left",
        study.privacy,
        budget.rounds_left,
        study.federation.rounds,
    )
    return PrivatePatients(study, parts, budget)
