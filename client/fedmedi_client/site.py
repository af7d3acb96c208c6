"""One hospital: its approved study, patients, certificate and folder."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, RecordDict, UserConfig

from fedmedi import saved_model
from fedmedi.certificates.credentials import Credentials
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.dialogue import Enrolment, Invitation, Nothing, Step, body_of, pack, payload_of
from fedmedi.errors import InputError
from fedmedi.secure_sum.messages import Refused
from fedmedi_client.gate import Gate
from fedmedi_client.memory import Memory
from fedmedi_client.patients import Patients

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteConfig:
    study: Path
    folder: Path
    certs: Path
    out: Path
    secret: str = ""
    """In hexadecimal, for a simulation that must repeat. A real site makes its own."""

    def node_config(self) -> UserConfig:
        return {name: str(value) for name, value in vars(self).items()}

    @classmethod
    def from_node_config(cls, config: UserConfig) -> "SiteConfig":
        study, folder, certs, out = (
            Path(str(config[k])) for k in ("study", "folder", "certs", "out")
        )
        return cls(study, folder, certs, out, str(config.get("secret", "")))


@dataclass(frozen=True)
class Site:
    config: SiteConfig
    gate: Gate

    def check_study(self, canonical: str) -> None:
        if differences := self.gate.study.differences(canonical):
            raise InputError(
                f"{self.config.study}: the server runs another study: {'; '.join(differences[:5])}."
                " Get the current study file from the coordinator."
            )

    def answer(self, step: Step, content: RecordDict, context: Context) -> RecordDict:
        if step == Step.ENROL:
            return self._enrol(body_of(content, Invitation), context.node_id)
        if step == Step.FINISH:
            self._keep_model(payload_of(content))
            return pack(Nothing())
        return self.gate.answer(step, content, context.state)

    def _enrol(self, invitation: Invitation, node: int) -> RecordDict:
        try:
            self.check_study(invitation.study)
        except InputError as error:
            logger.error("%s", error)
            raise Refused("this site approved another study") from None
        identity = self.gate.credentials.identity
        signature = identity.sign(invitation.signed_part(node))
        return pack(Enrolment(certificate=identity.certificate_der, signature=signature))

    def _keep_model(self, files: dict[str, bytes]) -> None:
        if files:
            description, _ = saved_model.from_files(files, "The server's model")
            self.check_study(description.study.canonical())
            saved_model.write_files(files, self.config.out / "model")
            logger.info("The model is in %s", self.config.out / "model")


@lru_cache(maxsize=16)
def open_site(config: SiteConfig) -> Site:
    """Only a cache: all that lasts is in `Context.state` or the site's own folder."""
    study, credentials = Study.read(config.study), Credentials.read(config.certs, "site")
    cohort = read_cohort(study, config.folder)
    cohort.report.log()
    memory = Memory(config.out / "memory.sqlite")
    secret = bytes.fromhex(config.secret) or memory.secret()
    return Site(config, Gate(study, credentials, memory, secret, Patients(study, cohort)))
